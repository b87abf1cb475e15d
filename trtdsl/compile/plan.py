"""From a graph to a serialised TensorRT plan."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from trtdsl.backend.capabilities import Fault
from trtdsl.backend.installing import this_machine
from trtdsl.backend.log import errors_logged, quote
from trtdsl.backend.plugins import check_cudnn
from trtdsl.backend.release import Release
from trtdsl.cache import CacheEntry
from trtdsl.compile.kernel_reuse import specialised_from
from trtdsl.compile.lone_products import without_lone_products
from trtdsl.compile.lowering import NetworkLowering
from trtdsl.compile.options import Options
from trtdsl.compile.plan_text import drops_a_result, has_a_huge_kernel, overfills_shared_memory
from trtdsl.compile.precision import working_type
from trtdsl.compile.profiles import Profile, envelope
from trtdsl.compile.progress import run_builder
from trtdsl.errors import FaultError, TrtDslError
from trtdsl.graph.binding import is_named, named_part
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.graph.spec import dims
from trtdsl.ops.normalisation import Norm
from trtdsl.ops.plugin_layer import Plugin
from trtdsl.optional import pip_install
from trtdsl.passes import is_quantised, prepare
from trtdsl.passes.match import Pass
from trtdsl.passes.normalise.expand import expand
from trtdsl.passes.workarounds.inner_results import copy_inner_results
from trtdsl.passes.workarounds.written_norms import write_out_norms
from trtdsl.program.bounds import bounds_of
from trtdsl.program.description import Description
from trtdsl.program.program import Program
from trtdsl.program.shapes import Port
from trtdsl.program.storing import has_parts, store_description
from trtdsl.runtime.failures import failure, is_out_of_memory

_NO_KERNEL = "not find any implementation"


@dataclass(frozen=True)
class Lowered:
    """A TensorRT network that is ready to build."""

    builder: Any
    lowering: NetworkLowering
    graph: Graph
    description: Description


def lowerings(graph: Graph, options: Options, metadata: Mapping[str, Any]) -> Iterator[Lowered]:
    """The usual form, and then those for a plan that drops a result or fails on a norm."""
    yield lower(graph, options, metadata)
    if Fault.DROPPED_RESULT in options.release.capabilities.faults:
        yield lower(graph, options, metadata, copy_inner_results)
    if Fault.HELD_NORM in options.release.capabilities.faults:
        yield lower(graph, options, metadata, lambda graph: expand(write_out_norms(graph)))


def lower(
    graph: Graph, options: Options, metadata: Mapping[str, Any], last_pass: Pass | None = None
) -> Lowered:
    release, whole = options.release, envelope(options.profiles)
    if is_quantised(graph) and not release.capabilities.int8:
        raise TrtDslError(
            f"{release} can't run INT8 convolutions. Build the network that was not quantised, or "
            f"get classic TensorRT: {this_machine().remedy('classic')}"
        )
    release.dtype("bfloat16" if options.precision == "bf16" else "float32")
    graph = specialise(graph, whole.fixed)
    description = describe(graph, options, metadata)
    graph, fired = prepare(graph, options.target_for(graph))
    graph = last_pass(graph) if last_pass else graph

    ops = [node.op for node in graph.layers]
    if gpu := options.builder_gpu:
        names = (op.name for op in ops if isinstance(op, Plugin))
        check_cudnn(release.capabilities, names, gpu.capability)

    builder = new_builder(options)
    lowering = NetworkLowering(release, release.new_network(builder), options.precision, whole)
    lowering.add_graph(graph)
    lowering.hold_channels_last(options.channels_last)
    if options.refittable:
        lowering.name_weights()
    least = specialised_from(graph, whole, options.precision, options.is_cautious)
    description = dataclasses.replace(
        description,
        rewrites=fired,
        plugins=sorted(
            {(op.name, op.version, op.namespace) for op in ops if isinstance(op, Plugin)}
        ),
        has_loop=lowering.has_loop,
        specialised_from=least,
        structure=lowering.structure(graph) if options.refittable else "",
    )
    store_description(release.trt, lowering.net, description)
    return Lowered(builder, lowering, graph, description)


def build_plan(graph: Graph, options: Options, metadata: Mapping[str, Any]) -> Program:
    """Kernels are built in their plain forms."""
    faults = options.release.capabilities.faults
    can_widen = any(each.min != each.max for each in options.profiles)
    for lowered in lowerings(graph, options, metadata):
        profiles = options.profiles
        if Fault.LONE_PRODUCT in faults:
            profiles = [without_lone_products(lowered.graph, each) for each in profiles]
        try:
            plan = _built(lowered, options, profiles)
        except FaultError as error:
            if _NO_KERNEL in str(error) and _has_held_norms(lowered.graph, options):
                continue
            raise
        if Fault.SHARED_MEMORY in faults and can_widen and overfills_shared_memory(plan):
            with suppress(FaultError):  # the network may not take those sizes
                plan = _built(lowered, options, [each.wider() for each in profiles])
        if Fault.NESTED_TAPS in faults and not options.is_cautious and has_a_huge_kernel(plan):
            raise FaultError(
                f"{options.release} puts so many of this network's layers into one kernel that it "
                "would take minutes to compile. Try fixed sizes, or classic TensorRT."
            )
        if not (Fault.DROPPED_RESULT in faults and drops_a_result(plan)):
            return Program.of(plan)
    raise FaultError(
        f"{options.release} leaves a layer's result unwritten in this network, so its engine would "
        "be wrong. Try another precision, fewer outputs, or classic TensorRT."
    )


def _has_held_norms(graph: Graph, options: Options) -> bool:
    is_at_risk = Fault.HELD_NORM in options.release.capabilities.faults
    has_norms = any(isinstance(node.op, Norm) for node in graph.layers)
    return is_at_risk and options.precision != "fp32" and has_norms


def _built(lowered: Lowered, options: Options, profiles: Sequence[Profile]) -> bytes:
    """Only the builder sees these profiles. The description in the plan keeps the user's."""
    graph = lowered.graph
    inputs = _input_ports(graph, options.release, profiles)
    fp16 = any(working_type(node, options.precision) == "float16" for node in graph.layers)
    with errors_logged() as errors:
        plan = serialise(
            lowered.builder,
            lowered.lowering.net,
            lowered,
            inputs,
            options,
            fp16,
            is_quantised(graph),
        )
    if plan is None:
        problem = f"{options.release} failed to build the engine.{_remedy(options, errors)}"
        raise failure(problem, errors, FaultError, _blame(graph, errors))
    return plan


