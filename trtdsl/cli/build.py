"""`trtdsl build`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from trtdsl.cli import options as o
from trtdsl.cli.protection import Inputs
from trtdsl.cli.sources import file_of, open_network, stem_of
from trtdsl.compile.options import Options
from trtdsl.compile.verify import checkable_outputs
from trtdsl.engine import load_engine
from trtdsl.errors import TrtDslError
from trtdsl.int8 import quantize
from trtdsl.network import graph_of
from trtdsl.program.bundle import has_bundle_suffix
from trtdsl.vision import Predictor
from trtdsl.vision.frames import with_frames
from trtdsl.vision.images import image_files
from trtdsl.vision.recipe import check_options


def build(
    model: o.Model,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="By default NAME.engine, here. NAME.trtdsl is a bundle."
        ),
    ] = None,
    shape: o.Shape = None,
    specialize: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SHAPE",
            help="Add a plan for this shape to a bundle. Several inputs: 'a=1x3x8x8 b=1x4'.",
        ),
    ] = None,
    precision: o.PrecisionOption = "fp16",
    tf32: o.Tf32 = True,
    verify: o.Verify = True,
    frames: Annotated[
        bool, typer.Option(help="Take uint8 images, and return masks or boxes.")
    ] = False,
    frame_options: o.FrameOptions = None,
    rewrites: Annotated[
        str, typer.Option(help="usual, none, tune, or names with commas between.")
    ] = "usual",
    int8: Annotated[
        Path | None, typer.Option(help="Quantise, calibrating on this folder of images.")
    ] = None,
    refittable: Annotated[
        bool, typer.Option(help="Let --refit give it new weights later.")
    ] = False,
    refit: Annotated[
        Path | None, typer.Option(help="Instead of building, give this engine MODEL's weights.")
    ] = None,
    cache: Annotated[bool, typer.Option(help="Reuse an engine that was built before.")] = True,
    optimization_level: Annotated[
        int, typer.Option(help="From 0 to 5: how long classic TensorRT looks for fast kernels.")
    ] = 3,
    compute_capability: Annotated[
        str | None, typer.Option(help="Build for such cards alone. 7.5 is a T4 or an RTX 20.")
    ] = None,
    weights: o.WeightsFile = None,
    example: o.ExampleFile = None,
    entry: o.Entry = None,
    strict: o.Strict = True,
    options: o.ModelOptions = None,
    libraries: o.Libraries = None,
) -> None:
    output = output or Path(f"{stem_of(model)}.engine")
    shapes = o.parse_shapes(shape)
    fixed = [o.parse_shapes(text.split()) for text in specialize or ()]
    if fixed and not has_bundle_suffix(output):
        raise TrtDslError(f"Only a bundle holds several plans. Give --output {output.stem}.trtdsl.")
    settings = o.parse_frame_options(frame_options)
    check_options(settings.keys() - ({"method", "percentile", "skip"} if int8 else set()))
    samples = image_files(int8) if int8 and int8.is_dir() else [int8]
    with Inputs(file_of(model), weights, example, refit, *samples).reading(output):
        net = open_network(model, weights, entry, strict, options, example)
    start = time.perf_counter()
    net = quantize(net, int8, **settings) if int8 else net
    net = with_frames(net, settings) if frames or (settings and not int8) else net
    if refit:
        engine = net.refit(load_engine(refit), verify=verify)
    else:
        chosen: Any = {"usual": True, "none": False, "tune": "tune"}.get(
            rewrites, rewrites.split(",")
        )
        engine = net.build_engine(
            shapes,
            precision,
            tf32=tf32,
            verify=verify,
            rewrites=chosen,
            refittable=refittable,
            cache=cache,
            optimization_level=optimization_level,
            compute_capability=compute_capability,
        )
    engine.specialize(*fixed)
    engine.save(output)
    seconds = time.perf_counter() - start
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB) in {seconds:.1f} s: {engine}")
    if net.metadata.get("frames"):
        print(f"Preprocessing: {Predictor(net, reference=True).preprocessing}")
    if engine.rewrites:
        print(f"Rewrites: {', '.join(engine.rewrites)}")
    if verify and not Options(compute_capability=compute_capability).runs_here:
        print("Its results are not checked, as that takes a GPU that it runs on.")
    elif verify and checkable_outputs(graph_of(net)) == list(net.outputs):
        print("Its results match PyTorch's.")
