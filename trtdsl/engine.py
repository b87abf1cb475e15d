"""Engine: TensorRT plans that are called like one function."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trtdsl.arrays import Array, to_torch
from trtdsl.compile.origin import Origin
from trtdsl.compile.pipeline import build
from trtdsl.errors import TrtDslError, warn
from trtdsl.files import PathLike, write_file
from trtdsl.graph.binding import by_name, one_or_all
from trtdsl.optional import is_torch_tensor
from trtdsl.passes.speed import STAGING
from trtdsl.program.bundle import has_bundle_suffix, is_bundle
from trtdsl.program.plan_file import is_plan, read_plan
from trtdsl.program.program import Program
from trtdsl.program.shapes import Port, Shapes, check_shape, shapes_of_a_call
from trtdsl.runtime.cuda import LEGACY_STREAM, find_gpu
from trtdsl.runtime.exchange import (
    OnDevice,
    as_torchs_stream,
    device_library,
    take_device,
    take_host,
)
from trtdsl.runtime.executor import Executor
from trtdsl.runtime.overlap import overlapped
from trtdsl.runtime.streams import stream_handle
from trtdsl.specializer.bundling import load_bundle, save_bundle
from trtdsl.specializer.dispatcher import Dispatcher, ProgramInfo


class Engine:
    """Made by `Network.build_engine` or `load_engine`. It takes the GPU at its first call.

    Its dynamic plan takes any shape in its range. One that recurs gets a faster plan of its own.
    """

    def __init__(self, plan: bytes, *, device: int = 0) -> None:
        self._dispatcher = Dispatcher(Executor(Program.of(plan), device))

    def __call__(self, *inputs: Any, stream: Any = None, **named: Any) -> Any:
        """Run the engine. Results are of the inputs' kind, and are the caller's to keep.

        With data on the GPU, the work is ordered on `stream`: by default PyTorch's current one,
        or the one that the array names.
        """
        given = by_name(self.inputs, inputs, named)
        if stream is None:
            return self._run(given, None)
        with as_torchs_stream(handle := stream_handle(stream), given.values()):
            return self._run(given, handle)

    def _run(self, given: Mapping[str, Any], handle: int | None) -> Any:
        ports = self.inputs
        data: dict[str, Array | OnDevice] = {}
        library = None
        for name, value in given.items():
            if own_library := device_library(value):
                data[name] = take_device(
                    name, value, ports[name].dtype, find_gpu(self.device), handle
                )
                library = library or own_library
            else:
                data[name] = take_host(name, value, ports[name].dtype)
            check_shape(name, data[name].shape, ports[name])

        shapes = tuple(item.shape for item in data.values())
        if library is not None:
            streams = [item.stream for item in data.values() if isinstance(item, OnDevice)]
            first = [*streams, handle or LEGACY_STREAM][0]
            results = self._dispatcher.run(shapes, lambda x: x.run_on_device(data, library, first))
        else:
            results = self._dispatcher.run(shapes, lambda x: x.run_to_host(data))
            if any(map(is_torch_tensor, given.values())):
                results = {name: to_torch(array) for name, array in results.items()}
        return one_or_all({name: results[name] for name in self.outputs})

    def stream(self, inputs: Iterable[Any], *, workers: int = 3) -> Iterator[Any]:
        """The result for each input, in order. Uploads, computing and downloads overlap."""
        return overlapped(self, inputs, workers)

    def specialize(self, *shapes: Shapes, wait: bool = True) -> None:
        """Give each shape a plan of its own now. With several inputs, a shape is a dict by name.

        It waits for them, and raises if one can't be used. With no shape, it waits for the plans
        that are on their way.
        """
        self._dispatcher.ask_for([shapes_of_a_call(self.inputs, each) for each in shapes], wait)

    @property
    def programs(self) -> tuple[ProgramInfo, ...]:
        """The one that takes every shape, then those of fixed shapes."""
        return self._dispatcher.programs()

    @property
    def last_program(self) -> ProgramInfo | None:
        """The one that ran this thread's latest call."""
        return self._dispatcher.last_program()

    @property
    def memory_budget(self) -> int | None:
        """Set it to the bytes that plans of fixed shapes may take. None is a tenth of the GPU's."""
        return self._dispatcher.budget

    @memory_budget.setter
    def memory_budget(self, budget: int | None) -> None:
        if budget is not None and not (isinstance(budget, numbers.Real) and 0 <= budget < math.inf):
            raise TrtDslError(f"memory_budget must be a number of bytes or None, not {budget!r}.")
        self._dispatcher.set_budget(None if budget is None else int(budget))

    @property
    def inputs(self) -> Mapping[str, Port]:
        return self._executor.inputs

    @property
    def outputs(self) -> Mapping[str, Port]:
        return self._executor.outputs

    @property
    def precision(self) -> str | None:
        """One of "fp32", "fp16" and "bf16", or None for another tool's plan."""
        return self._executor.program.description.precision

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata of the Network that it was built from."""
        return copy.deepcopy(dict(self._executor.program.description.metadata))

    @property
    def rewrites(self) -> tuple[str, ...]:
        """The optional rewrites that changed the network, in `plan`."""
        return tuple(self._executor.program.description.rewrites)

    @property
    def device(self) -> int:
        return self._executor.device

    @property
    def plan(self) -> bytes:
        """The plan that takes every shape, as any TensorRT program of the same release loads it.

        For a network with kernels, it is built from their plain forms when first asked for.
        """
        program = self._executor.program
        return self._plain_plan if program.stages else program.plan

    @functools.cached_property
    def _plain_plan(self) -> bytes:
        if (origin := self._dispatcher.origin) is None:
            raise TrtDslError(
                "This engine has kernels and ops.raw, so it can't be saved. Replace either."
            )
        if lost := [name for name in self.rewrites if name in STAGING]:
            warn(
                f"A plain plan is slower, as it can't have {lost[0]}. Save as .trtdsl to keep that."
            )
        graph, options = origin.dynamic()
        with build(graph, dataclasses.replace(options, is_plain=True), origin.metadata) as executor:
            return executor.program.plan

    def save(self, path: PathLike) -> None:
        """Write `plan`, or with the suffix .trtdsl, a bundle of all programs and the network."""
        if has_bundle_suffix(path) and (origin := self._dispatcher.origin):
            save_bundle(self._dispatcher, origin, path)
            return
        write_file(path, self.plan)
        if has_bundle_suffix(path):
            warn(f"This engine has no network that a file can hold, so {path} is a plain plan.")

    def close(self) -> None:
        """Stop any build, and free the engine's GPU memory. Results stay valid."""
        self._dispatcher.close()

    @property
    def _executor(self) -> Executor:
        return self._dispatcher.main

    def __getstate__(self) -> tuple[Any, ...]:
        """Plain data, so that our classes may move. Version 1 is the first three items."""
        own, first = self._dispatcher, (self._executor.program.plan, self.device, self.metadata)
        if own.origin is None:
            return first
        fixed = {key: (each.plan, each.gpu) for key, each in own.fixed_programs().items()}
        settings = own.origin.options.cache, own.specialize, own.budget
        return *first, {
            "version": 2,
            "network": own.origin.encode(),
            "fixed": fixed,
            "settings": settings,
        }

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        plan, device, metadata, *rest = state
        main = Executor(Program.of(plan).with_metadata(metadata), device)
        if not rest:
            self._dispatcher = Dispatcher(main)
            return
        (more,) = rest
        if more["version"] > 2:
            raise TrtDslError("This engine was pickled by a newer trtdsl. Upgrade trtdsl.")
        cache, specialize, budget = more["settings"]
        origin = Origin.decode(*more["network"], device=device, cache=cache)
        fixed = {key: Program.of(*each) for key, each in more["fixed"].items()}
        self._dispatcher = Dispatcher(main, origin, specialize, fixed)
        self.memory_budget = budget

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Engine: {self}>"

    def __str__(self) -> str:
        about = self._executor.program.description
        tf32 = f", TF32 {'on' if about.tf32 else 'off'}" if about.precision == "fp32" else ""
        shapes = "".join(
            f", {name} {' or '.join(map(str, port.ranges))}" for name, port in about.inputs.items()
        )
        return f"{about.precision or 'from another tool'}{tf32}{shapes}"


