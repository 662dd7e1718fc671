"""Labels for the agents that have none. Only the team's answer is labelled, and replay finds what led to it.

A label is a guess until a replay has checked it, or its kind. Guesses cost a call for many rows, and replays a call or
more for each, so replays check a sample.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import dspy

from hmaw._util.text import normalise, to_text
from hmaw.evals.blame.choices import choices_for, values_of
from hmaw.evals.rows.examples import labels_for
from hmaw.evals.rows.identity import RowKey, row_key
from hmaw.evals.rows.sampling import class_of, classes_of
from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers.core.evaluator import PERFECT, Rows, is_failure
from hmaw.optimizers.core.replicas import Group, title_of
from hmaw.optimizers.search import evidence
from hmaw.optimizers.search.reflector import Case, Reply, Request
from hmaw.optimizers.search.state import SearchState
from hmaw.programs.predictors import is_replayable
from hmaw.transcript import Turn
from hmaw.turns.replay import text_outputs

Outputs = dict[str, Any]
Labels = dict[RowKey, Outputs]

ROWS_PER_REQUEST, MOST_REQUESTS = 120, 4  # For the reflector's guesses at one agent's choices.
NAMED_SHARE = 0.8  # If so many right answers each name one choice, the reflector is not asked.
REPLAYS = 4  # The most that check a source of guesses, seek one class's choice, or try one round's corrections.
_NUMBERED = re.compile(r"^\W*(?:case )?(\d+)\W*?[:.)\-]\W*?\s(.+)$", re.IGNORECASE | re.MULTILINE)


class Correct(dspy.Signature):
    """One agent in a team of language models works before the agent that answers, and only the team's answer is
    labelled. For each numbered case, say what this agent should write so that the team reaches the right answer. It
    must be this agent's own job, within its limits, and possible from what it reads. Give one line for each case: the
    case's number, a colon, and the value. Leave out any case where you cannot tell."""

    agent: str = dspy.InputField()
    neighbours: str = dspy.InputField()
    current_instructions: str = dspy.InputField()
    cases: str = dspy.InputField()
    output: str = dspy.InputField()
    corrections: str = dspy.OutputField(desc='lines such as "1: the value"')


