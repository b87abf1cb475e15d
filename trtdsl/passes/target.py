"""Target: what a graph is being prepared for."""

from collections.abc import Collection
from dataclasses import dataclass

from trtdsl.backend.capabilities import RTX_1_6, Capabilities
from trtdsl.graph.spec import Precision


@dataclass(frozen=True)
class Target:
    precision: Precision = "fp16"
    tf32: bool = True
    speedups: Collection[str] = ()
    capabilities: Capabilities = RTX_1_6
    is_cautious: bool = False
    """For faults that no rule foresees. Most known ones are of layers that share a kernel, of
    resizes, or of transposed convolutions, so the graph is to have none of these."""
