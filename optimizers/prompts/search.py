"""The state that every search for prompts shares: its rows, what has been tried, and how that scored."""

import math
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean

import dspy

from hmaw._util.text import to_text
from hmaw.errors import BudgetExceeded
from hmaw.evals.examples import inputs_for
from hmaw.evals.identity import group_of
from hmaw.evals.outcome import Outcome
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import CandidateEvaluator, Rows, differences, gain, is_failure, mean_score
from hmaw.optimizers.core.lessons import Lesson
from hmaw.optimizers.core.plan import FEWEST_VALIDATIONS, rows_for
from hmaw.optimizers.core.racing import AMPLE_RUNG, RUNG, challenge
from hmaw.optimizers.core.replicas import Group, groups_in, title_of
from hmaw.optimizers.core.splits import Splits, group_key, outputs_of
from hmaw.optimizers.prompts.credit import CreditAssigner
from hmaw.optimizers.prompts.reflection.reflector import Reflector
from hmaw.optimizers.prompts.reflection.screening import ProposalFilter
from hmaw.predictors import agents_of
from hmaw.stats import gain_error, gain_p_value

APART_LEVEL = 0.1  # Replicas are parted only for a gain that passes a paired test at this level.
AMPLE_RUNS = 150  # With so many left, a few that may be wasted cost less than the wait that they save.


@dataclass(frozen=True)
class Trial:
    """A candidate that has been run.

    Attributes:
        parent: The number of the trial that it came from. None for the seed.
        outcomes: On the validation rows of the time, for as long as it lasted.
        score: Their mean. None if it did not run on them all.
        improved: Whether it became the best.
        calls: The search's nominal calls when it ended.
        lessons: The edits that made it from its parent, where it was made by edits.
    """

    number: int
    candidate: Candidate
    parent: int | None
    outcomes: list[Outcome]
    score: float | None
    improved: bool
    calls: int
    lessons: tuple[Lesson, ...] = ()


