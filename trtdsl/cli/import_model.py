"""`trtdsl import`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from trtdsl.arrays import noise
from trtdsl.cli import options as o
from trtdsl.cli.protection import Inputs
from trtdsl.cli.sources import file_of, open_module, open_network, stem_of
from trtdsl.errors import TrtDslError
from trtdsl.importer import from_torch
from trtdsl.network import Network
from trtdsl.program.shapes import Range


def import_model(
    model: Annotated[
        str,
        typer.Argument(help="FILE.py[:FUNCTION] that returns a PyTorch module, or a checkpoint."),
    ],
    shape: Annotated[
        list[str] | None, typer.Option(help="Each input of the module, like 1x3x256x256.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default NAME_dsl.py, here.")
    ] = None,
    dynamic: Annotated[bool, typer.Option(help="Let the batch and the image's size vary.")] = True,
    force: Annotated[
        bool, typer.Option(help="Write over existing files, and any edits in them.")
    ] = False,
) -> None:
    output = output or Path(f"{stem_of(model)}_dsl.py")
    if output.suffix != ".py":
        raise TrtDslError(f"{output} must end in .py.")
    inputs, weights = Inputs(file_of(model)), output.with_suffix(".safetensors")
    inputs.check(output, weights)
    for path in (output, weights):
        if os.path.exists(os.path.realpath(path)) and not force:
            raise TrtDslError(f"{path} exists. Give another --output, or --force.")
    with inputs.reading(output, weights):
        net = _network(model, shape, dynamic)
    net.to_python(output, overwrite=force)
    print(f"Wrote {output} and {weights}. To build: trtdsl build {output} --weights {weights}")


def _network(model: str, shape: list[str] | None, dynamic: bool) -> Network:
    if not file_of(model).endswith(".py"):
        return open_network(model)
    shapes = [o.parse_shapes([text.rpartition("=")[2]]) for text in shape or ()]
    if not shapes or any(isinstance(item, Range) for item in shapes):
        raise TrtDslError("Give an example's shape for each input, as in --shape 1x3x256x256.")
    examples = [noise(item, "float32") for item in shapes if isinstance(item, tuple)]
    return from_torch(open_module(model), *examples, dynamic=dynamic)
