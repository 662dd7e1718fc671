"""Judge a turn that has no label by what the same turn did in the rows that went well."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from hmaw._util.text import clip, to_text
from hmaw.evals.blame.choices import labels_of, phrase_of, words_in
from hmaw.evals.running.outcome import Outcome
from hmaw.transcript import Turn

FEWEST_RUNS = 4  # That went well, before a habit is believed.
RELIABILITY = 0.9  # The share of those runs in which it must hold.
FEWEST_SHARING = 2  # The runs that must share a word and a decision, for the one to be a cue for the other.
CHARACTERS_READ = 2000  # Of each input, at its two ends, in the search for cues.
TOOLS = "(tools)"  # The name under which a turn's choice of tools counts as a decision.

_DECISION = re.compile(r"\S{1,80}(?: \S{1,40}){0,2}(?<![.!?])")


class _Run(NamedTuple):
    turn: Turn
    outcome: Outcome
    went_well: bool


class Precedents:
    """The habits of a team's turns in `outcomes`. A run went well if it scored above the lowest."""

    def __init__(self, outcomes: Iterable[Outcome] = ()) -> None:
        scored = [(outcome, outcome.score) for outcome in outcomes if outcome.score is not None]
        lowest = min((score for _, score in scored), default=0)
        runs = defaultdict(list)
        for outcome, score in scored:
            for turn in outcome.transcript:
                for name in said_in(turn):
                    runs[turn.id, name].append(_Run(turn, outcome, score > lowest))
        self._habits = {(turn_id, name): _Habit(name, own) for (turn_id, name), own in runs.items()}

    def judge(self, turn: Turn, outcome: Outcome) -> bool | None:
        """Say whether `turn` did as it does in like rows that went well. Return None if there is no reliable habit."""
        habits = [self._habits[turn.id, name] for name in said_in(turn) if (turn.id, name) in self._habits]
        verdicts = {habit.is_kept(turn, outcome) for habit in habits}
        return False if False in verdicts else True if True in verdicts else None

    def expected(self, turn: Turn, outcome: Outcome) -> dict[str, Any]:
        """Return the decisions that `turn` made in like rows that went well."""
        habits = {name: self._habits.get((turn.id, name)) for name in turn.outputs}
        texts = {name: (habit, habit.expected(turn, outcome)) for name, habit in habits.items() if habit}
        return {name: habit.values[text] for name, (habit, text) in texts.items() if text is not None}


def said_in(turn: Turn) -> dict[str, Any]:
    """Return a turn's outputs, and the names of the tools that it called."""
    tools = sorted({call.name for call in turn.tool_calls})
    return {name: value for name, value in turn.outputs.items() if name != "logprobs"} | (
        {TOOLS: ",".join(tools)} if tools else {}
    )


def decisions_in(turn: Turn) -> dict[str, str]:
    """Return a turn's decisions: the outputs that are short enough to be a route or a hand-off."""
    texts = {name: to_text(value) for name, value in said_in(turn).items()}
    return {name: text for name, text in texts.items() if name == TOOLS or _DECISION.fullmatch(text)}


class _Habit:
    """One output of one turn, over all the runs that have it."""

    def __init__(self, name: str, runs: Sequence[_Run]) -> None:
        self._name, self._runs = name, runs
        self._good = [run for run in runs if run.went_well]

    def is_kept(self, turn: Turn, outcome: Outcome) -> bool | None:
        if self._follows_label:
            return self._matches_label(turn, outcome)
        expected = self.expected(turn, outcome)
        return None if expected is None else expected == decisions_in(turn).get(self._name)

    def expected(self, turn: Turn, outcome: Outcome) -> str | None:
        for words_of, cues in self._cues.items():
            if (decision := cues.decision_for(words_of(turn, outcome))) is not None:
                return decision
        return None

    @cached_property
    def values(self) -> dict[str, Any]:
        """Each decision as the agent gave it, by its text."""
        return {to_text(value): value for run in self._good for value in [said_in(run.turn)[self._name]]}

    @cached_property
    def _follows_label(self) -> bool:
        matches = sum(self._matches_label(run.turn, run.outcome) for run in self._good)
        return matches >= max(FEWEST_RUNS, RELIABILITY * len(self._good))

    def _matches_label(self, turn: Turn, outcome: Outcome) -> bool:
        """Whether the output is a part of the label, as a tool's name is of its call, or holds all of it."""
        said = phrase_of(said_in(turn)[self._name])
        labels = [label for label in map(phrase_of, labels_of(outcome.example)) if label.strip()]
        return bool(said.strip()) and any(said in label or label in said for label in labels)

    @cached_property
    def _cues(self) -> dict[Callable[[Turn, Outcome], set[str]], "_Cues"]:
        """The reliable cues, by the function that gives their words: the labels' first, then the inputs'."""
        decided = [(run, text) for run in self._runs if (text := decisions_in(run.turn).get(self._name)) is not None]
        if len({text for run, text in decided if run.went_well}) < 2:
            return {}
        found = {
            words_of: _Cues([(words_of(run.turn, run.outcome), text, run.went_well) for run, text in decided])
            for words_of in (_label_words, _input_words)
        }
        return {words_of: cues for words_of, cues in found.items() if cues.are_reliable}


class _Cues:
    """Words that go with one decision in every run that went well. Each of `runs` is its words, decision and success.

    They `are_reliable` if they foretell those runs, each left out in turn, far better than the commonest decision.
    """

    def __init__(self, runs: Sequence[tuple[set[str], str, bool]]) -> None:
        good = [(words, decision) for words, decision, went_well in runs if went_well]
        self._decisions = defaultdict[str, Counter[str]](Counter)
        for words, decision in good:
            for word in words:
                self._decisions[word][decision] += 1
        counts = Counter(word for words, _, _ in runs for word in words)
        # Rows with such a word are a kind that never went well, and so have no precedent.
        self._unproven = {word for word in counts if counts[word] > FEWEST_SHARING and word not in self._decisions}
        guesses = [(self._guess(words, leaving_out=decision), decision) for words, decision in good]
        right = Counter(decision for guess, decision in guesses if guess == decision)
        mistakes = sum(guess not in (None, decision) for guess, decision in guesses)
        uncommon = right.total() - max(right.values(), default=0)
        self.are_reliable = right.total() >= FEWEST_RUNS and mistakes < (1 - RELIABILITY) * 2 * uncommon

    def decision_for(self, words: set[str]) -> str | None:
        return self._guess(words) if words.isdisjoint(self._unproven) else None

    def _guess(self, words: set[str], leaving_out: str | None = None) -> str | None:
        """Return the decision with the strongest cue, if that cue has twice the runs of any other decision's."""
        strength = Counter[str]()
        for word in words & self._decisions.keys():
            counts = self._decisions[word] - Counter([leaving_out] if leaving_out else [])
            if len(counts) == 1:
                strength |= counts
        (best, most), (_, next_most), *_ = [*strength.most_common(2), ("", 0), ("", 0)]
        return best if most >= max(FEWEST_SHARING, 2 * next_most) else None


def _label_words(turn: Turn, outcome: Outcome) -> set[str]:
    return _words_in(labels_of(outcome.example))


def _input_words(turn: Turn, outcome: Outcome) -> set[str]:
    return _words_in(turn.inputs.values())


def _words_in(values: Iterable[Any]) -> set[str]:
    return words_in(" ".join(clip(to_text(value), CHARACTERS_READ) for value in values))
