"""`from_torch`: a PyTorch module in, a Network out, by way of `torch.export`."""

from collections.abc import Mapping, Sequence
from typing import Any

from trtdsl.importer import aten_indexing, aten_layers, aten_math, aten_shapes  # noqa: F401
from trtdsl.importer.capture import capture
from trtdsl.importer.registry import converter
from trtdsl.importer.replay import replay
from trtdsl.network import Network
from trtdsl.torch_modules import for_inference

__all__ = ["converter", "from_torch"]


def from_torch(
    module: Any,
    *example_inputs: Any,
    dynamic: bool | Mapping[str, Sequence[int | str]] = True,
    **example_keywords: Any,
) -> Network:
    """The module's `forward`, as it runs for inference, in the DSL. The module isn't altered.

    With `dynamic`, the batch and the sizes after the channels may vary. A dict gives the shape of
    inputs by name instead, as in `{"x": ("n", "t", 64)}`.
    """
    with for_inference(module):
        return replay(capture(module, example_inputs, example_keywords, dynamic))
