"""Exporting a module, with the sizes that are to vary."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl.arrays import to_torch
from trtdsl.errors import TrtDslError, listing
from trtdsl.importer.counted import SELECTING
from trtdsl.importer.export import export
from trtdsl.importer.refusals import explaining_export
from trtdsl.importer.registry import CONVERTERS, name_of
from trtdsl.optional import torch
from trtdsl.torch_modules import named_tensors


@dataclass(frozen=True)
class Captured:
    module: Any
    program: Any
    shapes: dict[str, tuple[int | str, ...]]
    """For each input, in the program's order, the shape that was asked for."""
    outputs: list[str]
    examples: dict[str, Any]


def capture(
    module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], dynamic: Any
) -> Captured:
    """Call it, and read the program's weights, inside `for_inference`."""
    from torch.utils import _pytree as pytree

    _without_grid_caches(module)
    with _ones_may_vary(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = pytree.tree_map_only(np.ndarray, to_torch, (args, dict(kwargs)))
        tensors = _inputs(module, *example)
        shapes = _shapes(tensors, dynamic)
        varying = {
            (index, dim): tensors[name].shape[dim]
            for index, (name, shape) in enumerate(shapes.items())
            for dim, size in enumerate(shape)
            if isinstance(size, str)
        }
        with explaining_export(module, bool(dynamic)):
            program = _simplified(export(module, example, varying))
    spec = program.call_spec.out_spec
    results = pytree.tree_unflatten([torch.empty(0)] * spec.num_leaves, spec)
    outputs = [output_name(path, shapes) for path, _ in named_tensors(results)]
    return Captured(module, program, shapes, outputs, tensors)


def _without_grid_caches(module: Any) -> None:
    """YOLO's heads keep the grid of their last call, and the export would branch on its size."""
    for part in module.modules():
        if hasattr(part, "anchors") and getattr(part, "dynamic", None) is False:
            part.dynamic = True


def _ones_may_vary() -> Any:
    """Otherwise PyTorch takes a size that varies never to be 1, and records no branch on that."""
    from torch.fx.experimental import _config

    if not hasattr(_config, "backed_size_oblivious"):
        raise TrtDslError(
            f"from_torch can't use PyTorch {torch.__version__}. Install 2.11 to 2.14."
        )
    return _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


def _inputs(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The example's tensors, named after `forward`'s arguments and the keys within them."""
    try:
        (signature := inspect.signature(module.forward)).bind(*args, **kwargs)
        positional = signature.bind_partial(*args).arguments
    except TypeError as error:
        raise TrtDslError(f"The examples don't fit the module's forward: {error}.") from None
    tensors = {"_".join(path): x for path, x in named_tensors(dict(positional) | kwargs)}
    if not tensors:
        raise TrtDslError("Give from_torch an example of each of the module's inputs, as a tensor.")
    return tensors


def _shapes(tensors: dict[str, Any], dynamic: Any) -> dict[str, tuple[int | str, ...]]:
    given = dynamic if isinstance(dynamic, Mapping) else {}
    if unknown := [name for name in given if name not in tensors]:
        raise TrtDslError(f"There is no input {listing(unknown)}, only {listing(list(tensors))}.")
    shapes: dict[str, tuple[int | str, ...]] = {}
    for index, (name, x) in enumerate(tensors.items()):
        shapes[name] = tuple(given.get(name, x.shape))
        if dynamic is True and 2 <= x.ndim <= 5:
            sides = [f"{side}{index or ''}" for side in "dhw"[5 - x.ndim :]]
            shapes[name] = (f"n{index or ''}", x.shape[1], *sides)
        if len(shapes[name]) != x.ndim:
            raise TrtDslError(f"The input {name!r} has {x.ndim} dimensions. Give as many sizes.")
    return shapes


def _simplified(program: Any) -> Any:
    """With no in-place operators, and with those that we lack broken up where PyTorch can."""
    program = program.run_decompositions({})
    tried: set[Any] = set()
    while lacking := _lacking(program) - tried:
        tried |= lacking
        table = torch.export.default_decompositions()
        if chosen := {op: table[op] for op in lacking if op in table}:
            program = program.run_decompositions(chosen)
    return program


def _lacking(program: Any) -> set[Any]:
    called = {node.target for node in program.graph.nodes if node.op == "call_function"}
    known = {*CONVERTERS, *SELECTING}
    return {op for op in called if name_of(op).startswith("aten.") and name_of(op) not in known}


def output_name(path: tuple[str, ...], inputs: Mapping[str, Any]) -> str:
    name = "_".join(path if path and not path[0].isdecimal() else ("output", *path))
    return f"{name}_out" if name in inputs or name == "stream" else name
