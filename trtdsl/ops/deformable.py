"""Deformable convolution (Dai et al., 2017; Zhu et al., 2019): sampling, then a 1x1 filter."""

from trtdsl.graph.apply import check_tensors, operator
from trtdsl.graph.conditions import require
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.arguments import Ints, as_array, check_ints, fixed, per_axis
from trtdsl.ops.constants import arange
from trtdsl.ops.convolution import conv2d
from trtdsl.ops.joining import stack
from trtdsl.ops.promotion import Operand
from trtdsl.ops.warping import grid_sample


@operator
def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Operand,
    bias: Operand | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """`torchvision.ops.deform_conv2d`."""
    check_tensors(x, offset, *[mask] * (mask is not None))
    weight = weight if isinstance(weight, Tensor) else as_array(weight, "weight")
    require(x.ndim == offset.ndim == weight.ndim == 4, "x, offset and weight need 4 dimensions.")
    geometry = [per_axis(part, 2) for part in (stride, padding, dilation)]
    for role, part in zip(("stride", "padding", "dilation"), geometry, strict=True):
        check_ints(role, part, 2, int(role != "padding"))
    (batch, channels, *sizes), (outputs, width, *kernel) = x.shape, weight.shape
    taps = fixed(kernel[0] * kernel[1], "The kernel's size")
    groups, odd = divmod(fixed(offset.shape[1], "The offset's channels"), 2 * taps)
    require(groups and not odd, f"The offset's channels must be a multiple of {2 * taps}.")

    axes = list(zip(sizes, kernel, *geometry, strict=True))
    rows, columns = counts = [(n + 2 * m - (k - 1) * gap - 1) // s + 1 for n, k, s, m, gap in axes]
    with scope(precision="fp32"):
        shifts, coordinates = offset.reshape(batch * groups, taps, 2, rows, columns), []
        for at, (size, _, step, margin, gap) in enumerate(axes):
            tap = arange(taps) % kernel[1] if at else arange(taps) // kernel[1]
            places = tap[:, None] * gap + arange(counts[at]) * step - margin
            places = places.unsqueeze(2 - at) + shifts[:, :, at].to("float32")
            coordinates.append((2 * places + 1) / size - 1)
        grid = stack(coordinates[::-1], -1).flatten(1, 2)
    samples = grid_sample(x.reshape(batch * groups, channels // groups, *sizes), grid).to(x.dtype)
    if mask is not None:
        samples = samples * mask.reshape(batch * groups, 1, taps * rows, columns)
    samples = samples.reshape(batch, channels * taps, rows, columns)
    weight = weight.reshape(outputs, width * taps, 1, 1)
    return conv2d(samples, weight, bias, groups=fixed(channels // width, "The number of groups"))
