"""What a budget buys: how the rows and the calls are shared out between the search and the confirmation."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from statistics import fmean
from typing import Any

import dspy

from hmaw.errors import InputError
from hmaw.evals.rows.identity import TEST_SHARE
from hmaw.models.prices import guess_prices
from hmaw.optimizers.core.sequential import detectable_gain, rows_to_show
from hmaw.optimizers.core.splits import MIN_HOLDOUT, MIN_TRAIN, MIN_VALIDATION, AvailableRows
from hmaw.programs.predictors import agents_of
from hmaw.usage import guessed_dollars

CONFIRMATION_SHARE = 0.5  # The most of the calls, the cost and the time.
VALIDATION_SHARE = 0.5  # Of the rows that are left to the search.
USUAL_GAIN = 0.03  # The plan says what it would take to show this.
FEWEST_DEFAULT_CALLS, DEFAULT_RUNS = 600, 200
AUTO_SCALES = {"light": 1, "medium": 3, "heavy": 10}  # Multiples of the default budget.
FEWEST_VALIDATIONS = 3  # The search's calls must pay to run the validation rows so many times.


@dataclass(frozen=True, kw_only=True)
class Plan:
    """An optimiser's use of its budget. Calls are the most that it will make; it often needs fewer.

    Attributes:
        calls_per_row: For one run of the team, its metric's included.
        search_calls_per_row: The same during the search, which may run fewer replicas.
        train_rows: To learn from.
        validation_rows: To choose by. Unless they were given, they take turns with those to learn from.
        holdout_rows: Kept back to confirm the choice.
        call_prices: The least and the likely dollars for one call, at list prices. None if a model has none.
        rows_per_group: On average. Rows of one group are planned for as if they were alike.
        teacher_calls: The part of the search's calls that a teacher takes first.
        is_guess: Whether the run will measure `calls_per_row` first, and then plan again.
    """

    max_calls: int
    calls_per_row: int
    search_calls_per_row: int
    train_rows: int
    validation_rows: int
    holdout_rows: int
    significance: float
    max_cost: float | None = None
    call_prices: tuple[float, float] | None = None
    rows_per_group: float = 1.0
    teacher_calls: int = 0
    is_guess: bool = False

    @property
    def cost(self) -> float | None:
        """A guess at what `max_calls` would cost."""
        return self.call_prices and self.call_prices[1] * self.max_calls

    @property
    def calls_per_pair(self) -> int:
        """The calls to run both the seed and the challenger on one row."""
        return 2 * self.calls_per_row

    @property
    def confirmation_rows(self) -> int:
        """The holdout rows that are paid for whatever the search spends. What it leaves buys more."""
        affordable = int(self.max_calls * CONFIRMATION_SHARE / self.calls_per_pair)
        return min(self.holdout_rows, max(math.ceil(MIN_HOLDOUT * self.rows_per_group), affordable))

    @property
    def search_calls(self) -> int:
        return self.max_calls - self.calls_per_pair * self.confirmation_rows

    @property
    def candidates(self) -> int:
        """The rough number of candidates that can be tried. Each costs about two validations."""
        runs = (self.search_calls - self.teacher_calls) / self.search_calls_per_row
        return max(1, int(runs / (2 * self.validation_rows)))

    @property
    def detectable_gain(self) -> float | None:
        """The smallest gain that would be confirmed four times in five."""
        groups = self.confirmation_rows / self.rows_per_group
        return detectable_gain(groups, self.significance) if groups else None

    @property
    def shortfall(self) -> str:
        """Say how little the confirmation can show, and whether rows or calls are lacking."""
        remedy = "Add rows" if self.confirmation_rows == self.holdout_rows else "Raise max_calls"
        if self.teacher_calls:  # The holdout has only the rows that the teacher's calls reach.
            remedy = "Raise max_calls, or add rows"
        return (
            f"Only {self.confirmation_rows} rows can confirm the result, so a gain of under about "
            f"{100 * (self.detectable_gain or 1):.0f} points will seldom be kept. {remedy}."
        )

    def rows_to_show(self, gain: float) -> int:
        """The holdout rows that would confirm `gain` four times in five."""
        return math.ceil(rows_to_show(gain, self.significance) * self.rows_per_group)

    def to_dict(self) -> dict[str, Any]:
        derived = ("search_calls", "confirmation_rows", "candidates", "detectable_gain", "cost")
        needed = {"rows_for_3_points": self.rows_to_show(USUAL_GAIN)}
        return asdict(self) | {name: getattr(self, name) for name in derived} | needed

    def check(self, search: int, ample: int) -> None:
        """Refuse a budget that leaves fewer than `search` calls once the confirmation is paid for."""
        least_price, likely_price = self.call_prices or (0, 0)
        if self.max_cost and self.max_cost * (1 - CONFIRMATION_SHARE) < search * least_price:
            raise InputError(
                f"max_cost={self.max_cost:g} is too small to search and then confirm with this team. "
                f"Allow {guessed_dollars(likely_price * max(ample, self.max_calls))}."
            )
        if self.search_calls < search:
            # Confirmation grows a row at a time, so a slightly larger budget can leave the search less.
            fewest = replace(self, max_calls=0).confirmation_rows
            budgets = range(self.max_calls, 2 * search + self.calls_per_pair * (fewest + 2))
            least = 1 + max(calls for calls in budgets if replace(self, max_calls=calls).search_calls < search)
            raise InputError(
                f"max_calls={self.max_calls} is too small to search and then confirm with this team. "
                f"It needs at least {least}; {max(ample, 2 * least)} works well."
            )

    def _lines(self) -> list[str]:
        fewer = f" It runs fewer replicas, at {self.search_calls_per_row} a row."
        candidates = "one candidate" if self.candidates == 1 else f"{self.candidates} candidates"
        return [
            f"At most {self.max_calls:,} calls, at {self.calls_per_row} for each row.",
            f"Search: {self.search_calls:,} calls, for about {candidates}; "
            f"{self.train_rows} rows to learn from and {self.validation_rows} to choose by."
            + fewer
            * (self.search_calls_per_row < self.calls_per_row),
        ]

    def __str__(self) -> str:
        lines = self._lines()
        if self.is_guess:
            lines.append("A row's calls are a guess, and so is a default budget. They are measured first.")
        if self.teacher_calls:
            lines.append(f"Teacher: {self.teacher_calls:,} of the search's calls.")
        if self.detectable_gain is not None:
            lines.append(
                f"Confirmation: calls are kept for {self.confirmation_rows} of {self.holdout_rows} untouched rows, "
                f"enough for a gain of about {100 * self.detectable_gain:.0f} points or more. A clear one needs fewer."
            )
            if (rows := self.rows_to_show(USUAL_GAIN)) > self.confirmation_rows:
                calls = int(rows * self.calls_per_pair / CONFIRMATION_SHARE)
                lines.append(
                    f"To show a gain of {100 * USUAL_GAIN:.0f} points takes about {rows:,} untouched rows: "
                    f"{int(rows / TEST_SHARE):,} rows in all, and {calls:,} calls."
                )
        if self.cost:
            lines.append(f"Cost: {guessed_dollars(self.cost)} for all those calls, at list prices.")
            if self.max_cost and self.max_cost < self.cost:
                paid = int(self.max_calls * self.max_cost / self.cost)
                lines[-1] += f" max_cost pays for about {paid:,}, so it may cut the search and the confirmation short."
        elif self.max_cost and self.call_prices is None:
            lines.append("Cost: a model has no list price. Under max_cost, a reply with no price ends the run.")
        return "\n".join(lines)


def call_prices(teams: Iterable[dspy.Module], rows: Sequence[dspy.Example]) -> tuple[float, float] | None:
    """The least price of a call by any of their agents, and the likely one."""
    guess, prices = cache(lambda model, *request: guess_prices(model, rows, *request)), []
    for team in teams:
        for agent in agents_of(team).values():
            model = agent.own_model or getattr(team, "default_model", None) or dspy.settings.lm
            prompt = agent.role + agent.task + agent.instructions
            if not (found := agent.runs_here and model and guess(model, prompt, agent.settings.get("max_tokens"))):
                return None
            prices.append(found)
    return (min(least for least, _ in prices), fmean(likely for _, likely in prices)) if prices else None


def rows_for(runs: float, rows: int) -> int:
    """Return the size of the validation set, where the search has these `rows` and can pay for these `runs`."""
    return max(
        MIN_VALIDATION, int(min(runs / FEWEST_VALIDATIONS, 2 * math.sqrt(max(0, runs)), rows * VALIDATION_SHARE))
    )


def default_calls(calls_per_row: int) -> int:
    return max(FEWEST_DEFAULT_CALLS, DEFAULT_RUNS * calls_per_row)


def allocate_budget(blank: Plan, available: AvailableRows, confirm_rows: int | None, scale: int) -> Plan:
    """Fill in the rows of a `blank` plan, and any missing `max_calls`.

    Args:
        confirm_rows: The most rows to keep back, if the user has fixed that.
        scale: The multiple of the default budget to take, where the plan has none.
    """
    rows, given = len(available.rows), len(available.given)
    holdout = available.holdout_size(confirm_rows)
    default = default_calls(blank.calls_per_row)
    plan = replace(blank, max_calls=blank.max_calls or scale * default, holdout_rows=holdout)
    plan.check(least_search_calls(plan, MIN_VALIDATION), default)
    runs = plan.search_calls / plan.search_calls_per_row
    if given:
        validation = min(given, max(MIN_VALIDATION, int(runs / FEWEST_VALIDATIONS)))
        return replace(plan, validation_rows=validation, train_rows=rows - holdout)
    validation = rows_for(runs, rows - holdout)
    return replace(plan, validation_rows=validation, train_rows=rows - holdout - validation)


def least_search_calls(plan: Plan, validation_rows: int) -> int:
    """Return the calls to score the seed, find a mistake, and write and score one candidate."""
    return (2 * validation_rows + 2 * MIN_TRAIN) * plan.search_calls_per_row + 1
