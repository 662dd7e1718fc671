"""Why a team fails: its failed rows by cause, class, field and agent, and the labels that may be at fault."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from hmaw._util.text import clip, normalise, printable, to_text
from hmaw.answers.sameness import parts_of, same_answer
from hmaw.evals.analysis.classes import class_names
from hmaw.evals.blame import Precedents, Reading, is_accepted
from hmaw.evals.rows.cells import structured
from hmaw.evals.rows.examples import inputs_key, labels_for, offered_inputs
from hmaw.evals.rows.identity import row_key
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.unreadable import is_unread

UNREADABLE, WRONG, PARTLY, FLAKY = "unreadable", "wrong", "partly right", "flaky"
UNCLEAR = "unclear"
NO_CLASS = "(no answer)"
FEWEST_VOTERS = 3  # Whose agreement casts doubt on a label.
SHOWN = 3  # Of each kind, in a terminal.


class Failures:
    """An analysis of the finished `rows` that scored below `top`.

    `baseline` holds another team's outcomes on the same rows, if there are any.
    """

    def __init__(self, rows: Sequence[Outcome], top: float, baseline: Sequence[Outcome] = ()) -> None:
        self._baseline = {row_key(row.example): [row] for row in baseline}
        self._top = top
        self.rows = [row for row in rows if row.score is not None]
        self.failed = [row for row in rows if self.has_failed(row)]
        self._outputs = next((list(row.prediction.keys()) for row in self.rows if row.prediction is not None), [])

    def has_failed(self, row: Outcome) -> bool:
        return row.score is not None and row.score < self._top

    @cached_property
    def by_cause(self) -> Counter[str]:
        return Counter(map(failure_kind, self.failed))

    @cached_property
    def by_agent(self) -> Counter[str]:
        """The failed rows, counted by the agent that their transcripts blame. Empty for a lone agent."""
        if len({turn.agent for row in self.failed for turn in row.transcript}) < 2:
            return Counter()
        origins = ([turn.agent for turn, _ in self.reading_of(row).origins] for row in self.failed)
        return Counter(agent for agents in origins for agent in dict.fromkeys(agents or [UNCLEAR]))

    @cached_property
    def precedents(self) -> Precedents:
        return Precedents(self.rows)

    def reading_of(self, row: Outcome) -> Reading:
        return Reading(row, self._baseline.get(row_key(row.example), ()), list(self._labels(row)), self.precedents)

    @cached_property
    def by_field(self) -> Counter[str]:
        """The failed rows, counted by each output, or key of an object, that differs from its label."""
        answered = [(self._labels(row), row.prediction) for row in self.failed if row.prediction is not None]
        fields = [_fields(labels, prediction) for labels, prediction in answered]
        if len({name for each in fields for name in each}) < 2:
            return Counter()
        return Counter(name for each in fields for name, pair in each.items() if not is_accepted(*pair))

    @cached_property
    def confusion(self) -> Counter[tuple[str, str]]:
        """The confusion matrix: rows counted by (label, answer). Empty unless the task is classification."""
        found = Counter[tuple[str, str]]()
        if not (classes := class_names([self._labels(row) for row in self.rows])):
            return found
        for row in self.rows:
            ((name, label),) = self._labels(row).items()
            right = classes[normalise(label)]
            answer = NO_CLASS if row.prediction is None else to_text(row.prediction.get(name))
            found[right, classes.get(normalise(answer), clip(answer, 40)) if self.has_failed(row) else right] += 1
        return found

    @property
    def mix_ups(self) -> list[tuple[tuple[str, str], int]]:
        """The pairs of a label and another answer, the commonest first."""
        return [(pair, count) for pair, count in self.confusion.most_common() if pair[0] != pair[1]]

    @cached_property
    def doubtful_labels(self) -> list[tuple[Outcome, str]]:
        """Failed rows whose label is worth a look, each with the reason."""
        labels_by_inputs = defaultdict(list)
        for row in self.rows:
            labels_by_inputs[inputs_key(offered_inputs(row.example))].append(self._labels(row))
        doubtful = []
        for row in self.failed:
            if row.prediction is None or not (labels := self._labels(row)):
                continue
            answer = {name: row.prediction.get(name) for name in labels}
            voters = {turn.agent for turn in row.transcript if turn.outputs.keys() >= answer.keys()}
            votes = [turn.outputs for turn in row.transcript if turn.outputs.keys() >= answer.keys()]
            is_unanimous = all(same_answer(vote[name], answer[name]) for vote in votes for name in answer)
            twins = labels_by_inputs[inputs_key(offered_inputs(row.example))]
            if any(other != labels and same_answer(other, answer) for other in twins):
                doubtful.append((row, "Another row has the same inputs, and the team's answer as its label."))
            elif len(voters) >= FEWEST_VOTERS and is_unanimous and not row.score:
                doubtful.append((row, f"All {len(voters)} agents that answered gave the same other answer."))
        return doubtful

    @property
    def next_step(self) -> str:
        if not self.failed:
            return "No row failed. To learn more, add harder rows."
        cause, count = self.by_cause.most_common(1)[0]
        if cause == UNREADABLE:
            return "Next: make the replies readable, since that is the commonest failure."
        if cause == FLAKY:
            return "Next: lower the temperature, or use a team that votes, since the commonest failure comes and goes."
        if (count := len(self.doubtful_labels)) >= len(self.failed) / 2:
            return f"Next: check the labels of the {count} doubtful rows, and then optimise."
        if self.by_agent[UNCLEAR] >= len(self.failed) / 2:
            return "Next: have hmaw explain find the agent at fault, since the transcripts do not show it."
        return "Next: read the failed rows, and have hmaw optimize learn from them."

    def __str__(self) -> str:
        """Summarise the failures for a terminal, or return nothing if no row failed."""
        mix_ups = [(f"{label} taken for {answer}", count) for (label, answer), count in self.mix_ups]
        kinds = {
            "Mixed up": mix_ups,
            "Wrong fields": self.by_field.most_common(),
            "Began at": self.by_agent.most_common(),
        }
        lines = [f"{heading}: {_listed(counts)}." for heading, counts in kinds.items() if counts]
        if self.by_agent[UNCLEAR]:
            lines.append("hmaw explain traces the unclear rows, by replaying them.")
        return "\n".join([f"Failed: {_listed(self.by_cause.most_common())}.", *lines] if self.failed else [])

    def _labels(self, row: Outcome) -> dict[str, Any]:
        return labels_for(self._outputs if row.prediction is None else row.prediction, row.example)


def failure_kind(row: Outcome) -> str:
    """Classify a failed row as flaky, unreadable, partly right or wrong."""
    if len(set(row.scores)) > 1:
        return FLAKY
    if is_unread(row):
        return UNREADABLE
    return PARTLY if (row.score or 0) > 0 else WRONG


def _fields(labels: dict[str, Any], prediction: Any) -> dict[str, tuple[Any, Any]]:
    """Pair the answer with the label, for each output or each key of an object."""
    fields: dict[str, tuple[Any, Any]] = {}
    for name, label in labels.items():
        ours, theirs = parts_of(structured(prediction.get(name))), parts_of(structured(label))
        if isinstance(ours, dict) and isinstance(theirs, dict):
            fields |= {f"{name}.{key}": (ours.get(key), theirs.get(key)) for key in theirs | ours}
        else:
            fields[name] = prediction.get(name), label
    return fields


def _listed(counts: list[tuple[str, int]]) -> str:
    shown = ", ".join(f"{clip(' '.join(name.split()), 70)} ({count})" for name, count in counts[:SHOWN])
    return printable(shown) + (f", and {len(counts) - SHOWN} more" if counts[SHOWN:] else "")
