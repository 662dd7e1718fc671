"""Run programs on rows, telling an outage from a wrong answer."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import dspy

from hmaw.concurrency import fan_out
from hmaw.errors import BudgetExceeded, HmawError, RunError
from hmaw.evals.examples import inputs_for
from hmaw.evals.metrics import Metric, grader
from hmaw.evals.workspace import run_with_tools
from hmaw.member import named_members, record_run
from hmaw.models.gate import Gate
from hmaw.models.gated import through, with_gated_models
from hmaw.text import clip
from hmaw.transcript import Transcript, describe_failure, fields_as_text
from hmaw.usage import Usage

CONCURRENCY = 8
# A run stops once this many rows running are lost, or sooner if they are its first.
OUTAGE, OUTAGE_AT_START = 10, 3


@dataclass(frozen=True)
class Outcome:
    """One program's run on one row.

    Attributes:
        prediction: None if the run gave no answer, and then `error` says why.
        score: 0 for an answer that could not be read. None for a row lost to an outage.
    """

    example: dspy.Example
    prediction: dspy.Prediction | None
    score: float | None
    feedback: str
    error: str | None
    transcript: Transcript
    usage: Usage


def is_isolated(failure: dspy.LMError) -> bool:
    """Whether another request might fare better: the fault may pass, or may lie in this request's content."""
    return type(failure) is dspy.LMInvalidRequestError or dspy.is_retryable_lm_error(failure)


class _Losses:
    """One program's lost rows, numbered as they begin. Refusals end sooner than answers, and would cluster."""

    def __init__(self, first: int) -> None:
        self.numbers, self._lost = itertools.count(first), set[int]()

    def add(self, number: int) -> bool:
        """Note a loss, and return whether there is now an outage."""
        self._lost.add(number)
        streaks = [range(start, start + OUTAGE) for start in range(number - OUTAGE + 1, number + 1)]
        return any(self._lost.issuperset(streak) for streak in [range(OUTAGE_AT_START), *streaks])


class Runner:
    """Scores programs with one metric. The metric runs outside `gate`, so its own model calls are not counted.

    `proven` says that the models have answered already, so that a bad start is no sign of an outage.

    Attributes:
        exhausted: What the budget raised, once it has ended a run.
    """

    def __init__(self, metric: Metric, gate: Gate, *, proven: bool = False) -> None:
        self.gate = gate
        self.exhausted: BudgetExceeded | None = None
        self._grade, self._concurrency = grader(metric), gate.concurrency or CONCURRENCY
        self._losses: dict[int, _Losses] = defaultdict(partial(_Losses, int(proven)))
        self._last_loss: dspy.LMError | None = None

    def run(
        self, programs: Sequence[dspy.Module], rows: Sequence[dspy.Example], advance: Callable[[], None] = lambda: None
    ) -> list[list[Outcome]]:
        """Each program's outcomes, in row order. Rows that the budget did not reach are left out.

        The programs take each row in turn, so that a budget leaves whole pairs, and requests that they share are
        sent once.
        """
        for program in programs:
            for row in rows:
                inputs_for(program, row)  # Refuse a mismatch before anything is paid for.
        sides = [(with_gated_models(program), self._losses[side]) for side, program in enumerate(programs)]

        def run_row(row: dspy.Example) -> list[Outcome] | None:
            try:
                return None if self.exhausted else [self._attempt(program, row, losses) for program, losses in sides]
            except BudgetExceeded as error:
                self.exhausted = error
                return None
            finally:
                advance()

        finished = [row for row in fan_out([partial(run_row, row) for row in rows], self._width(programs)) if row]
        return [[outcomes[index] for outcomes in finished] for index in range(len(programs))]

    def why_nothing_finished(self) -> Exception:
        return self.exhausted or self._last_loss or RunError("No row was finished.")

    def _width(self, programs: Sequence[dspy.Module]) -> int:
        """Begin no more rows at once than a small budget could finish."""
        if self.gate.max_calls is None:
            return self._concurrency
        per_row = sum(max(1, len(named_members(program))) for program in programs)
        return max(1, min(self._concurrency, (self.gate.max_calls - self.gate.usage.calls) // per_row))

    def _attempt(self, program: dspy.Module, row: dspy.Example, losses: _Losses) -> Outcome:
        inputs, number = inputs_for(program, row), next(losses.numbers)
        prediction, score, feedback, error = None, None, "", None
        with through(self.gate), Gate().applied() as meter, dspy.context(trace=[]), record_run(program) as run:
            try:
                prediction = run_with_tools(program, inputs, row)
            except (dspy.AdapterParseError, dspy.ContextWindowExceededError) as failure:
                score = 0.0
                feedback = error = describe_failure(failure)
            except dspy.LMError as failure:
                if not is_isolated(failure) or losses.add(number):
                    raise
                self._last_loss, error = failure, describe_failure(failure)
            except HmawError:
                raise
            except Exception as failure:
                raise _crash("team", inputs, failure) from failure
        if prediction is not None:
            try:
                score, feedback = self._grade(row, prediction)
            except (HmawError, dspy.LMError):
                raise
            except Exception as failure:
                raise _crash("metric", inputs, failure) from failure
        return Outcome(row, prediction, score, feedback, error, Transcript(run.turns), meter.usage)


def _crash(culprit: str, inputs: dict[str, object], failure: Exception) -> RunError:
    return RunError(
        f"The {culprit} failed on the row {clip(fields_as_text(inputs), 80)!r}: {describe_failure(failure)}"
    )
