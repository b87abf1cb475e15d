"""The built-in architectures, which read their layout from the checkpoint."""

from __future__ import annotations

import os
from typing import Any, cast

from trtdsl.files import PathLike
from trtdsl.frontends import formats
from trtdsl.frontends.darknet import darknet
from trtdsl.frontends.darknet.files import darknet_files
from trtdsl.graph.saving import is_saved_network
from trtdsl.models import fpns, ssd, unets, yolos
from trtdsl.models.building import build
from trtdsl.models.fpns import fpn
from trtdsl.models.settling import checked
from trtdsl.models.unets import structure, unet
from trtdsl.models.yolos import yolo
from trtdsl.network import Network, load_network
from trtdsl.weights import WeightsSource
from trtdsl.weights.folders import is_index

__all__ = ["fpn", "load", "unet", "yolo"]


def load(
    weights: WeightsSource | tuple[PathLike, PathLike], *, strict: bool = True, **options: Any
) -> Network:
    """A saved network, or the built-in model that `weights` is for, with its builder's options.

    It also reads .onnx, .keras, .h5 and .pt2 files.
    For a Darknet model, give its .cfg, its .weights, or a pair of both.
    """
    example = options.pop("example", None)
    if files := darknet_files(weights):
        return checked(darknet(*files, **options), example)
    if reader := formats.reader_of(weights):
        return checked(formats.read(reader, weights, options), example)
    weights = cast("WeightsSource", weights)
    if (
        isinstance(weights, str | os.PathLike)
        and not (options.keys() - {"kernels"} or is_index(weights))
        and is_saved_network(weights)
    ):
        return checked(load_network(weights, **options), example)
    layouts = [*unets.LAYOUTS, *fpns.LAYOUTS, *ssd.LAYOUTS, *yolos.LAYOUTS]
    options["example"] = example
    return build("model", layouts, weights, options, strict, structure.layout_of)
