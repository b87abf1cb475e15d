"""What an encoder returns, and the parts that the mobile ones share."""

from dataclasses import dataclass

from trtdsl import ops
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import saved
from trtdsl.weights import Weights

STAGE_STRIDES = (1, 2, 2, 2, 1, 2, 1)
"""Of the seven stages of MobileNetV2, and of EfficientNet."""


@dataclass(frozen=True)
class Features:
    named: dict[str, Tensor]
    """The result of each stage or block, by its module's name."""
    pyramid: list[Tensor]
    """The maps at the strides 2 to 32 that segmentation-models-pytorch takes."""


def last_of_each_stride(stages: list[Tensor]) -> list[Tensor]:
    return [stages[index] for index in (0, 1, 2, 4, 6) if index < len(stages)]


def squeeze_excite(
    x: Tensor, w: Weights, reduce: str, act: str, expand: str, gate: str, is_v3: bool = False
) -> Tensor:
    inner, last = (ops.relu, ops.hardsigmoid) if is_v3 else (ops.silu, ops.sigmoid)
    with scope(w.prefix):
        mean = ops.adaptive_avg_pool2d(x, 1)
    hidden = saved.activation(saved.conv(mean, w / reduce, biased=True), w / act, inner)
    weights = saved.activation(saved.conv(hidden, w / expand, biased=True), w / gate, last)
    with scope(w.prefix):
        return x * weights


def with_shortcut(x: Tensor, y: Tensor, w: Weights, stride: int) -> Tensor:
    """An inverted residual block adds its input wherever that has the right shape."""
    fits = stride == 1 and x.shape[1] == y.shape[1]
    adds = saved.settings(w, has_skip=fits, use_res_connect=fits)  # timm's name and torchvision's
    with scope(w.prefix):
        return x + y if all(adds.values()) else y
