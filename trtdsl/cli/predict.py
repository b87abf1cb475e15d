"""`trtdsl predict`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from trtdsl.cli import options as o
from trtdsl.cli.label_files import LabelFiles
from trtdsl.cli.predict_volumes import VolumeJob
from trtdsl.cli.protection import Inputs
from trtdsl.cli.result_files import is_result, write_result
from trtdsl.cli.sources import file_of, is_engine, open_network
from trtdsl.engine import load_engine
from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.names import class_names
from trtdsl.runtime.cuda import find_gpu, has_gpu
from trtdsl.runtime.overlap import overlapped
from trtdsl.vision import Predictor
from trtdsl.vision.images import count_pages, files_in, has_image_ending
from trtdsl.vision.predictor import recipe_of
from trtdsl.vision.recipe import check_options


def predict(
    model: o.Model,
    images: Annotated[list[Path], typer.Argument(help="Image files, and folders of them.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path(
        "out"
    ),
    precision: o.PrecisionOption = "fp16",
    frames: o.FrameOptions = None,
    names: Annotated[
        Path | None,
        typer.Option(help="Class names: a data.yaml, or a text file with one to a line."),
    ] = None,
    classes: Annotated[
        str | None, typer.Option(help="Keep only these objects, such as person,bus or 0,5.")
    ] = None,
    save: Annotated[
        list[str] | None, typer.Option(help="Also write yolo, coco or masks. May be repeated.")
    ] = None,
    verify: o.Verify = True,
    weights: o.WeightsFile = None,
    example: o.ExampleFile = None,
    entry: o.Entry = None,
    strict: o.Strict = True,
    options: o.ModelOptions = None,
    libraries: o.Libraries = None,
) -> None:
    if (volumes := VolumeJob.of(locals())).applies:
        return volumes.run()
    jobs, settings = _jobs(images, output), o.parse_frame_options(frames)
    check_options(settings)
    if names:
        settings["names"] = class_names(names)
    if classes is not None:
        settings["classes"] = classes
    inputs = Inputs(file_of(model), weights, example, names, *jobs)
    if is_engine(model):
        if options or weights or entry or example:
            raise TrtDslError(
                "--set, --weights, --example and --entry can't change an engine. Build it again."
            )
        find_gpu()
        if volumes.suits(engine := load_engine(model)):
            return volumes.run(engine)
        predictor = Predictor(engine, **settings)
    else:
        with inputs.reading():
            net = open_network(model, weights, entry, strict, options, example)
        if volumes.suits(net):
            return volumes.run(net, inputs)
        if not has_gpu():
            warn("There is no GPU, so these results come from the PyTorch reference on the CPU.")
        predictor = Predictor(
            net, precision=precision, reference=not has_gpu(), verify=verify, **settings
        )
    labels = LabelFiles(save or (), output, recipe_of(predictor), inputs)
    print(f"Preprocessing: {predictor.preprocessing}")

    def run(path: Path) -> str | TrtDslError:
        try:
            if (count := count_pages(path)) == 1:
                return write_result(predictor(path), path, jobs[path], inputs, labels)
            lines = [f"{count} pages"]
            for page, result in enumerate(predictor.pages(path), 1):
                stem = Path(f"{jobs[path]}.page{page:0{len(str(count))}}")
                lines.append(write_result(result, path, stem, inputs, labels, page))
            return "\n  ".join(lines)
        except TrtDslError as error:
            return error

    failures = 0
    for number, (path, outcome) in enumerate(
        zip(jobs, overlapped(run, jobs, 3 if has_gpu() else 1), strict=True), 1
    ):
        failures += (failed := isinstance(outcome, TrtDslError))
        line = f"[{number}/{len(jobs)}] {path}: {'error: ' * failed}{outcome}"
        file = sys.stderr if failed else sys.stdout
        encoding = file.encoding or "utf-8"
        print(line.encode(encoding, "replace").decode(encoding), file=file)
    labels.finish()
    if failures:
        raise TrtDslError(
            f"{failures} of the {len(jobs)} images failed. The others are in {output}."
        )


def _jobs(images: list[Path], output: Path) -> dict[Path, Path]:
    """For each image, the path that its results' names start with. No two share one."""
    stems: dict[Path, Path] = {}
    taken = Counter[str]()
    for given in images:
        for path in _images_in(given) if given.is_dir() else [given]:
            name = path.relative_to(given) if given.is_dir() else Path(path.name)
            taken[str(name).lower()] += 1
            count = taken[str(name).lower()]
            stems[path] = output / (f"{name}.{count}" if count > 1 else name)
    if not stems:
        raise TrtDslError(f"There are no images in {images[0]}. Check the path.")
    return stems


def _images_in(folder: Path) -> list[Path]:
    """The results of an earlier run don't count."""
    files = [path for path in files_in(folder) if not is_result(path)]
    if others := [path for path in files if not has_image_ending(path)]:
        endings = sorted({path.suffix.lower() or path.name for path in others})
        warn(f"Left out of {folder}, as no images: {len(others)} of the kind {listing(endings)}.")
    return list(filter(has_image_ending, files))
