"""What safe kernels cost a dynamic plan on TensorRT-RTX: python -m benchmarks.ranges [NAME ...]

The third engine always compiles kernels for its shape, which would be unsafe at a second shape.
"""

import dataclasses
import sys
from contextlib import ExitStack
from typing import Any

import trtdsl
from benchmarks.turns import check_complete, machine, markdown, side_by_side
from tests.support.families import FAMILIES
from trtdsl.arrays import noise
from trtdsl.engine import executor_of
from trtdsl.runtime.timing import graph_replay

NAMES = "Unet resnext50", "Unet efficientnet-b0"
SHAPE = 8, 3, 512, 512
WAYS = "Fixed shape", "Dynamic plan", "With unsafe kernels"


def prepare(case: tuple[str, Any], stack: ExitStack, _: Any) -> tuple[list[Any], dict[str, Any]]:
    net = trtdsl.models.load(FAMILIES[case[0]].model())
    fixed, dynamic = (net.build_engine(shape, case[1], verify=False) for shape in (SHAPE, None))
    plan = executor_of(unsafe := trtdsl.Engine(dynamic.plan)).plan
    plan.description = dataclasses.replace(plan.description, specialised_from=1)
    inputs, timers = {"image": noise(SHAPE, "float32")}, {}
    for way, engine in zip(WAYS, (fixed, dynamic, unsafe), strict=True):
        timers[way] = stack.enter_context(graph_replay(executor_of(engine), inputs))
        timers[way]()
    return [timers], {}


if __name__ == "__main__":
    cases = [(name, precision) for name in sys.argv[1:] or NAMES for precision in ("fp16", "fp32")]
    results = side_by_side(prepare, cases)
    rows = [[*case, *(f"{row[way]:.2f}" for way in WAYS)] for case, row in results.items()]
    print(f"{machine()}, in ms\n\n{markdown(['Model', 'Precision', *WAYS], rows)}")
    check_complete(cases, results)
