"""A run in a notebook."""

from collections.abc import Sequence
from html import escape

from hmaw.text import clip
from hmaw.transcript import Transcript, Turn
from hmaw.views.diagram import Diagram
from hmaw.views.facts import HEADINGS, contribution_rows, footer, note_on

_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere;font-family:inherit;margin:.2em 0 .8em 1.1em"


def to_html(transcript: Transcript) -> str:
    rows = [_row("th", HEADINGS), *(_row("td", row) for row in contribution_rows(transcript))]
    # The classes keep a notebook from reading dollar signs as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_turn, transcript))}'
        f'<div style="overflow-x:auto">{Diagram.of_run(transcript).svg()}</div>'
        f"<table>{''.join(rows)}</table><p>{escape(footer(transcript))}</p></div>"
    )


def _turn(turn: Turn) -> str:
    note = note_on(turn) + (f"; read {', '.join(turn.reads)}" if turn.reads else "")
    calls = "".join(
        f'<pre style="{_TEXT};opacity:.7">{escape(clip(str(call), 2000))}</pre>' for call in turn.tool_calls
    )
    said = f"Failed: {turn.error}" if turn.error else turn.text
    return (
        f'<details open><summary><b>{escape(turn.id)}</b> <span style="opacity:.7">{escape(note)}</span></summary>'
        f'{calls}<pre style="{_TEXT}">{escape(said)}</pre></details>'
    )


def _row(tag: str, row: Sequence[str]) -> str:
    sides = ["left", *["right"] * (len(row) - 1)]
    cells = (
        f'<{tag} style="padding:.2em .7em;text-align:{side}">{escape(cell)}</{tag}>'
        for cell, side in zip(row, sides, strict=True)
    )
    return f"<tr>{''.join(cells)}</tr>"
