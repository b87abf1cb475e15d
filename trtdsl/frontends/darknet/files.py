"""Finding a Darknet model's other files beside the one that was given."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.files import PathLike, read_file

_BACKUP = r"_(best|last|final|ema|\d+)$"
"""What training adds to the .cfg's name."""


def darknet_files(source: Any) -> Sequence[PathLike]:
    """The path of a .cfg or a .weights file, or a pair of both. Empty for any other source."""
    paths = source if isinstance(source, tuple | list) else [source]
    suffixes = [Path(x).suffix.lower() if isinstance(x, str | os.PathLike) else "" for x in paths]
    if suffixes == [".weights"]:  # which people also call PyTorch's files
        start = read_file(paths[0], 9)
        return () if start.startswith((b"PK", b"\x80")) or start.endswith(b"{") else paths
    return paths if sorted(suffixes) in ([".cfg"], [".cfg", ".weights"]) else ()


def cfg_and_weights(*given: PathLike) -> tuple[Path, Path]:
    paths = {Path(path).suffix.lower() == ".cfg": Path(path) for path in given}
    cfg = paths.get(True) or _partner(paths[False], ".cfg")
    return cfg, paths.get(False) or _partner(cfg, ".weights")


def beside(path: Path, suffix: str) -> list[Path]:
    """Those of the same name, or else of that name with a backup's ending, or else all."""
    read_file(path, 0)
    found = sorted(x for x in path.parent.iterdir() if x.suffix.lower() == suffix and x.is_file())
    return [x for x in found if x.stem == path.stem] or [x for x in found if _kin(x, path)] or found


def _kin(a: Path, b: Path) -> bool:
    return a.stem == re.sub(_BACKUP, "", b.stem) or b.stem == re.sub(_BACKUP, "", a.stem)


def _partner(path: Path, suffix: str) -> Path:
    if len(found := beside(path, suffix)) != 1:
        there = f"has {listing([x.name for x in found])}" if found else f"has no {suffix} file"
        raise TrtDslError(
            f"{path} needs its {suffix} file, and its folder {there}. Give both, as "
            "models.load((cfg, weights)), or on the command line as CFG --weights WEIGHTS."
        )
    if not _kin(found[0], path):
        warn(f"{path} is read with {found[0].name}, the only {suffix} file beside it.")
    return found[0]
