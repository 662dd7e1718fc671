"""Failed rows that have one cause, with a few examples, as text, HTML and plain data."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from hmaw._util.text import clip, fields_as_text, to_text
from hmaw.chat.media import without_media
from hmaw.evals.blame.causes import KINDS, Cause
from hmaw.evals.reports.export import inputs_of, row_record
from hmaw.evals.reports.render.page import folded, paragraph
from hmaw.evals.reports.render.rows import TEXT_LIMIT, opened
from hmaw.evals.rows.customer import customer_of
from hmaw.evals.rows.examples import labels_for
from hmaw.evals.running.outcome import Outcome

EXAMPLES, EXAMPLES_IN_TEXT = 3, 2
ROWS_LISTED = 100  # Of each cause, with their transcripts.
TURNS_SHOWN = 4  # The last ones, where no earlier turn is singled out.
LINE_LIMIT = 200  # Characters of one fact, in text.
BASES = {"replay": "Proved by replay", "inferred": "Inferred", "transcript": "Shown by the transcript"}


@dataclass(frozen=True)
class CauseGroup:
    """Failed rows whose `causes` have the same agents and kind.

    Attributes:
        top: The score of a row that did not fail.
        numbers: Each row's number, by its outcome's identity.
    """

    causes: Sequence[Cause]
    top: float
    numbers: Mapping[int, int]

    @property
    def heading(self) -> str:
        cause, count = self.causes[0], len(self.causes)
        who = f"Each of {', '.join(cause.agents)}" if cause.agents[1:] else "".join(cause.agents)
        fix = " (changing any one is enough)" if cause.each_is_enough else " (all must change)"
        is_joint = cause.agents[1:] and cause.kind == "harm"
        return f"{who} {KINDS[cause.kind]}{fix if is_joint else ''}: {count} row{'s' * (count != 1)}".strip()

    @property
    def evidence(self) -> str:
        """How many of the rows were proved, inferred and read from transcripts."""
        counts = [f"{BASES[basis]}: {len(causes)}." for basis, causes in self._by_basis.items() if basis]
        if short := sum((each.mended.score or 0) < self.top for each in self.causes if each.mended):
            counts.append(f"After the mend, {short} still fell short, so another agent is at fault there too.")
        return " ".join(counts)

    def to_dict(self) -> dict[str, Any]:
        cause = self.causes[0]
        return {
            "agents": list(cause.agents),
            "kind": cause.kind,
            "each_is_enough": cause.each_is_enough,
            "rows": len(self.causes),
            "rows_by_basis": {
                basis: [self.numbers[id(each.outcome)] for each in causes]
                for basis, causes in self._by_basis.items()
                if basis
            },
            "examples": [
                {
                    "turns": [turn.id for turn in each.turns],
                    "basis": each.basis,
                    "run": row_record(each.outcome, place),
                    "mended": each.mended and row_record(each.mended, place),
                }
                for place, each in enumerate(self._examples)
            ],
        }

    def to_html(self) -> Markup:
        def facts(cause: Cause) -> Markup:
            pairs = ((name, clip(text, TEXT_LIMIT)) for name, text in _facts(cause, self.numbers))
            return Markup("<dl>{}</dl>").format(
                Markup().join(Markup("<dt>{}</dt><dd>{}</dd>").format(*p) for p in pairs)
            )

        first, *others = map(facts, self._examples)
        more = [folded("More examples", *others)] if others else []
        return Markup("<h3>{}</h3>").format(self.heading) + Markup().join([paragraph(self.evidence), first, *more])

    def rows_html(self) -> Markup:
        parts = []
        for basis, causes in self._by_basis.items():
            title = BASES[basis] if basis else "Rows"
            parts.append(paragraph(f"{title}, the first {ROWS_LISTED}:" if causes[ROWS_LISTED:] else f"{title}:"))
            parts += [opened(row_record(cause.outcome, 0)) for cause in causes[:ROWS_LISTED]]
        return folded(self.heading, *parts)

    def __str__(self) -> str:
        examples = [list(_facts(cause, self.numbers)) for cause in self._examples[:EXAMPLES_IN_TEXT]]
        width = max(len(name) for facts in examples for name, _ in facts)
        blocks = [
            "\n".join(f"{name:<{width}}  {clip(' '.join(text.split()), LINE_LIMIT)}" for name, text in facts)
            for facts in examples
        ]
        return f"{self.heading}. {self.evidence}".strip() + "\n" + textwrap.indent("\n\n".join(blocks), "    ")

    @property
    def _by_basis(self) -> dict[str | None, list[Cause]]:
        groups = {basis: [each for each in self.causes if each.basis == basis] for basis in (*BASES, None)}
        return {basis: causes for basis, causes in groups.items() if causes}

    @property
    def _examples(self) -> list[Cause]:
        """The rows to show: the proved ones first, and of those the best mended."""

        def rank(cause: Cause) -> tuple[bool, bool, float]:
            return cause.basis != "replay", not cause.mended, -((cause.mended or cause.outcome).score or 0)

        return sorted(self.causes, key=rank)[:EXAMPLES]


def _facts(cause: Cause, numbers: Mapping[int, int]) -> Iterator[tuple[str, str]]:
    """List the row, what was said and done in it, and what mended it."""
    outcome, row = cause.outcome, cause.outcome.example
    labels = labels_for(outcome.prediction or ["answer"], row)
    title = f"Row {numbers[id(outcome)]}" + " (inferred)" * (cause.basis == "inferred")
    yield title, fields_as_text(without_media(inputs_of(row, labels), {}))
    is_earlier_in_doubt = cause.kind in ("answer", "unclear", "untested")
    shown = outcome.transcript[-TURNS_SHOWN:] if is_earlier_in_doubt else cause.turns
    for turn in outcome.transcript:
        yield from ((f"{turn.agent} called", str(call)) for call in turn.tool_calls)
        if turn in shown and (turn.error or turn.text) and turn.text != _answer_of(outcome):
            names_agent = bool(outcome.transcript.by(turn.text))
            yield f"{turn.agent} {'chose' if names_agent else 'said'}", turn.error or turn.text
    yield "The answer", _scored(outcome)
    if labels or outcome.feedback:
        yield ("The label", fields_as_text(labels)) if labels else ("Feedback", outcome.feedback)
    if cause.mended:
        yield from _mend_of(cause, cause.mended)


def _mend_of(cause: Cause, mended: Outcome) -> Iterator[tuple[str, str]]:
    if cause.kind == "harm":
        yield f"Without {', '.join(cause.agents[:1] if cause.each_is_enough else cause.agents)}", _scored(mended)
        return
    before = {turn.id: str(turn) for turn in cause.turns}
    for turn in mended.transcript:
        if turn.id not in before or str(turn) == before[turn.id]:
            continue
        if cause.kind == "tools":
            yield f"Had {turn.agent} called", "; ".join(map(str, turn.tool_calls)) or "nothing"
        elif turn.text != _answer_of(mended):
            outputs = {name: value for name, value in turn.outputs.items() if name != "logprobs" and value != ""}
            yield f"Had {turn.agent} said", fields_as_text(outputs)
    yield "Asked again" if cause.kind == "chance" else "The answer then", _scored(mended)


def _answer_of(outcome: Outcome) -> str:
    """Write out a run's outputs. A conversation is left out, since its turns are shown."""
    if outcome.prediction is None:
        return to_text(outcome.error)
    left_out = "conversation" if customer_of(outcome.example) else None
    return fields_as_text({name: value for name, value in outcome.prediction.items() if name != left_out})


def _scored(outcome: Outcome) -> str:
    return f"{_answer_of(outcome)}  (score {outcome.score:.2g})"
