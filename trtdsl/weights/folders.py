"""The files that belong with a checkpoint: its other shards, and the settings beside it."""

import re
from pathlib import Path
from typing import Any

from trtdsl.errors import TrtDslError, warn
from trtdsl.files import PathLike, read_json

_PRETRAINED = ("model.safetensors", "pytorch_model.bin")
_INDEX = ".index.json"
_SHARD = re.compile(r"(.+)-(\d{5})-of-(\d{5})(\.\w+)")
_FETCH_ALL = "Download or copy all the files of the model again."


def weights_in(folder: Path) -> Path:
    usual = [folder / f"{name}{end}" for name in _PRETRAINED for end in ("", _INDEX)]
    if path := next((path for path in usual if path.is_file()), None):
        return path
    for pattern in (f"*{_INDEX}", "*-00001-of-?????.safetensors"):
        if len(found := list(folder.glob(pattern))) == 1:
            return found[0]
    raise TrtDslError(f"{folder} is a folder with no {_PRETRAINED[0]}. Give the checkpoint's path.")


def is_index(path: PathLike) -> bool:
    return Path(path).name.endswith(_INDEX)


def shards_of(path: Path) -> tuple[list[Path], list[str]]:
    """The files that an index or one shard stands for, and the keys that the index lists."""
    shard = _SHARD.fullmatch(path.name) if path.is_file() else None
    if shard and (index := path.with_name(f"{shard[1]}{shard[4]}{_INDEX}")).is_file():
        path = index
    if is_index(path):
        files = read_json(path).get("weight_map")
        names = list(files.values()) if isinstance(files, dict) else []
        if not (files and names and all(isinstance(n, str) and Path(n).name == n for n in names)):
            raise TrtDslError(f"{path} has no weight_map of the files beside it. {_FETCH_ALL}")
        keys = list(files)
    elif shard:
        numbers, keys = range(1, int(shard[3]) + 1), []
        names = [f"{shard[1]}-{number:05}-of-{shard[3]}{shard[4]}" for number in numbers]
    else:
        return [], []
    paths = [path.parent / name for name in dict.fromkeys(names)]
    if missing := next((each for each in paths if not each.is_file()), None):
        raise TrtDslError(f"The shard {missing} is missing. {_FETCH_ALL}")
    return paths, keys


def settings_beside(path: Path) -> dict[str, Any]:
    """The `config.json` of `save_pretrained`, and the `plans.json` of nnU-Net, as metadata."""
    found = {}
    config = path.with_name("config.json")
    if path.name.removesuffix(_INDEX) in _PRETRAINED and config.exists():
        found["config"] = read_json(config)
    elif describes_a_model(content := _if_readable(config)):
        found["config"] = content
    folder = path.absolute().parent
    plans = (folder.parent if folder.name.startswith("fold_") else folder) / "plans.json"
    if "configurations" in (content := _if_readable(plans)):
        found["plans"] = content
    return found


def describes_a_model(config: dict[str, Any]) -> bool:
    """Whether segmentation-models-pytorch wrote it. Many programs have a config.json."""
    return bool(config.keys() & {"_model_class", "encoder_name", "decoder_interpolation"})


def _if_readable(path: Path) -> dict[str, Any]:
    try:
        return read_json(path) if path.is_file() else {}
    except TrtDslError as error:
        warn(f"The settings beside the checkpoint aren't followed. {error}")
        return {}
