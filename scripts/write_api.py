"""Writes docs/api.md from the public names: python -m scripts.write_api"""

import dataclasses
import functools
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import trtdsl

PAGE = Path(__file__).parents[1] / "docs/api.md"
_INTRODUCTION = """# API reference

Every public name. Anything else may change. `python -m scripts.write_api` writes this page."""
_INTERNAL = ("Range.corners", "Range.step")


def _call(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def _item(name: str, value: Any) -> str:
    text = " ".join(inspect.cleandoc(value.__doc__ or "").split())
    shown = _call(name, value) if inspect.isfunction(value) else name
    return f"- `{shown}`" + (f": {text}" if text and not text.startswith("`torch.") else "")


def _class(name: str, kind: type) -> Iterator[str]:
    is_described = kind.__doc__ and not kind.__doc__.startswith(f"{name}(")
    yield f"\n### {name}\n" + f"\n{inspect.cleandoc(kind.__doc__ or '')}\n" * bool(is_described)
    if dataclasses.is_dataclass(kind):
        if fields := [f"`{f.name}`" for f in dataclasses.fields(kind) if f.name[0] != "_"]:
            yield f"- Fields: {', '.join(fields)}"
    elif name in ("Engine", "Predictor", "NnUNetPredictor"):
        yield f"- `{_call(name, vars(kind)['__init__'])}`"
    forwarded = []
    for key, member in vars(kind).items():
        is_member = inspect.isfunction(member) or isinstance(
            member, property | functools.cached_property
        )
        if is_member and f"{name}.{key}" not in _INTERNAL and (key[0] != "_" or key == "__call__"):
            if getattr(member, "__name__", "") == "<lambda>":
                forwarded.append(f"`{key}`")
            else:
                yield _item(key, member)
    if forwarded:
        yield f"- As in `ops`: {', '.join(forwarded)}"


def _module(module: ModuleType) -> Iterator[str]:
    values = {name: getattr(module, name) for name in module.__all__}
    yield f"\n## {module.__name__}\n"
    for name, value in values.items():
        if inspect.isfunction(value):
            yield _item(name, value)
        elif not isinstance(value, type | ModuleType):
            yield f"- `{name}`"
    for name, value in values.items():
        if isinstance(value, type):
            yield from _class(name, value)
    for value in values.values():
        if isinstance(value, ModuleType):
            yield from _module(value)


def page() -> str:
    return "\n".join([_INTRODUCTION, *_module(trtdsl), ""]).replace("\n\n\n", "\n\n")


if __name__ == "__main__":
    PAGE.write_text(page())