class Search:
    """A search for better prompts for `team`. A method that would pass the budget raises `BudgetExceeded`.

    Attributes:
        seed: The candidate that it starts from. Its team may have fewer replicas than `team`.
        groups: The agents to change together, each group a tuple of names.
        train: The rows to learn from.
        validation: The rows to choose by.
        is_fixed: Whether the user chose the validation rows. Otherwise they take turns with the training rows.
        is_apart: Whether replicas are now changed one by one.
        rng: The source of every random choice. A search that uses no other can be resumed.
        reflector: The model that writes instructions.
        filter: The rules that a proposal must keep.
        on_new_best: Called whenever a candidate becomes the best.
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
        proposal_filter: ProposalFilter,
    ) -> None:
        self.team = team
        self.seed = seed
        self.evaluator = evaluator
        self.rng = rng
        self.reflector = reflector
        self.filter = proposal_filter
        self.train = splits.train
        self.validation = splits.validation
        self.is_fixed = splits.is_fixed
        self.is_apart = False
        self.agents = agents_of(team)
        self.outputs = outputs_of(team, self.train)
        self.groups = groups_in(seed.on(team))
        self.credit = CreditAssigner(evaluator, team, self.outputs, rng)
        self.trials: list[Trial] = []
        self.on_new_best: Callable[[], None] = lambda: None
        self.yardstick: Callable[[Rows], str | None] = lambda _: None
        self._spent_before = evaluator.gate.nominal_calls

    @property
    def best(self) -> Trial:
        return next(trial for trial in reversed(self.trials) if trial.improved)

    @property
    def has_improved(self) -> bool:
        return bool(self.trials and self.best.candidate.differences(self.seed))

    @property
    def lead(self) -> float:
        """A cautious guess at the best candidate's true gain, which the score that chose it overstates."""
        best, seed = ([each.score or 0 for each in trial.outcomes] or [0] for trial in (self.best, self.trials[0]))
        return fmean(best) - fmean(seed) - math.hypot(gain_error(best), gain_error(seed))

    @property
    def learnable(self) -> Rows:
        """The rows that may be learned from: the validation rows too, unless the user fixed those."""
        return self.train if self.is_fixed else [*self.validation, *self.train]

    @property
    def demonstrable(self) -> list[dspy.Example]:
        """The training rows that may become demonstrations: those in no group with a validation row."""
        scored = set(map(group_key, self.validation))
        return [row for row in self.train if group_key(row) not in scored]

    @property
    def runs_left(self) -> int:
        """How many more times the budget can run the best candidate on a new row."""
        return self.evaluator.calls_left // self.evaluator.calls_per_row(self.best.candidate)

    @property
    def is_ample(self) -> bool:
        """Whether the budget lets steps run side by side, although one of them may make another needless."""
        return self.runs_left >= AMPLE_RUNS

    @property
    def answering_groups(self) -> list[Group]:
        """The groups that read the team's inputs and write its outputs. Only they can use a labelled row."""
        inputs = inputs_for(self.team, self.train[0]).keys()
        signatures = {group: self.agents[group[0]].signature for group in self.groups}
        return [
            group
            for group, signature in signatures.items()
            if signature.input_fields.keys() >= inputs and signature.output_fields.keys() >= set(self.outputs)
        ]

    def best_outcomes(self) -> list[Outcome]:
        """Run the best candidate on the validation rows, where it has not run yet."""
        return self.run(self.best.candidate, self.validation, "Scoring the best on fresh rows")

    def is_perfect(self) -> bool:
        """Whether the best candidate is right on every validation row."""
        outcomes = self.best_outcomes()
        return not any(map(is_failure, outcomes)) and mean_score(outcomes) > 0

    def start(self) -> None:
        outcomes = self.run(self.seed, self.validation, "Scoring the seed")
        if all(outcome.score is None for outcome in outcomes):
            raise self.evaluator.runner.why_nothing_finished()
        self.add(self.seed, None, improved=True)
        self.note(f"the seed: {mean_score(outcomes):.0%} on validation")

    def run(self, candidate: Candidate, rows: Rows, title: str = "Searching") -> list[Outcome]:
        """The candidate's outcome on each row. No pair of the two is paid for twice."""
        return self.evaluator.run([candidate], rows, title)[candidate]

    def add(
        self, candidate: Candidate, parent: Trial | None, improved: bool = False, lessons: Iterable[Lesson] = ()
    ) -> Trial:
        """Record a candidate, with the outcomes that it has on the validation rows."""
        outcomes = self.evaluator.outcomes_of(candidate, self.validation)
        score = mean_score(outcomes) if len(outcomes) == len(self.validation) else None
        origin = parent.number if parent else None
        calls = self.evaluator.gate.nominal_calls
        self.trials.append(Trial(len(self.trials), candidate, origin, outcomes, score, improved, calls, tuple(lessons)))
        if score is not None:
            self.evaluator.log(
                calls, {"validation_score": score} | ({"best_validation_score": score} if improved else {})
            )
        if improved:
            self.evaluator.reweigh(candidate)
            self.on_new_best()
        return self.trials[-1]

    def add_unfinished(self, candidates: Iterable[Candidate], lessons: Iterable[Lesson] = ()) -> None:
        """Record the candidates whose test `max_cost` or `max_seconds` has cut short.

        If nothing has beaten the seed yet, the one furthest ahead becomes the best, so that the confirmation tests it.
        """
        best = self.best
        leads: dict[Candidate, float] = {}
        for candidate in candidates if self.evaluator.runner.exhausted else ():
            if shared := self._runs_beside_best(candidate):
                ours, theirs = ([each[side] for each in shared] for side in (candidate, best.candidate))
                leads[candidate] = sum(differences(ours, theirs))
        ahead = [each for each in leads if leads[each] > 0 and not self.has_improved and self.keeps_goal(each)]
        leader = max(ahead, key=leads.__getitem__, default=None)
        for candidate in leads:
            self.add(candidate, best, candidate == leader, lessons)

    def keeps_goal(self, candidate: Candidate) -> bool:
        """Whether the objective and the guards let it replace the best, on the validation rows that both finished."""
        if (goal := self.evaluator.goal) is None:
            return True
        runs = self._runs_beside_best(candidate)
        sides = candidate, self.best.candidate
        shared = [each for each in runs if all(each[side].score is not None for side in sides)]
        return goal.allows(*([each[side] for each in shared] for side in sides))

    def _runs_beside_best(self, candidate: Candidate) -> list[dict[Candidate, Outcome]]:
        """The outcomes on each validation row that both `candidate` and the best have run."""
        best = self.best.candidate
        return [runs for runs in map(self.evaluator.runs_on, self.validation) if candidate in runs and best in runs]

    def has_tried(self, candidate: Candidate) -> bool:
        return any(trial.candidate == candidate for trial in self.trials)

    def validate(self, candidate: Candidate, label: str, parent: Trial) -> Trial:
        """Score `candidate` on all the validation rows. It becomes the best if it beats it."""
        outcomes = self.run(candidate, self.validation, f"Scoring {label}")
        trial = self.add(candidate, parent, gain(outcomes, self.best_outcomes()) > 0 and self.keeps_goal(candidate))
        self.note(f"{label}: {trial.score:.0%} on validation")
        return trial

    def race(self, challengers: Iterable[Candidate]) -> bool:
        """Race changes to the best candidate against it, and return whether one has taken its place."""
        best = self.best
        baseline = self.best_outcomes()
        rows = self.rng.sample(self.validation, len(self.validation))
        fair = [each for each in challengers if not (self.has_tried(each) or self.gives_away(each))]
        costs = {each: self.evaluator.cost(each, rows) for each in fair}
        if not costs:
            return False
        self.evaluator.require(min(costs.values()))
        entrants = sorted((each for each in costs if costs[each] <= self.evaluator.calls_left), key=costs.__getitem__)
        step = AMPLE_RUNG if self.is_ample else RUNG
        try:
            winner, results = challenge(self.evaluator, entrants, best.candidate, rows, step)
        except BudgetExceeded:
            self.add_unfinished(entrants)
            raise
        winner = winner if winner and self.keeps_goal(winner) else None
        if winner and self.is_apart:
            gains = differences(self.run(winner, self.validation), baseline)
            winner = winner if gain_p_value(gains) <= APART_LEVEL else None
        for each in results:
            self.add(each, best, each == winner)
        result = f"a change to {title_of(winner.differences(best.candidate))} wins" if winner else "none is better"
        self.note(f"{len(results)} raced on up to {len(rows)} rows, and {result}")
        return bool(winner)

    def note(self, message: str) -> None:
        """Show a line of progress."""
        score = self.best.score if len(self.trials) > 1 else None
        self.evaluator.note(message if score is None else f"{message} (best {score:.0%})")

    def next_rows(self, count: int) -> Rows:
        """Up to `count` rows to learn from. Unless the validation rows are fixed, these replace the oldest of them.

        The best was chosen for its score on those, so it is partly lucky there, and a better team would seldom beat it.
        """
        shown = self.demonstrated()
        waiting = [row for row in self.train if id(row) not in shown]
        if self.is_fixed:
            self.train = waiting[count:] + waiting[:count] + list(shown.values())
            return waiting[:count]
        runs = (self.evaluator.calls - self._spent_before) / self.evaluator.calls_per_row(self.seed)
        size = max(len(self.validation), rows_for(runs, len(self.train + self.validation)))
        entering = waiting[: min(count, size)]
        leaving = max(0, len(self.validation) + len(entering) - size)
        self.train = waiting[len(entering) :] + self.validation[:leaving] + list(shown.values())
        self.validation = self.validation[leaving:] + entering
        return entering

    def demonstrated(self) -> dict[int, dspy.Example]:
        """By identity, the training rows that the best candidate has as demonstrations, and their groups.

        It must not be scored on them.
        """
        demos = [demo for prompt in self.best.candidate.values() for demo in prompt.demos]
        groups = self._groups_shown(demos, self.train)
        return {id(row): row for row in self.train if group_key(row) in groups} if groups else {}

    def _groups_shown(self, demos: list[dspy.Example], rows: Rows) -> set[str | int]:
        texts = {to_text(value) for demo in demos for name, value in demo.items() if name not in self.outputs}
        shown = (row for row in rows if texts.issuperset(map(to_text, inputs_for(self.team, row).values())))
        return set(map(group_key, shown)) if texts else set()

    def gives_away(self, candidate: Candidate) -> bool:
        """Whether its new demonstrations show a validation row or its group, as a set from an earlier round may."""
        best = self.best.candidate
        demos = [
            demo for name in candidate if candidate[name].demos != best[name].demos for demo in candidate[name].demos
        ]
        kin = [row for row in self.train if group_of(row)]
        return not self._groups_shown(demos, self.validation + kin).isdisjoint(map(group_key, self.validation))

    def part_replicas(self) -> bool:
        """Go on with the whole team, changing its replicas one by one, if it has any and the budget allows."""
        best = self.best
        whole = best.candidate.on(self.team)
        calls = FEWEST_VALIDATIONS * len(self.validation) * self.evaluator.calls_per_row(whole)
        if len(self.groups) == len(self.seed) or calls > self.evaluator.calls_left:
            return False
        if whole != best.candidate:
            self.run(whole, self.validation, "Scoring the whole team")
            self.add(whole, best, improved=True)
        self.groups = [(name,) for name in self.seed]
        self.is_apart = True
        self.note("trying the replicas apart")
        return True

    def winner(self) -> Candidate:
        """The best candidate in the whole team, without changes to agents that never ran and so were never tested."""
        best = self.best.candidate
        runs = self.evaluator.outcomes_of(best, [*self.train, *self.validation])
        ran = {turn.agent for run in runs for turn in run.transcript}
        searched = agents_of(best.team)
        idle = [name for name in best if name in searched and ran.isdisjoint(self.credit.members((name,)))]
        return best.reverted(idle).on(self.team)
