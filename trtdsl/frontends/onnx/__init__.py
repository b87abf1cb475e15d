"""ONNX files, read with the onnx package and rebuilt in the DSL. TensorRT's parser has no part."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike
from trtdsl.network import Network
from trtdsl.optional import is_installed, pip_install

__all__ = ["from_onnx"]


def from_onnx(
    path: PathLike,
    *,
    free_batch: bool = False,
    shape: Sequence[int | str] | Mapping[str, Sequence[int | str]] | None = None,
    converters: Mapping[str, Callable[..., Any] | str] | None = None,
) -> Network:
    """The model in an ONNX file. Its layers have the names of the file's nodes.

    `free_batch` lets a batch that the file fixes vary. `shape`, or a dict of them by input, gives
    numbers or other names to the file's named sizes. `converters` maps an operator's type to a
    function `(*inputs, **attributes)` in DSL, or to the name of a TensorRT plugin.
    """
    if not is_installed("onnx"):
        raise TrtDslError(f"Reading ONNX files needs the onnx package: {pip_install('onnx')}")
    from trtdsl.frontends.onnx.model import read_model

    return read_model(path, free_batch, shape, converters or {})
