"""A run or a team in a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

from hmaw._util.text import clip, to_text
from hmaw.views.diagram import Diagram
from hmaw.views.facts import HEADINGS, contribution_rows, footer, note_on

if TYPE_CHECKING:
    from hmaw.roster import Entry
    from hmaw.transcript import Result, Transcript, Turn

_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere;font-family:inherit;margin:.2em 0 .8em 1.1em"


def to_html(transcript: Transcript) -> str:
    rows = [_row("th", HEADINGS), *(_row("td", row) for row in contribution_rows(transcript))]
    totals = f"<table>{''.join(rows)}</table><p>{escape(footer(transcript))}</p>"
    return _block(*map(_turn, transcript), _drawn(Diagram.of_run(transcript)), totals)


def result_to_html(result: Result) -> str:
    """Its outputs, with the transcript folded away."""
    outputs = [_folded(name, "", _text(to_text(value))) for name, value in result.items()]
    note = f"votes: {result.tally}" if result.tally else ""
    return _block(*outputs, _folded("Transcript", note, to_html(result.transcript), is_open=False))


def roster_to_html(entries: Iterable[Entry]) -> str:
    first, *members = entries

    def shown(entry: Entry) -> str:
        return _folded(entry.title, entry.note, _text(entry.text) + _drawn(entry.diagram), is_open=entry is first)

    return _block(*map(shown, (first, *members)))


def _turn(turn: Turn) -> str:
    note = note_on(turn) + (f"; read {', '.join(turn.reads)}" if turn.reads else "")
    calls = "".join(_text(clip(str(call), 2000), ";opacity:.7") for call in turn.tool_calls)
    return _folded(turn.id, note, calls + _text(f"Failed: {turn.error}" if turn.error else turn.text))


def _block(*parts: str) -> str:
    """The classes keep a notebook from reading dollar signs as mathematics."""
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
