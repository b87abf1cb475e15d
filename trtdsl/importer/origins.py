"""Where each of an exported program's operators came from: the user's line, and what it called."""

from __future__ import annotations

import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trtdsl.graph.scope import Source
from trtdsl.importer.registry import name_of
from trtdsl.optional import is_torch_source, torch

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARY = re.compile(r"-packages[/\\]torch[/\\]|[/\\]torchvision[/\\]ops[/\\]|^<eval_with_key>")
_KEY = "trtdsl"


def _is_users(file: str) -> bool:
    return not (is_torch_source(file) or _LIBRARY.search(file) or file.startswith(_PACKAGE))


@contextmanager
def recorded(function: Any) -> Iterator[None]:
    """Marks what one of PyTorch's functions exports. Its own trace skips all but `forward`."""
    place = None
    for frame, line in traceback.walk_stack(sys._getframe()):
        if (file := frame.f_code.co_filename).startswith(os.path.dirname(__file__)):
            if frame.f_code.co_name == "_export":
                break
        elif _is_users(file) and not file.endswith("contextlib.py"):
            place = file, line
            break
    name = torch.overrides.resolve_name(function) or getattr(function, "__name__", None)
    with (
        torch.fx.traceback.preserve_node_meta(),
        torch.fx.traceback.annotate({_KEY: (name, place)}),
    ):
        yield


def source_of(node: Any) -> Source:
    """The innermost line that is the user's."""
    custom = node.meta.get("custom", {})
    saved = custom.get("stack_trace")  # by a program from a file
    if not saved and (place := custom.get(_KEY, (None, None))[1]):
        return Source(place[0], place[1], linecache.getline(*place).strip())
    trace = saved or node.meta.get("stack_trace")
    frames = re.findall(r'File "(.*)", line (\d+), in .*\n(?: {4}(.*))?', f"{trace}\n")
    own = [frame for frame in frames if _is_users(frame[0])]
    file, line, code = [("<unknown>", 0, ""), *frames, *own][-1]
    return Source(file, int(line), code.strip())


def written_name(node: Any) -> str:
    """The function that the user called, which may have become several operators."""
    name = node.meta.get("custom", {}).get(_KEY, (None,))[0] or name_of(node.target)
    name = name.replace("torch.Tensor.__getitem__", "Indexing")
    name = name.replace("torch.Tensor.__setitem__", "Assignment to an index")
    name = re.sub(r"^(torch\.ops\.)?torchvision\.(\w+).*", r"torchvision.ops.\2", name)
    return str(name).removesuffix(".default").replace("torch.Tensor.", "Tensor.")


def raising_line(error: BaseException) -> Source | None:
    """The user's innermost line in an exception's traceback."""
    frames = [x for x in traceback.extract_tb(error.__traceback__) if _is_users(x.filename)]
    frames = [x for x in frames if not x.filename.endswith("contextlib.py")]
    last = frames[-1] if frames else None
    return Source(last.filename, last.lineno or 0, last.line or "") if last else None
