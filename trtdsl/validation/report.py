"""Validation: what `validate` found, as data, text, JSON and CSV."""

import csv
import dataclasses
import io
import json
from dataclasses import dataclass
from typing import Any

from trtdsl.compare.tables import Table, as_text
from trtdsl.files import PathLike, write_file
from trtdsl.validation import page
from trtdsl.validation.worst import Case


@dataclass(frozen=True)
class Scores:
    """One model's figures, each from 0 to 1."""

    overall: dict[str, float]
    by_class: dict[int, dict[str, float]]
    milliseconds: float
    """The median time from a decoded image to its result."""
    device: str


@dataclass(repr=False)
class Validation:
    """Accuracy and speed on a data set. The first of `rows` is the one the others are held to."""

    setting: str
    rows: dict[str, Scores]
    names: list[str]
    counts: dict[int, int]
    """For each class that the labels have: its objects, or else its images."""
    worst: list[Case]
    notes: list[str]
    max_drop: float | None

    @property
    def drops(self) -> dict[str, float]:
        """For each row after the first, the most that an overall figure is below the first's."""
        (_, first), *rest = self.rows.items()
        return {
            name: max(value - row.overall[key] for key, value in first.overall.items())
            for name, row in rest
        }

    @property
    def ok(self) -> bool:
        """False if there is a `max_drop`, and a row is past it or there is none to hold to it."""
        return self.max_drop is None or (bool(self.drops) and not self._failed)

    @property
    def _failed(self) -> list[str]:
        limit = self.max_drop
        return [name for name, drop in self.drops.items() if limit is not None and drop > limit]

    @property
    def _verdict(self) -> str:
        first = next(iter(self.rows))
        if self.max_drop is None:
            return ""
        if not self.drops:
            return f"Nothing was compared with the {first}, so the limit wasn't checked."
        if self._failed:
            return f"Past the limit of {self.max_drop:g}: {', '.join(self._failed)}."
        return f"Within {self.max_drop:g} of the {first}: {', '.join(self.drops)}."

    def to_dict(self) -> dict[str, Any]:
        """Plain data, without the pictures."""
        rows = {name: dataclasses.asdict(row) for name, row in self.rows.items()}
        worst = [{"image": case.image, "distance": case.distance} for case in self.worst]
        return vars(self) | {"rows": rows, "worst": worst, "drops": self.drops, "ok": self.ok}

    def save_json(self, path: PathLike) -> None:
        write_file(path, json.dumps(self.to_dict(), indent=1).encode())

    def save_csv(self, path: PathLike) -> None:
        """A line for each model, with no label, and then one for each of its classes."""
        writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["model", "label", "class", "count", *self._keys, "ms"])
        for name, row in self.rows.items():
            writer.writerow([_text(name), "", "all", "", *row.overall.values(), row.milliseconds])
            for label, figures in row.by_class.items():
                about = [_text(name), label, _text(self.names[label]), self.counts[label]]
                writer.writerow([*about, *figures.values(), ""])
        write_file(path, text.getvalue().encode("utf-8-sig", "replace"))

    def save_html(self, path: PathLike) -> None:
        """One page that needs no other file."""
        text = page.render(
            self.setting,
            self._verdict,
            self.ok,
            self.notes,
            self._overall,
            self._classes,
            self.worst,
        )
        write_file(path, text.encode(errors="replace"))

    @property
    def _keys(self) -> list[str]:
        return list(next(iter(self.rows.values())).overall)

    @property
    def _overall(self) -> Table:
        table, drops = [["Model", *self._keys, "Drop", "ms/image", "Run by"]], self.drops
        for name, row in self.rows.items():
            figures = [f"{value:.4f}" for value in row.overall.values()]
            drop = f"{drops[name]:.4f}" if name in drops else ""
            table.append([name, *figures, drop, f"{row.milliseconds:.1f}", row.device])
        return table

    @property
    def _classes(self) -> Table:
        columns = [(key, name) for key in self._keys for name in self.rows]
        titles = [" ".join(column) if len(self.rows) > 1 else column[0] for column in columns]
        table = [["Class", "Count", *titles]]
        for label, count in self.counts.items():
            figures = [f"{self.rows[name].by_class[label][key]:.4f}" for key, name in columns]
            table.append([self.names[label], str(count), *figures])
        return table

    def __repr__(self) -> str:
        remarks = "\n".join(filter(None, [*self.notes, self._verdict]))
        parts = [self.setting, as_text(self._classes), as_text(self._overall), remarks]
        return "\n\n".join(filter(None, parts))


def _text(name: str) -> str:
    """An apostrophe keeps a spreadsheet from taking a name for a formula."""
    return f"'{name}" if name.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else name
