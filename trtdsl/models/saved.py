"""PyTorch's own layers, as the checkpoint describes them.

A pickled module records each layer's class and arguments, and those win. A state dict doesn't, so
there the caller's arguments, which are the training package's defaults, stand in.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from trtdsl import layers, ops
from trtdsl.errors import TrtDslError, check_choice
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor, node_of
from trtdsl.models import reading
from trtdsl.ops.arguments import Ints
from trtdsl.ops.convolution import Filter
from trtdsl.weights import Weights
from trtdsl.weights.modules import DOES_NOTHING, join
from trtdsl.weights.store import checkpoint_of

Activation: TypeAlias = Callable[[Tensor], Tensor]


def _in_each_rank(*names: str) -> tuple[str, ...]:
    return tuple(f"{name}{rank}d" for name in names for rank in (1, 2, 3))


def swish(x: Tensor, alpha: float = 1.0) -> Tensor:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


_BATCH_NORMS = (*_in_each_rank("BatchNorm"), "SyncBatchNorm", "FrozenBatchNorm2d", "BatchNormAct2d")
_INSTANCE_NORMS = _in_each_rank("InstanceNorm")
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {  # the function, and the attributes that it takes
    "ELU": (ops.elu, "alpha"),
    "GELU": (ops.gelu, "approximate"),
    "Hardsigmoid": (ops.hardsigmoid,),
    "Hardswish": (ops.hardswish,),
    "Hardtanh": (ops.hardtanh, "min_val", "max_val"),
    "LeakyReLU": (ops.leaky_relu, "negative_slope"),
    "Mish": (ops.mish,),
    "ReLU": (ops.relu,),
    "ReLU6": (ops.relu6,),
    "SELU": (ops.selu,),
    "SiLU": (ops.silu,),
    "Sigmoid": (ops.sigmoid,),
    "Softplus": (ops.softplus, "beta", "threshold"),
    "Swish": (swish, "alpha"),
    "Tanh": (ops.tanh,),
}


def kind_of(w: Weights, expected: Collection[str], role: str) -> str | None:
    """The saved module's class, which must be an expected one. None if the file doesn't tell."""
    if w.module is not None and w.module.kind not in expected:
        raise TrtDslError(
            f"The module {w.prefix!r} is a {w.module.kind} from {w.module.package}, where {role} "
            "is expected. For a changed architecture, write it in the DSL."
        )
    return w.module.kind if w.module else None


def settings(w: Weights, **defaults: Any) -> dict[str, Any]:
    """The defaults, each overridden by the saved module's attribute of that name."""
    saved: Mapping[str, Any] = w.module.attributes if w.module else {}
    return {name: saved.get(name, default) for name, default in defaults.items()}


def ignore(*views: Weights) -> None:
    """Account for parts that inference doesn't use, or that the file has under two names."""
    for w in views:
        _ = w.module
        checkpoint_of(w).ignored.update(join(w.prefix, key) for key in w.unused())
        ignore(*(w / name for name in w.children()))


