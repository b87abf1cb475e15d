"""The "efficientnet-b0" to "b7" of segmentation-models-pytorch, which came from TensorFlow."""

from trtdsl import layers, ops
from trtdsl.errors import TrtDslError
from trtdsl.graph.tensor import Tensor
from trtdsl.models import saved
from trtdsl.models.encoders.features import (
    STAGE_STRIDES,
    Features,
    last_of_each_stride,
    squeeze_excite,
    with_shortcut,
)
from trtdsl.weights import Weights

_TRAINED_SIZES = {
    (16, 320): 224,
    (23, 320): 240,
    (23, 352): 260,
    (26, 384): 300,
    (32, 448): 380,
    (39, 512): 456,
    (45, 576): 528,
    (55, 640): 600,
}
"""By the number of blocks and the last width. Padding is fixed for that size."""


def efficientnet(x: Tensor, w: Weights, eps: float | None) -> Features:
    blocks = [w / "_blocks" / index for index in (w / "_blocks").children()]
    widths = [len(block["_project_conv.weight"]) for block in blocks]
    if (len(blocks), widths[-1]) not in _TRAINED_SIZES:
        raise TrtDslError(f"{w.prefix!r} is no EfficientNet B0 to B7. Use trtdsl.from_torch.")
    side = _TRAINED_SIZES[len(blocks), widths[-1]]

    def unit(x: Tensor, w: Weights, conv: str, norm: str, stride: int = 1) -> Tensor:
        nonlocal side
        _, inputs, kernel, _ = w[f"{conv}.weight"].shape
        total = kernel - (side % stride or stride)
        side = -(-side // stride)
        margins: list[tuple[int, int]] = [(total // 2, total - total // 2)] * 2
        if max(saved.settings(w / conv, dilation=[1])["dilation"]) > 1:  # which pads evenly
            x = saved.conv(x, w / conv)
        else:
            x = layers.conv(x, w / conv, stride, margins, groups=int(x.shape[1]) // inputs)
        saved.ignore(w / conv)
        x = saved.norm(x, w / norm, 1e-3 if eps is None else eps)
        return x if conv == "_project_conv" else saved.activation(x, w / "_swish", ops.silu)

    x = stem = unit(x, w, "_conv_stem", "_bn0", 2)
    stages: list[Tensor] = []
    for index, block in enumerate(blocks):
        starts_stage = index == 0 or widths[index] != widths[index - 1]
        stride = STAGE_STRIDES[len(stages)] if starts_stage else 1
        y = unit(x, block, "_expand_conv", "_bn0") if "_expand_conv.weight" in block else x
        y = unit(y, block, "_depthwise_conv", "_bn1", stride)
        y = squeeze_excite(y, block, "_se_reduce", "_swish", "_se_expand", "_gate")
        x = with_shortcut(x, unit(y, block, "_project_conv", "_bn2"), block, stride)
        if starts_stage:
            stages.append(x)
        elif (len(blocks), len(stages)) != (16, 5):  # B0 gives the first block of this stage
            stages[-1] = x
    saved.ignore(*(w / part for part in ("_conv_head", "_bn1", "_avg_pooling", "_fc")))
    return Features({}, [stem, *last_of_each_stride(stages)[1:]])