def load_engine(path: PathLike, *, device: int = 0, specialize: bool | None = None) -> Engine:
    """Open a plan or a bundle. A plan is executable code, so load only files that you trust.

    `specialize` is as in `build_engine`. It takes a bundle, as a plain plan lacks the network.
    """
    if is_bundle(path) or (has_bundle_suffix(path) and not is_plan(path)):
        return engine_of(load_bundle(path, device, specialize))
    if specialize:
        raise TrtDslError(f"{path} can't specialize, as it is no bundle. Save it as .trtdsl.")
    plan, metadata = read_plan(path)
    program = Program.of(plan)
    return engine_of(Executor(program.with_metadata(metadata) if metadata else program, device))


def engine_of(programs: Dispatcher | Executor) -> Engine:
    engine = Engine.__new__(Engine)
    engine._dispatcher = Dispatcher(programs) if isinstance(programs, Executor) else programs
    return engine


def dispatcher_of(engine: Engine) -> Dispatcher:
    return engine._dispatcher


def executor_of(engine: Engine, inputs: Mapping[str, Array] | None = None) -> Executor:
    """The one that takes every shape, or the one that would run `inputs` now."""
    shapes = tuple(inputs[name].shape for name in engine.inputs) if inputs else ()
    return engine._dispatcher.executor_for(shapes)
