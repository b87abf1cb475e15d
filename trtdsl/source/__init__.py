"""Graph in, readable DSL source out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike
from trtdsl.graph.graph import Graph, without_collecting
from trtdsl.source.files import check_not_read, check_nothing_is_lost, write_files
from trtdsl.source.program import Program


@without_collecting()
def write_python(
    graph: Graph, metadata: Mapping[str, Any], path: PathLike | None, overwrite: bool
) -> str:
    """With `path`, also write the source there, and its weights beside it."""
    if path is not None and Path(path).suffix != ".py":
        raise TrtDslError(f"{path} must end in .py.")
    program = Program(graph, Path(path or "model").stem)
    text = program.text(has_metadata=bool(metadata))
    if path is not None:
        check_not_read(Path(path), graph)
        if not overwrite:
            check_nothing_is_lost(Path(path), text, program.arrays.by_key, metadata)
        write_files(Path(path), text, program.arrays.by_key, metadata)
    return text
