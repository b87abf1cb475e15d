"""Holds random networks to the reference, and writes each that fails, shrunk, as a program.

python -m tests.random_networks --count 3000                  engines, on the GPU
python -m tests.random_networks --checks build                their builds, with no GPU
python -m tests.random_networks --checks passes saving source
"""

import argparse
import os
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.random_networks.drawing import draw
from tests.random_networks.shrinking import failure_if_valid, failure_of, kind_of, shrink
from tests.random_networks.worker import Lost, Worker
from trtdsl.runtime.cuda import has_gpu


def parse(arguments):
    parser = argparse.ArgumentParser(
        "python -m tests.random_networks", description=__doc__, formatter_class=_Help
    )
    names = ["engine", "verified", "cautious", "build", "passes", "saving", "source"]
    parser.add_argument("--checks", nargs="+", choices=names, default=["engine"], help="what to do")
    parser.add_argument("--count", type=int, default=300, help="how many networks")
    parser.add_argument("--first", type=int, help="the first seed; a fresh one if none is given")
    parser.add_argument("--seeds", type=int, nargs="+", help="just these")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)), help="at once")
    parser.add_argument("--seconds", type=float, default=1e9, help="after which none is begun")
    parser.add_argument("--hang", type=float, default=60, help="the seconds that a check may take")
    parser.add_argument("--shrink", type=float, default=30, help="the seconds for each failure")
    parser.add_argument("--out", type=Path, default=Path("out/failures"), help="for the programs")
    return parser.parse_args(arguments)


class _Help(argparse.RawDescriptionHelpFormatter, argparse.ArgumentDefaultsHelpFormatter):
    pass


def try_seed(seed, worker, options, deadline):
    """Yields what to count: the kind of network, and of each warning and failure."""

    def attempt(function, case, check):
        try:
            failure = worker.call(function, case, check)
        except Lost as error:
            return str(error)
        if failure and has_gpu() and not failure.startswith("The engine is wrong"):
            worker.stop()  # an illegal address spoils the process's CUDA context
        return failure

    try:
        case = worker.call(draw, seed)
    except Lost as error:
        print(f"Seed {seed} can't be drawn. {error}", flush=True)
        yield "failed: not drawn"
        return
    yield "fixed" if case.trial.is_fixed else "dynamic"
    for check in options.checks:
        failure = attempt(failure_of, case, check)
        for warning in worker.warnings:
            print(f"Seed {seed} warns: {warning[:600]}", flush=True)
            yield f"warned: {kind_of(warning)}"
        if failure:
            options.out.mkdir(parents=True, exist_ok=True)
            path = options.out / f"{check}_{seed}.py"
            path.write_text(case.program(check, failure))
            print(f"{path}: {failure[:600]}", flush=True)
            if check == "engine":
                left = attempt(failure_of, case, "verified")
                print(f"{path}, with verify: {(left or 'right')[:600]}", flush=True)
                yield f"with verify, of those that failed: {kind_of(left) if left else 'right'}"
            seconds = min(options.shrink, deadline - time.monotonic())
            for smaller, found in shrink(
                case, failure, lambda each, c=check: attempt(failure_if_valid, each, c), seconds
            ):
                path.write_text(smaller.program(check, found))
            yield f"failed: {kind_of(failure)}"


def main(arguments=None):
    options = parse(arguments)
    if {"engine", "verified"} & set(options.checks) and not has_gpu():
        sys.exit("There is no GPU to run engines on. With --checks build, they are only built.")
    first = random.randrange(10**9) if options.first is None else options.first
    seeds = options.seeds or range(first, first + options.count)
    print(f"{len(seeds)} networks from the seed {seeds[0]}", flush=True)
    waiting, facts, start = list(reversed(seeds)), [], time.monotonic()
    deadline = start + options.seconds

    def work(_):
        worker = Worker(options.hang)
        try:
            while time.monotonic() < deadline and (seed := _pop(waiting)) is not None:
                facts.extend(try_seed(seed, worker, options, deadline))
                if seed % 100 == 0:
                    print(
                        f"{len(waiting)} to go after {time.monotonic() - start:.0f} s", flush=True
                    )
        finally:
            worker.stop()

    with ThreadPoolExecutor(options.workers) as threads:
        try:
            list(threads.map(work, range(options.workers)))
        finally:
            left, waiting[:] = len(waiting), []
    for fact, count in sorted(Counter(facts).items()):
        print(f"{count:6} {fact}")
    print(f"{left:6} not begun, in {time.monotonic() - start:.0f} s")
    return int(any(fact.startswith("failed") for fact in facts))


def _pop(items):
    try:
        return items.pop()
    except IndexError:
        return None


if __name__ == "__main__":
    sys.exit(main())
