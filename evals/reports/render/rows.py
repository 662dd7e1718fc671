"""Rows and their transcripts, from the plain records of `row_record`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from hmaw._util.text import clip, fields_as_text, to_text
from hmaw.evals.reports.render.page import folded, paragraph, verbatim
from hmaw.transcript import Turn

Record = Mapping[str, Any]

TEXT_LIMIT = 4000  # Characters of any one turn.
BRIEF_LIMIT = 80
BLOCK_LINES = 100  # A block is laid out only once it comes into view.


def opened(record: Record, remark: str = "") -> Markup:
    """Render one row, which expands into its transcript."""
    return folded(_summary(record), *([paragraph(remark)] if remark else []), *_run(record, ""))


def in_lines(records: Iterable[Record]) -> Markup:
    """Render each row as one line. A browser lays out thousands of these far faster than rows that expand."""

    def brief(value: Any) -> str:
        return clip(" ".join(to_text(value).split()), BRIEF_LIMIT)

    lines = []
    for record in records:
        answer = record["error"] or record["prediction"]
        lines.append(f"{_summary(record)} | label: {brief(record['label'])} | answer: {brief(answer)}")
    blocks = ("\n".join(lines[start : start + BLOCK_LINES]) for start in range(0, len(lines), BLOCK_LINES))
    return Markup().join(Markup('<pre class="lines">{}</pre>').format(block) for block in blocks)


def moved(gains: Mapping[int, float], records: Callable[[list[int]], Sequence[Sequence[Record]]]) -> Iterator[Markup]:
    """Render the rows that were fixed and those that broke, by each row's gain.

    `records` takes rows' indices, and returns the records before and after for those to show.
    """
    for heading, sign in (("Fixed", 1), ("Broke", -1)):
        places = [place for place, gain in gains.items() if sign * gain > 0]
        shown = records(places)
        yield Markup("<h3>{}: {}</h3>").format(heading, len(places))
        if len(shown) < len(places):
            yield paragraph(f"The first {len(shown)} of {len(places)}.")
        for before, after in shown:
            yield folded(_summary(before, after), *_run(before, "Before"), *_run(after, "After"))


def turn_text(turn: Turn) -> str:
    """Format a turn: its id, its tool calls with their results, and what it said."""
    lines = [*map(str, turn.tool_calls), turn.error or turn.text]
    return f"[{turn.id}] " + "\n".join(clip(line, TEXT_LIMIT) for line in lines if line)


def _summary(*records: Record) -> str:
    scores = " → ".join("lost" if record["score"] is None else f"{record['score']:.2g}" for record in records)
    return f"[{scores}] {clip(' '.join(fields_as_text(records[0]['inputs']).split()), 140)}"


def _run(record: Record, side: str) -> Iterator[Markup]:
    if side != "After":
        label = "" if record["label"] is None else f"\n\nLabel: {to_text(record['label'])}"
        yield verbatim(clip(fields_as_text(record["inputs"]) + label, TEXT_LIMIT))
    turns = [turn_text(Turn.from_dict(turn)) for turn in record["transcript"]]
    verdict = record["error"] or record["feedback"]
    yield verbatim("\n".join([*turns, clip(verdict, TEXT_LIMIT)]).strip(), side or "Transcript")
