"""On classic TensorRT, the default engine against the parser's, and against INT8.

    python -m benchmarks.classic write FOLDER
    python -m benchmarks.classic time FOLDER [NAME ...]

The second step needs no PyTorch. Nothing else should use the GPU, as the builder times kernels.
"""

import argparse
import contextlib
from pathlib import Path

import trtdsl
from benchmarks.layers import slowest_layers
from trtdsl.arrays import noise
from trtdsl.compare.parser import engine_from_onnx
from trtdsl.compile.difference import difference
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import resolve
from trtdsl.engine import executor_of
from trtdsl.network import graph_of
from trtdsl.runtime.timing import graph_replay, interleaved

RACES = {"UNet, bilinear": "int8", "Unet, ResNet-34": "parser", "FPN, ResNet-34": "parser"}
"""What each network's default engine races."""
SHAPE = 8, 3, 512, 512


def write(folder: Path, names: list[str]) -> None:
    import torch

    from benchmarks.suite import SUITE

    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        net, rival = trtdsl.models.load(model := SUITE[name][0]()), folder / f"{name}.{RACES[name]}"
        net.save(folder / f"{name}.fp16")
        if RACES[name] == "int8":
            trtdsl.quantize(net, torch.rand(1, 3, 96, 96)).save(rival)
        else:
            torch.onnx.export(model, (torch.rand(SHAPE),), rival, dynamo=False, opset_version=17)


def build(folder: Path, name: str, form: str) -> trtdsl.Engine:
    print(f"Building {name}, {form}", flush=True)
    if form != "parser":
        net = trtdsl.load_network(folder / f"{name}.{form}")
        level = 2 if RACES[name] == "int8" else 3
        return net.build_engine(SHAPE, verify=False, tensorrt="classic", optimization_level=level)
    graph = graph_of(trtdsl.load_network(folder / f"{name}.fp16"))
    options = Options(verify=False, tensorrt="classic")
    return engine_from_onnx(folder / f"{name}.{form}", *resolve(graph, SHAPE, options))


def race(name: str, engines: dict[str, trtdsl.Engine]) -> None:
    x = noise(SHAPE, "float32")
    inputs = {form: dict.fromkeys(engine.inputs, x) for form, engine in engines.items()}
    with contextlib.ExitStack() as stack:
        timers = {
            form: stack.enter_context(graph_replay(executor_of(engine), inputs[form]))
            for form, engine in engines.items()
        }
        times = interleaved(timers, 30)
    error = difference(*(engine(x) for engine in engines.values()))
    ratio = times[RACES[name]].median / times["fp16"].median
    print(f"{name}: {RACES[name]} takes {ratio:.2f}× the time, and results differ by {error:.2g}")
    for form, engine in engines.items():
        print(f"  {form}: {times[form]}. {slowest_layers(engine, inputs[form])}")


def time(folder: Path, names: list[str]) -> None:
    for name in names:
        race(name, {form: build(folder, name, form) for form in (RACES[name], "fp16")})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["write", "time"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[""], help="parts of the networks' names")
    options = parser.parse_args()
    chosen = [name for name in RACES if any(part in name for part in options.names)]
    (write if options.step == "write" else time)(options.folder, chosen)
