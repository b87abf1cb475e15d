"""The CUDA C of trtdsl's own kernels. Each is used beside its plain form, through `ops.kernel`."""

import functools
from pathlib import Path
from typing import Any


def source(name: str, **constants: int | str) -> str:
    """The file NAME.cu, with a macro for each constant."""
    values = {key.upper(): x if isinstance(x, str) else int(x) for key, x in constants.items()}
    macros = "".join(f"#define {key} {value}\n" for key, value in values.items())
    return f'{macros}{_text("common.cuh")}#line 1 "{name}.cu"\n{_text(f"{name}.cu")}'


def over_pixels(count: Any, height: Any, width: Any) -> dict[str, Any]:
    """The grid and the block that give each pixel a thread, which `pixel()` tells apart."""
    return {"grid": ((width + 31) // 32, (height + 7) // 8, count), "block": (32, 8)}


@functools.cache
def _text(name: str) -> str:
    return Path(__file__).with_name(name).read_text("ascii")
