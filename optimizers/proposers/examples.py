"""Each agent's own solved examples: what it reads on a row, and what it should then write.

Behind a router, what an agent reads depends on the route. So the team rehearses each row: its choices come from their
labels, and it stops at the first turn that would need a model.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import fsum, sqrt
from typing import Any, NamedTuple

import dspy
from pydantic.fields import FieldInfo

from hmaw.evals.blame.choices import words_in
from hmaw.evals.rows.examples import inputs_for, labels_for, right_answer
from hmaw.evals.rows.identity import RowKey, row_key
from hmaw.evals.running.replay import replayable
from hmaw.members.member import record_run
from hmaw.models.limits.interception import Withheld, intercepting, withhold
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.proposers.labels import AgentLabels, Outputs
from hmaw.optimizers.search.screening import COMMON
from hmaw.optimizers.search.state import SearchState
from hmaw.transcript import Transcript
from hmaw.turns.replay import Replay

MOST_REHEARSED = 2000  # Rows. The team's own code runs on each.
MOST_COMPARED = 1000  # Examples, from which some are chosen to cover the outputs.


class Solved(NamedTuple):
    """One agent's inputs and right outputs on a row."""

    row: dspy.Example
    inputs: dict[str, Any]
    outputs: dict[str, Any]

    @property
    def demo(self) -> dspy.Example:
        return dspy.Example(self.inputs | self.outputs)


class Examples:
    """Turns the rows' labels, and those found for the other agents, into solved examples for each agent."""

    def __init__(self, search: SearchState, labels: AgentLabels) -> None:
        self._search = search
        self._labels = labels
        self._program = replayable(search.seed.program)
        self._answers: dict[Group, list[tuple[dspy.Example, Outputs]]] = {}
        self._rehearsals: dict[RowKey, dict[str, dict[str, Any]]] = {}

    def of(self, group: Group) -> list[Solved]:
        """Return the group's examples, on the rows that may be learned from."""
        search = self._search
        if not search.writes_answer(group):
            return self._labelled_turns(group)
        if group not in self._answers:
            self._answers[group] = [(row, outputs) for row in search.learnable if (outputs := self._answer(group, row))]
        labelled = self._answers[group]
        reached = [Solved(row, inputs, outputs) for row, outputs in labelled if (inputs := self._reached(group, row))]
        takes_every_row = all(
            search.credit.first_turn(group, run) for run in search.trials[0].outcomes if not run.error
        )
        if reached or group not in search.answering_groups or (self._labels.choices and not takes_every_row):
            return reached
        return [Solved(row, inputs_for(search.team, row), outputs) for row, outputs in labelled]

    def _answer(self, group: Group, row: dspy.Example) -> Outputs:
        fields = self._search.agents[group[0]].signature.output_fields
        return {name: _typed(label, fields[name]) for name, label in labels_for(self._search.outputs, row).items()}

    def _labelled_turns(self, group: Group) -> list[Solved]:
        search, labels = self._search, self._labels.found[group]
        examples = []
        for row in (row for row in search.learnable if row_key(row) in labels):
            turns = (search.credit.first_turn(group, run) for run in search.evaluator.every_run_on(row))
            inputs = self._reached(group, row) or next((turn.inputs for turn in turns if turn), {})
            if inputs:
                examples.append(Solved(row, inputs, labels[row_key(row)]))
        return examples

    def _reached(self, group: Group, row: dspy.Example) -> dict[str, Any]:
        """What the group reads when the team rehearses a row. Nothing if it is not reached, or no choice is known."""
        found = self._labels.found
        if self._labels.choices and row_key(row) not in self._rehearsals and len(self._rehearsals) < MOST_REHEARSED:
            labelled = [each for each in self._labels.choices if row_key(row) in found[each]]
            given = {name: found[each][row_key(row)] for each in labelled for name in self._search.credit.members(each)}
            if given:
                self._rehearsals[row_key(row)] = _rehearse(self._program, inputs_for(self._search.team, row), given)
        read = self._rehearsals.get(row_key(row), {})
        return next((read[name] for name in self._search.credit.members(group) if name in read), {})


class _Rehearsal(Replay):
    """Answers each agent's first turn from `given`, notes what every agent reads, and stops where it has no answer."""

    def __init__(self, given: Mapping[str, Outputs]) -> None:
        super().__init__((), Transcript(), {})
        self.read: dict[str, dict[str, Any]] = {}
        self._given = given

    def take_turn(
        self, turn_id: str, predictor: dspy.Predict, call: Callable[..., dspy.Prediction], arguments: dict[str, Any]
    ) -> dspy.Prediction:
        agent = turn_id.rpartition("#")[0]
        if agent in self.read:
            raise Withheld("The rehearsal has no label for a second turn.")
        signature = arguments.get("signature", predictor.signature)
        self.read[agent] = {name: arguments[name] for name in signature.input_fields if arguments.get(name, "") != ""}
        if agent not in self._given:
            raise Withheld("The rehearsal has no label for this turn.")
        return dspy.Prediction(dict.fromkeys(signature.output_fields, "") | self._given[agent])


def _rehearse(program: dspy.Module, inputs: Mapping[str, Any], given: Mapping[str, Outputs]) -> dict[str, Outputs]:
    """Return what each agent reads, as far as the team gets. Its code may fail on a choice with nothing beside it."""
    rehearsal = _Rehearsal(given)
    with suppress(Exception), intercepting(withhold), rehearsal.applied(), record_run(program):
        program(**inputs)
    return rehearsal.read


def covering(examples: Sequence[Solved], count: int) -> list[Solved]:
    """Choose examples that show every class, key and name that recurs in the outputs, and the rare ones early."""
    examples = examples[:MOST_COMPARED]
    words = [words_in([*example.outputs.values()]) for example in examples]
    totals = Counter(word for each in words for word in each)
    waiting: dict[frozenset[str], list[Solved]] = defaultdict(list)
    for example, own in zip(examples, words, strict=True):
        is_copied = words_in([*example.inputs.values()])  # A value from the input says nothing of the outputs' range.
        waiting[frozenset(word for word in (own - is_copied or own) if totals[word] >= COMMON)].append(example)
    shown = Counter[str]()
    chosen: list[Solved] = []
    while waiting and len(chosen) < count:
        # A plain sum would round by the set's order, and so break ties differently in each process.
        best = max(waiting, key=lambda own: fsum(1 / (1 + shown[word]) for word in own) / sqrt(len(own) or 1))
        shown.update(best)
        chosen.append(waiting[best].pop(0))
        if not waiting[best]:
            del waiting[best]
    return chosen


def _typed(label: Any, field: FieldInfo) -> Any:
    """A file's label as the model should write it: 3 rather than "3", where the output is a number."""
    try:
        return right_answer(label, field)
    except ValueError:
        return label
