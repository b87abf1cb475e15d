"""Shapes that depend on data: a tensor is padded to the most that it can hold, and has a count.

Ordinary converters run on the padded tensors. An operator that would mix the padding into real
results has a rule, and is refused if it has none.
"""

from trtdsl.importer.counted import along, selecting  # noqa: F401
from trtdsl.importer.counted.ledger import Count, Ledger
from trtdsl.importer.counted.rules import SELECTING, is_counted, run_counted

__all__ = ["SELECTING", "Count", "Ledger", "is_counted", "run_counted"]
