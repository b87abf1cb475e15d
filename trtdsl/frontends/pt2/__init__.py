"""The files of `torch.export.save`. `torch.export.load` would run code from them, so isn't used."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trtdsl.files import PathLike
from trtdsl.frontends.archives import refusing_damage
from trtdsl.frontends.pt2.archive import read_program
from trtdsl.frontends.pt2.sizes import Inputs
from trtdsl.importer import from_torch
from trtdsl.importer.capture import output_name
from trtdsl.importer.replay import tidied
from trtdsl.network import Network, graph_of, network_of


def from_pt2(path: PathLike, *, dynamic: bool = True) -> Network:
    """The exported program, with the sizes varying that vary there, or without `dynamic`, none."""
    with refusing_damage(path, "exported program"):
        program, tensors = read_program(Path(path))
        inputs = Inputs(program, Path(path), dynamic)
        examples = inputs.examples()

        from trtdsl.frontends.pt2.interpreter import ExportedProgram  # which needs PyTorch

        module = ExportedProgram(program["graph_module"], tensors, Path(path))
        shapes = {f"inputs_{n}": shape for n, shape in enumerate(inputs.shapes.values())}
        inner, net = from_torch(module, *examples, dynamic=shapes), Network()
        results = inner(*inputs.added_to(net))
        results = results.values() if isinstance(results, dict) else [results]
        for keys, y in zip(_output_keys(program["graph_module"]), results, strict=True):
            net.output(output_name(keys, net.inputs), y)
    return network_of(tidied(graph_of(net)), {})


def _output_keys(module: Any) -> list[tuple[str, ...]]:
    """For each tensor that `forward` returns, its place within tuples and dicts."""
    specs = module["signature"]["output_specs"]
    outputs = [spec["user_output"]["arg"] for spec in specs if "user_output" in spec]
    _, nesting = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])
    places = zip(_places(nesting), outputs, strict=True)
    return [place for place, output in places if "as_tensor" in output]


def _places(nesting: Any) -> Iterator[tuple[str, ...]]:
    if nesting["type"] is None:
        yield ()
        return
    parts, keys = nesting["children_spec"], nesting["context"]
    keys = json.loads(keys) if isinstance(keys, str) and keys.startswith("[") else None
    is_keyed = keys and len(keys) == len(parts) and all(type(key) in (str, int) for key in keys)
    for key, part in zip(keys if keys and is_keyed else range(len(parts)), parts, strict=True):
        yield from ((str(key), *rest) for rest in _places(part))
