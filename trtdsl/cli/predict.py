"""`trtdsl predict`."""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from trtdsl.cli import options as o
from trtdsl.cli.label_files import LabelFiles
from trtdsl.cli.predict_video import predict_videos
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
from trtdsl.vision.sources import matching
from trtdsl.vision.sources.video import is_live, is_video


def predict(
    model: o.Model,
    sources: Annotated[
        list[str],
        typer.Argument(help="Images, folders, globs, videos, stream URLs, or a camera's number."),
    ],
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
    images, videos = _sorted_out(sources)
    volumes = VolumeJob.of(locals())
    if not videos and volumes.applies:
        return volumes.run()
    if videos and save:
        raise TrtDslError("--save is for images. A video's results are in its .jsonl file.")
    jobs, settings = _jobs(images, output) if images else {}, o.parse_frame_options(frames)
    check_options(settings)
    if names:
        settings["names"] = class_names(names)
    if classes is not None:
        settings["classes"] = classes
    inputs = Inputs(file_of(model), weights, example, names, *jobs, *map(str, videos))
    if is_engine(model):
        if options or weights or entry or example:
            raise TrtDslError(
                "--set, --weights, --example and --entry can't change an engine. Build it again."
            )
        find_gpu()
        if volumes.suits(engine := load_engine(model)) and not videos:
            return volumes.run(engine)
        predictor = Predictor(engine, **settings)
    else:
        with inputs.reading():
            net = open_network(model, weights, entry, strict, options, example)
        if volumes.suits(net) and not videos:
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
        zip(
            jobs,
            overlapped(run, jobs, min(os.cpu_count() or 1, 16) if has_gpu() else 1),
            strict=True,
        ),
        1,
    ):
        failures += (failed := isinstance(outcome, TrtDslError))
        line = f"[{number}/{len(jobs)}] {path}: {'error: ' * failed}{outcome}"
        file = sys.stderr if failed else sys.stdout
        encoding = file.encoding or "utf-8"
        print(line.encode(encoding, "replace").decode(encoding), file=file)
    labels.finish()
    for error in predict_videos(predictor, videos, output, inputs):
        print(f"error: {error}", file=sys.stderr)
        failures += 1
    if failures:
        count = f"{len(jobs) + len(videos)} {'sources' if videos else 'images'}"
        raise TrtDslError(f"{failures} of the {count} failed. The others are in {output}.")


def _sorted_out(sources: list[str]) -> tuple[list[Path], list[Any]]:
    """The images and their folders, and the videos."""
    found: list[Any] = []
    for text in sources:
        if text.isdecimal() and not os.path.exists(text):
            found.append(int(text))
        elif is_live(text):
            found.append(text)
        else:
            paths = matching(given := Path(text))
            found += [path for path in paths if path == given or not is_result(path)] or [given]
    return [x for x in found if not is_video(x)], list(filter(is_video, found))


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
