"""A report as one HTML page. All text is escaped, and pictures are inline."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from trtdsl.arrays import Array
from trtdsl.compare.row import Row
from trtdsl.compare.tables import Table, accuracy_table, cost_table

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; max-width: 1100px; margin: 2em auto;
  padding: 0 1em; background: #fff }
h1 { font-size: 1.5em; margin: 0 } h2 { font-size: 1.1em; margin: 1.5em 0 .4em }
.good { color: #17703a } .bad { color: #b3261e } .faint, figcaption { color: #5b6472 }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em 1.3em .2em 0; text-align: left; border-bottom: 1px solid #e2e5ea }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f4f5f7; padding: .6em }
.row { display: flex; flex-wrap: wrap; gap: .8em } figure { margin: 0; font-size: .85em }
img { width: 146px; max-height: 220px; display: block; image-rendering: pixelated }
.bars { flex: 1 1 24em; display: grid; grid-template-columns: minmax(0, 1.2fr) 1fr auto;
  gap: .15em .7em; align-items: center; align-content: start; font-size: .85em }
.bars span { overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
.bars b { grid-column: 1 / -1 } .bars i { height: .9em; background: #3568c4; min-width: 1px }
svg { width: 100%; max-width: 800px; font-size: 13px } circle { fill: #3568c4 }
"""
_MOST_OUTPUTS, _MOST_LAYERS = 6, 15


def render(
    by_name: Mapping[str, Row],
    baseline: str,
    setting: str,
    remarks: Sequence[str],
    verdict: str,
    ok: bool,
) -> str:
    rows = list(by_name.values())
    sections = {
        "Findings": "".join(f"<pre>{escape(text)}</pre>" for text in remarks),
        f"Error against {baseline}": _table(accuracy_table(rows)),
        "Outputs and error heat maps": _pictures(rows, by_name[baseline]),
        "Cost": _table(cost_table(rows)),
        "Latency of each run": _latencies(rows),
        "Slowest layers": _layers(rows),
    }
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>trtdsl comparison</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
        f'<style>{_STYLE}</style><h1 class="{"good" if ok else "bad"}">'
        f'{escape(verdict)}</h1><p class="faint">{escape(setting)}</p>'
        + "".join(f"<h2>{escape(title)}</h2>{body}" for title, body in sections.items() if body)
        + "</html>"
    )


def _table(table: Table) -> str:
    rows = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th", *["td"] * len(table)], table, strict=False)
    )
    return f'<div class="scroll"><table><tr>{"<tr>".join(rows)}</table></div>' if table else ""


def _pictures(rows: list[Row], baseline: Row) -> str:
    parts = []
    for name, expected in list(baseline.results.items())[:_MOST_OUTPUTS]:
        shown = [
            row for row in rows if name in row.results and row.results[name].shape == expected.shape
        ]
        figures = [_figure(_view(row.results[name], expected), row.name) for row in shown]
        for row in (row for row in shown if row is not baseline):
            with np.errstate(invalid="ignore"):
                error = _plane(np.abs(row.results[name].astype(np.float64) - expected)).max(0)
            peak = np.nan_to_num(error, nan=0, posinf=0).max()
            level = np.nan_to_num(error / (peak or 1), nan=1, posinf=1)[..., None]
            figures.append(
                _figure(np.clip(3 * level - [0, 1, 2], 0, 1), f"{row.name}: 0 to {peak:.2g}")
            )
        parts.append(
            f'<p class="faint">{escape(name)}</p><div class="row">{"".join(figures)}</div>'
        )
    return "".join(parts)


def _plane(x: Array) -> Array:
    """(channels, rows, columns): the first item, and of a volume the middle slice."""
    x = x[0] if x.ndim > 2 else x
    while x.ndim > 3:
        x = x[:, x.shape[1] // 2]
    return x.reshape((1,) * (3 - x.ndim) + x.shape).astype(np.float64)


def _view(x: Array, expected: Array) -> Array:
    """The first three channels as colours, on the baseline's scale."""
    finite = np.nan_to_num(_plane(expected)[:3], nan=0, posinf=0, neginf=0)
    low, high = np.percentile(finite, [1, 99])
    colours = np.nan_to_num((_plane(x)[:3] - low) / (high - low or 1)).clip(0, 1)
    return np.asarray(colours[np.arange(3) % len(colours)].transpose(1, 2, 0))


def _figure(colours: Array, caption: str) -> str:
    from PIL import Image

    picture = Image.fromarray((colours * 255).astype(np.uint8))
    picture = picture.resize(
        (min(picture.width, 292), max(min(picture.height * 292 // picture.width, 440), 48)), 0
    )
    picture.save(file := io.BytesIO(), "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    image = f'<img alt="{escape(caption)}" src="data:image/png;base64,{data}">'
    return f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"


def _latencies(rows: list[Row]) -> str:
    timed = {row.name: row.latency for row in rows if row.latency}
    if not timed:
        return ""
    scale, parts = 600 / max(max(latency.samples) for latency in timed.values()), []
    for index, (name, latency) in enumerate(timed.items()):
        y, width = 30 * index + 15, round(latency.median * scale)
        parts += [
            f'<text y="{y + 4}">{escape(name)}</text>',
            f'<text x="720" y="{y + 4}">{latency.median:.3f} ms</text>',
            f'<rect x="100" y="{y - 9}" height="18" width="{width}" fill="#dbe5f7"/>',
            *(
                f'<circle cx="{100 + ms * scale:.1f}" cy="{y - 7 + run % 15}" r="1.6"/>'
                for run, ms in enumerate(latency.samples)
            ),
        ]
    return f'<svg role="img" viewBox="0 0 800 {30 * len(timed)}">{"".join(parts)}</svg>'


def _layers(rows: list[Row]) -> str:
    columns = []
    longest = max((ms for row in rows for ms in row.layer_times.values()), default=0) or 1
    for row in (row for row in rows if row.layer_times):
        slowest = sorted(row.layer_times.items(), key=lambda item: -item[1])[:_MOST_LAYERS]
        bars = "".join(
            f'<span title="{escape(name)}">{escape(name)}</span>'
            f'<i style="width:{100 * ms / longest:.0f}%"></i><span>{ms:.3f} ms</span>'
            for name, ms in slowest
        )
        title = f"<b>{escape(row.name)}, {len(row.layer_times)} layers</b>"
        columns.append(f'<div class="bars">{title}{bars}</div>')
    return f'<div class="row">{"".join(columns)}</div>' if columns else ""
