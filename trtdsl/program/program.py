"""Program: what runs for one shape, or for one range of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from trtdsl.program.description import Description, read_description


@dataclass(frozen=True, eq=False)
class Program:
    plan: bytes = field(repr=False)
    description: Description

    @staticmethod
    def of(plan: bytes) -> Program:
        return Program(plan, read_description(plan))

    def with_metadata(self, metadata: Mapping[str, Any]) -> Program:
        return replace(self, description=replace(self.description, metadata=metadata))
