"""Origin: what an engine was built from, which it keeps so that it can be built again."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtdsl import ops as ops  # decoding a graph needs every operator to be defined
from trtdsl.arrays import Array
from trtdsl.cache import CacheEntry
from trtdsl.compile.keys import entry_for
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import resolve
from trtdsl.compile.plan import describe
from trtdsl.compile.precision import in_fp32
from trtdsl.graph.graph import Graph
from trtdsl.graph.saving import can_be_saved, decode_graph, encode_graph
from trtdsl.optional import has_torch
from trtdsl.program.shapes import InputShapes, Range, ranges_of
from trtdsl.runtime.cuda import gpu_name

_STORED = (
    "precision",
    "tf32",
    "verify",
    "rewrites",
    "refittable",
    "tensorrt",
    "optimization_level",
    "compute_capability",
)
"""The options that belong to the engine, and not to the machine."""


@dataclass(frozen=True, eq=False)
class Origin:
    graph: Graph
    """With the layers that overflow FP16 in FP32, so that every plan has the same ones."""
    metadata: Mapping[str, Any]
    ranges: Sequence[Mapping[str, Range]]
    options: Options
    """As the user gave them, so that each shape gets the rewrites that suit it."""

    @staticmethod
    def of(
        graph: Graph, metadata: Mapping[str, Any], given: Options, sized: Graph, resolved: Options
    ) -> Origin | None:
        """The last two are what `resolve` gave. None for a graph that holds a Python function."""
        if not can_be_saved(graph):
            return None
        ranges = ranges_of(describe(sized, resolved, {}).inputs)
        options = dataclasses.replace(
            given, tensorrt=resolved.tensorrt, profiles=(), in_fp32=(), example=None
        )
        return Origin(in_fp32(graph, resolved.in_fp32 or ()), metadata, ranges, options)

    def dynamic(self) -> tuple[Graph, Options]:
        return resolve(self.graph, list(self.ranges), self.options)

    def fixed(self, shapes: InputShapes) -> tuple[Graph, Options]:
        named = dict(zip(self.graph.inputs, shapes, strict=True))
        return resolve(self.graph, named, self._fixed_options)

    def cache_entry(self, shapes: InputShapes) -> CacheEntry | None:
        """For the plan of these shapes, once it has passed its check on this kind of GPU."""
        gpu = gpu_name(self.options.device)
        return entry_for("engines", self.graph, self._fixed_options, shapes, gpu, has_torch())

    def with_options(self, **changes: Any) -> Origin:
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **changes))

    def encode(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The header and the tensors of a saved network, with the rest added to the header."""
        header, tensors = self._encoded_graph
        return header | {
            "metadata": self.metadata,
            "ranges": [{k: dataclasses.asdict(v) for k, v in each.items()} for each in self.ranges],
            "options": {name: getattr(self.options, name) for name in _STORED},
        }, tensors

    @staticmethod
    def decode(header: Mapping[str, Any], tensors: Mapping[str, Array], **local: Any) -> Origin:
        """`local` has the options that aren't stored."""
        stored = {"compute_capability": None} | header["options"]
        return Origin(
            decode_graph(header, tensors),
            dict(header["metadata"]),
            [{name: Range(**item) for name, item in each.items()} for each in header["ranges"]],
            Options(**{name: stored[name] for name in _STORED}, in_fp32=(), **local),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (*self.encode(), self.options.device, self.options.cache)

    @functools.cached_property
    def _encoded_graph(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return encode_graph(self.graph)

    @property
    def _fixed_options(self) -> Options:
        """Timing rewrites beside an engine that is serving would measure only the disturbance."""
        rewrites = True if self.options.rewrites == "tune" else self.options.rewrites
        return dataclasses.replace(self.options, rewrites=rewrites, refittable=False)


def _unpickled(header: Any, tensors: Any, device: int, cache: bool) -> Origin:
    return Origin.decode(header, tensors, device=device, cache=cache)
