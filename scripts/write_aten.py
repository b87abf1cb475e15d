"""Writes docs/aten.md from PyTorch's list and the converters: python -m scripts.write_aten"""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from trtdsl.importer.counted import SELECTING
from trtdsl.importer.registry import BUILT_IN, name_of

PAGE = Path(__file__).parents[1] / "docs/aten.md"
_INTRODUCTION = """# PyTorch's operators

What [`from_torch`](importing.md) does with each of PyTorch {version}'s {count} Core ATen operators.
PyTorch breaks most of its other operators up into these. `python -m scripts.write_aten` writes
this page.

`python -m tests.importer.opinfo` tries up to 8 of PyTorch's own OpInfo samples for each of 651
operators. On PyTorch 2.14, at least 2,700 of the 3,757 pass, and 456 operators pass all of theirs.
The rest are refused, and none is wrong. Nearly half of those are `linalg`, `fft` and `special`
functions. These counts are for `evaluate`, before and after the passes. `--gpu` runs engines:
of 864 samples of 452 operators, 699 passed on an H200, the rest were refused, and none was wrong.
"""
_CONVERTED = "Converted"
_COUNTED = "Converted to [a maximum and a count](importing.md#shapes-that-depend-on-data)"
_REASONS = {
    ".*_backward": "Not converted: only training needs them",
    "rand.*": "Refused: random. Make the numbers an input",
    "_fft_.*": "Refused: a network has no complex numbers",
    "resize_|sym_(is_contiguous|storage_offset|stride)": "Not converted: they are about memory",
}


def core_operators() -> set[str]:
    def overload(name: str) -> Any:
        packet, _, own = name.removeprefix("aten::").partition(".")
        return getattr(getattr(torch.ops.aten, packet), own or "default")

    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    return {name_of(op) for op in map(overload, names) if torch.Tag.core in op.tags}


def _fate(name: str) -> str:
    if name in BUILT_IN or name in SELECTING:
        return _COUNTED if name in SELECTING else _CONVERTED
    reasons = (why for form, why in _REASONS.items() if re.fullmatch(rf"aten\.({form})", name))
    return next(reasons, "Lacking")


def _names(names: Any) -> str:
    return ", ".join(f"`{name.removeprefix('aten.')}`" for name in sorted(names))


def page() -> str:
    core, groups = core_operators(), defaultdict(list)
    for name in core:
        groups[_fate(name)].append(name)
    version = ".".join(torch.__version__.split(".")[:2])
    others = {name for name in {*BUILT_IN, *SELECTING} - core if not name.startswith("python.")}
    return "\n".join(
        [
            _INTRODUCTION.format(version=version, count=len(core)),
            "| Outcome | Count | Operators |\n|---|---|---|",
            *(
                f"| {why} | {len(names)} | {_names(names)} |"
                for why, names in sorted(groups.items())
            ),
            f"\n## Beyond that list\n\nThese {len(others)} are converted whole.\n",
            f"{_names(others)}\n",
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
