"""Who caused a failure, as far as transcripts show."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from hmaw._util.text import to_text
from hmaw.answers.voting import same_answer
from hmaw.evals.blame.mentions import LONGEST_MENTION, argues_for_right
from hmaw.evals.blame.precedents import Precedents, decisions_in, said_in
from hmaw.evals.rows.customer import customer_of
from hmaw.evals.rows.examples import Unordered, accepted_answers, labels_for
from hmaw.evals.running.outcome import Outcome
from hmaw.transcript import Turn

# Each finding, its weight in the blame for a failure, and the words for it that follow the agent's name.
FINDINGS = {
    "unreadable": (1.0, "could not be read"),
    "first_wrong": (1.0, "was the first to go wrong"),
    "overruled": (1.0, "overruled a right answer"),
    "strayed": (1.0, "did not do what it does in the runs that go well"),
    "misled": (0.3, "read a right answer and a wrong one, and followed the wrong one"),
    "diverged": (0.5, "is where this run parted from a better one"),
    "outvoted": (0.0, "was right, but was outvoted"),
}
_ORIGINS = ("unreadable", "first_wrong", "overruled", "strayed")


class Reading:
    """What the transcript of a failed run shows.

    Args:
        others: Further runs of its row.
        outputs: The names of the team's outputs. The default is those of the prediction.
        precedents: From the same team's runs of other rows.

    Attributes:
        right: The right value of each output that has one, from the label or from a better run.
        answering: The turns that gave the answer, or where there is none, those that failed.
        is_shared: Whether those are several agents' replies in a conversation, of which any may be the wrong one.
    """

    def __init__(
        self,
        outcome: Outcome,
        others: Iterable[Outcome] = (),
        outputs: Sequence[str] = (),
        precedents: Precedents | None = None,
    ) -> None:
        self.outcome, self.precedents = outcome, precedents or Precedents()
        better = best_of(others, outcome)
        self._in_better_run = {turn.id: turn for turn in better.transcript} if better else {}
        names = outputs or list(outcome.prediction.keys() if outcome.prediction else ())
        self.right = labels_for(names, outcome.example) or (_answer(better, names) if better else {})
        self._wrong = _answer(outcome, names)
        final = outcome.transcript.failures if outcome.prediction is None else outcome.transcript.final
        self.answering = [turn for turn in final if turn.outputs.keys() & set(names)] or list(final)
        self.is_shared = bool(customer_of(outcome.example)) and len({turn.agent for turn in self.answering}) > 1

    @cached_property
    def proofs(self) -> dict[str, bool | None]:
        """Whether each turn was right, by its own answer or by contrast with runs that went well. None if unknown."""
        return {turn.id: self._proof_of(turn) for turn in self.outcome.transcript}

    @cached_property
    def stances(self) -> dict[str, bool | None]:
        """Whether each turn argued for the right answer. A turn that argued for none has its value in `proofs`."""
        argued = {turn_id: says_right for turn_id, says_right in self._says_right.items() if says_right is not None}
        return self.proofs | argued | {turn.id: self.proofs[turn.id] for turn in self.answering}

    @cached_property
    def findings(self) -> list[tuple[Turn, str]]:
        """The turns that played a part in the failure, each with a key of `FINDINGS`."""
        turns = self.outcome.transcript
        heard = {read for turn in turns for read in turn.reads}
        spoilt = set[str]()  # The turns that were wrong, or that follow from one that was.
        found = []
        for place, turn in enumerate(turns):
            if finding := self._finding_for(turn, turns[:place], spoilt, turn.id in heard):
                found.append((turn, finding))
            if self.stances[turn.id] is False or spoilt.intersection(turn.reads):
                spoilt.add(turn.id)
        parted = [(turn, "diverged") for turn in turns if self._is_as_in_better_run(turn) is False]
        return found if any(finding in _ORIGINS for _, finding in found) else found + parted[:1]

    @cached_property
    def origins(self) -> list[tuple[Turn, str]]:
        """The findings with which the failure began: the first, and those of turns with the same inputs, like votes."""
        if self.outcome.prediction is None:
            return [(turn, "unreadable") for turn in self.answering]
        found = [(turn, finding) for turn, finding in self.findings if finding in _ORIGINS]
        return [pair for pair in found if to_text(pair[0].inputs) == to_text(found[0][0].inputs)]

    def argues_for_right(self, text: str) -> bool | None:
        """Whether `text` puts forward the right answer, or the team's. None if it does both, or neither."""
        if not self.right:
            return None
        name = list(self.right)[-1]
        return argues_for_right(text, accepted_answers(self.right[name]), self._wrong.get(name, ""))

    def _finding_for(self, turn: Turn, earlier: Sequence[Turn], spoilt: set[str], is_heard: bool) -> str | None:
        if turn.error:
            return "unreadable"
        if self.stances[turn.id] is not False:
            return "outvoted" if self._own_answer_is_right(turn) and not is_heard else None
        read_right = any(self._says_right[each.id] for each in earlier if each.id in turn.reads)
        if spoilt.intersection(turn.reads):
            return "misled" if read_right and turn in self.answering else None
        if any(self._may_have_caused(each, turn, read_right) for each in earlier):
            return None
        if read_right:
            return "overruled"
        is_outright = turn in self.answering or self._says_right[turn.id] is False
        return "first_wrong" if is_outright else "strayed"

    def _may_have_caused(self, earlier: Turn, turn: Turn, read_right: bool) -> bool:
        """Whether a wrong `turn` may only be passing on a fault of an `earlier` one that it need not have read."""
        if self.stances[earlier.id] or earlier.agent == turn.agent:
            return False
        if decisions_in(earlier) and self._says_right[earlier.id] is None:
            return True
        return self.stances[earlier.id] is None and turn in self.answering and not read_right

    def _proof_of(self, turn: Turn) -> bool | None:
        if turn.error:
            return False
        if (is_right := self._own_answer_is_right(turn)) is not None:
            return is_right
        if turn in self.answering:
            return None if self.is_shared else False
        is_same = self._is_as_in_better_run(turn)
        if is_same or (is_same is False and decisions_in(turn) != decisions_in(self._in_better_run[turn.id])):
            return is_same
        return self.precedents.judge(turn, self.outcome)

    @cached_property
    def _says_right(self) -> dict[str, bool | None]:
        """Whether each turn gave or argued for the right answer."""
        return {
            turn.id: self._own_answer_is_right(turn) if self._gives_answer(turn) else self.argues_for_right(turn.text)
            for turn in self.outcome.transcript
        }

    def _gives_answer(self, turn: Turn) -> bool:
        return bool(names := self.right or self._wrong) and turn.outputs.keys() >= names.keys()

    def _own_answer_is_right(self, turn: Turn) -> bool | None:
        """Judge a turn's own answer. Return None if it gave none, or one that only the metric could judge."""
        if not (self._gives_answer(turn) and self._has_same_question(turn)):
            return None
        if self.right and all(is_accepted(turn.outputs[name], label) for name, label in self.right.items()):
            return True
        shared = turn.outputs.keys() & self._wrong.keys()
        is_team_s = bool(shared) and all(same_answer(turn.outputs[name], self._wrong[name]) for name in shared)
        is_exact = self.right and not self.outcome.score and len(to_text(self.right)) <= LONGEST_MENTION
        return False if is_team_s or is_exact else None

    def _has_same_question(self, turn: Turn) -> bool:
        """Whether a turn was asked what the answering turn was. An early reply in a conversation was not."""
        asked = self.answering[-1].inputs if self.answering else {}
        shared = (turn.inputs.keys() & asked.keys()) - {"briefing"}
        return all(to_text(turn.inputs[name]) == to_text(asked[name]) for name in shared)

    def _is_as_in_better_run(self, turn: Turn) -> bool | None:
        theirs = self._in_better_run.get(turn.id)
        return None if theirs is None or not said_in(turn) else to_text(said_in(turn)) == to_text(said_in(theirs))


def findings(
    outcome: Outcome, others: Iterable[Outcome], outputs: Sequence[str], precedents: Precedents | None = None
) -> list[tuple[str, str]]:
    """List a failed run's findings, each as an agent and a key of `FINDINGS`. The arguments are `Reading`'s."""
    return [(turn.agent, finding) for turn, finding in Reading(outcome, others, outputs, precedents).findings]


def best_of(others: Iterable[Outcome], outcome: Outcome) -> Outcome | None:
    """Return the best of the other runs of a row, if it did better than `outcome`."""
    best = max(others, key=lambda other: other.score or 0, default=outcome)
    return best if (best.score or 0) > (outcome.score or 0) else None


def is_accepted(answer: Any, label: Any) -> bool:
    if isinstance(label, Unordered) and isinstance(answer, list):
        return same_answer(set(map(to_text, answer)), set(label))
    return any(same_answer(answer, accepted) for accepted in [label, *accepted_answers(label)])


def _answer(outcome: Outcome, names: Sequence[str]) -> dict[str, Any]:
    given = outcome.prediction
    return {} if given is None else {name: given[name] for name in names if name in given}
