"""The values that an example is tried with, the most usual first."""

from typing import Any

ACTIVATIONS: list[Any] = [
    *("relu", ("leaky_relu", 0.01), ("leaky_relu", 0.2), ("leaky_relu", 0.1), "silu", "gelu"),
    *("elu", "mish", "tanh", ("leaky_relu", 0.3), "selu", "relu6", "hardswish", ("gelu", "tanh")),
    *(("leaky_relu", 0.02), ("leaky_relu", 0.05), "softplus", "sigmoid"),
]
FINALS: list[Any] = [
    *("identity", "sigmoid", "softmax", "tanh", "relu", "log_softmax", ("hardtanh", 0, 1)),
    *(("leaky_relu", 0.1), ("leaky_relu", 0.2), ("leaky_relu", 0.01), "softplus"),
]
GROUPS = [0, 8, 4, 1, 2, 16, 32]
EPS = [1e-5, 1e-3, 1e-6, 1e-4]
FORKS = {
    "skip_order": ("skip_first", "up_first"),
    "gate_order": ("up_first", "skip_first"),
    "norm": ("none", "instance"),
}
"""Options whose values are about as common, and where the wrong one leaves no likeness to climb."""
REFUSED = "refused"
"""Sizes that don't divide evenly on the way down are refused, so nothing is assumed for them."""

_RESIZES = [
    {"resize_mode": mode, "align_corners": is_aligned}
    for mode in ("nearest", "linear", "bilinear", "trilinear", "bicubic", "nearest-exact")
    for is_aligned in ((None,) if mode.startswith("nearest") else (False, True))
]
_CHOICES: dict[str, list[Any]] = {
    "activation": ACTIVATIONS,
    "adn_ordering": ["NDA", "AN", "A", "N"],
    "norm_groups": GROUPS,
    "eps": [*EPS, 0],
    "final_activation": ["identity", "sigmoid", "softmax", "tanh", "logsoftmax"],
    "upsampling": [4, 1, 2, 8],
    "end2end": [False, True],
}

OF_PACKAGES: list[tuple[float, dict[str, Any]]] = [
    *((1 + index / 2, patch) for index, patch in enumerate(_RESIZES)),
    *((1 + index / 2, {name: x}) for name, xs in _CHOICES.items() for index, x in enumerate(xs)),
]
"""Changes to the options of a training package's layout, each with its rank."""
