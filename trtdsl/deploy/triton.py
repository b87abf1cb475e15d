"""An engine as a model in a repository of Triton Inference Server."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from trtdsl.backend.capabilities import capabilities_of
from trtdsl.backend.release import kind_of
from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError, warn
from trtdsl.files import PathLike, read_text, write_file
from trtdsl.program.shapes import Port

_FLOAT_TYPES = {"float32": "FP32", "float16": "FP16", "bfloat16": "BF16"}


def export_triton(engine: Engine, repository: PathLike, name: str) -> Path:
    """Add the engine to a model repository, as the next version of `name`. Returns the plan's path.

    If the engine's batch can vary from 1, Triton is told to batch requests.
    """
    if not isinstance(engine, Engine):
        raise TrtDslError(f"Give an Engine, not {type(engine).__name__}. Use build_engine first.")
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise TrtDslError(f"{name!r} can't name a model. Use letters, digits, '_', '-' and '.'.")
    folder, config = Path(repository, name), "\n".join(_config(engine, name)) + "\n"
    if (path := folder / "config.pbtxt").exists() and read_text(path).split() != config.split():
        raise TrtDslError(
            f"{path} differs from what this engine needs. Remove it, or choose another name."
        )
    if not capabilities_of(kind_of(engine.plan)).loads_elsewhere:
        warn(
            "Triton's TensorRT backend can't load a plan of TensorRT-RTX. Build the engine with "
            "the classic TensorRT release that your Triton has."
        )
    versions = [int(entry.name) for entry in folder.glob("*") if entry.name.isdecimal()]
    engine.save(plan := folder / str(max(versions, default=0) + 1) / "model.plan")
    write_file(path, config.encode())
    return plan


def _config(engine: Engine, name: str) -> Iterator[str]:
    batch = _largest_batch(engine)
    yield from (f"name: {_quoted(name)}", 'platform: "tensorrt_plan"', f"max_batch_size: {batch}")
    yield from _ports("input", engine.inputs, bool(batch))
    yield from _ports("output", engine.outputs, bool(batch))
    if (count := len(next(iter(engine.inputs.values())).ranges)) > 1:
        profiles = ", ".join(_quoted(str(index)) for index in range(count))
        yield f"instance_group {{ kind: KIND_GPU profile: [{profiles}] }}"
    if batch:
        yield "dynamic_batching { }"


def _largest_batch(engine: Engine) -> int:
    """The largest that every range takes, as Triton batches without regard to them. 0 for none."""
    if any(port.shape[:1] != (-1,) for port in (*engine.inputs.values(), *engine.outputs.values())):
        return 0
    ranges = [shapes for port in engine.inputs.values() for shapes in port.ranges]
    return min(shapes.max[0] if shapes.min[0] == 1 else 0 for shapes in ranges)


def _ports(side: str, ports: Mapping[str, Port], is_batched: bool) -> Iterator[str]:
    for name, port in ports.items():
        if not port.shape:
            raise TrtDslError(
                f"Triton can't serve the {side} {name!r}, which has no dimensions. Give it one, as "
                "with x.reshape(1), and build the engine again."
            )
        dims = list(port.shape[is_batched:])
        yield f"{side} {{"
        yield f"  name: {_quoted(name)}"
        yield f"  data_type: TYPE_{_FLOAT_TYPES.get(port.dtype, port.dtype.upper())}"
        yield f"  dims: {dims or [1]}"
        if not dims:  # Triton's requests have at least one dimension besides the batch
            yield "  reshape { shape: [] }"
        yield "}"


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda match: f"\\{ord(match[0]):03o}", text) + '"'
