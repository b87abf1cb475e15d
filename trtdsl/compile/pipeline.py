"""The course of a build: resolve the options, look in the cache, build, and verify."""

import dataclasses
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

from trtdsl.arrays import Array
from trtdsl.backend.capabilities import Fault
from trtdsl.compile.example import check_example, is_telling
from trtdsl.compile.keys import entry_for
from trtdsl.compile.options import Options
from trtdsl.compile.overflow import layers_for_fp32
from trtdsl.compile.precision import in_fp32
from trtdsl.compile.profiles import choose_profiles
from trtdsl.compile.staging import build_program
from trtdsl.compile.tuning import tuned_speedups
from trtdsl.compile.verify import verify
from trtdsl.errors import FaultError, NoGpuError, TrtDslError, listing, warn
from trtdsl.graph.graph import Graph
from trtdsl.optional import has_torch
from trtdsl.program.program import Program
from trtdsl.program.shapes import ManyShapes
from trtdsl.runtime.cuda import find_gpu, has_gpu
from trtdsl.runtime.executor import Executor


def resolve(
    graph: Graph, shape: ManyShapes, options: Options, sample: Mapping[str, Array] | None = None
) -> tuple[Graph, Options]:
    """The graph with the multiples that its sizes are known to be, and nothing left to choose.

    `sample` is the example if none was given, and if its shape is among the engine's.
    """
    release = options.release
    if options.builder_gpu is None and options.refittable and not has_gpu():
        raise NoGpuError(f"{release} builds a refittable engine only on a GPU, and there is none.")
    sized, profiles = choose_profiles(graph, shape, release.capabilities)
    options = dataclasses.replace(options, tensorrt=release.kind, profiles=profiles)
    if options.example:
        check_example(sized, profiles, options.example)
    elif sample and is_telling(sample):
        with suppress(TrtDslError):
            check_example(sized, profiles, sample)
            options = dataclasses.replace(options, example=sample)
    names = options.in_fp32
    if names is None and (names := tuple(layers_for_fp32(graph, sized, options))):
        warn(
            f"These layers run in FP32, as their values don't fit FP16: {listing(names, 20)}. "
            "To choose their precision yourself, use Network.with_precision."
        )
    graph, options = in_fp32(sized, names or ()), dataclasses.replace(options, in_fp32=names)
    if options.rewrites == "tune":
        options = dataclasses.replace(options, rewrites=tuned_speedups(graph, options))
    return graph, options


def build(graph: Graph, options: Options, metadata: Mapping[str, Any]) -> Executor:
    """The program comes in its executor, so one that was verified is on the GPU already."""
    checked_on = (str(find_gpu(options.device)), has_torch()) if options.verifies else None
    entry = entry_for("engines", graph, options, metadata, checked_on)
    if entry and (plan := entry.read()):
        executor = Executor(Program.of(plan), options.device)
        if options.verifies:
            verify(executor, graph, options, on_noise=False)
    else:
        executor = _past_faults(graph, options, metadata)
        if entry:
            entry.write(executor.program.plan)
    if executor.program.description.is_cautious:
        warn(
            f"{options.release} fails on the usual form of this network, so the engine has a "
            "slower one, with its layers kept apart. Another precision or shape may avoid that."
        )
    return executor


def _past_faults(graph: Graph, options: Options, metadata: Mapping[str, Any]) -> Executor:
    """If the cautious form fails too, its error becomes the cause of the usual one's."""
    try:
        return _checked(graph, options, metadata)
    except FaultError as first:
        if Fault.UNFORESEEN not in options.release.capabilities.faults:
            raise
        cautious = dataclasses.replace(options, is_cautious=True, rewrites=())
        try:
            return _checked(graph, cautious, metadata)
        except TrtDslError as second:
            raise first from second


def _checked(graph: Graph, options: Options, metadata: Mapping[str, Any]) -> Executor:
    with ExitStack() as failure:
        program = build_program(graph, options, metadata)
        executor = failure.enter_context(Executor(program, options.device))
        if options.verifies:
            verify(executor, graph, options)
        failure.pop_all()
    return executor
