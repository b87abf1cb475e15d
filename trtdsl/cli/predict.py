"""`trtdsl predict`."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from trtdsl.cli import options as o
from trtdsl.cli.sources import is_engine, open_network
from trtdsl.engine import load_engine
from trtdsl.errors import TrtDslError, warn
from trtdsl.files import read_text, replacing, write_file
from trtdsl.runtime.cuda import find_gpu, has_gpu
from trtdsl.runtime.overlap import overlapped
from trtdsl.vision import Detections, Predictor, Segmentation
from trtdsl.vision.images import image_files
from trtdsl.vision.reading import Result


def predict(
    model: o.Model,
    images: Annotated[list[Path], typer.Argument(help="Image files, and folders of them.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path(
        "out"
    ),
    precision: o.PrecisionOption = "fp16",
    frames: o.FrameOptions = None,
    names: Annotated[
        Path | None, typer.Option(help="A text file of class names, one to a line.")
    ] = None,
    verify: o.Verify = True,
    weights: o.WeightsFile = None,
    entry: o.Entry = None,
    strict: o.Strict = True,
    options: o.ModelOptions = None,
    libraries: o.Libraries = None,
) -> None:
    jobs, settings = _jobs(images, output), o.parse_options(frames)
    if names:
        settings["names"] = [line.strip() for line in read_text(names).splitlines() if line.strip()]
    if is_engine(model):
        find_gpu()
        predictor = Predictor(load_engine(model), **settings)
    else:
        net = open_network(model, weights, entry, strict, options)
        if not has_gpu():
            warn("There is no GPU, so these results come from the PyTorch reference on the CPU.")
        predictor = Predictor(
            net, precision=precision, reference=not has_gpu(), verify=verify, **settings
        )

    def run(path: Path) -> str | TrtDslError:
        try:
            return _write(predictor(path), path, jobs[path])
        except TrtDslError as error:
            return error

    failures = 0
    for number, (path, outcome) in enumerate(
        zip(jobs, overlapped(run, jobs, 3 if has_gpu() else 1), strict=True), 1
    ):
        failures += (failed := isinstance(outcome, TrtDslError))
        line = f"[{number}/{len(jobs)}] {path}: {'error: ' * failed}{outcome}"
        print(line.encode(errors="replace").decode(), file=sys.stderr if failed else sys.stdout)
    if failures:
        raise TrtDslError(
            f"{failures} of the {len(jobs)} images failed. The others are in {output}."
        )


def _jobs(images: list[Path], output: Path) -> dict[Path, Path]:
    """For each image, the path that its results' names start with. No two share one."""
    stems: dict[Path, Path] = {}
    taken = Counter[str]()
    for given in images:
        found = image_files(given) if given.is_dir() else [given]
        if given.is_dir() and output.resolve() != given.resolve():
            found = [
                path
                for path in found
                if output.resolve() not in path.resolve().parents
                or output.resolve() in given.resolve().parents
            ]
        for path in found:
            name = path.relative_to(given) if given.is_dir() else Path(path.name)
            taken[str(name).lower()] += 1
            count = taken[str(name).lower()]
            stems[path] = output / (f"{name}.{count}" if count > 1 else name)
    if not stems:
        raise TrtDslError(f"There are no images in {images[0]}. Check the path.")
    return stems


def _write(result: Result, image: Path, stem: Path) -> str:
    from PIL import Image

    pictures = {"result": result.draw()}
    if isinstance(result, Segmentation):
        pictures["mask"] = Image.fromarray(
            result.mask.astype("uint16") if result.mask.itemsize > 1 else result.mask
        )
    for role, picture in pictures.items():
        with replacing(f"{stem}.{role}.png") as draft:
            picture.save(draft, "PNG", compress_level=1)
    height, width, _ = result.image.shape
    data = result.to_dict()
    text = json.dumps({"image": str(image), "width": width, "height": height, **data})
    write_file(f"{stem}.json", text.encode())
    if isinstance(result, Detections):
        found = [f"{count} {name}" for name, count in Counter(item.name for item in result).items()]
    else:
        found = [
            f"{item['name']} {item.get('share', item.get('score')):.0%}" for item in data["classes"]
        ]
    return f"{', '.join(found[:8]) or 'nothing found'} -> {stem}.result.png"
