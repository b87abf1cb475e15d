"""What an engine says about itself. It is kept in the network's name, so a plan stays plain.

A name is short. A description that is longer is kept in parts too, as the metadata of layers.
"""

from __future__ import annotations

import base64
import dataclasses
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.graph.spec import Precision
from trtdsl.program.shapes import Port, Range

VERSION = 2
_NAME = re.compile(rb"trtdsl-engine:(\d{1,9}):([A-Za-z0-9+/=]{1,4095});")
_PART = re.compile(rb"trtdsl-part:(\d{1,9}):([A-Za-z0-9+/=]{1,4095});")
_MAX_NAME = 4095
_PART_SIZE = 4000
_MAX_PARTS = 256
_MAX_TEXT = 64 << 20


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
    bounds: Sequence[float] | None = None
    """The least and greatest value of the first output, if its layers tell."""
    compute_capability: str | None = None
    """The one that TensorRT-RTX was told to build for."""
    is_cautious: bool = False
    """Whether it has the slow form, as the usual one met a fault of TensorRT's."""

    def as_texts(self) -> tuple[str, list[str]]:
        """The network's name and, if that can't hold it all, the whole in parts.

        The name then holds what fits, and the ports before any metadata.
        """
        fields = dataclasses.asdict(self)
        if len(name := _name(fields)) <= _MAX_NAME:
            return name, []
        whole = _packed(fields)
        pieces = [whole[at : at + _PART_SIZE] for at in range(0, len(whole), _PART_SIZE)]
        if len(pieces) > _MAX_PARTS or len(json.dumps(fields)) > _MAX_TEXT:
            raise TrtDslError(
                "The network's metadata is too large for a plan, which holds "
                f"{_MAX_PARTS * _PART_SIZE * 3 // 4000} kB once compressed. Keep it in a file."
            )
        brief: dict[str, Any] = fields | {"metadata": {}, "parts": len(pieces)}
        if len(_name(brief)) > _MAX_NAME:
            brief |= {"inputs": {}, "outputs": {}}
        for key in sorted(self.metadata, key=lambda key: len(json.dumps(self.metadata[key]))):
            more = brief | {"metadata": brief["metadata"] | {key: self.metadata[key]}}
            if len(_name(more)) > _MAX_NAME:
                break
            brief = more
        return _name(brief), [f"trtdsl-part:{n}:{piece};" for n, piece in enumerate(pieces)]


def read_description(plan: bytes) -> Description:
    """The description in a plan, which needs no GPU to read. It is empty in another tool's plan."""
    if not (match := _NAME.search(plan)):
        return Description()
    if int(match[1]) > VERSION:
        raise TrtDslError("This engine is from a newer trtdsl. Upgrade trtdsl, or build it again.")
    try:
        fields = _unpacked(match[2])
        if count := fields.pop("parts", 0):
            fields = _from_parts(plan, count, fields)
        for side in ("inputs", "outputs"):
            fields[side] = {name: _port(**port) for name, port in fields[side].items()}
        return Description(**fields)
    except (ValueError, TypeError, KeyError, AttributeError, zlib.error):
        raise TrtDslError("This engine is damaged. Copy it again, or build it again.") from None


def _from_parts(plan: bytes, count: int, brief: dict[str, Any]) -> Any:
    parts = {int(number): piece for number, piece in _PART.findall(plan)}
    if len(parts) == count:
        return _unpacked(b"".join(parts[number] for number in range(count)))
    warn(
        "TensorRT didn't keep this engine's long metadata, such as class names, but only "
        f"{listing(list(brief['metadata']), 20) or 'none'}. Give the names to the Predictor."
    )
    return brief


def _name(fields: Mapping[str, Any]) -> str:
    return f"trtdsl-engine:{VERSION}:{_packed(fields)};"


def _packed(fields: Mapping[str, Any]) -> str:
    text = json.dumps(fields, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode(), 9)).decode()


def _unpacked(packed: bytes) -> Any:
    return json.loads(zlib.decompressobj().decompress(base64.b64decode(packed), _MAX_TEXT))


def _port(dtype: str, shape: list[int], ranges: list[Any], multiples: list[int]) -> Port:
    return Port(dtype, tuple(shape), tuple(Range(**item) for item in ranges), tuple(multiples))
