"""What run-time sizes cost with TensorRT-RTX: python -m benchmarks.ranges [NAME ...]

The third engine always compiles kernels for its shape, which would be unsafe at a second shape.
"""

import dataclasses
import sys
from contextlib import ExitStack

import trtdsl
from tests.support.families import FAMILIES, yolo
from trtdsl.arrays import noise
from trtdsl.engine import executor_of
from trtdsl.runtime.timing import graph_replay, interleaved

NAMES = "Unet resnet34", "Unet resnext50", "Unet efficientnet-b0", "yolov8n", "yolo11n"
SHAPE = 8, 3, 512, 512


def race(name: str, precision: str) -> None:
    net = trtdsl.models.load(FAMILIES[name].model() if name in FAMILIES else yolo(name))
    fixed, ranged = (net.build_engine(shape, precision, verify=False) for shape in (SHAPE, None))
    plan = executor_of(unsafe := trtdsl.Engine(ranged.plan)).plan
    plan.description = dataclasses.replace(plan.description, specialised_from=1)
    engines = {"fixed": fixed, "range": ranged, "unsafe": unsafe}
    inputs = {"image": noise(SHAPE, "float32")}
    with ExitStack() as stack:
        timers = {
            k: stack.enter_context(graph_replay(executor_of(e), inputs)) for k, e in engines.items()
        }
        times = interleaved(timers, 30)
    medians = (f"{way} {time.median:.2f} ms" for way, time in times.items())
    print(name, precision, *medians, sep=", ")


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        for precision in ("fp16", "fp32"):
            race(name, precision)
