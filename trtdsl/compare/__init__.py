"""`compare`: is it right, is it faster, and if not, where?"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from trtdsl.arrays import Array, to_numpy
from trtdsl.compare import parser as rival
from trtdsl.compare.departures import Finding, first_departure
from trtdsl.compare.detections import match, module_results
from trtdsl.compare.engine_faults import first_wrong_layer, overflows
from trtdsl.compare.figures import figures
from trtdsl.compare.onnx_runtime import run_onnx_file
from trtdsl.compare.report import Report
from trtdsl.compare.row import Row
from trtdsl.compare.runners import Runner, engine_runner, on_the_gpu, torch_replay
from trtdsl.compile.difference import usual_tolerance
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import build, resolve
from trtdsl.compile.profiles import choose_profile
from trtdsl.compile.samples import sample_inputs
from trtdsl.engine import Engine, engine_of, load_engine
from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike, read_file
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.graph.spec import PRECISIONS, Precision, show
from trtdsl.int8.samples import samples_of
from trtdsl.models.agreement import in_our_form
from trtdsl.network import Network, graph_of, network_of
from trtdsl.optional import torch
from trtdsl.program.bounds import bounds_of
from trtdsl.program.shapes import Shapes
from trtdsl.runtime.cuda import find_gpu, has_gpu
from trtdsl.runtime.timing import interleaved
from trtdsl.vision.channels import channels_last_outputs
from trtdsl.vision.fitting import threshold_of
from trtdsl.vision.images import read_image

__all__ = ["Report", "compare"]

_LEAST_MATCHED = 0.9


def compare(
    net: Network,
    module: Any = None,
    *,
    inputs: Any = None,
    shape: Shapes = None,
    precision: Precision = "fp16",
    tf32: bool = True,
    parser: bool | PathLike = True,
    plan: Engine | PathLike | None = None,
    tolerance: float | None = None,
    runs: int = 50,
    seed: int = 0,
) -> Report:
    """Run the same inputs through PyTorch's `module`, the reference, our engine and the parser's.

    `module` may be the network's ONNX file instead, which ONNX Runtime and the parser then get.
    `inputs` is an image's path, an array, or a tuple or dict of arrays; by default seeded noise.
    `shape` is as for `build_engine`; by default that of the inputs. `parser` may be an ONNX file
    to use in place of an export, or False. `plan` is another engine to run too.
    """
    if not isinstance(net, Network) or not isinstance(runs, int) or runs < 0:
        raise TrtDslError("Give compare a Network, and a number of runs that is at least 0.")
    data = _data(net, inputs, shape, seed)
    shape = shape or {name: array.shape for name, array in data.items()}
    options = Options(precision=precision, tf32=tf32, verify=False, cache=False)
    graph, options = resolve(graph_of(net), shape, options)
    notes = (
        []
        if has_gpu()
        else ["There is no GPU, so engines were built but not run, and nothing was timed."]
    )
    source = None
    if isinstance(module, str | os.PathLike):
        read_file(module, 0)
        source, module, parser = module, None, module if parser is True else parser
    runners = [
        *_baseline(module, source, graph, net.metadata, options, data, notes),
        *_runners(graph, net.metadata, options, data, module, parser, plan, notes),
    ]
    tolerance = usual_tolerance(graph, options) if tolerance is None else tolerance
    rows = _rows(runners, graph, net.metadata, data, tolerance)
    measure(runners, rows, data, runs, notes)

    findings: list[Finding] = []
    keep: list[str] = []
    if module is not None and any(f.relative > 1e-4 for f in rows["reference"].outputs.values()):
        findings += filter(None, [first_departure(graph, module, data)])
    if precision == "fp16" and (found := overflows(graph, data)):
        findings, keep = [*findings, found[0]], found[1]
    if rows["engine"].ok is False and not findings:
        worst = max(graph.outputs, key=lambda name: rows["engine"].outputs[name].relative)
        findings.append(first_wrong_layer(graph, graph.outputs[worst], data, options, tolerance))
    where = f"{options.release} on {find_gpu().name if has_gpu() else 'no GPU'}"
    shapes = ", ".join(f"{name} {show(array.shape)}" for name, array in data.items())
    return Report(
        f"{shapes}, {precision}, {where}", runners[0].name, tolerance, rows, findings, keep, notes
    )


def _data(net: Network, inputs: Any, shape: Shapes, seed: int) -> dict[str, Array]:
    if inputs is None:
        graph = graph_of(net)
        return sample_inputs(specialise(graph, choose_profile(graph, shape).opt), seed)
    if isinstance(inputs, str | os.PathLike):
        read_image(inputs)  # which says what is wrong with a file
    return {name: to_numpy(x) for name, x in next(samples_of(net, [inputs], {})).items()}


def _baseline(
    module: Any,
    source: PathLike | None,
    graph: Graph,
    metadata: Mapping[str, Any],
    options: Options,
    data: Mapping[str, Array],
    notes: list[str],
) -> list[Runner]:
    """The original model, if there is one that runs. Otherwise the reference is the baseline."""
    if source is not None:
        try:
            return [Runner("onnxruntime", run_onnx_file(source, data, list(graph.outputs)))]
        except TrtDslError as error:
            notes.append(f"The network itself wasn't checked against ONNX Runtime. {error}")
            return []
    if module is None:
        notes.append(
            "There is no PyTorch module, so the network itself wasn't checked against one."
        )
        return []
    count, dtype = len(graph.outputs), PRECISIONS[options.precision]
    runner = Runner("pytorch", module_results(module, data, graph, metadata))
    if torch.cuda.is_available():
        runner.timer = lambda: torch_replay(
            on_the_gpu(rival.in_precision(module, dtype, count)), data
        )
    return [runner]


def _runners(
    graph: Graph,
    metadata: Mapping[str, Any],
    options: Options,
    data: Mapping[str, Array],
    module: Any,
    parser: bool | PathLike,
    plan: Engine | PathLike | None,
    notes: list[str],
) -> list[Runner]:
    runners = [Runner("reference", [to_numpy(x) for x in evaluate(graph, data).values()])]
    runners.append(
        engine_runner("engine", lambda: engine_of(build(graph, options, metadata)), data)
    )

    if not isinstance(parser, bool):
        runners.append(
            engine_runner("parser", lambda: rival.engine_from_onnx(parser, graph, options), data)
        )
        if options.release.capabilities.strong_typing:
            notes.append(
                "The parser computes in the types of the ONNX file, whatever the precision. To "
                "time like with like, give the file's precision, or a file in ours."
            )
    elif parser and module is not None:
        runners.append(
            engine_runner(
                "parser", lambda: rival.engine_from_module(module, data, graph, options), data
            )
        )
    if runners[-1].name == "parser" and (results := runners[-1].results):
        runners[-1].results = in_our_form(results, metadata, next(iter(data.values())).shape)
    if plan is not None:
        runners.append(
            engine_runner(
                "plan", lambda: plan if isinstance(plan, Engine) else load_engine(plan), data
            )
        )
        runners[-1].build_seconds = None
    return runners


def _rows(
    runners: Sequence[Runner],
    graph: Graph,
    metadata: Mapping[str, Any],
    data: Mapping[str, Array],
    tolerance: float,
) -> dict[str, Row]:
    rows = {}
    metadata = {**metadata, "threshold": threshold_of(metadata, bounds_of(graph))}
    turned = channels_last_outputs(network_of(graph, metadata))
    for runner in runners:
        costs = ("build_seconds", "load_seconds", "plan_bytes", "device_bytes")
        rows[runner.name] = row = Row(
            runner.name, runner.failure, **{k: getattr(runner, k) for k in costs}
        )
        if runner.results is None:
            continue
        if len(runner.results) < len(graph.outputs):
            row.failure = f"It gives {len(runner.results)} outputs, not {len(graph.outputs)}."
            continue
        row.results = dict(zip(graph.outputs, runner.results, strict=False))
        if runner is runners[0] or not (expected := rows[runners[0].name].results):
            continue
        row.outputs = {
            name: figures(x, expected[name], metadata, name in turned)
            for name, x in row.results.items()
        }
        row.detections = match(row.results, expected, metadata, next(iter(data.values())).shape)
        if row.detections and ("count" in expected or metadata["head"] == "end2end"):
            row.ok = row.detections.share >= _LEAST_MATCHED  # rounding may reorder such rows
        else:
            row.ok = all(f.relative <= tolerance for f in row.outputs.values())
    return rows


def measure(
    runners: Sequence[Runner],
    rows: Mapping[str, Row],
    data: Mapping[str, Array],
    runs: int,
    notes: list[str],
) -> None:
    """Time all the runners in turns, and then each engine's layers."""
    with contextlib.ExitStack() as stack:
        timers = {}
        for runner in runners if runs else ():
            try:
                if runner.timer:
                    timers[runner.name] = stack.enter_context(runner.timer())
            except RuntimeError as error:  # which is how PyTorch refuses a CUDA graph
                notes.append(f"{runner.name} wasn't timed: {str(error).splitlines()[0]}")
        batch = next(iter(data.values())).shape[:1] or (1,)
        for name, latency in interleaved(timers, runs).items() if timers else ():
            rows[name].latency, rows[name].items_per_second = (
                latency,
                batch[0] * 1000 / latency.median,
            )
    for runner in runners if runs else ():
        rows[runner.name].layer_times = runner.layer_times() if runner.layer_times else {}
