"""A program of several stages, each a plan or a CUDA kernel, and the bytes that hold it."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from trtdsl.backend.capabilities import ComputeCapability
from trtdsl.backend.nvrtc import C_TYPES, Cubin, compile_kernel
from trtdsl.errors import TrtDslError
from trtdsl.graph.conditions import Condition
from trtdsl.graph.saving import decode_value, decoding, encode_value
from trtdsl.graph.size import Shape, Size
from trtdsl.graph.spec import Spec
from trtdsl.program.description import Description

VERSION = 1
_START = re.compile(rb"trtdsl-stages:(\d{1,9});")


@dataclass(frozen=True)
class PlanStage:
    """The plan's inputs and outputs have the names of the program's tensors."""

    reads: tuple[str, ...]
    writes: tuple[str, ...]
    plan: bytes = dataclasses.field(repr=False)


@dataclass(frozen=True)
class KernelStage:
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    name: str
    """Of its layer."""
    source: str = dataclasses.field(repr=False)
    entry: str
    grid: Shape
    block: tuple[int, ...]
    scalars: tuple[Size | float, ...]
    in_place: bool

    def compiled(self, specs: Mapping[str, Spec], capability: ComputeCapability) -> Cubin:
        parameters = (
            *(f"const {C_TYPES[specs[name].dtype]}*" for name in self.reads),
            *(f"{C_TYPES[specs[name].dtype]}*" for name in self.writes),
            *("float" if isinstance(value, float) else "int" for value in self.scalars),
        )
        return compile_kernel(self.source, self.entry, parameters, capability)


@dataclass(frozen=True)
class Stages:
    steps: Sequence[PlanStage | KernelStage]
    specs: Mapping[str, Spec]
    """Of the inputs, the outputs, and every tensor that a stage reads or writes."""
    constants: Mapping[str, bytes]
    conditions: Sequence[Condition]
    """What the sizes must meet, as a kernel can't refuse them."""

    @property
    def plans(self) -> list[bytes]:
        return [step.plan for step in self.steps if isinstance(step, PlanStage)]


def is_staged(content: bytes) -> bool:
    return bool(_START.match(content))


def pack_stages(stages: Stages, description: Description) -> bytes:
    """A line with the description, as a plan holds it, and then the rest as safetensors."""
    blobs = {f"constant/{name}": data for name, data in stages.constants.items()}
    steps = []
    for index, step in enumerate(stages.steps):
        fields = dict(vars(step))
        if isinstance(step, PlanStage):
            blobs[f"plan/{index}"] = fields.pop("plan")
        steps.append({name: encode_value(value) for name, value in fields.items()})
    header = {
        "steps": steps,
        "specs": {k: encode_value((spec.shape, spec.dtype)) for k, spec in stages.specs.items()},
        "constants": list(stages.constants),
        "conditions": [encode_value((each.size, each.exact)) for each in stages.conditions],
    }
    blobs["header"] = json.dumps(header).encode()
    name, parts = description.as_texts()
    arrays = {key: np.frombuffer(data, np.uint8) for key, data in blobs.items()}
    line = f"trtdsl-stages:{VERSION};{name}{''.join(parts)}\n"
    return line.encode() + safetensors.numpy.save(arrays)


def unpack_stages(content: bytes) -> Stages:
    if (start := _START.match(content)) and int(start[1]) > VERSION:
        raise TrtDslError("This engine is from a newer trtdsl. Upgrade trtdsl, or build it again.")
    arrays = safetensors.numpy.load(content.partition(b"\n")[2])
    with decoding("This engine"):
        header = json.loads(arrays["header"].tobytes())
        steps: list[PlanStage | KernelStage] = []
        for index, entry in enumerate(header["steps"]):
            fields = {name: decode_value(value) for name, value in entry.items()}
            plan = arrays.get(f"plan/{index}")
            steps.append(
                KernelStage(**fields) if plan is None else PlanStage(**fields, plan=plan.tobytes())
            )
        return Stages(
            steps,
            {name: Spec(*decode_value(spec)) for name, spec in header["specs"].items()},
            {name: arrays[f"constant/{name}"].tobytes() for name in header["constants"]},
            [Condition(*decode_value(each)) for each in header["conditions"]],
        )
