"""`models.unet`, and the layouts that it reads: a file for each training package."""

from collections.abc import Mapping, Sequence
from typing import Any

from trtdsl.models.building import build
from trtdsl.models.unets import milesial, monai, nnunet, smp, structure
from trtdsl.network import Network
from trtdsl.weights import WeightsSource

LAYOUTS = [milesial.LAYOUT, smp.LAYOUT, *monai.LAYOUTS, nnunet.LAYOUT]


def unet(
    weights: WeightsSource,
    *,
    resize_mode: str | None = None,
    align_corners: bool | None = None,
    encoder: str | None = None,
    strides: Sequence[int | Sequence[int]] | None = None,
    activation: Any = None,
    final_activation: str | None = None,
    aux_params: Mapping[str, Any] | None = None,
    adn_ordering: str | None = None,
    norm_groups: int | None = None,
    eps: float | None = None,
    example: Any = None,
    strict: bool = True,
    **more: Any,
) -> Network:
    """A UNet, with the depth, widths, channels and classes of its weights.

    The options are for what a state dict doesn't record, and default to the training package's.
    `example=(x, y)`, one input and the model's own output, finds them. A UNet of your own class
    needs that, or the options that its refusal lists.
    Without `strict`, a part of the checkpoint that the layout lacks is only warned of.
    """
    options = {k: v for k, v in locals().items() if k not in ("weights", "strict", "more")}
    return build("UNet", LAYOUTS, weights, options | more, strict, structure.layout_of)
