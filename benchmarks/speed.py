"""Our engine against the parser's and PyTorch: python -m benchmarks.speed [OPTIONS] [NAME ...]

The shapes are fixed. It prints a table, and draws out/speed.png.
"""

import argparse
import contextlib
import copy
import functools
import statistics
import tempfile
from pathlib import Path
from typing import Any

import torch

import trtdsl
from benchmarks.chart import save_chart
from benchmarks.floor import ceilings, floor, work_of
from benchmarks.suite import SUITE, WIDER, chosen
from benchmarks.turns import check_complete, machine, markdown, side_by_side
from trtdsl.arrays import Array, noise
from trtdsl.compare.parser import engine_from_module, in_precision
from trtdsl.compare.runners import engine_runner, on_the_gpu, run_module, torch_replay
from trtdsl.compile.difference import difference
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import build, resolve
from trtdsl.engine import engine_of
from trtdsl.graph.replay import specialise
from trtdsl.network import graph_of
from trtdsl.runtime.timing import Timer

Case = tuple[str, int]


def through_onnx(model: Any, x: Array) -> trtdsl.Network:
    """From an export in FP32, as users have it. The parser still gets one in FP16."""
    kept = in_precision(model, "float32", len(trtdsl.models.load(model).outputs))
    with tempfile.TemporaryDirectory() as folder:
        path, given = Path(folder, "model.onnx"), torch.from_numpy(x).cuda()
        torch.onnx.export(kept.cuda(), (given,), path, dynamo=False, opset_version=17)
        return trtdsl.from_onnx(path)


def prepare(
    options: argparse.Namespace, case: Case, stack: contextlib.ExitStack, search: Any
) -> tuple[list[dict[str, Timer]], dict[str, Any]]:
    """The timers of one case, warmed up, and what else there is to say about it."""
    (make, size), batch = (SUITE | WIDER)[case[0]], case[1]
    shape = (batch, 3, size, size) if isinstance(size, int) else size
    model, data = make(), {"image": noise(shape, "float32")}
    if options.onnx:
        net = through_onnx(model, data["image"])
    elif "imported" in case[0]:
        net = trtdsl.from_torch(model, data["image"])
    else:
        net = trtdsl.models.load(model)
    data = dict.fromkeys(net.inputs, data["image"])
    graph, settings = resolve(graph_of(net), shape, Options(verify=False, cache=False))
    runners = [
        engine_runner("trtdsl", lambda: engine_of(build(graph, settings, {})), data),
        engine_runner("parser", lambda: engine_from_module(model, data, graph, settings), data),
    ]
    half = on_the_gpu(in_precision(model, "float16", len(net.outputs)))
    with search:  # cuDNN takes gigabytes to try its kernels, so only a few processes may at once
        expected = run_module(copy.deepcopy(model).cuda(), data, len(net.outputs))
        timers = {"eager": stack.enter_context(torch_replay(half, data))}
        torch.cuda.empty_cache()
    facts: dict[str, Any] = {"work": work_of(specialise(graph, settings.profiles[0].opt))}
    for runner in runners:
        if runner.timer is None or runner.results is None:
            raise RuntimeError(f"{case}: {runner.name} failed: {runner.failure}")
        timers[runner.name] = stack.enter_context(runner.timer())
        facts[f"{runner.name} error"] = max(map(difference, runner.results, expected))
        facts[f"{runner.name} bytes"] = runner.device_bytes
    if options.compile:
        timers["torch.compile"] = stack.enter_context(
            torch_replay(torch.compile(half, dynamic=False), data)
        )
    for timer in timers.values():
        timer()
    torch.cuda.empty_cache()
    return [timers], facts


def table(
    results: dict[Case, dict[str, Any]], rivals: list[str], limits: tuple[float, float]
) -> str:
    header = [
        "Network",
        "Batch",
        "trtdsl",
        *rivals,
        "Against the parser",
        "Times the floor",
        "Memory",
        "Error",
        "Parser's error",
    ]
    lines = []
    for (name, batch), row in results.items():
        ratios = (
            f"{row['parser'] / row['trtdsl']:.2f}×",
            f"{row['trtdsl'] / floor(row['work'], *limits):.1f}",
            f"{row['trtdsl bytes'] / row['parser bytes']:.2f}×",
        )
        errors = (f"{row[f'{runner} error']:.0e}" for runner in ("trtdsl", "parser"))
        lines.append(
            [name, str(batch), *(f"{row[k]:.3f}" for k in ("trtdsl", *rivals)), *ratios, *errors]
        )
    return markdown(header, lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the networks to time")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    parser.add_argument("--wider", action="store_true", help="the wider set, with the 3D networks")
    parser.add_argument("--onnx", action="store_true", help="read ours from an ONNX file")
    options = parser.parse_args()
    cases = [(name, batch) for name in chosen(options.names) for batch in (1, 8)]
    if options.wider:
        cases = [(name, WIDER[name][1][0]) for name in chosen(options.names, WIDER)]
    results, title = side_by_side(functools.partial(prepare, options), cases), machine()
    rivals = ["parser", "eager", *["torch.compile"] * options.compile]
    limits = ceilings()
    print(f"{title}, in ms\n\n{table(results, rivals, limits)}\n")
    print(f"The floors are for {limits[0] / 1e9:.0f} TFLOP/s and {limits[1] / 1e9:.2f} TB/s.")
    save_chart(results, ["trtdsl", *rivals[1:]], title, Path("out/speed.png"))
    mean = statistics.geometric_mean(row["parser"] / row["trtdsl"] for row in results.values())
    print(f"Geometric mean against the parser: {mean:.2f}×")
    check_complete(cases, results)


if __name__ == "__main__":
    main()
