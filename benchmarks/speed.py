"""Our engine against the parser's and PyTorch: python -m benchmarks.speed [--compile] [NAME ...]

Processes prepare their cases side by side. Once all are ready, they take turns on the GPU.
It prints a table, and draws out/speed.png.
"""

import argparse
import contextlib
import copy
import multiprocessing
import os
import statistics
import traceback
from pathlib import Path
from typing import Any

import torch

import trtdsl
from benchmarks.chart import save_chart
from benchmarks.floor import ceilings, floor, work_of
from benchmarks.suite import SUITE
from trtdsl.arrays import noise
from trtdsl.backend.release import find_release
from trtdsl.compare.parser import engine_from_module, in_precision
from trtdsl.compare.runners import engine_runner, on_the_gpu, run_module, torch_replay
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import build, resolve
from trtdsl.compile.verify import difference
from trtdsl.engine import engine_of
from trtdsl.graph.replay import specialise
from trtdsl.network import graph_of
from trtdsl.runtime.timing import Timer, interleaved

RUNS = 30
Case = tuple[str, int]


def prepare(
    case: Case, with_compile: bool, stack: contextlib.ExitStack, search: Any
) -> tuple[dict[str, Timer], dict[str, Any]]:
    """The timers of one case, warmed up, and what else there is to say about it."""
    (make, side), batch = SUITE[case[0]], case[1]
    model, data = make(), {"image": noise((batch, 3, side, side), "float32")}
    net = trtdsl.models.load(model)
    graph, settings = resolve(
        graph_of(net), data["image"].shape, Options(verify=False, cache=False)
    )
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
    if with_compile:
        timers["torch.compile"] = stack.enter_context(
            torch_replay(torch.compile(half, dynamic=False), data)
        )
    for timer in timers.values():
        timer()
    torch.cuda.empty_cache()
    return timers, facts


def work(
    cases: list[Case], with_compile: bool, search: Any, ready: Any, turn: Any
) -> dict[Case, dict[str, Any]]:
    torch.set_num_threads(1)
    with contextlib.ExitStack() as stack:
        try:
            prepared = {case: prepare(case, with_compile, stack, search) for case in cases}
        except Exception:  # the other processes go on, and the table lacks these rows
            traceback.print_exc()
            prepared = {}
        if ready.wait() == 0:
            print("All are ready, and take turns now.", flush=True)
        with turn:
            results = {
                case: facts | {name: ms.median for name, ms in interleaved(timers, RUNS).items()}
                for case, (timers, facts) in prepared.items()
            }
        ready.wait()  # freeing memory would disturb the others
    return results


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
    lines = [header, ["---"] * len(header)]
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
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the networks to time")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    options = parser.parse_args()
    names = [name for name in SUITE if any(part in name for part in options.names or [""])]
    cases = [(name, batch) for name in names for batch in (1, 8)]
    count, context = (
        min(len(cases), len(os.sched_getaffinity(0)) + 2),
        multiprocessing.get_context("spawn"),
    )
    with context.Manager() as manager, context.Pool(count) as pool:
        shared = options.compile, manager.Semaphore(3), manager.Barrier(count), manager.Lock()
        parts = pool.starmap(work, [(cases[n::count], *shared) for n in range(count)], 1)
    results = {case: part[case] for case in cases for part in parts if case in part}
    title = f"{torch.cuda.get_device_name()}, {find_release()}, PyTorch {torch.__version__}"
    rivals = ["parser", "eager", *["torch.compile"] * options.compile]
    limits = ceilings()
    print(f"{title}, in ms\n\n{table(results, rivals, limits)}\n")
    print(f"The floors are for {limits[0] / 1e9:.0f} TFLOP/s and {limits[1] / 1e9:.2f} TB/s.")
    save_chart(results, ["trtdsl", *rivals[1:]], title, Path("out/speed.png"))
    mean = statistics.geometric_mean(row["parser"] / row["trtdsl"] for row in results.values())
    print(f"Geometric mean against the parser: {mean:.2f}×")
    if len(results) < len(cases):
        raise SystemExit(f"These cases failed: {[case for case in cases if case not in results]}")


if __name__ == "__main__":
    main()