def _remedy(options: Options, errors: list[str]) -> str:
    if is_out_of_memory(errors):  # which also leaves layers with no kernel
        return ""
    other = "fp16" if options.precision == "fp32" else "fp32"
    older = pip_install(f"tensorrt-rtx-cu12=={options.release.trt.__version__}")
    by_sign = {
        "CUDA error 222": f" Update the NVIDIA driver, or: {older}",
        "memSize >= 0": " It can't bound a run-time size here. Give a fixed shape.",
        "verify_output_type": ' It mixes up FP16 and FP32 here. Build with precision="fp32".',
        _NO_KERNEL: f' It has no kernel for a layer. Try precision="{other}".',
    }
    return "".join(remedy for sign, remedy in by_sign.items() if sign in " ".join(errors))


def new_builder(options: Options) -> Any:
    release = options.release
    with options.builder_context, errors_logged() as errors:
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
    options: Options,
    fp16: bool,
    int8: bool = False,
) -> bytes | None:
    """Run the builder with our options. Returns the plan, or None if that failed.

    `owner` is what holds the network's weights.
    """
    release, config = options.release, builder.create_builder_config()
    release.configure(config, options.tf32, fp16, int8, options.refittable)
    if dynamic := {name: port for name, port in inputs.items() if -1 in port.shape}:
        for index in range(len(options.profiles)):
            profile = builder.create_optimization_profile()
            for name, port in dynamic.items():
                profile.set_shape(name, *port.ranges[index].corners)
            config.add_optimization_profile(profile)
    config.builder_optimization_level = options.optimization_level
    if target := options.target_gpu:
        release.set_target(config, target)
    if release.capabilities.jit:
        plan = run_builder(release.trt, builder, network, config, owner, options.builder_context)
    else:
        if has_parts(network):  # classic TensorRT promises to keep layers' metadata only then
            config.profiling_verbosity = release.trt.ProfilingVerbosity.DETAILED
        entry = CacheEntry(
            "timings", str(release), str(options.builder_gpu), options.optimization_level
        )
        with options.builder_context:
            owner = owner, release.use_timings(config, entry.read() or b"")
        plan = run_builder(release.trt, builder, network, config, owner, options.builder_context)
        entry.write(bytes(config.get_timing_cache().serialize()))
    return None if plan is None else bytes(plan)


def describe(graph: Graph, options: Options, metadata: Mapping[str, Any]) -> Description:
    port_type = options.release.port_type
    inputs = _input_ports(graph, options.release, options.profiles)
    outputs = {name: Port(port_type(x.dtype), dims(x.shape)) for name, x in graph.outputs.items()}
    return Description(
        str(options.release),
        options.precision,
        options.tf32,
        inputs,
        outputs,
        metadata,
        str(options.builder_gpu or ""),
        bounds=bounds_of(graph),
        compute_capability="{}.{}".format(*options.target_gpu) if options.target_gpu else None,
        is_cautious=options.is_cautious,
    )


def _input_ports(graph: Graph, release: Release, profiles: Sequence[Profile]) -> dict[str, Port]:
    return {
        name: Port(
            release.port_type(x.dtype),
            dims(x.shape),
            tuple(profile.range_of(x.shape) for profile in profiles),
            tuple(named_part(size)[1] if is_named(size) else 1 for size in x.shape),
        )
        for name, x in graph.inputs.items()
    }


def _blame(graph: Graph, errors: list[str]) -> str:
    """The lines of DSL behind the layers that TensorRT's messages name."""
    text = re.sub(r"_output\b|\.\.\.", " ", " ".join(errors))
    words = set(re.findall(r"[\w.#-]*[\w#]", text))
    named = [node for node in graph.layers if node.name in words]
    return "".join(f"\n  {node.name!r} is at {node.source}" for node in named[:4])
