"""Carrying the packed layout on through narrow layers, so that it is unpacked as late as can be."""

from trtdsl.graph.apply import apply, apply_many
from trtdsl.graph.op import Op
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.activation import Activation
from trtdsl.ops.convolution import Conv
from trtdsl.ops.elementwise import Binary, Unary
from trtdsl.ops.pooling import MaxPool
from trtdsl.ops.reduction import TopK
from trtdsl.passes.match import Match, Pattern, Replacement, rule
from trtdsl.passes.speed import packing
from trtdsl.passes.speed.packing import packed_form, unpack
from trtdsl.passes.speed.sliced_pooling import pools_by_two


@rule(Pattern(Conv | Activation | Unary | Binary | MaxPool | TopK))
def stay_packed(layer: Match[Op]) -> Replacement:
    op, inputs = layer.op, layer.inputs
    if packing.is_plain_conv(op):
        return _convolved(op, layer.x, layer.shape)
    packed = [packed_form(x) if x.shape == layer.x.shape else None for x in inputs]
    if (first := packed[0]) is None:
        return None
    if isinstance(op, Activation | Unary | Binary):
        others = [x if x.ndim == 0 else form for x, form in zip(inputs, packed, strict=True)]
        given = [x for x in others if x is not None]
        return unpack(apply(op, *given)) if len(given) == len(inputs) else None
    blocks = first.reshape(first.shape[0], 4, first.shape[1] // 4, *first.shape[2:])
    if pools_by_two(op, 2):
        return blocks.amax(1)
    if isinstance(op, TopK) and (op.k, op.dim % 4) == (1, 1):
        return [unpack(x.flatten(1, 2)) for x in apply_many(op.with_arguments(dim=2), blocks)]
    return None


def _convolved(op: Conv, x: Tensor, shape: Shape) -> Tensor | None:
    parts = packing.pieces(op, x)
    forms = [packed_form(part) for _, part in parts]
    if all(form is None for form in forms) or not packing.keeps_pace(op, x, shape):
        return None
    stays = op.stride[0] == 1
    is_narrow = len(op.weight) <= packing.NARROW and packing.divides(2, shape)
    if op.stride[0] > 2 or (stays and not is_narrow):
        return None
    first, *others = (
        packing.convolve_blocks(
            conv, part if form is None else form, (1 if form is None else 2, 1 + stays), shape
        )
        for (conv, part), form in zip(parts, forms, strict=True)
    )
    total = sum(others, first)
    return unpack(total) if stays else total
