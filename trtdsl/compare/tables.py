"""A report's two tables, as rows of text. Columns that are empty throughout are left out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from trtdsl.compare.row import Row

Table: TypeAlias = list[list[str]]


def accuracy_table(rows: Iterable[Row]) -> Table:
    table = [
        [
            "Runner",
            "Output",
            "Max abs",
            "Relative",
            "Cosine",
            "NaN",
            "Inf",
            "Mask",
            "IoU",
            "Objects",
            "Agrees",
        ]
    ]
    for row in rows:
        found = row.detections
        objects = (
            f"{found.matched} of {found.expected}, {found.found - found.matched} extra"
            if found
            else ""
        )
        for name, f in row.outputs.items():
            numbers = [
                f"{f.max_absolute:.2g}",
                f"{f.relative:.2g}",
                f"{f.cosine:.6f}",
                str(f.nans),
                str(f.infs),
            ]
            masks = [_shown(f.mask_agreement, ".2%"), _shown(f.mask_iou, ".4f")]
            table.append([row.name, name, *numbers, *masks, objects, "yes" if row.ok else "no"])
    return _trimmed(table)


def cost_table(rows: Iterable[Row]) -> Table:
    table = [
        [
            "Runner",
            "p50 ms",
            "p90 ms",
            "p99 ms",
            "Items/s",
            "Build s",
            "Load s",
            "Plan MB",
            "Device MB",
        ]
    ]
    for row in rows:
        times = [
            _shown(row.latency.percentile(n) if row.latency else None, ".3f") for n in (50, 90, 99)
        ]
        seconds = [_shown(value, ".2f") for value in (row.build_seconds, row.load_seconds)]
        sizes = [
            _shown(value and value / 1e6, ".1f") for value in (row.plan_bytes, row.device_bytes)
        ]
        if any(cells := [*times, _shown(row.items_per_second, ",.0f"), *seconds, *sizes]):
            table.append([row.name, *cells])
    return _trimmed(table)


def as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _shown(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _trimmed(table: Table) -> Table:
    kept = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*kept, strict=True)]
