"""The two containers: a zip of JSON and HDF5, and the older HDF5 file that holds both."""

import io
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.files import read_file
from trtdsl.frontends.archives import check_claim, not_a, open_archive, read_member
from trtdsl.frontends.keras.model import Layer
from trtdsl.optional import is_installed, pip_install
from trtdsl.weights.finite import check_finite
from trtdsl.weights.limits import MAX_ENTRIES

_WHOLE_MODEL = "In Keras, make the model, call load_weights, and then model.save('model.keras')."


def read_model(path: Path) -> Layer:
    """The content decides, as Keras 2 wrote HDF5 under either ending."""
    head = read_file(path, 24)
    if not head.startswith((b"PK", b"\x89HDF")):
        raise not_a(path, head, "Keras file")
    if not is_installed("h5py"):
        raise TrtDslError(f"Reading Keras files needs h5py: {pip_install('h5py')}")
    model = _read_zip(path) if head.startswith(b"PK") else _read_legacy(path)
    weights = {f"{x.path}/{key}": array for x in model.leaves() for key, array in x.arrays.items()}
    check_finite(weights, str(path))
    return model


def _model(path: Path, config: str | bytes, version: str) -> Layer:
    model = Layer(json.loads(config), version)
    if model.release < (2,):
        raise TrtDslError(f"{path} is from Keras {version}. Load and save it in Keras 2 or later.")
    if not model.is_model:
        raise TrtDslError(
            f"{path} holds a {model.kind!r}, a subclass whose layers only its own code connects. "
            "Save keras.Model(inputs, outputs) instead, as made with the functional API."
        )
    return model


def _read_zip(path: Path) -> Layer:
    import h5py

    with open_archive(path) as archive:
        version = json.loads(read_member(archive, "metadata.json"))["keras_version"]
        model = _model(path, read_member(archive, "config.json"), version)
        with h5py.File(io.BytesIO(read_member(archive, "model.weights.h5"))) as file:
            datasets = _datasets(file, path)
            _give_by_class(model, _tree(datasets), {})
    return model


def _datasets(file: Any, path: Path) -> dict[str, Any]:
    """Those that the file itself holds. Links, which may lead to other files, aren't followed."""
    import h5py

    found: dict[str, Any] = {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise ValueError(f"{name} is kept in another file")
            if len(found) > MAX_ENTRIES:
                raise ValueError(f"it has over {MAX_ENTRIES:,} tensors")
            found[name.replace("\\", "/")] = item  # Keras 2 on Windows

    file.visititems(note)
    check_claim(path, sum(dataset.nbytes for dataset in found.values()))
    return found


def _tree(datasets: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, dataset in datasets.items():
        *groups, last = name.replace("_layer_checkpoint_dependencies", "layers").split("/")
        branch = tree
        for group in groups:
            branch = branch.setdefault(group, {})
        branch[last] = dataset
    return tree


def _array(dataset: Any) -> Array:
    if dataset.attrs.get("dtype") == "bfloat16":
        return (dataset[()].view("<u2").astype("<u4") << 16).view("<f4")  # type: ignore[no-any-return]
    if dataset.dtype.kind not in "fiub":
        raise ValueError(f"{dataset.name} holds no numbers")
    return np.asarray(dataset[()])


def _flat(branch: Mapping[str, Any], prefix: str = "") -> dict[str, Array]:
    found = {}
    for name in sorted(branch, key=lambda name: (name != "vars", len(name), name)):
        item, key = branch[name], prefix + name
        found.update(_flat(item, f"{key}/") if isinstance(item, dict) else {key: _array(item)})
    return found


def _give_by_class(model: Layer, branch: Mapping[str, Any], shared: dict[Any, Layer]) -> None:
    """A layer's group is named after its class, with a count. A shared one is saved once."""
    counts = Counter[str]()
    for layer in model.layers:
        if ".ops." in (layer.entry.get("module") or ""):
            continue
        words = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", layer.kind).lower()
        group = branch.get("layers", {}).get(f"{words}_{counts[words]}".removesuffix("_0"), {})
        counts[words] += 1
        first = shared.setdefault(layer.entry.get("shared_object_id", layer), layer)
        if first is not layer and not group:
            pairs = zip([layer, *layer.leaves()], [first, *first.leaves()], strict=True)
            for copy, original in pairs:
                copy.arrays = original.arrays
        elif layer.is_model:
            _give_by_class(layer, group, shared)
        else:
            layer.arrays = _flat(group)


def _read_legacy(path: Path) -> Layer:
    import h5py

    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise TrtDslError(f"{path} has weights at most, and no architecture. {_WHOLE_MODEL}")
        if _text(file.attrs.get("backend", "")) in ("theano", "cntk"):
            raise TrtDslError(f"{path} is from Theano or CNTK. Load and save it with TensorFlow.")
        model = _model(path, _text(file.attrs["model_config"]), _text(file.attrs["keras_version"]))
        datasets = _datasets(file, path)
        for layer in model.layers:
            prefix = f"model_weights/{layer.name}/"
            if own := next((x for key, x in datasets.items() if key.startswith(prefix)), None):
                while own.name != f"/{prefix[:-1]}":
                    own = own.parent
                arrays = {name: _array(datasets[prefix + name]) for name in _weight_names(own)}
                _give_by_name(layer, arrays)
    return model


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _weight_names(group: Any) -> list[str]:
    """A long list is stored in numbered parts."""
    parts = sorted((key for key in group.attrs if key.startswith("weight_names")), key=len)
    return [_text(name) for part in parts for name in group.attrs[part]]


def _give_by_name(layer: Layer, arrays: dict[str, Array]) -> None:
    """A nested model has all its weights in one group, each under the name of its layer.

    TensorFlow 1 added a number to a name that it had seen before.
    """
    if not layer.is_model:
        layer.arrays = arrays
        return
    leaves = {leaf.name: leaf for leaf in layer.leaves()}
    scopes = dict.fromkeys(name.rpartition("/")[0] for name in arrays)
    owners: dict[str, str | None] = {}
    for scope in sorted(scopes, key=len, reverse=True):
        owner = _owner(scope, leaves)
        if owner is None or (scope.endswith(owner) and _is_renamed(scope, owners)):
            owner = _owner(re.sub(r"_\d+$", "", scope), leaves)
        owners[scope] = owner
    for name, array in arrays.items():
        if (owner := owners[name.rpartition("/")[0]]) is None:
            raise TrtDslError(
                f"The weight {name!r} is named after no layer of {layer.name!r}. Load the model "
                "in Keras, and save it as .keras."
            )
        leaves[owner].arrays[name] = array


def _is_renamed(scope: str, owners: Mapping[str, Any]) -> bool:
    """Whether the layer of this name has its weights under a longer one."""
    return any(
        re.fullmatch(rf"{re.escape(scope)}_\d+", other) and scope.endswith(owner or "/")
        for other, owner in owners.items()
        if other.startswith(scope)
    )


def _owner(scope: str, names: Collection[str]) -> str | None:
    parts = scope.split("/")[:64]
    spans = ((i, j) for i in range(len(parts)) for j in range(len(parts), i, -1))
    return next((name for i, j in spans if (name := "/".join(parts[i:j])) in names), None)
