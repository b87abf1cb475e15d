"""The course of a build: settle the settings, look in the cache, build, and verify."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from trtdsl.build.description import read_description
from trtdsl.build.plan import Settings, build_plan, lower
from trtdsl.build.ranges import ManyShapes, choose_profiles
from trtdsl.build.release import find_release, release_for
from trtdsl.cache import CacheEntry
from trtdsl.errors import NoGpuError, TrtDslError, check_choice
from trtdsl.graph.graph import Graph
from trtdsl.graph.saving import fingerprint
from trtdsl.graph.spec import PRECISIONS, Precision
from trtdsl.ops.escape_hatch import Raw
from trtdsl.optional import has_torch
from trtdsl.rewrites import SPEEDUPS, default_speedups
from trtdsl.runtime.cuda import find_gpu, has_gpu
from trtdsl.runtime.engine import Engine
from trtdsl.runtime.refit import refitted
from trtdsl.tuning import tuned_speedups
from trtdsl.verify import verify_engine
from trtdsl.version import __version__

Rewrites: TypeAlias = bool | str | Sequence[str]


def settle(
    graph: Graph,
    shape: ManyShapes,
    precision: Precision,
    tf32: bool = True,
    rewrites: Rewrites = True,
    refittable: bool = False,
    tensorrt: str | None = None,
    device: int = 0,
    optimization_level: int = 3,
) -> tuple[Graph, Settings]:
    """The settings, and the graph with the multiples that its sizes are known to be."""
    check_choice("precision", precision, PRECISIONS)
    if type(optimization_level) is not int or not 0 <= optimization_level <= 5:
        raise TrtDslError(f"optimization_level must be 0 to 5, not {optimization_level!r}.")
    release, gpu = find_release(tensorrt), None
    if not release.has_runtime_cache:
        try:
            gpu = find_gpu(device)
        except NoGpuError as error:
            raise NoGpuError(
                f'{release} builds on a GPU; with tensorrt="rtx", or TRTDSL_TENSORRT=rtx, none is '
                f"needed. {error}"
            ) from None
    if refittable and not has_gpu():
        raise NoGpuError(f"{release} builds a refittable engine only on a GPU, and there is none.")
    graph, profiles = choose_profiles(graph, shape, modest=not release.sizes_memory_by_shape)
    chosen = default_speedups(release.is_rtx, precision)
    settings = Settings(
        release, precision, bool(tf32), profiles, chosen, refittable, device, optimization_level
    )
    if gpu:
        settings = dataclasses.replace(settings, gpu=str(gpu), on_gpu=gpu.context)
    if rewrites == "tune":
        chosen = tuned_speedups(graph, settings)
    elif rewrites is not True:
        chosen = [rewrites] if isinstance(rewrites, str) else list(rewrites or ())
        for name in chosen:
            check_choice("Besides True, False and 'tune', a rewrite", name, SPEEDUPS)
    return graph, dataclasses.replace(settings, rewrites=chosen)


def build_engine(
    graph: Graph, metadata: Mapping[str, Any], settings: Settings, verify: bool, cache: bool
) -> Engine:
    verify = verify and can_verify(graph)
    entry = None
    if cache and not any(isinstance(node.op, Raw) for node in graph.layers):
        checked_on = str(find_gpu(settings.device)) if verify else None
        entry = CacheEntry(
            "engines", __version__, fingerprint(graph), settings, metadata, checked_on
        )
        if plan := entry.read():
            return Engine(plan, device=settings.device)
    engine = Engine(build_plan(graph, settings, metadata), device=settings.device)
    if verify:
        verify_engine(engine, graph, settings)
    if entry:
        entry.write(engine.plan)
    return engine


def refit_engine(graph: Graph, metadata: Mapping[str, Any], engine: Engine, verify: bool) -> Engine:
    about = read_description(engine.plan)
    if not about.structure or about.precision is None:
        raise TrtDslError("This engine isn't refittable. Build it with refittable=True.")
    ports = engine.inputs
    shapes = [
        {
            name: dataclasses.replace(port.ranges[index], multiple=port.multiples)
            for name, port in ports.items()
        }
        for index in range(len(next(iter(ports.values())).ranges))
    ]
    kind = "rtx" if release_for(engine.plan).is_rtx else "classic"
    choices = bool(about.tf32), about.rewrites, True, kind, engine.device
    graph, settings = settle(graph, shapes, about.precision, *choices)
    lowered = lower(graph, settings, metadata)
    if lowered.description.structure != about.structure:
        raise TrtDslError(
            "The network differs from the engine's in more than its weights. Build a new engine."
        )
    result = refitted(engine, lowered.lowering.named_weights, lowered.description)
    if verify and can_verify(graph):
        verify_engine(result, graph, settings)
    return result


def can_verify(graph: Graph) -> bool:
    return has_gpu() and has_torch() and all(node.op.has_reference for node in graph.layers)
