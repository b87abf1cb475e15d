"""Choosing among the optional rewrites by timing them on this GPU."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence

from trtdsl.compile.keys import entry_for
from trtdsl.compile.options import Options
from trtdsl.compile.profiles import envelope
from trtdsl.compile.progress import showing
from trtdsl.compile.staging import build_program
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.passes.speed import SPEEDUPS
from trtdsl.runtime.cuda import find_gpu
from trtdsl.runtime.executor import Executor
from trtdsl.runtime.timing import graph_replay, interleaved, usual_inputs

_LEAST_GAIN = 1.01
_RUNS = 30


def tuned_speedups(graph: Graph, options: Options) -> list[str]:
    """Starting from the defaults, switch each rewrite in turn, and keep the switches that pay.

    The choice is remembered for the architecture, whatever its weights.
    """
    entry = entry_for("tuning", graph, options, str(find_gpu(options.device)), weights=False)
    if entry and (saved := entry.read()):
        return list(json.loads(saved))

    def build(names: set[str]) -> Executor:
        program = build_program(graph, dataclasses.replace(options, rewrites=sorted(names)), {})
        return Executor(program, options.device)

    chosen = set(options.target_for(specialise(graph, envelope(options.profiles).fixed)).speedups)
    best = build(chosen)
    for name in SPEEDUPS:
        rival = build(chosen ^ {name})
        if _fired(rival) != _fired(best) and _is_faster(rival, best, name):
            chosen, best, rival = chosen ^ {name}, rival, best
        rival.close()
    best.close()
    if entry:
        entry.write(json.dumps(sorted(chosen)).encode())
    return sorted(chosen)


def _fired(executor: Executor) -> Sequence[str]:
    return executor.program.description.rewrites


def _is_faster(rival: Executor, best: Executor, name: str) -> bool:
    inputs = usual_inputs(best)
    with showing(f"Timing the rewrite {name}"), contextlib.ExitStack() as stack:
        engines = {"rival": rival, "best": best}
        timers = {key: stack.enter_context(graph_replay(e, inputs)) for key, e in engines.items()}
        times = interleaved(timers, _RUNS)
    return times["rival"].median * _LEAST_GAIN < times["best"].median
