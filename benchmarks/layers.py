"""Where an engine's time goes, for the benchmarks to print."""

from collections import Counter
from collections.abc import Mapping

from trtdsl import Engine
from trtdsl.arrays import Array
from trtdsl.engine import executor_of
from trtdsl.runtime.timing import layer_times


def slowest_layers(engine: Engine, inputs: Mapping[str, Array]) -> str:
    times = Counter(layer_times(executor_of(engine), inputs))
    rows = (f"\n    {ms:.3f} ms  {layer[:100]}" for layer, ms in times.most_common(8))
    return f"The slowest of {len(times)} layers:{''.join(rows)}"
