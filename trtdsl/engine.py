"""Engine: a TensorRT plan that is called like a function."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trtdsl.arrays import Array, to_torch
from trtdsl.files import PathLike, write_file
from trtdsl.graph.binding import by_name, one_or_all
from trtdsl.optional import is_torch_tensor
from trtdsl.program.plan_file import read_plan
from trtdsl.program.program import Program
from trtdsl.program.shapes import Port, check_shape
from trtdsl.runtime.cuda import LEGACY_STREAM, find_gpu
from trtdsl.runtime.exchange import OnDevice, device_library, take_device, take_host
from trtdsl.runtime.executor import Executor
from trtdsl.runtime.overlap import overlapped
from trtdsl.runtime.streams import stream_handle


class Engine:
    """Made by `Network.build_engine` or `load_engine`. It takes the GPU at its first call."""

    def __init__(self, plan: bytes, *, device: int = 0) -> None:
        self._executor = Executor(Program.of(plan), device)

    def __call__(self, *inputs: Any, stream: Any = None, **named: Any) -> Any:
        """Run the engine. Results are of the inputs' kind, and are the caller's to keep.

        With data on the GPU, the work is ordered on `stream`: by default PyTorch's current one,
        or the one that the array names.
        """
        ports = self.inputs
        given = by_name(ports, inputs, named)
        handle = None if stream is None else stream_handle(stream)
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

        if library is not None:
            streams = [item.stream for item in data.values() if isinstance(item, OnDevice)]
            results = self._executor.pool.run_on_device(
                data, library, [*streams, handle or LEGACY_STREAM][0]
            )
        else:
            results = self._executor.run_to_host(data)
            if any(map(is_torch_tensor, given.values())):
                results = {name: to_torch(array) for name, array in results.items()}
        return one_or_all({name: results[name] for name in self.outputs})

    def stream(self, inputs: Iterable[Any], *, workers: int = 3) -> Iterator[Any]:
        """The result for each input, in order. Uploads, computing and downloads overlap."""
        return overlapped(self, inputs, workers)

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
        """The optional rewrites that changed the network."""
        return tuple(self._executor.program.description.rewrites)

    @property
    def device(self) -> int:
        return self._executor.device

    @property
    def plan(self) -> bytes:
        """The serialised engine, as any TensorRT program of the same release loads it."""
        return self._executor.program.plan

    def save(self, path: PathLike) -> None:
        write_file(path, self.plan)

    def close(self) -> None:
        """Free the engine's GPU memory. Results stay valid."""
        self._executor.close()

    def __getstate__(self) -> tuple[Any, ...]:
        return self.plan, self.device, self._executor.program.description.metadata

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        plan, device, metadata = state
        self._executor = Executor(Program.of(plan).with_metadata(metadata), device)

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


def load_engine(path: PathLike, *, device: int = 0) -> Engine:
    """Open a saved engine. A plan is executable code, so load only files that you trust."""
    plan, metadata = read_plan(path)
    program = Program.of(plan)
    return engine_of(Executor(program.with_metadata(metadata) if metadata else program, device))


def engine_of(executor: Executor) -> Engine:
    engine = Engine.__new__(Engine)
    engine._executor = executor
    return engine


def executor_of(engine: Engine) -> Executor:
    return engine._executor
