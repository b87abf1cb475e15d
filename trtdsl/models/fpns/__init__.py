"""`models.fpn`, and the layouts that it reads."""

from collections.abc import Mapping, Sequence
from typing import Any

from trtdsl.models.building import build
from trtdsl.models.fpns import backbone, one_stage, rcnn, smp
from trtdsl.network import Network
from trtdsl.weights import WeightsSource

LAYOUTS = [*one_stage.LAYOUTS, rcnn.LAYOUT, backbone.LAYOUT, smp.LAYOUT]


def fpn(
    weights: WeightsSource,
    *,
    resize_mode: str | None = None,
    align_corners: bool | None = None,
    encoder: str | None = None,
    eps: float | None = None,
    return_layers: Sequence[str] | None = None,
    upsampling: int | None = None,
    final_activation: str | None = None,
    aux_params: Mapping[str, Any] | None = None,
    min_size: int | None = None,
    max_size: int | None = None,
    anchor_sizes: Sequence[Sequence[float]] | None = None,
    aspect_ratios: Sequence[float] | None = None,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    max_count: int | None = None,
    proposals: int | None = None,
    example: Any = None,
    strict: bool = True,
) -> Network:
    """A feature pyramid network: torchvision's backbone or detectors, or a segmentation FPN.

    The options are for what a state dict doesn't record, and default to the training package's.
    `example=(x, y)`, one input and the model's own output, finds them.
    Without `strict`, a part of the checkpoint that the layout lacks is only warned of.
    """
    options = {k: v for k, v in locals().items() if k not in ("weights", "strict")}
    return build("FPN", LAYOUTS, weights, options, strict)
