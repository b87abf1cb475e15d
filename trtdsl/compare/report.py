"""Report: what a comparison found, as data, text and JSON."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass
from typing import Any

from trtdsl.compare import page
from trtdsl.compare.departures import Finding
from trtdsl.compare.row import Row
from trtdsl.compare.tables import accuracy_table, as_text, cost_table
from trtdsl.files import PathLike, write_file


@dataclass(repr=False)
class Report:
    setting: str
    baseline: str
    tolerance: float
    rows: dict[str, Row]
    findings: list[Finding]
    keep_in_fp32: list[str]
    """The layers to give `Network.with_precision`, if any overflow FP16."""
    notes: list[str]
    """What was left out, and why."""

    @property
    def ok(self) -> bool:
        """Whether something was compared, and all but the parser, which is only a rival, agreed."""
        is_faulty = self.findings or any(row.failure or row.ok is False for row in self._judged)
        return self._has_compared and not is_faulty

    @property
    def _judged(self) -> list[Row]:
        return [row for row in self.rows.values() if row.name != "parser"]

    @property
    def _has_compared(self) -> bool:
        return any(row.ok is not None for row in self._judged)

    def to_dict(self) -> dict[str, Any]:
        """Plain data. A figure that is infinite or NaN is None."""
        rows = {}
        for name, row in self.rows.items():
            rows[name] = dataclasses.asdict(dataclasses.replace(row, results={}))
            del rows[name]["results"]
            if row.latency:
                rows[name]["latency"] = {
                    f"p{n}_ms": row.latency.percentile(n) for n in (50, 90, 99)
                }
        findings = [dataclasses.asdict(finding) for finding in self.findings]
        return dict(_finite(vars(self) | {"ok": self.ok, "rows": rows, "findings": findings}))

    def save_json(self, path: PathLike) -> None:
        write_file(path, json.dumps(self.to_dict(), indent=1).encode())

    def save_html(self, path: PathLike) -> None:
        """One page that needs no other file."""
        text = page.render(
            self.rows, self.baseline, self.setting, self.remarks, self.verdict, self.ok
        )
        write_file(path, text.encode(errors="replace"))

    @property
    def remarks(self) -> list[str]:
        """The findings, failures, shifts and notes, as sentences."""
        rows = self.rows.values()
        return [
            *map(str, self.findings),
            *(f"{row.name} failed: {row.failure}" for row in rows if row.failure),
            *(
                f"{row.name}, {k}: {f.shift}"
                for row in rows
                for k, f in row.outputs.items()
                if f.shift
            ),
            *self.notes,
        ]

    @property
    def verdict(self) -> str:
        if not self._has_compared:
            has_failed = any(row.failure for row in self._judged)
            remedy = " That takes a GPU, or the PyTorch module (--torch)." * (not has_failed)
            return f"Nothing was compared.{remedy}"
        verb = "Agrees with" if self.ok else "Differs from"
        idle = [row.name for row in self._judged if not row.results and not row.failure]
        rest = f" Not run, so not compared: {', '.join(idle)}." if idle else ""
        return f"{verb} {self.baseline}, at a tolerance of {self.tolerance:g}.{rest}"

    def __repr__(self) -> str:
        rows = self.rows.values()
        tables = [
            as_text(table) for table in (accuracy_table(rows), cost_table(rows)) if len(table) > 1
        ]
        return "\n\n".join([self.setting, *tables, "\n".join([*self.remarks, self.verdict])])


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
