"""Processes that prepare their cases side by side, and then take turns to time them on the GPU."""

import contextlib
import multiprocessing
import os
import traceback
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from trtdsl.backend.release import find_release
from trtdsl.runtime.timing import Timer, interleaved

RUNS = 30
Prepare = Callable[[Any, contextlib.ExitStack, Any], tuple[list[dict[Any, Timer]], dict[Any, Any]]]
"""Takes a case, a stack for what must stay open, and a lock for work that needs much GPU memory.
Returns groups of timers that are to alternate, and what else there is to say about the case."""


def side_by_side(prepare: Prepare, cases: Sequence[Hashable]) -> dict[Any, dict[Any, Any]]:
    """For each case that didn't fail, its facts and the median of each timer."""
    count = min(len(cases), len(os.sched_getaffinity(0)) + 2)
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(count) as pool:
        shared = manager.Semaphore(3), manager.Barrier(count), manager.Lock()
        parts = pool.starmap(_work, [(prepare, cases[n::count], *shared) for n in range(count)], 1)
    return {case: part[case] for case in cases for part in parts if case in part}


def _work(prepare: Prepare, cases: list[Any], few: Any, ready: Any, turn: Any) -> dict[Any, Any]:
    torch.set_num_threads(1)
    with contextlib.ExitStack() as stack:
        prepared = {}
        for case in cases:
            try:
                prepared[case] = prepare(case, stack, few)
            except Exception:  # the others go on, and the table lacks this row
                traceback.print_exc()
        if ready.wait() == 0:
            print("All are ready, and take turns now.", flush=True)
        with turn:
            for groups, facts in prepared.values():
                for timers in groups:
                    facts |= {name: ms.median for name, ms in interleaved(timers, RUNS).items()}
        ready.wait()  # freeing memory would disturb the others
    return {case: facts for case, (_, facts) in prepared.items()}


def machine() -> str:
    return f"{torch.cuda.get_device_name()}, {find_release()}, PyTorch {torch.__version__}"


def markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def check_complete(cases: Sequence[Hashable], results: dict[Any, Any]) -> None:
    if missing := [case for case in cases if case not in results]:
        raise SystemExit(f"These cases failed: {missing}")
