"""Who speaks to whom: a line for each agent, and a stroke from each speaker to those that read it."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hmaw.transcript import Transcript


LEGEND = "● speaks   ▲▼ reads it"
SYMBOLS = {"speaks": "●", "answers": "◆", "failed": "✕"}
_ROW, _COLUMN, _CHARACTER = 26, 24, 8  # In pixels.


@dataclass(frozen=True)
class Stroke:
    """One speaker and its readers, by their lines."""

    speaker: int
    readers: frozenset[int]
    kind: str = "speaks"

    def symbol(self, line: int) -> str:
        if line == self.speaker:
            return SYMBOLS[self.kind]
        if line in self.readers:
            return "▲" if line < self.speaker else "▼"
        return "┼" if min({self.speaker, *self.readers}) < line < max({self.speaker, *self.readers}) else "─"


@dataclass(frozen=True)
class Diagram:
    names: list[str]
    strokes: list[Stroke]

    @classmethod
    def of_run(cls, transcript: Transcript) -> Diagram:
        """A stroke for each turn, in order."""
        lines = {name: line for line, name in enumerate(dict.fromkeys(turn.agent for turn in transcript))}
        strokes = []
        for turn in transcript:
            readers = frozenset(lines[later.agent] for later in transcript if turn.id in later.reads)
            kind = "failed" if turn.error else "answers" if turn.final else "speaks"
            strokes.append(Stroke(lines[turn.agent], readers, kind))
        return cls(list(lines), strokes)

    @property
    def legend(self) -> str:
        kinds = {stroke.kind for stroke in self.strokes}
        others = [f"{SYMBOLS[kind]} {kind}" for kind in ("answers", "failed") if kind in kinds]
        return "   ".join([LEGEND, *others])

    def text(self) -> str:
        width = max(map(len, self.names), default=0)
        rows = [
            f"{name:<{width}} ─{'──'.join(stroke.symbol(line) for stroke in self.strokes)}─"
            for line, name in enumerate(self.names)
        ]
        return "\n".join([*rows, self.legend])

    def svg(self) -> str:
        left = _CHARACTER * max(map(len, self.names), default=0) + 12
        right, bottom = left + _COLUMN * (len(self.strokes) + 1), _ROW * (len(self.names) + 1)
        shapes = [_text(0, bottom - _ROW // 2, self.legend, "start")]
        for line, name in enumerate(self.names):
            shapes += [_text(0, _y(line), name, "start"), _line(left, _y(line), right, _y(line), 0.25)]
        for column, stroke in enumerate(self.strokes, 1):
            x, ends = left + _COLUMN * column, {stroke.speaker, *stroke.readers}
            shapes.append(_line(x, _y(min(ends)), x, _y(max(ends)), 1))
            shapes += [_text(x, _y(line), stroke.symbol(line), "middle") for line in sorted(ends)]
        size = f'width="{max(right, _CHARACTER * len(self.legend))}" height="{bottom}"'
        style = 'fill="currentColor" font-family="monospace" font-size="13"'
        return f'<svg role="img" aria-label="Who spoke to whom" {size} {style}>{"".join(shapes)}</svg>'


def _y(line: int) -> int:
    return _ROW * line + _ROW // 2


def _text(x: int, y: int, text: str, anchor: str) -> str:
    place = f'x="{x}" y="{y}" text-anchor="{anchor}" dominant-baseline="central" style="white-space:pre"'
    return f"<text {place}>{escape(text)}</text>"


def _line(x1: int, y1: int, x2: int, y2: int, opacity: float) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="currentColor" opacity="{opacity}"/>'