def conv(
    x: Tensor,
    w: Weights,
    stride: Ints = 1,
    padding: Any = None,
    *,
    dilation: int = 1,
    grouped: bool = False,
    biased: bool = False,
) -> Tensor:
    """A convolution that by default pads by half its kernel.

    If `grouped`, its groups fit `x`. If `biased`, its package never leaves the bias out.
    """
    reading.note_layer(w, "biased conv" if biased else "conv")
    reading.expect(w, *["bias"] * biased)
    kind_of(w, (*_in_each_rank("Conv"), "Conv2dStaticSamePadding"), "a convolution")
    _, inputs, *kernel = w["weight"].shape
    padding = [(size - 1) // 2 for size in kernel] if padding is None else padding
    groups = max(int(x.shape[1]) // inputs, 1) if grouped else 1
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return layers.conv(x, w, **settings(w, **geometry, padding_mode="zeros"))


def conv_transpose(
    x: Tensor, w: Weights, stride: Ints | None = None, padding: Ints = 0, output_padding: Ints = 0
) -> Tensor:
    """A transposed convolution. By default its stride is its kernel's size."""
    reading.note_layer(w, "conv")
    kind_of(w, _in_each_rank("ConvTranspose"), "a transposed convolution")
    stride = stride or w["weight"].shape[2:]
    geometry = {"stride": stride, "padding": padding, "output_padding": output_padding}
    return layers.conv_transpose(x, w, **settings(w, **geometry, groups=1, dilation=1))


def norm(
    x: Tensor, w: Weights, eps: float | None = None, otherwise: int | str | None = None
) -> Tensor:
    """The norm at `w`, with `eps` if the file has none.

    In a state dict, running statistics mean BatchNorm. Without them it is `otherwise`: "instance",
    a number of groups, or None for a BatchNorm that has been folded away.
    """
    kind = kind_of(w, (*_BATCH_NORMS, *_INSTANCE_NORMS, "GroupNorm", *DOES_NOTHING), "a norm")
    eps = settings(w, eps=eps)["eps"]
    if kind is not None:
        otherwise = (
            "instance" if kind in _INSTANCE_NORMS else settings(w, num_groups=None)["num_groups"]
        )
    if kind in _BATCH_NORMS and "running_mean" not in w:
        raise TrtDslError(
            f"The BatchNorm {w.prefix!r} has no running statistics, so its result depends on the "
            "batch. Train with track_running_stats=True, or write the model in the DSL."
        )
    _note_norm(x, w, otherwise)
    if "running_mean" in w or (otherwise is None and "weight" in w):
        return layers.batch_norm(x, w, eps)
    if isinstance(otherwise, int):
        return layers.group_norm(x, w, otherwise, eps)
    with scope(w.prefix):
        return layers.instance_norm(x, w, eps) if otherwise else x


def _note_norm(x: Tensor, w: Weights, otherwise: int | str | None) -> None:
    before = node_of(x).op
    may_be_folded = otherwise is None and isinstance(before, Filter) and before.bias is not None
    reading.note_norm(w, may_be_folded)
    if (otherwise is None and not may_be_folded) or "num_batches_tracked" in w:
        reading.expect(w, "running_mean", "running_var")
    if "bias" in w:
        reading.expect(w, "weight")


def conv_norm_act(
    x: Tensor,
    w: Weights,
    act: Activation | None = ops.relu,
    stride: Ints = 1,
    eps: float | None = None,
    otherwise: int | str | None = None,
) -> Tensor:
    """A Sequential of a convolution, which may be grouped, a norm and an activation."""
    x = conv(x, w / 0, stride, grouped=True)
    return activation(norm(x, w / 1, eps, otherwise), w / 2, act)


def named_activation(choice: Any) -> Activation:
    """A user's option: a function, a name from `ops`, or a name and its arguments in a tuple."""
    if callable(choice):
        return choice  # type: ignore[no-any-return]
    name, *arguments = choice if isinstance(choice, tuple | list) else [choice]
    functions = {entry[0].__name__: entry[0] for entry in _ACTIVATIONS.values()}
    check_choice("An activation", name, functions)
    return lambda x: functions[name](x, *arguments)


def activation_of(kind: str, arguments: Mapping[str, Any]) -> Activation:
    """The function of a PyTorch class, given its constructor's arguments."""
    check_choice("An activation", kind, _ACTIVATIONS)
    function, *names = _ACTIVATIONS[kind]
    return lambda x: function(x, **{k: arguments[k] for k in names if arguments.get(k) is not None})


def activation(x: Tensor, w: Weights, default: Activation | None = ops.relu) -> Tensor:
    kind = kind_of(w, (*_ACTIVATIONS, "PReLU", *DOES_NOTHING), "an activation")
    reading.note_layer(w, "activation")
    if kind == "PReLU" or (kind is None and "weight" in w):
        return layers.prelu(x, w)
    with scope(w.prefix):
        if kind not in _ACTIVATIONS:
            return x if kind or default is None else default(x)
        return activation_of(kind, w.module.attributes if w.module else {})(x)


def max_pool(
    x: Tensor, w: Weights, kernel_size: int, stride: int, padding: int = 0, ceil_mode: bool = False
) -> Tensor:
    """Max pooling, unless the file names average pooling."""
    kind = kind_of(w, _in_each_rank("MaxPool", "AvgPool"), "pooling") or ""
    window = settings(
        w, kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode
    )
    with scope(w.prefix):
        if kind.startswith("Avg"):
            average = (ops.avg_pool1d, ops.avg_pool2d, ops.avg_pool3d)[x.ndim - 3]
            return average(x, **window, **settings(w, count_include_pad=True))
        largest = (ops.max_pool1d, ops.max_pool2d, ops.max_pool3d)[x.ndim - 3]
        y: Tensor = largest(x, **window, **settings(w, dilation=1))
        return y


def upsample(
    x: Tensor,
    w: Weights,
    mode: str,
    align_corners: bool | None = None,
    overrides: tuple[str | None, bool | None] = (None, None),
) -> Tensor:
    """`nn.Upsample` by 2. `overrides` are the user's mode and align_corners, which win over all."""
    kind_of(w, ("Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"), "upsampling")
    saved = settings(w, size=None, scale_factor=2, mode=mode, align_corners=align_corners)
    with scope(w.prefix):
        return ops.interpolate(
            x, **saved | resizing(saved["mode"], saved["align_corners"], overrides)
        )


def linear_mode(rank: int) -> str:
    return ("linear", "bilinear", "trilinear")[rank - 1]


def resizing(
    mode: str, align_corners: bool | None, overrides: tuple[str | None, bool | None]
) -> dict[str, Any]:
    """Arguments for `ops.interpolate`. A mode that has no align_corners drops the model's own."""
    mode = overrides[0] or mode
    own = align_corners if mode.endswith(("linear", "cubic")) else None
    return {"mode": mode, "align_corners": own if overrides[1] is None else overrides[1]}
