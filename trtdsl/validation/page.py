"""A validation as one HTML page. All text is escaped, and pictures are inline."""

import base64
from collections.abc import Sequence
from html import escape

from trtdsl.compare.tables import Table
from trtdsl.validation.worst import Case

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 1100px;
  margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.5em } h2 { font-size: 1.1em; margin-top: 1.5em } .bad { color: #b3261e }
p { white-space: pre-line } figcaption { color: #5b6472 } section { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
td, th { text-align: left; padding: .2em 1.3em .2em 0; border-bottom: 1px solid #e2e5ea }
figure { display: inline-block; margin: 0 .6em .6em 0 } img { display: block; width: 340px }
"""


def render(
    setting: str,
    verdict: str,
    ok: bool,
    notes: Sequence[str],
    overall: Table,
    classes: Table,
    worst: Sequence[Case],
) -> str:
    sections = {
        "Accuracy and speed": _table(overall) + "".join(f"<p>{escape(x)}</p>" for x in notes),
        "The images that differ most": "".join(map(_case, worst)),
        "Each class": _table(classes),
    }
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><style>{_STYLE}</style>'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width"><title>trtdsl validation</title>'
        f'<h1 class="{"" if ok else "bad"}">{escape(verdict or "Validation")}</h1>'
        f"<p>{escape(setting)}</p>"
        + "".join(f"<h2>{k}</h2><section>{body}</section>" for k, body in sections.items() if body)
        + "</html>"
    )


def _table(table: Table) -> str:
    head = "".join(f"<th>{escape(cell)}</th>" for cell in table[0])
    rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in table[1:])
    return f"<table><tr>{'<tr>'.join([head, *rows])}</table>"


def _case(case: Case) -> str:
    figures = (
        f'<figure><img alt="{escape(name)}" src="data:image/jpeg;base64,'
        f'{base64.b64encode(jpeg).decode()}"><figcaption>{escape(name)}</figcaption></figure>'
        for name, jpeg in case.pictures.items()
    )
    return f"<p>{escape(case.image)} differs by {case.distance:.2%}</p>{''.join(figures)}"
