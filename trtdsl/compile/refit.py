"""Putting new weights into a plan."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from trtdsl.arrays import Array
from trtdsl.backend.log import errors_logged, quote
from trtdsl.backend.release import kind_of
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import resolve
from trtdsl.compile.plan import lowerings
from trtdsl.compile.verify import verify
from trtdsl.errors import TrtDslError, warn
from trtdsl.graph.graph import Graph
from trtdsl.program.program import Program
from trtdsl.program.shapes import ranges_of
from trtdsl.runtime.cuda import call, find_gpu
from trtdsl.runtime.executor import Executor
from trtdsl.runtime.loaded import LoadedPlan


def resolve_like(graph: Graph, old: Executor, options: Options) -> tuple[Graph, Options]:
    """`resolve`, for the shapes and options that a refittable program was built with."""
    about = old.program.description
    if not about.structure or about.precision is None:
        raise TrtDslError("This engine isn't refittable. Build it with refittable=True.")
    options = dataclasses.replace(
        options,
        precision=about.precision,
        tf32=bool(about.tf32),
        rewrites=about.rewrites,
        refittable=True,
        is_cautious=about.is_cautious,
        tensorrt=kind_of(old.program.plan),
        device=old.device,
    )
    return resolve(graph, ranges_of(old.inputs), options)


def refit(old: Program, graph: Graph, options: Options, metadata: Mapping[str, Any]) -> Executor:
    """A new program. The old one is untouched, so it can go on serving meanwhile."""
    for lowered in lowerings(graph, options, metadata):
        if lowered.description.structure == old.description.structure:
            break
    else:
        raise TrtDslError(
            "The network differs from the engine's in more than its weights, or they need other "
            "layers in FP32. Build a new engine."
        )
    new = _with_weights(old, lowered.lowering.named_weights, options.device)
    if new.description.metadata != metadata:
        warn("The refitted engine keeps the metadata, such as class names, that it was built with.")
    executor = Executor(new, options.device)
    if options.verify:
        verify(executor, graph, options)
    return executor


def _with_weights(program: Program, weights: Mapping[str, Array], device: int) -> Program:
    loaded = LoadedPlan(program, find_gpu(device))
    release = loaded.release
    try:
        with loaded.gpu.context, errors_logged() as errors:
            refitter = release.trt.Refitter(loaded.engine, release.logger)
            names = refitter.get_all_weights()
            given = {name: release.weights(weights[name]) for name in names if name in weights}
            accepted = [refitter.set_named_weights(name, value) for name, value in given.items()]
            if not all(accepted) or not refitter.refit_cuda_engine():
                raise TrtDslError(
                    f"{release} can't refit the engine. Build a new one.{quote(errors)}"
                )
            call("cuCtxSynchronize")
            result = Program.of(bytes(loaded.engine.serialize()))
            del refitter
    finally:
        loaded.close()
    return result
