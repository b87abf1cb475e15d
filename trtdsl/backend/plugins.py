"""Plugins, always made through their creators: only those can be serialised and loaded again."""

import ctypes
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from trtdsl.arrays import numpy_type
from trtdsl.backend.capabilities import Capabilities, ComputeCapability
from trtdsl.backend.log import errors_logged, quote
from trtdsl.backend.release import Release
from trtdsl.errors import LayerError, TrtDslError, listing, nearest
from trtdsl.files import PathLike, read_file

libraries: list[str] = []
"""The paths of those that have been loaded."""
_kept: list[Any] = []
"""Libraries and creators, which the registry refers to but doesn't own."""


def has_users_creators() -> bool:
    return bool(_kept)


def find_creator(release: Release, name: str, version: str, namespace: str) -> Any:
    creators = release.creators()
    if not (named := [creator for creator in creators if creator.name == name]):
        raise LayerError(
            f"{release} has no plugin {name!r}. The nearest are "
            f"{nearest(name, {creator.name for creator in creators})}; `trtdsl plugins` lists all. "
            "Your own comes from trtdsl.plugins.load_library or register."
        )
    choices = {(creator.plugin_version, creator.plugin_namespace): creator for creator in named}
    if (version, namespace) not in choices:
        raise LayerError(
            f"The plugin {name!r} has no version {version!r} in the namespace {namespace!r}. Its "
            f"versions and namespaces are {sorted(choices)}."
        )
    return choices[version, namespace]


def check_cudnn(capabilities: Capabilities, names: Iterable[str], gpu: ComputeCapability) -> None:
    """TensorRT's plugins that need cuDNN end the process if they can't have it."""
    for name in sorted(set(names) & set(capabilities.cudnn_plugins)):
        remedy = "ops.instance_norm and ops.group_norm need no plugin."
        if gpu >= (10, 0):
            raise TrtDslError(f"The plugin {name!r} doesn't run on Blackwell or later. {remedy}")
        library = "cudnn64_8.dll" if os.name == "nt" else "libcudnn.so.8"
        try:
            ctypes.CDLL(library, winmode=0)
        except OSError:
            raise TrtDslError(
                f"The plugin {name!r} needs cuDNN 8: put {library} on the library path. {remedy}"
            ) from None


def declared_fields(creator: Any) -> dict[str, Any]:
    return {field.name: field.type for field in creator.field_names or ()}


def make_plugin(release: Release, creator: Any, values: Mapping[str, Any], owner: list[Any]) -> Any:
    """`owner` gets the fields' data, which the plugin may point into until the build ends."""
    trt, declared = release.trt, declared_fields(creator)
    if unknown := [name for name in values if name not in declared]:
        raise LayerError(
            f"The plugin {creator.name!r} has no field {listing(unknown)}. It has "
            f"{listing(list(declared), 40) or 'none'}."
        )
    data = {name: _field_data(name, value, declared[name].name) for name, value in values.items()}
    fields = [trt.PluginField(name, array, declared[name]) for name, array in data.items()]
    collection = trt.PluginFieldCollection(fields)
    phase = [trt.TensorRTPhase.BUILD] if release.is_v3(creator) else []
    with errors_logged() as errors:
        plugin = creator.create_plugin(creator.name, collection, *phase)
    if plugin is None:
        raise LayerError(f"The plugin {creator.name!r} refuses these fields.{quote(errors)}")
    owner += [data, fields, collection, plugin]
    return plugin


def add_plugin(release: Release, net: Any, creator: Any, plugin: Any, inputs: Sequence[Any]) -> Any:
    if release.is_v3(creator):
        return net.add_plugin_v3(list(inputs), [], plugin)
    return net.add_plugin_v2(list(inputs), plugin)


def _field_data(name: str, value: Any, kind: str) -> Any:
    problem = f"The field {name!r} takes {kind}, which {value!r} is not."
    if kind in ("CHAR", "UNKNOWN"):
        raw = value.encode() + b"\0" if isinstance(value, str) else value
        return np.frombuffer(_converted(raw, "uint8", problem).tobytes(), np.int8).copy()
    dtype = {"BF16": "bfloat16"}.get(kind, kind.lower())
    if not dtype.startswith(("float", "bfloat", "int")) or dtype == "int4":
        raise LayerError(f"The field {name!r} is of the type {kind}, which needs ops.raw.")
    return _converted(value, dtype, problem)


def _converted(value: Any, dtype: str, problem: str) -> Any:
    given = np.asarray(list(value) if isinstance(value, bytes) else value).reshape(-1)
    if given.dtype.kind not in "biuf":
        raise LayerError(problem)
    array = given.astype(numpy_type(dtype))
    if "int" in dtype and (array != given).any():
        raise LayerError(problem)
    return array


def load_library(release: Release, path: PathLike) -> None:
    read_file(path, 0)
    registry, file = release.plugin_registry, os.path.abspath(path)
    try:
        library = ctypes.CDLL(file, ctypes.RTLD_GLOBAL)  # which runs REGISTER_TENSORRT_PLUGIN
    except OSError as error:
        raise TrtDslError(f"{path} can't be loaded ({error}). Build it for {release}.") from None
    _kept.append(library)
    libraries.append(file)
    if hasattr(library, "getCreators") or hasattr(library, "getPluginCreators"):
        with errors_logged() as errors:
            if not registry.load_library(file):
                raise TrtDslError(f"{release} refuses the library {path}.{quote(errors)}")


def register(release: Release, creator: Any) -> None:
    with errors_logged() as errors:
        try:
            is_new = release.plugin_registry.register_creator(creator, creator.plugin_namespace)
        except (TypeError, AttributeError):
            raise TrtDslError(f"{creator!r} is not a plugin creator of {release}.") from None
    if not is_new:
        raise TrtDslError(f"{creator.name!r} is registered already. Rename it.{quote(errors)}")
    _kept.append(creator)
