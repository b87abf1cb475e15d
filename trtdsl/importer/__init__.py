"""`from_torch`: a PyTorch module in, a Network out, by way of `torch.export`."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from trtdsl.importer import aten_indexing, aten_layers, aten_math, aten_ranks, aten_shapes  # noqa: F401
from trtdsl.importer.capture import capture
from trtdsl.importer.registry import converter
from trtdsl.importer.replay import replay
from trtdsl.network import Network
from trtdsl.ops.arguments import check_ints, plain
from trtdsl.torch_modules import for_inference

__all__ = ["converter", "from_torch"]


def from_torch(
    module: Any,
    *example_inputs: Any,
    dynamic: bool | Mapping[str, Sequence[int | str]] = True,
    max_count: int | None = None,
    **example_keywords: Any,
) -> Network:
    """The module's `forward`, as it runs for inference, in the DSL. The module isn't altered.

    With `dynamic`, the batch and the sizes after the channels may vary. A dict gives the shape of
    inputs by name instead, as in `{"x": ("n", "t", 64)}`.

    A list whose length depends on data is padded, and has a count. With `max_count` it holds no
    more than that, and the output "complete" is false if it would have. A `forward` that takes a
    `max_count` gets it too.
    """
    with for_inference(module):
        if max_count is not None and "max_count" in inspect.signature(module.forward).parameters:
            example_keywords["max_count"] = max_count
            max_count = max_count if type(max_count) is int and max_count > 0 else None
        if max_count is not None:
            check_ints("max_count", (max_count := plain(max_count),), 1, 1)
        return replay(capture(module, example_inputs, example_keywords, dynamic), max_count)
