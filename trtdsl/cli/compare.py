"""`trtdsl compare`."""

import os
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from trtdsl.cli import options as o
from trtdsl.cli.protection import Inputs
from trtdsl.cli.sources import file_of, open_model, open_module
from trtdsl.compare import compare as run_comparison
from trtdsl.errors import TrtDslError


def compare(
    model: o.Model,
    module: Annotated[
        str | None,
        typer.Option("--torch", help="FILE.py[:FUNCTION] that returns the trained PyTorch model."),
    ] = None,
    inputs: Annotated[
        list[Path] | None,
        typer.Option("--input", help="An image, or a .npy file for each input. By default noise."),
    ] = None,
    onnx: Annotated[
        Path | None, typer.Option(help="For the parser, in place of an export.")
    ] = None,
    parser: Annotated[bool, typer.Option(help="Build the parser's engine too.")] = True,
    plan: Annotated[Path | None, typer.Option(help="A saved engine to run too.")] = None,
    shape: o.Shape = None,
    precision: o.PrecisionOption = "fp16",
    tf32: o.Tf32 = True,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="The relative error above which the exit status is 1."),
    ] = None,
    runs: Annotated[int, typer.Option(min=0, help="How many times to time each.")] = 50,
    seed: Annotated[int, typer.Option(min=0, help="Of the noise.")] = 0,
    html: Annotated[Path | None, typer.Option(help="Write the report as a page.")] = None,
    json: Annotated[Path | None, typer.Option(help="Write the report as JSON.")] = None,
    weights: o.WeightsFile = None,
    example: o.ExampleFile = None,
    entry: o.Entry = None,
    strict: o.Strict = True,
    options: o.ModelOptions = None,
    libraries: o.Libraries = None,
) -> None:
    if html and json and os.path.realpath(html) == os.path.realpath(json):
        raise TrtDslError(f"--html and --json are both {html}. Give two paths.")
    given = Inputs(
        file_of(model), module and file_of(module), weights, example, onnx, plan, *inputs or ()
    )
    with given.reading(html, json):
        net, own = open_model(model, weights, entry, strict, options, example)
        trained = open_module(module) if module else own
    data = [_array(path) if path.suffix.lower() == ".npy" else path for path in inputs or ()]
    if len(data) > 1 and any(isinstance(item, Path) for item in data):
        raise TrtDslError("Give one image, or a .npy file for each of the network's inputs.")
    file = model if Path(model).suffix.lower() == ".onnx" else None
    report = run_comparison(
        net,
        file if trained is None else trained,
        inputs=data[0] if len(data) == 1 else tuple(data) or None,
        shape=o.parse_shapes(shape),
        precision=precision,
        tf32=tf32,
        parser=onnx or (parser and (file or True)),
        plan=plan,
        tolerance=tolerance,
        runs=runs,
        seed=seed,
    )
    print(report)
    if html:
        report.save_html(html)
    if json:
        report.save_json(json)
    raise typer.Exit(0 if report.ok else 1)


def _array(path: Path) -> Any:
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise TrtDslError(
            f"{path} can't be read as an array ({error}). Save it with np.save."
        ) from None
