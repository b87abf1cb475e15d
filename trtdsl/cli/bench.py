"""`trtdsl bench`."""

from typing import Annotated

import typer

from trtdsl.cli import options as o
from trtdsl.cli.sources import is_engine, open_network
from trtdsl.compile.progress import showing
from trtdsl.engine import executor_of, load_engine
from trtdsl.graph.spec import show
from trtdsl.runtime.cuda import find_gpu
from trtdsl.runtime.timing import graph_replay, host_clock, interleaved, usual_inputs
from trtdsl.specializer.table import RECURS_FROM


def bench(
    model: o.Model,
    shape: o.Shape = None,
    precision: o.PrecisionOption = "fp16",
    tf32: o.Tf32 = True,
    runs: Annotated[int, typer.Option(min=1, help="How many times to run it.")] = 100,
    weights: o.WeightsFile = None,
    example: o.ExampleFile = None,
    entry: o.Entry = None,
    strict: o.Strict = True,
    options: o.ModelOptions = None,
    libraries: o.Libraries = None,
) -> None:
    shapes, gpu = o.parse_shapes(shape), find_gpu()
    if is_engine(model):
        engine = load_engine(model)
    else:
        net = open_network(model, weights, entry, strict, options, example)
        engine = net.build_engine(shapes, precision, tf32=tf32)
    inputs = usual_inputs(executor_of(engine), shapes)
    print(f"{engine} on {gpu.name}, at {', '.join(show(x.shape) for x in inputs.values())}")
    for _ in range(RECURS_FROM):
        engine(inputs)
    with showing("Building a plan for this shape"):
        engine.specialize()
    if executor_of(engine, inputs) is not executor_of(engine):
        print("The shape has a plan of its own, as one that recurs does.")
    with graph_replay(executor_of(engine, inputs), inputs) as replay:
        timers = {"On the GPU": replay, "NumPy to NumPy": host_clock(lambda: engine(inputs))}
        latencies = interleaved(timers, runs)
    batch = next(iter(inputs.values())).shape[:1] or (1,)
    for name, latency in latencies.items():
        print(f"{name:<15} {latency}, {batch[0] * 1000 / latency.median:,.0f} items/s")
