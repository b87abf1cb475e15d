"""Darknet's YOLOv3 and v4, and their kin, from a .cfg and a .weights file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError, check_choice, listing, warn
from trtdsl.files import PathLike
from trtdsl.frontends.darknet.cfg import Section, read_cfg
from trtdsl.frontends.darknet.files import beside, cfg_and_weights
from trtdsl.frontends.darknet.layers import Trace, at, decode
from trtdsl.frontends.darknet.weights import read_weights
from trtdsl.graph.scope import scope
from trtdsl.names import class_names
from trtdsl.network import Network
from trtdsl.weights import load_weights
from trtdsl.weights.store import Parameter

_EPS = 1e-5
_LETTERBOX = {"fit": "letterbox", "fill": 127.5}


def darknet(*files: PathLike, part: str | None = None, eps: float = _EPS, **others: Any) -> Network:
    """`part="head"` gives the maps that the [yolo] layers decode."""
    if unknown := [name for name, value in others.items() if value is not None]:
        raise TrtDslError(
            f"A Darknet model has no option {listing(unknown)}, only 'part' and 'eps'."
        )
    if part is not None:
        check_choice("part", part, ["head"])
    cfg, weights = cfg_and_weights(*files)
    header, *sections = read_cfg(cfg)
    channels, *size = (header.count(key, 0) for key in ("channels", "height", "width"))
    shapes, strides = _survey(sections, header, (1, channels, *size))
    w = load_weights(read_weights(weights, shapes, cfg))

    net, stride = Network(), max(strides.values())
    image = net.input("image", ("n", channels, f"{stride}*h", f"{stride}*w"))
    heads = Trace(sections, lambda key, _: w[key], eps).run(image)
    rows = []
    for name, (section, x) in heads.items():
        if x.shape[2:] != tuple(side // strides[name] for side in image.shape[2:]):
            raise section.error("Its map isn't a whole part of the image. Check pad and stride.")
        with at(section, name):
            rows.append(decode(section, x, strides[name]))
        if rows[-1].shape[2] != rows[0].shape[2]:
            raise section.error("Its classes differ from the first [yolo]'s. Make them equal.")
        if part:
            net.output(name, x)
    if part:
        net.metadata = {"task": "features"}
        return net
    with scope("decode", precision="fp32"):
        net.output("predictions", ops.cat(rows, 1))
    classes = int(rows[0].shape[2]) - 5
    net.metadata = {
        **{"task": "detect", "head": "anchors", "classes": classes, "size": size, "stride": stride},
        **(_LETTERBOX if header.flag("letter_box") else {"fit": "stretch"}),
        **_names(cfg, weights, classes),
    }
    return net


def _survey(
    sections: Sequence[Section], header: Section, shape: tuple[int, ...]
) -> tuple[dict[str, tuple[int, ...]], dict[str, int]]:
    """The weights' shapes and the heads' strides, from a run on weights that take no memory."""
    shapes = {}

    def note(key: str, shape: tuple[int, ...]) -> Array:
        shapes[key] = shape
        return Parameter.of(np.broadcast_to(np.float32(1), shape), key)

    heads = Trace(sections, note, _EPS).run(Network().input("image", shape))
    if not heads:
        raise TrtDslError(
            f"{header.path} has no [yolo] layer. trtdsl reads YOLOv3, v4 and their kin."
        )
    return shapes, {name: max(shape[2] // int(x.shape[2]), 1) for name, (_, x) in heads.items()}


def _names(cfg: Path, weights: Path, classes: int) -> dict[str, Any]:
    files = dict.fromkeys(beside(cfg, ".names") or beside(weights, ".names"))
    lists = {file: class_names(file) if file.stat().st_size else [] for file in files}
    fitting = {tuple(names) for names in lists.values() if len(names) == classes}
    if len(fitting) == 1:
        return {"names": list(fitting.pop())}
    if lists:
        counts = ", ".join(f"{file.name} has {len(names)}" for file, names in lists.items())
        warn(
            f"The {classes} classes have no names, as {counts}. Give Predictor names=, or --names."
        )
    return {}
