"""What `build_engine()` gives once shapes have recurred: python -m benchmarks.one_line [NAME ...]

Every engine is timed through its public call, with tensors on the GPU.
"""

import contextlib
import copy
import statistics
import sys
from typing import Any

import torch

import trtdsl
from benchmarks.suite import SUITE, chosen
from benchmarks.turns import check_complete, machine, markdown, side_by_side
from trtdsl.arrays import noise
from trtdsl.compare.parser import engine_from_module
from trtdsl.compare.runners import run_module
from trtdsl.compile.difference import difference
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import resolve
from trtdsl.network import graph_of
from trtdsl.runtime.timing import Timer, host_clock

IN_A_ROW = 5
BATCHES = 1, 8


def calls(engine: trtdsl.Engine, x: torch.Tensor, count: int = IN_A_ROW) -> Timer:
    def work() -> None:
        for _ in range(count):
            engine(x)
        torch.cuda.synchronize()

    for _ in range(4):
        work()
    clock = host_clock(work)
    return lambda: clock() / count


def prepare(name: str, _: contextlib.ExitStack, few: Any) -> tuple[list[Any], dict[Any, Any]]:
    make, side = SUITE[name]
    net = trtdsl.models.load(model := make())
    shapes = [(batch, 3, size, size) for size in (side, side - 128) for batch in BATCHES]
    xs = [torch.from_numpy(noise(shape, "float32")).cuda() for shape in shapes]
    engine = net.build_engine()
    for x in xs * 3:
        engine(x)

    def parsed(shape: Any) -> trtdsl.Engine:
        example = {"image": noise(shape or shapes[0], "float32")}
        return engine_from_module(model, example, *resolve(graph_of(net), shape, Options()))

    dynamic, parsers_dynamic = trtdsl.Engine(engine.plan), parsed(None)
    groups: list[dict[Any, Timer]] = []
    for batch, x in zip(BATCHES, xs, strict=False):
        rivals = {
            "parser": parsed(x.shape),
            "dynamic": dynamic,
            "parser's dynamic": parsers_dynamic,
        }
        groups.append({(way, batch): calls(rival, x) for way, rival in rivals.items()})
    engine.specialize()
    if not all(program.state == "ready" for program in engine.programs):
        raise RuntimeError(engine.programs)
    net.metadata.clear()  # so that plans which are otherwise the same are compiled only once
    fixed = [net.build_engine(shape, verify=False) for shape in shapes]
    groups.append({("in turn", n): calls(engine, x, 1) for n, x in enumerate(xs)})
    groups[-1] |= {("alone", n): calls(fixed[n], x, 1) for n, x in enumerate(xs)}
    facts = {}
    for index, (batch, x) in enumerate(zip(BATCHES, xs, strict=False)):
        groups[index]["one line", batch] = calls(engine, x)
        groups[index]["fixed", batch] = calls(fixed[index], x)
        with few:
            data = {"image": x.cpu().numpy()}
            expected = run_module(copy.deepcopy(model).cuda(), data, len(net.outputs))
            torch.cuda.empty_cache()
        for way, each in (("error", engine), ("dynamic error", dynamic)):
            results = each(data)
            results = results.values() if isinstance(results, dict) else [results]
            facts[way, batch] = max(map(difference, results, expected))
    print(f"{name} is ready.", flush=True)
    return groups, facts


def main() -> None:
    names = chosen(sys.argv[1:])
    results = side_by_side(prepare, names)
    header = "Network", "Batch", "One line", "Against a fixed shape", "Four in turn", "Parser"
    header += "Dynamic plan", "Parser's dynamic plan", "Error", "Dynamic plan's error"
    rows, gains = [], []
    for name, row in results.items():
        for index, batch in enumerate(BATCHES):
            ours = row["one line", batch]
            in_turn = max(row["in turn", n] / row["alone", n] for n in (index, index + 2))
            ratios = f"{ours / row['fixed', batch]:.2f}×", f"{in_turn:.2f}×"
            times = (f"{row[way, batch]:.3f}" for way in ("parser", "dynamic", "parser's dynamic"))
            errors = (f"{row[way, batch]:.0e}" for way in ("error", "dynamic error"))
            rows.append([name, batch, f"{ours:.3f}", *ratios, *times, *errors])
            gains.append(row["parser", batch] / ours)
    print(f"{machine()}, in ms\n\n{markdown(header, rows)}\n")
    print(f"Geometric mean against the parser: {statistics.geometric_mean(gains):.2f}×")
    check_complete(names, results)


if __name__ == "__main__":
    main()