class AgentLabels:
    """What each agent that does not answer should have written in its first turn, row by row.

    Attributes:
        found: Each group's labels.
        choices: For each group that makes a typed choice, that output and its values.
    """

    def __init__(self, search: SearchState, asks_reflector: bool) -> None:
        self.found: dict[Group, Labels] = defaultdict(dict)
        self.choices: dict[Group, tuple[str, list[Any]]] = {}
        self._search = search
        self._groups = [group for group in search.groups if self._can_label(group)]
        self._unhelpful = set() if asks_reflector else set(self._groups)  # The reflector is not asked about these.
        self._tried: dict[tuple[Group, RowKey], list[Any]] = defaultdict(list)
        for group in self._groups:
            fields = search.agents[group[0]].signature.output_fields
            values = {name: values_of(field.annotation) for name, field in fields.items()}
            name = max(values, key=lambda name: len(values[name]))
            if len(values[name]) > 1:
                self.choices[group] = name, values[name]

    def guess(self) -> None:
        """Label the choices of each agent on many rows, from the rows' right answers."""
        search = self._search
        rows = [row for row in (*search.validation, *search.train) if labels_for(search.outputs, row)]
        for group in self.choices:
            for source in (self._named_by_answers, self._asked, self._by_class):
                guesses = source(group, rows)
                if guesses and self._holds_up(group, guesses):
                    self.found[group] |= guesses
                    search.note(f"{title_of(group)}: labels for {len(guesses):,} rows")
                    break

    def correct(self, groups: Sequence[Group], failures: Sequence[Outcome]) -> None:
        """Replay failed rows with one agent's turn corrected. A correction that raises the score becomes a label."""
        search = self._search
        for group in (group for group in groups if group in self._groups):
            turns = [(run, turn) for run in failures if (turn := search.credit.first_turn(group, run)) and turn.outputs]
            changes = self._other_choices(group, turns) if group in self.choices else self._rewritten(group, turns)
            gains = self._gains_of(changes)
            for (run, _, outputs), gain in zip(changes, gains, strict=True):
                if gain > 0:
                    self.found[group][row_key(run.example)] = outputs
            if group not in self.choices and max(gains, default=0) <= 0:
                self._unhelpful.add(group)

    def note_successes(self, outcomes: Sequence[Outcome]) -> None:
        """Take each choice that led to a right answer as its row's label."""
        for group, (name, _) in self.choices.items():
            for run in (run for run in outcomes if (run.score or 0) >= PERFECT):
                turn = self._search.credit.first_turn(group, run)
                if turn and name in turn.outputs:
                    self.found[group].setdefault(row_key(run.example), {name: turn.outputs[name]})

    def _can_label(self, group: Group) -> bool:
        search = self._search
        return not search.writes_answer(group) and is_replayable(search.team)

    def _named_by_answers(self, group: Group, rows: Rows) -> Labels:
        """Guess that the right choice is the one which the right answer names, as a tool's call names the tool."""
        name, values = self.choices[group]
        patterns = [(value, _whole_words(value)) for value in values if not isinstance(value, bool | None)]
        guesses = {}
        for row in rows:
            answer = normalise(labels_for(self._search.outputs, row))
            named = [value for value, pattern in patterns if pattern.search(answer)]
            if len(named) == 1:
                guesses[row_key(row)] = {name: named[0]}
        return guesses if len(guesses) >= NAMED_SHARE * len(rows) else {}

    def _asked(self, group: Group, rows: Rows) -> Labels:
        """Have the reflector guess. It gets further batches only if it could do the first."""
        search = self._search
        room = search.reflector.room // 4
        batches = evidence.batches(rows, lambda row: evidence.example(search, row), room, ROWS_PER_REQUEST)
        guesses = {} if search.reflector.is_small else self._ask(group, list(islice(batches, 1)))
        if not (guesses and self._holds_up(group, guesses)):
            return {}
        return guesses | self._ask(group, list(islice(batches, MOST_REQUESTS - 1)))

    def _by_class(self, group: Group, rows: Rows) -> Labels:
        """Guess that rows with one right answer need one choice, and find it on a validation row of each class."""
        search, (name, values) = self._search, self.choices[group]
        classes = [class_of(search.outputs, row) for row in rows]
        if search.is_fixed or not classes_of(classes):
            return {}
        turns = [(run, turn) for run in search.best.outcomes if (turn := search.credit.first_turn(group, run))]
        turns = [(run, turn) for run, turn in turns if name in turn.outputs and run.score is not None]
        right: dict[str, list[Any]] = defaultdict(list)
        for run, turn in (pair for pair in turns if not is_failure(pair[0])):
            right[class_of(search.outputs, run.example)].append(turn.outputs[name])
        if any(value != own[0] for own in right.values() for value in own):
            return {}
        failed = {class_of(search.outputs, run.example): (run, turn) for run, turn in turns if is_failure(run)}
        for _ in range(min(len(values) - 1, REPLAYS)):
            waiting = [pair for label, pair in failed.items() if label not in right]
            changes = self._other_choices(group, waiting, taken=[own[0] for own in right.values()])
            for (run, _, outputs), gain in zip(changes, self._gains_of(changes), strict=True):
                if gain > 0:
                    right[class_of(search.outputs, run.example)].append(outputs[name])
        return {
            row_key(row): {name: right[label][0]} for row, label in zip(rows, classes, strict=True) if label in right
        }

    def _ask(self, group: Group, batches: Sequence[Sequence[tuple[dspy.Example, Case]]]) -> Labels:
        search = self._search
        if group in self._unhelpful or not batches:
            return {}
        known = evidence.context(search, search.best.candidate, group)
        known["agent"] += f"\n{evidence.limits(search, group[0])}"
        name = self.choices[group][0] if group in self.choices else self._text_output(group)
        requests = [
            Request(Correct, group[0], {**known, "cases": evidence.numbered([c for _, c in batch]), "output": name})
            for batch in batches
        ]
        labels = {}
        for batch, reply in zip(batches, search.reflector.ask(requests), strict=True):
            for number, value in self._values_in(group, reply).items():
                if 1 <= number <= len(batch):
                    labels[row_key(batch[number - 1][0])] = {name: value}
        return labels

    def _values_in(self, group: Group, reply: Reply | None) -> dict[int, Any]:
        written = {int(number): text.strip() for number, text in _NUMBERED.findall(reply.whole_lines if reply else "")}
        if group not in self.choices:
            return written
        allowed = {normalise(value): value for value in self.choices[group][1]}
        return {number: allowed[normalise(text)] for number, text in written.items() if normalise(text) in allowed}

    def _holds_up(self, group: Group, guesses: Labels) -> bool:
        """Whether the guesses do no harm, on a sample of the validation rows where the agent chose otherwise."""
        search = self._search
        changes = []
        for run in search.best.outcomes:
            turn, guess = search.credit.first_turn(group, run), guesses.get(row_key(run.example))
            if turn and guess and _differs(turn, guess):
                changes.append((run, turn, guess))
        changes.sort(key=lambda change: -(change[0].score or 0))  # Harm can show only where there is a score to lose.
        return sum(self._gains_of(changes[:REPLAYS])) >= 0

    def _other_choices(
        self, group: Group, turns: Sequence[tuple[Outcome, Turn]], taken: Sequence[Any] = ()
    ) -> list[tuple[Outcome, Turn, Outputs]]:
        """For each failed row with no label yet, the likeliest value not tried on it. Those `taken` come last."""
        name, _ = self.choices[group]
        changes = []
        for run, turn in turns:
            tried = self._tried[group, row_key(run.example)]
            values = choices_for(self._search.agents[turn.agent], turn, run).get(name, [])
            untried = [value for value in values if value != turn.outputs[name] and value not in tried]
            untried.sort(key=lambda value: value in taken)
            if untried and row_key(run.example) not in self.found[group]:
                tried.append(untried[0])
                changes.append((run, turn, {name: untried[0]}))
        return changes

    def _rewritten(self, group: Group, turns: Sequence[tuple[Outcome, Turn]]) -> list[tuple[Outcome, Turn, Outputs]]:
        """The reflector's corrections of a few turns in free text."""
        turns = [(run, turn) for run, turn in turns if is_failure(run)][:REPLAYS]
        if not (turns and self._text_output(group)):
            return []
        written = self._ask(group, [[(run.example, evidence.case(self._search, group, run)) for run, _ in turns]])
        return [(run, turn, written[row_key(run.example)]) for run, turn in turns if row_key(run.example) in written]

    def _text_output(self, group: Group) -> str:
        return "".join(text_outputs(self._search.agents[group[0]].signature)[-1:])

    def _gains_of(self, changes: Sequence[tuple[Outcome, Turn, Outputs]]) -> list[float]:
        search = self._search
        overrides = [(run, turn, _without_reasoning(turn) | outputs) for run, turn, outputs in changes]
        replays = search.evaluator.replay(search.best.candidate, overrides)
        pairs = zip(changes, replays, strict=True)
        return [(replay.score or 0) - (run.score or 0) if replay else 0.0 for (run, _, _), replay in pairs]


def _differs(turn: Turn, outputs: Mapping[str, Any]) -> bool:
    return any(name in turn.outputs and turn.outputs[name] != value for name, value in outputs.items())


def _without_reasoning(turn: Turn) -> Outputs:
    """The thoughts that led to the old output would argue against the new one."""
    return {"reasoning": ""} if "reasoning" in turn.outputs else {}


def _whole_words(value: Any) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(normalise(to_text(value)))}(?!\w)")
