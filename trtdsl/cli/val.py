"""`trtdsl val`."""

import inspect
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from trtdsl.cli import options as o
from trtdsl.cli.predict_volumes import folder_options, volume_options
from trtdsl.cli.protection import Inputs
from trtdsl.cli.sources import file_of, is_engine, open_network
from trtdsl.engine import load_engine
from trtdsl.errors import TrtDslError, listing
from trtdsl.names import class_names
from trtdsl.runtime.cuda import find_gpu
from trtdsl.validation import validate
from trtdsl.vision.recipe import check_options
from trtdsl.volumes.choice import asks_for_volumes
from trtdsl.volumes.nnunet.folder import is_results_folder


def val(
    model: o.Model,
    data: Annotated[Path, typer.Argument(help="A data.yaml, COCO's JSON, or a folder.")],
    labels: Annotated[
        Path | None, typer.Option(help="For a folder of images: their labels' folder, or JSON.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="By default val.")] = None,
    ignore: Annotated[int | None, typer.Option(help="The masks' value for no class.")] = None,
    precision: Annotated[
        list[str] | None, typer.Option(help="fp16, the default, fp32 or bf16. May be repeated.")
    ] = None,
    int8: Annotated[
        Path | None, typer.Option(help="Add INT8, calibrated on this folder of images.")
    ] = None,
    also: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="Add a saved engine or other model.")
    ] = None,
    source: Annotated[
        bool, typer.Option(help="Also run MODEL in PyTorch on the CPU, as the one to hold to.")
    ] = True,
    max_drop: Annotated[
        float | None,
        typer.Option(help="The drop from MODEL, such as 0.01, past which the exit status is 1."),
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Write the report as a page.")] = None,
    json: Annotated[Path | None, typer.Option(help="Write the report as JSON.")] = None,
    csv: Annotated[Path | None, typer.Option(help="Write each class's figures as CSV.")] = None,
    frames: o.FrameOptions = None,
    names: Annotated[
        Path | None, typer.Option(help="The model's class names: a data.yaml, or one to a line.")
    ] = None,
    weights: o.WeightsFile = None,
    example: o.ExampleFile = None,
    entry: o.Entry = None,
    strict: o.Strict = True,
    options: o.ModelOptions = None,
    libraries: o.Libraries = None,
) -> None:
    outputs = list(filter(None, (html, json, csv)))
    if len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise TrtDslError("Two of --html, --json and --csv are the same file. Give each its own.")
    settings: dict[str, Any] = volume_options(frames)
    if not (is_folder := is_results_folder(Path(model))) and not asks_for_volumes((), settings):
        check_options(settings := o.parse_frame_options(frames))
    if is_folder and (weights or entry or example):
        raise TrtDslError(f"{model} takes no --weights, --example or --entry. Leave them out.")
    settings = folder_options(options, strict) | settings if is_folder else settings
    if taken := sorted(settings.keys() & inspect.signature(validate).parameters.keys()):
        raise TrtDslError(f"{listing(taken)} is no option of the model. Leave it out.")
    if names:
        settings["names"] = class_names(names)
    if is_engine(model) and (precision or options or weights or entry or example):
        raise TrtDslError(
            "--precision, --set, --weights, --example and --entry can't change an engine. Give its "
            "source as MODEL, and the engine with --also."
        )
    inputs = Inputs(*map(file_of, [model, *(also or ())]), data, labels, weights, example, names)
    with inputs.reading(*outputs):
        first = model if is_folder else _open(model, weights, entry, strict, options, example)
        others = {os.path.normpath(each): _open(each, strict=strict) for each in also or ()}
    with inputs.reading():
        report = validate(
            first,
            data,
            labels=labels,
            split=split,
            ignore=ignore,
            precisions=precision or "fp16",  # type: ignore[arg-type]
            int8=int8,
            others=others,
            source=source,
            max_drop=max_drop,
            **settings,
        )
    encoding = sys.stdout.encoding or "utf-8"
    print(str(report).encode(encoding, "replace").decode(encoding))
    inputs.check(*outputs)
    for path, save in ((html, report.save_html), (json, report.save_json), (csv, report.save_csv)):
        if path:
            save(path)
    raise typer.Exit(0 if report.ok else 1)


def _open(model: str, *arguments: Any, **keywords: Any) -> Any:
    if not is_engine(model):
        return open_network(model, *arguments, **keywords)
    find_gpu()
    return load_engine(model)
