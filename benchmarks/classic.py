"""On classic TensorRT, INT8 and the rewrites against plain FP16.

    python -m benchmarks.classic write FOLDER
    python -m benchmarks.classic time FOLDER [NAME ...]

The second step needs no PyTorch. Nothing else should use the GPU, as the builder times kernels.
"""

import argparse
import contextlib
from pathlib import Path

import trtdsl
from benchmarks.layers import slowest_layers
from trtdsl.backend.capabilities import RTX_1_6
from trtdsl.compile.difference import difference
from trtdsl.compile.profiles import choose_profiles
from trtdsl.engine import executor_of
from trtdsl.graph.replay import specialise
from trtdsl.network import graph_of
from trtdsl.passes.speed import default_speedups
from trtdsl.runtime.timing import graph_replay, interleaved, usual_inputs

RACES = {
    "UNet, bilinear": ((8, 3, 512, 512), "int8"),
    "Unet, ResNet-34": ((1, 3, 512, 512), "rewritten"),
    "YOLOv8n": ((1, 3, 640, 640), "rewritten"),
}
"""The shape of each network's input, and the form of it that races the plain one."""
OPTIMIZATION_LEVEL = 2


def write(folder: Path, names: list[str]) -> None:
    import torch

    from benchmarks.suite import SUITE

    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        net, form = trtdsl.models.load(SUITE[name][0]()), RACES[name][1]
        net.save(folder / f"{name}.plain")
        other = trtdsl.quantize(net, torch.rand(1, 3, 96, 96)) if form == "int8" else net
        other.save(folder / f"{name}.{form}")


def build(folder: Path, name: str, form: str) -> trtdsl.Engine:
    print(f"Building {name}, {form}", flush=True)
    net = trtdsl.load_network(folder / f"{name}.{form}")
    graph, (profile,) = choose_profiles(graph_of(net), RACES[name][0])
    usual = default_speedups(RTX_1_6, "fp16", specialise(graph, profile.fixed))
    return net.build_engine(
        RACES[name][0],
        verify=False,
        rewrites=usual if form == "rewritten" else False,
        tensorrt="classic",
        optimization_level=OPTIMIZATION_LEVEL,
    )


def race(name: str, plain: trtdsl.Engine, other: trtdsl.Engine) -> None:
    engines, inputs = {"plain": plain, RACES[name][1]: other}, usual_inputs(executor_of(plain))
    with contextlib.ExitStack() as stack:
        timers = {
            form: stack.enter_context(graph_replay(executor_of(e), inputs))
            for form, e in engines.items()
        }
        times = interleaved(timers, 30)
    before, after = (latency.median for latency in times.values())
    error = difference(other(inputs), plain(inputs))
    print(f"{name}: {before / after:.2f}× as fast, with results that differ by {error:.2g}")
    for form, engine in engines.items():
        print(f"  {form}: {times[form]}. {slowest_layers(engine, inputs)}")


def time(folder: Path, names: list[str]) -> None:
    for name in names:
        race(name, *(build(folder, name, form) for form in ("plain", RACES[name][1])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["write", "time"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[""], help="parts of the networks' names")
    options = parser.parse_args()
    chosen = [name for name in RACES if any(part in name for part in options.names)]
    (write if options.step == "write" else time)(options.folder, chosen)
