"""An engine as a CMake project. Its sources are in cpp_project/, and only its data is made here."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from trtdsl.backend.release import release_for
from trtdsl.deploy.stages import keeps_size, range_of, stages_of
from trtdsl.engine import Engine, executor_of
from trtdsl.errors import TrtDslError, listing
from trtdsl.files import PathLike, read_file, write_file
from trtdsl.program.shapes import Port
from trtdsl.vision.channels import is_channels_last
from trtdsl.vision.fitting import recipe_for
from trtdsl.vision.recipe import Recipe

_SOURCES = Path(__file__).with_name("cpp_project")
_MARK = "Written by `trtdsl cpp`, which replaces it."


def write_project(engine: Engine, folder: PathLike, options: Mapping[str, Any]) -> Recipe:
    """`options` are those of `for_frames`. In an earlier project, only the data is replaced."""
    folder, sources = Path(folder), sorted(_SOURCES.iterdir())
    names = [path.name for path in sources] + ["model.h", "model.cmake"]
    names += [f"{stage}.plan" for stage in ("before", "model", "after")]
    taken = [name for name in names if (folder / name).exists()]
    if taken and not ("model.h" in taken and _MARK.encode() in read_file(folder / "model.h", 99)):
        raise TrtDslError(f"{folder} has its own {listing(taken)}. Choose another folder.")
    recipe = recipe_for(engine, options)
    stages = stages_of(engine, recipe)
    plans = {f"{name}.plan": stage.plan for name, stage in stages.items()}
    texts = {"model.h": _header(engine, recipe, plans), "model.cmake": _cmake(engine, plans)}
    files = {name: "".join(f"{line}\n" for line in lines).encode() for name, lines in texts.items()}
    files |= plans | {path.name: read_file(path) for path in sources if path.name not in taken}
    for name, content in files.items():
        write_file(folder / name, content)
    return recipe


def _header(engine: Engine, recipe: Recipe, plans: Iterable[str]) -> Iterator[str]:
    about, release = executor_of(engine).program.description, release_for(engine.plan)
    is_wrapped = not engine.metadata.get("frames")
    yield from (f"// {_MARK}", "#pragma once", "", "#include <array>", "")
    yield from ("#define MODEL_IS_RTX", "") if release.kind == "rtx" else ()
    yield from ("namespace model {", "")
    yield "struct Port { char const *name, *type, *shape; };"
    yield from ("struct Plugin { char const *name, *version, *space; };", "")
    values = {
        "release": about.release or str(release),
        "task": recipe.task,
        "preprocessing": recipe.preprocessing,
        "bgr": bool(recipe.bgr),
        "batch": range_of(engine, recipe).min[0],
        "channelsLast": is_channels_last(engine),
        "keepsSize": is_wrapped and keeps_size(engine, recipe),
    }
    for name, value in values.items():
        yield f"inline constexpr auto {name} = {_literal(value)};"
    arrays: dict[str, tuple[str, list[Any]]] = {
        "plans": ("char const*", list(plans)),
        "inputs": ("Port", _ports(engine.inputs)),
        "outputs": ("Port", _ports(engine.outputs)),
        "plugins": ("Plugin", list(about.plugins)),
        "names": ("char const*", list(recipe.names)),
    }
    for name, (kind, items) in arrays.items():
        rows = "".join(f"\n    {_literal(item)}," for item in items)
        content = f"{{{rows}\n}}" if items else ""
        yield f"inline constexpr std::array<{kind}, {len(items)}> {name}{{{content}}};"
    yield from ("", "}  // namespace model")


def _ports(ports: Mapping[str, Port]) -> list[tuple[str, str, str]]:
    return [
        (name, port.dtype, " or ".join(map(str, port.ranges)) or str(port.shape))
        for name, port in ports.items()
    ]


def _literal(value: Any) -> str:
    if isinstance(value, str):
        escaped = re.sub(
            rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % ord(byte[0]), value.encode(errors="replace")
        )
        return f'"{escaped.decode()}"'
    if isinstance(value, list | tuple):
        return f"{{{', '.join(map(_literal, value))}}}"
    return str(value).lower()


def _cmake(engine: Engine, plans: Iterable[str]) -> Iterator[str]:
    """Windows has the version in a library's name, and pip's libraries have only the full name."""
    about, release = executor_of(engine).program.description, release_for(engine.plan)
    major, minor, *_ = release.trt.__version__.split(".")
    name, suffix = ("tensorrt_rtx", f"_{minor}") if release.kind == "rtx" else ("nvinfer", "")
    may_have = release.capabilities.plugins and (about.plugins or not about.release)
    yield f"# {_MARK}"
    yield f'set(MODEL_RELEASE "{release}")'
    yield f"set(MODEL_LIBRARIES {name} {name}_{major}{suffix} lib{name}.so.{major})"
    yield f"set(MODEL_PLANS {' '.join(plans)})"
    yield f"set(MODEL_MAY_HAVE_PLUGINS {'ON' if may_have else 'OFF'})"
