"""The state of a search for prompts: its rows, what has been tried, and the one rule that accepts a candidate."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import dspy

from hmaw._util.text import to_text
from hmaw.errors import BudgetExceeded
from hmaw.evals.rows.examples import inputs_for
from hmaw.evals.rows.identity import row_key
from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import CandidateEvaluator, Rows, differences, is_failure, mean_score
from hmaw.optimizers.core.racing import challenge, keeps_up
from hmaw.optimizers.core.replicas import Group, groups_in, title_of
from hmaw.optimizers.core.splits import Splits, group_key, outputs_of
from hmaw.optimizers.reports.lessons import Lesson
from hmaw.optimizers.search.credit import CreditAssigner
from hmaw.optimizers.search.ownership import Ownership
from hmaw.optimizers.search.reflector import Reflector
from hmaw.optimizers.search.screening import Screen
from hmaw.programs.predictors import agents_of


@dataclass(frozen=True)
class Trial:
    """A candidate that has been run.

    Attributes:
        parent: The number of the trial that it came from. None for the seed.
        outcomes: On the validation rows, for as long as it lasted.
        score: Their mean. None if it did not run on them all.
        improved: Whether it became the best.
        calls: The search's nominal calls when it ended.
        lessons: What it was told that its parent was not.
    """

    number: int
    candidate: Candidate
    parent: int | None
    outcomes: list[Outcome]
    score: float | None
    improved: bool
    calls: int
    lessons: tuple[Lesson, ...] = ()


class SearchState:
    """A search for better prompts for `team`. A method that would pass the budget raises `BudgetExceeded`.

    Attributes:
        is_fixed: Whether the user chose the validation rows, so that they must never be learned from.
        on_new_best: Is called whenever a candidate becomes the best.
        release_reserve: Takes the confirmation's calls if they could confirm nothing. Returns whether it did.
        yardstick: Given the rows that the report scores, it may return a sentence on how a simpler method does there.
    """

    def __init__(
        self,
        team: dspy.Module,
        seed: Candidate,
        evaluator: CandidateEvaluator,
        splits: Splits,
        rng: random.Random,
        reflector: Reflector,
        screen: Screen,
    ) -> None:
        self.team = team
        self.seed = seed
        self.evaluator = evaluator
        self.rng = rng
        self.reflector = reflector
        self.screen = screen
        self.train = splits.train
        self.validation = splits.validation
        self.is_fixed = splits.is_fixed
        self.agents = agents_of(team)
        self.outputs = outputs_of(team, self.train)
        self.groups = groups_in(seed.on(team))
        self.credit = CreditAssigner(evaluator, team, self.outputs)
        self.ownership = Ownership(team)
        self.trials: list[Trial] = []
        self.on_new_best: Callable[[], None] = lambda: None
        self.release_reserve: Callable[[], bool] = lambda: False
        self.yardstick: Callable[[Rows], str | None] = lambda _: None

    @property
    def best(self) -> Trial:
        return next(trial for trial in reversed(self.trials) if trial.improved)

    @property
    def has_improved(self) -> bool:
        return bool(self.trials and self.best.candidate.differences(self.seed))

    @property
    def gains(self) -> list[float]:
        """The best candidate's gain over the seed, on each validation row that both have finished."""
        return self.gains_over(self.best.candidate, self.seed, self.validation)

    @property
    def learnable(self) -> Rows:
        """The training rows, and then the validation rows unless the user fixed those."""
        return self.train if self.is_fixed else [*self.train, *self.validation]

    @property
    def runs_left(self) -> int:
        """How many more times the budget can run the best candidate on a new row."""
        return self.evaluator.calls_left // self.evaluator.calls_per_row(self.best.candidate)

    @property
    def is_perfect(self) -> bool:
        """Whether the best candidate is right on every validation row."""
        outcomes = self.run(self.best.candidate, self.validation, "Scoring the best")
        return not any(map(is_failure, outcomes)) and mean_score(outcomes) > 0

    @property
    def answering_groups(self) -> list[Group]:
        """The groups that read the team's inputs and write its outputs, for which a labelled row is an example."""
        inputs = inputs_for(self.team, self.train[0]).keys()
        return [
            group
            for group in self.groups
            if self.writes_answer(group) and self.agents[group[0]].signature.input_fields.keys() >= inputs
        ]

    def writes_answer(self, group: Group) -> bool:
        return self.agents[group[0]].signature.output_fields.keys() >= set(self.outputs)

    def start(self) -> None:
        outcomes = self.run(self.seed, self.validation, "Scoring the seed")
        if all(outcome.score is None for outcome in outcomes):
            raise self.evaluator.runner.why_nothing_finished()
        self.record(self.seed, None, improved=True)
        self.note(f"the seed: {mean_score(outcomes):.0%} on validation")

    def run(self, candidate: Candidate, rows: Rows, title: str = "Searching") -> list[Outcome]:
        return self.evaluator.run([candidate], rows, title)[candidate]

    def race(
        self,
        challengers: Iterable[Candidate],
        prompted: Rows = (),
        mended: Rows = (),
        lessons: Mapping[Candidate, Sequence[Lesson]] | None = None,
    ) -> Candidate | None:
        """Race challengers against the best, and return the one that takes its place, if any does.

        Args:
            challengers: The most promising first, since a tight budget drops the last.
            prompted: The failed rows from which they were written. They are tried first.
            mended: The rows that earlier winners mended. They count beside the validation rows.
        """
        best = self.best
        fair = [each for each in dict.fromkeys(challengers) if not (self.has_tried(each) or self._gives_away(each))]
        if not fair:
            return None
        rows = distinct([*prompted, *self.rng.sample(self.validation, len(self.validation)), *mended])
        self.evaluator.require(min(self.evaluator.cost(each, rows) for each in fair))
        entrants = [each for each in fair if self.evaluator.can_run(each, rows)]
        try:
            finalists = challenge(self.evaluator, entrants, best.candidate, rows, len(prompted))
        except BudgetExceeded:
            # A ceiling on cost or time has cut the race short. With nothing else to confirm, its leader goes on.
            self._choose([] if self.has_improved else entrants, entrants, rows, prompted, lessons or {})
            raise
        winner = self._choose(finalists, entrants, rows, prompted, lessons or {})
        result = f"a change to {title_of(winner.differences(best.candidate))} wins" if winner else "none is better"
        raced = "1 candidate" if len(entrants) == 1 else f"{len(entrants)} candidates"
        self.note(f"{raced} raced on up to {len(rows)} rows, and {result}")
        return winner

    def validate(self, candidate: Candidate, label: str, parent: Trial) -> Trial:
        """Score `candidate` on all the validation rows. It becomes the best if it beats it."""
        self.evaluator.run([self.best.candidate, candidate], self.validation, f"Scoring {label}")
        trial = self.record(candidate, parent, self._accepts(candidate, self.best.candidate, self.validation))
        self.note(f"{label}: {trial.score:.0%} on validation")
        return trial

    def cut(self, candidate: Candidate, rows: Rows, against: Candidate, margin: float = 0.0) -> bool:
        """Make a cheaper candidate the best, if it scores at most `margin` below `against`. Return whether it does."""
        if self.has_tried(candidate) and self.evaluator.cost(candidate, self.validation):
            return False
        lasted = keeps_up(self.evaluator, candidate, against, rows, margin)
        is_kept = lasted and self._accepts(candidate, against, rows, margin=margin)
        return self.record(candidate, self.best, is_kept).improved

    def _accepts(
        self, candidate: Candidate, against: Candidate, rows: Rows, prompted: Rows = (), margin: float | None = None
    ) -> bool:
        """The one rule. A candidate must be ahead, or with a `margin` no further behind, and must keep the goal.

        Almost any rewrite gains on the failures that `prompted` it, so those cannot make up for a loss on the others.
        """
        lead = self._lead(candidate, against, rows)
        if margin is None:
            is_good = lead > 0 and lead >= self._lead(candidate, against, prompted)
        else:
            is_good = lead >= round(-margin * len(rows), 9)
        if not is_good:
            return False
        goal = self.evaluator.goal
        return goal is None or goal.allows(*self._finished_by_both(candidate, against, self.validation))

    def _lead(self, candidate: Candidate, against: Candidate, rows: Rows) -> float:
        return round(sum(self.gains_over(candidate, against, rows)), 9)

    def _choose(
        self,
        finalists: Sequence[Candidate],
        entrants: Sequence[Candidate],
        rows: Rows,
        prompted: Rows,
        lessons: Mapping[Candidate, Sequence[Lesson]],
    ) -> Candidate | None:
        """Record a race. The accepted finalist that is furthest ahead wins, and of equals the plainest."""
        best = self.best

        def merit(candidate: Candidate) -> tuple[float, int, int]:
            changes = sum(len(candidate.differing_kinds(best.candidate, name)) for name in candidate)
            words = sum(len(prompt.instructions) for prompt in candidate.values())
            edits = len(lessons.get(candidate, ()))
            return self._lead(candidate, best.candidate, rows), -changes - edits, -words

        accepted = [each for each in finalists if self._accepts(each, best.candidate, rows, prompted)]
        winner = max(accepted, key=merit, default=None)
        for each in entrants:
            if self.evaluator.outcomes_of(each, rows):
                self.record(each, best, each == winner, lessons.get(each, ()))
        return winner

    def record(
        self, candidate: Candidate, parent: Trial | None, improved: bool = False, lessons: Iterable[Lesson] = ()
    ) -> Trial:
        """Record a candidate, with the outcomes that it has on the validation rows."""
        outcomes = self.evaluator.outcomes_of(candidate, self.validation)
        score = mean_score(outcomes) if len(outcomes) == len(self.validation) else None
        origin = parent.number if parent else None
        calls = self.evaluator.gate.nominal_calls
        self.trials.append(Trial(len(self.trials), candidate, origin, outcomes, score, improved, calls, tuple(lessons)))
        if score is not None:
            names = ["validation_score", "best_validation_score"] if improved else ["validation_score"]
            self.evaluator.log(calls, dict.fromkeys(names, score))
        if improved:
            self.evaluator.reweigh(candidate)
            self.on_new_best()
        return self.trials[-1]

    def has_tried(self, candidate: Candidate) -> bool:
        return any(trial.candidate == candidate for trial in self.trials)

    def gains_over(self, candidate: Candidate, against: Candidate, rows: Rows) -> list[float]:
        """The candidate's gain on each of the rows that both have run."""
        return differences(*self._run_by_both(candidate, against, rows))

    def _run_by_both(self, ours: Candidate, theirs: Candidate, rows: Rows) -> tuple[list[Outcome], list[Outcome]]:
        shared = [runs for runs in map(self.evaluator.runs_on, rows) if ours in runs and theirs in runs]
        return [runs[ours] for runs in shared], [runs[theirs] for runs in shared]

    def _finished_by_both(self, ours: Candidate, theirs: Candidate, rows: Rows) -> list[list[Outcome]]:
        pairs = zip(*self._run_by_both(ours, theirs, rows), strict=True)
        scored = [pair for pair in pairs if all(outcome.score is not None for outcome in pair)]
        return [[pair[side] for pair in scored] for side in (0, 1)]

    def not_demonstrated(self, rows: Rows) -> list[dspy.Example]:
        """Leave out the rows that the best candidate shows as demonstrations, and the rows of their groups."""
        demos = [demo for prompt in self.best.candidate.values() for demo in prompt.demos]
        shown = self._groups_shown(demos, self.train)
        return [row for row in rows if group_key(row) not in shown]

    def _groups_shown(self, demos: Sequence[dspy.Example], rows: Rows) -> set[str | int]:
        texts = {to_text(value) for demo in demos for name, value in demo.items() if name not in self.outputs}
        shown = (row for row in rows if texts.issuperset(map(to_text, inputs_for(self.team, row).values())))
        return set(map(group_key, shown)) if texts else set()

    def _gives_away(self, candidate: Candidate) -> bool:
        """Whether its new demonstrations show a validation row, or a row of the same group."""
        best = self.best.candidate
        changed = [name for name in candidate if candidate[name].demos != best[name].demos]
        demos = [demo for name in changed for demo in candidate[name].demos]
        scored = set(map(group_key, self.validation))
        related = [row for row in (*self.validation, *self.train) if group_key(row) in scored] if demos else []
        return bool(self._groups_shown(demos, related))

    def note(self, message: str) -> None:
        """Show a line of progress."""
        score = self.best.score if len(self.trials) > 1 else None
        self.evaluator.note(message if score is None else f"{message} (best {score:.0%})")

    def winner(self) -> Candidate:
        """The best candidate in the whole team, without changes to agents that never ran and so were never tested."""
        best = self.best.candidate
        runs = self.evaluator.outcomes_of(best, [*self.train, *self.validation])
        ran = {turn.agent for run in runs for turn in run.transcript}
        searched = agents_of(best.team)
        idle = [name for name in best if name in searched and ran.isdisjoint(self.credit.members((name,)))]
        return best.reverted(idle).on(self.team)


def distinct(rows: Iterable[dspy.Example]) -> list[dspy.Example]:
    return list({row_key(row): row for row in rows}.values())
