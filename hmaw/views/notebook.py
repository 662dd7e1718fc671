"""A run or a team in a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from hmaw._util.text import clip, to_text
from hmaw.answers.voting import Tally
from hmaw.turns.turn import Turn
from hmaw.views.diagram import Diagram
from hmaw.views.facts import HEADINGS, Section, contribution_rows, footer, note_on

_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere;font-family:inherit;margin:.2em 0 .8em 1.1em"


def to_html(turns: Sequence[Turn]) -> str:
    rows = [_row("th", HEADINGS), *(_row("td", row) for row in contribution_rows(turns))]
    totals = f"<table>{''.join(rows)}</table><p>{escape(footer(turns))}</p>"
    return _block(*map(_turn, turns), _drawn(Diagram.of_run(turns)), totals)


def result_to_html(outputs: Mapping[str, Any], turns: Sequence[Turn], tally: Tally | None) -> str:
    """Show a result's outputs, with its transcript folded away."""
    shown = [_folded(name, "", _text(to_text(value))) for name, value in outputs.items()]
    note = f"votes: {tally}" if tally else ""
    return _block(*shown, _folded("Transcript", note, to_html(turns), is_open=False))


def sections_to_html(sections: Iterable[Section]) -> str:
    """Show the first section open, and fold the others."""
    parts = [
        _folded(section.title, section.note, _text(section.text) + _drawn(section.diagram), is_open=place == 0)
        for place, section in enumerate(sections)
    ]
    return _block(*parts)


def _turn(turn: Turn) -> str:
    note = note_on(turn) + (f"; read {', '.join(turn.reads)}" if turn.reads else "")
    calls = "".join(_text(clip(str(call), 2000), ";opacity:.7") for call in turn.tool_calls)
    return _folded(turn.id, note, calls + _text(f"Failed: {turn.error}" if turn.error else turn.text))


def _block(*parts: str) -> str:
    """Wrap HTML so that a notebook does not read its dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _folded(title: str, note: str, html: str, is_open: bool = True) -> str:
    summary = f'<summary><b>{escape(title)}</b> <span style="opacity:.7">{escape(note)}</span></summary>'
    return f"<details{' open' * is_open}>{summary}{html}</details>"


def _text(text: str, style: str = "") -> str:
    return f'<pre style="{_TEXT}{style}">{escape(text)}</pre>'


def _drawn(diagram: Diagram | None) -> str:
    return f'<div style="overflow-x:auto">{diagram.svg()}</div>' if diagram else ""


def _row(tag: str, row: Sequence[str]) -> str:
    sides = ["left", *["right"] * (len(row) - 1)]
    cells = (
        f'<{tag} style="padding:.2em .7em;text-align:{side}">{escape(cell)}</{tag}>'
        for cell, side in zip(row, sides, strict=True)
    )
    return f"<tr>{''.join(cells)}</tr>"
