"""From a graph to a serialised TensorRT plan."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from trtdsl.build.description import Description, Port
from trtdsl.build.log import errors_logged, quote
from trtdsl.build.lowering import NetworkLowering
from trtdsl.build.precision import working_type
from trtdsl.build.progress import run_builder
from trtdsl.build.ranges import Profile, envelope
from trtdsl.build.release import Release
from trtdsl.build.specialisation import specialised_from
from trtdsl.cache import CacheEntry
from trtdsl.errors import TrtDslError
from trtdsl.graph.binding import named_part
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.graph.spec import Precision, dims
from trtdsl.ops.plugin_layer import Plugin
from trtdsl.ops.suppression import Greedy
from trtdsl.rewrites import Target, is_quantised, prepare


@dataclass(frozen=True)
class Settings:
    release: Release
    precision: Precision
    tf32: bool
    profiles: Sequence[Profile]
    rewrites: Sequence[str] = ()
    refittable: bool = False
    device: int = 0
    optimization_level: int = 3
    gpu: str = ""
    """The GPU that kernels are timed on, where the release does that."""
    on_gpu: AbstractContextManager[None] = field(default=nullcontext(), repr=False)
    """Makes that GPU the current one."""


@dataclass(frozen=True)
class Lowered:
    """A TensorRT network that is ready to build."""

    builder: Any
    lowering: NetworkLowering
    graph: Graph
    description: Description


def lower(graph: Graph, settings: Settings, metadata: Mapping[str, Any]) -> Lowered:
    release, whole = settings.release, envelope(settings.profiles)
    if is_quantised(graph) and not release.has_int8:
        raise TrtDslError(
            f"{release} can't run INT8 convolutions. Install classic TensorRT (pip install "
            "tensorrt), or build the network that was not quantised."
        )
    release.dtype("bfloat16" if settings.precision == "bf16" else "float32")
    graph = specialise(graph, whole.fixed)
    description = describe(graph, settings, metadata)
    emulate = release.ignores_tf32_flag and not settings.tf32
    graph, fired = prepare(
        graph, Target(settings.precision, settings.rewrites, release.is_rtx, emulate)
    )

    builder = new_builder(settings)
    lowering = NetworkLowering(release, release.new_network(builder), settings.precision, whole)
    lowering.add_graph(graph)
    if settings.refittable:
        lowering.name_weights()
    ops = [node.op for node in graph.layers]
    description = dataclasses.replace(
        description,
        rewrites=fired,
        plugins=sorted(
            {(op.name, op.version, op.namespace) for op in ops if isinstance(op, Plugin)}
        ),
        has_loop=any(isinstance(op, Greedy) for op in ops),
        specialised_from=specialised_from(graph, whole),
        structure=lowering.structure(graph) if settings.refittable else "",
    )
    lowering.net.name = description.as_name()
    return Lowered(builder, lowering, graph, description)


def build_plan(graph: Graph, settings: Settings, metadata: Mapping[str, Any]) -> bytes:
    lowered = lower(graph, settings, metadata)
    graph, inputs = lowered.graph, lowered.description.inputs
    fp16 = any(working_type(node, settings.precision) == "float16" for node in graph.layers)
    with errors_logged() as errors:
        plan = serialise(
            lowered.builder,
            lowered.lowering.net,
            lowered,
            inputs,
            settings,
            fp16,
            is_quantised(graph),
        )
    if plan is None:
        is_too_new = any("CUDA error 222" in text for text in errors)
        advice = (
            " Update the NVIDIA driver, or install tensorrt-rtx-cu12 in its place." * is_too_new
        )
        details = quote(errors) + _blame(graph, errors)
        raise TrtDslError(f"{settings.release} failed to build the engine.{advice}{details}")
    return plan


def new_builder(settings: Settings) -> Any:
    release = settings.release
    with settings.on_gpu, errors_logged() as errors:
        try:
            return release.trt.Builder(release.logger)
        except TypeError:  # which is how the bindings report a null pointer
            raise TrtDslError(
                f"{release} can't start. Run `trtdsl doctor`.{quote(errors)}"
            ) from None


def serialise(
    builder: Any,
    network: Any,
    owner: object,
    inputs: Mapping[str, Port],
    settings: Settings,
    fp16: bool,
    int8: bool = False,
) -> bytes | None:
    """Run the builder with our settings. Returns the plan, or None if that failed.

    `owner` is what holds the network's weights.
    """
    release, config = settings.release, builder.create_builder_config()
    release.configure(config, settings.tf32, fp16, int8, settings.refittable)
    if dynamic := {name: port for name, port in inputs.items() if -1 in port.shape}:
        for index in range(len(settings.profiles)):
            profile = builder.create_optimization_profile()
            for name, port in dynamic.items():
                profile.set_shape(name, *port.ranges[index].corners)
            config.add_optimization_profile(profile)
    config.builder_optimization_level = settings.optimization_level
    if release.has_runtime_cache:
        plan = run_builder(release.trt, builder, network, config, owner, settings.on_gpu)
    else:
        entry = CacheEntry("timings", str(release), settings.gpu, settings.optimization_level)
        with settings.on_gpu:
            timings = config.create_timing_cache(entry.read() or b"")
            config.set_timing_cache(timings, False)
        plan = run_builder(release.trt, builder, network, config, owner, settings.on_gpu)
        entry.write(bytes(config.get_timing_cache().serialize()))
    return None if plan is None else bytes(plan)


def describe(graph: Graph, settings: Settings, metadata: Mapping[str, Any]) -> Description:
    port_type = settings.release.port_type
    inputs = {
        name: Port(
            port_type(x.dtype),
            dims(x.shape),
            tuple(profile.range_of(x.shape) for profile in settings.profiles),
            tuple(1 if isinstance(size, int) else named_part(size)[1] for size in x.shape),
        )
        for name, x in graph.inputs.items()
    }
    outputs = {name: Port(port_type(x.dtype), dims(x.shape)) for name, x in graph.outputs.items()}
    return Description(
        str(settings.release),
        settings.precision,
        settings.tf32,
        inputs,
        outputs,
        metadata,
        settings.gpu,
    )


def _blame(graph: Graph, errors: list[str]) -> str:
    """The lines of DSL behind the layers that TensorRT's messages name."""
    text = re.sub(r"_output\b|\.\.\.", " ", " ".join(errors))
    words = set(re.findall(r"[\w.#-]*[\w#]", text))
    named = [node for node in graph.layers if node.name in words]
    return "".join(f"\n  {node.name!r} is at {node.source}" for node in named[:4])
