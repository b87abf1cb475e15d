"""Row: what was measured of one runner."""

from dataclasses import dataclass, field

from trtdsl.arrays import Array
from trtdsl.compare.detections import Matches
from trtdsl.compare.figures import Figures
from trtdsl.runtime.timing import Latency


@dataclass
class Row:
    """One way of running the model. What is None doesn't apply, or wasn't measured."""

    name: str
    failure: str | None = None
    ok: bool | None = None
    """Whether it is within the tolerance of the baseline."""
    outputs: dict[str, Figures] = field(default_factory=dict)
    detections: Matches | None = None
    latency: Latency | None = None
    items_per_second: float | None = None
    build_seconds: float | None = None
    load_seconds: float | None = None
    plan_bytes: int | None = None
    device_bytes: int | None = None
    layer_times: dict[str, float] = field(default_factory=dict, repr=False)
    results: dict[str, Array] = field(default_factory=dict, repr=False)
