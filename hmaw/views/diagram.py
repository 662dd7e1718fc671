"""Who speaks to whom: a line for each agent, and a stroke from each speaker to those that read it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape

from hmaw.turns.turn import Turn

LEGEND = "● speaks   ▲▼ reads it"
SYMBOLS = {"speaks": "●", "answers": "◆", "failed": "✕"}
BAR, BAR_LEGEND, BAR_COLOUR = "█", "failures that began there", "#d9730d"
BAR_LENGTH = 24  # Of the longest, in characters.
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
    """Agents' lines and the strokes between them. `blame` may hold a count for each agent, drawn as a bar."""

    names: list[str]
    strokes: list[Stroke]
    blame: tuple[int, ...] = ()

    @classmethod
    def of_run(cls, turns: Sequence[Turn]) -> "Diagram":
        """Draw a stroke for each turn, in order."""
        lines = {name: line for line, name in enumerate(dict.fromkeys(turn.agent for turn in turns))}
        strokes = []
        for turn in turns:
            readers = frozenset(lines[later.agent] for later in turns if turn.id in later.reads)
            kind = "failed" if turn.error else "answers" if turn.final else "speaks"
            strokes.append(Stroke(lines[turn.agent], readers, kind))
        return cls(list(lines), strokes)

    @classmethod
    def of_runs(cls, runs: Iterable[Sequence[Turn]], blame: Mapping[str, int]) -> "Diagram":
        """Draw a stroke for each agent in `blame` that another agent read in any run."""
        lines = {name: line for line, name in enumerate(blame)}
        readers = defaultdict(set)
        for turn in (turn for turns in runs for turn in turns):
            for speaker in {read.rpartition("#")[0] for read in turn.reads} & lines.keys() - {turn.agent}:
                readers[lines[speaker]].add(lines[turn.agent])
        strokes = [Stroke(line, frozenset(readers[line])) for line in sorted(readers)]
        return cls(list(lines), strokes, tuple(blame.values()) if any(blame.values()) else ())

    @property
    def legend(self) -> str:
        kinds = {stroke.kind for stroke in self.strokes}
        others = [f"{SYMBOLS[kind]} {kind}" for kind in ("answers", "failed") if kind in kinds]
        return "   ".join([LEGEND] * bool(self.strokes) + others + [f"{BAR} {BAR_LEGEND}"] * bool(self.blame))

    def text(self) -> str:
        width = max(map(len, self.names), default=0)
        rows = [
            f"{name:<{width}} ─{'──'.join(stroke.symbol(line) for stroke in self.strokes)}─"
            for line, name in enumerate(self.names)
        ]
        for line, count in enumerate(self.blame):
            rows[line] += f" {BAR * math.ceil(self._length_of(count))} {count}".replace("  ", " ")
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
        for line, count in enumerate(self.blame):
            x, width = right + _CHARACTER, round(_CHARACTER * self._length_of(count))
            shapes.append(f'<rect x="{x}" y="{_y(line) - 8}" width="{width}" height="16" fill="{BAR_COLOUR}"/>')
            shapes.append(_text(x + width + 4, _y(line), str(count), "start"))
        right += _CHARACTER * (BAR_LENGTH + 8) if self.blame else 0
        size = f'width="{max(right, _CHARACTER * len(self.legend))}" height="{bottom}"'
        style = 'fill="currentColor" font-family="monospace" font-size="13"'
        return f'<svg role="img" aria-label="Who spoke to whom" {size} {style}>{"".join(shapes)}</svg>'

    def _length_of(self, count: int) -> float:
        return BAR_LENGTH * count / max(self.blame)


def _y(line: int) -> int:
    return _ROW * line + _ROW // 2


def _text(x: int, y: int, text: str, anchor: str) -> str:
    place = f'x="{x}" y="{y}" text-anchor="{anchor}" dominant-baseline="central" style="white-space:pre"'
    return f"<text {place}>{escape(text)}</text>"


def _line(x1: int, y1: int, x2: int, y2: int, opacity: float) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="currentColor" opacity="{opacity}"/>'
