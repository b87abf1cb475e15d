"""What an engine says about itself. It is kept in the network's name, so a plan stays plain."""

from __future__ import annotations

import base64
import dataclasses
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trtdsl.errors import TrtDslError, warn
from trtdsl.graph.spec import Precision
from trtdsl.program.shapes import Port, Range

VERSION = 1
_PATTERN = re.compile(rb"trtdsl-engine:(\d{1,9}):([A-Za-z0-9+/=]+);")
_MAX_NAME = 4095


@dataclass(frozen=True)
class Description:
    release: str = ""
    precision: Precision | None = None
    tf32: bool | None = None
    inputs: Mapping[str, Port] = field(default_factory=dict)
    outputs: Mapping[str, Port] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    gpu: str = ""
    """The GPU that it was built for. Empty if any will do."""
    rewrites: Sequence[str] = ()
    plugins: Sequence[Sequence[str]] = ()
    """The name, version and namespace of each."""
    has_loop: bool = False
    """Whether it loops until the data says stop, which a CUDA graph can't hold."""
    specialised_from: int | None = 1
    """The size from which TensorRT-RTX may compile kernels for a shape. None if it never may."""
    structure: str = ""
    """For a refittable engine, a digest of all but its weights."""

    def as_name(self) -> str:
        """Ports that don't fit are left out: the loaded engine knows them too."""
        for kept in (self, dataclasses.replace(self, inputs={}, outputs={})):
            text = json.dumps(dataclasses.asdict(kept), separators=(",", ":"))
            packed = base64.b64encode(zlib.compress(text.encode(), 9)).decode()
            if len(name := f"trtdsl-engine:{VERSION}:{packed};") <= _MAX_NAME:
                return name
        largest = max(self.metadata, key=lambda key: len(json.dumps(self.metadata[key])))
        warn(f"The metadata {largest!r} doesn't fit in a plan, so a saved engine won't have it.")
        rest = {key: value for key, value in self.metadata.items() if key != largest}
        return dataclasses.replace(self, metadata=rest).as_name()


def read_description(plan: bytes) -> Description:
    """The description in a plan, which needs no GPU to read. It is empty in another tool's plan."""
    if not (match := _PATTERN.search(plan)):
        return Description()
    if int(match[1]) > VERSION:
        raise TrtDslError("This engine is from a newer trtdsl. Upgrade trtdsl, or build it again.")
    try:
        fields = json.loads(zlib.decompress(base64.b64decode(match[2][:_MAX_NAME])))
        for side in ("inputs", "outputs"):
            fields[side] = {name: _port(**port) for name, port in fields[side].items()}
        return Description(**fields)
    except (ValueError, TypeError, KeyError, AttributeError, zlib.error):
        raise TrtDslError("This engine is damaged. Copy it again, or build it again.") from None


def _port(dtype: str, shape: list[int], ranges: list[Any], multiples: list[int]) -> Port:
    return Port(dtype, tuple(shape), tuple(Range(**item) for item in ranges), tuple(multiples))
