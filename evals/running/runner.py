"""Run programs on rows, telling an outage from a wrong answer."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import dspy

from hmaw._util.concurrency import fan_out
from hmaw._util.deadlines import supervised, watched
from hmaw._util.text import clip, fields_as_text
from hmaw.errors import (
    BudgetExceeded,
    HmawError,
    InputError,
    OutOfTime,
    Overdue,
    RunError,
    ToolsUnavailable,
)
from hmaw.evals.metrics.grading import Metric, calls_of, grader
from hmaw.evals.rows.customer import CustomerFailed, converse, customer_of, expected_calls
from hmaw.evals.rows.examples import inputs_for, number_of, offered_inputs
from hmaw.evals.rows.identity import scoring
from hmaw.evals.rows.workspace import acting_tools, ledger_key, run_with_tools
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.unreadable import likely_cause
from hmaw.members.member import record_run
from hmaw.models.apis.failures import is_retryable, is_row_level
from hmaw.models.gated import forget, through, with_gated_models
from hmaw.models.limits.gate import Gate
from hmaw.programs.predictors import (
    agents_of,
    has_plain_predictors,
    tracing,
    transcript_of,
)
from hmaw.programs.tools import with_guarded_tools
from hmaw.tools import ledger
from hmaw.tools.call_log import UnknownOutcome
from hmaw.tools.lending import reserved_for
from hmaw.transcript import Result, Transcript
from hmaw.turns.turn import describe_failure

T = TypeVar("T")

CONCURRENCY = 8
# A run stops when it loses OUTAGE rows in a row, or its first OUTAGE_AT_START.
OUTAGE, OUTAGE_AT_START = 10, 3


class _OutageDetector:
    """Tells when a program has lost several rows in a row.

    Rows are numbered as they start. Failed requests end sooner than answers, so in order of ending they would cluster.
    """

    def __init__(self, first_number: int) -> None:
        self.numbers = itertools.count(first_number)
        self._lost = set[int]()

    def note_loss(self, number: int) -> bool:
        """Note that a row was lost, and return whether there is now an outage."""
        self._lost.add(number)
        streaks = [range(start, start + OUTAGE) for start in range(number - OUTAGE + 1, number + 1)]
        return any(self._lost.issuperset(streak) for streak in [range(OUTAGE_AT_START), *streaks])


class Prepared:
    """A program whose models are gated and whose tools are guarded. Preparing one walks all its modules."""

    def __init__(self, program: dspy.Module) -> None:
        self.program = with_guarded_tools(with_gated_models(program))
        self.is_plain = has_plain_predictors(program)


class Runner:
    """Runs programs on rows, and scores them with one metric.

    Args:
        metric: Its requests pass `gate` only if it declares `calls_per_row`.
        proven: Whether the models have answered before, so that losing the first rows is no sign of an outage.
        is_batch: Whether a rejected request, or a crash of the team, fails only its own row and not the run.

    Attributes:
        exhausted: The budget's error, once the budget has stopped a run.
    """

    def __init__(self, metric: Metric, gate: Gate, *, proven: bool = False, is_batch: bool = False) -> None:
        self.gate, self._is_batch = gate, is_batch
        self.exhausted: BudgetExceeded | None = None
        self._grade, self._concurrency = grader(metric), gate.concurrency or CONCURRENCY
        self._metric_calls = calls_of(metric)
        self._outages: dict[int, _OutageDetector] = defaultdict(partial(_OutageDetector, int(proven)))
        self._last_loss: Exception | None = None
        self._ledger = ledger.Ledger()  # Records tool calls when the caller has no ledger.
        self._most_calls = 0  # The most that any row has taken.
        self._first_program: dspy.Module | None = None  # Its model plays the customers, so that all meet the same ones.

    def run(
        self,
        programs: Sequence[dspy.Module],
        rows: Sequence[dspy.Example],
        advance: Callable[[], None] = lambda: None,
        keep: Callable[[Outcome], None] = lambda outcome: None,
    ) -> list[list[Outcome]]:
        """Return each program's outcomes, in row order. Rows that the budget did not reach are left out.

        The programs take each row together, so that a budget leaves whole pairs. `keep` gets each outcome as its row
        ends.
        """
        for program in programs:
            for row in rows:
                inputs_for(program, row)  # Refuse a mismatch before anything is paid for.
        sides = [Prepared(program) for program in programs]
        self._first_program = self._first_program or sides[0].program
        at_once = self._sides_at_once(programs, rows)

        def run_row(row: dspy.Example) -> list[Outcome]:
            attempts = [partial(self.attempt, prepared, row, side) for side, prepared in enumerate(sides)]
            outcomes = fan_out(attempts, at_once) if at_once > 1 else [attempt() for attempt in attempts]
            for outcome in outcomes:
                keep(outcome)
            return outcomes

        jobs = [partial(run_row, row) for row in rows]
        # A conversation's length is unknown. Under max_calls, run one first to learn how many can start together.
        ahead = int(bool(rows and self.gate.max_calls and not self._most_calls and customer_of(rows[0])))
        finished = self._each(jobs[:ahead], 1, advance) if ahead else []
        calls = [max(expected_calls(program, rows), self._most_calls) for program in programs]
        finished += self._each(jobs[ahead:], sum(calls) + len(programs) * self._metric_calls, advance)
        return [[outcomes[index] for outcomes in finished] for index in range(len(programs))]

    def run_each(self, jobs: Sequence[tuple[dspy.Module, dspy.Example]], keep: Callable[[int, Outcome], None]) -> None:
        """Run each program on its own row, all at once. `keep` gets each job's index and outcome as it ends."""
        prepared = {program: Prepared(program) for program in dict.fromkeys(program for program, _ in jobs)}

        def run_job(place: int) -> None:
            program, row = jobs[place]
            keep(place, self.attempt(prepared[program], row))

        self._each([partial(run_job, place) for place in range(len(jobs))], 1, lambda: None)

    def attempt(self, prepared: Prepared, row: dspy.Example, side: int = 0) -> Outcome:
        """Run and score one row. Each `side` of a comparison is watched for an outage separately."""
        outage = self._outages[side]
        number = next(outage.numbers)
        try:
            return supervised(partial(self._outcome, prepared, row, outage, number))
        except Overdue as failure:
            return Outcome(row, None, None, error=self._lose(failure, outage, number))

    def score(
        self,
        rows: Sequence[dspy.Example],
        predictions: Sequence[dspy.Prediction | None],
        advance: Callable[[], None] = lambda: None,
    ) -> list[Outcome]:
        """Score predictions that were made earlier. Rows that the budget did not reach are left out."""
        outcomes = [
            Outcome(row, None, 0.0, error="There is no prediction.") if answer is None else Outcome(row, answer, None)
            for row, answer in zip(rows, predictions, strict=True)
        ]
        return self._score_each(outcomes, advance)

    def rescore(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Score stored outcomes again with this runner's metric. Raises BudgetExceeded unless all can be scored."""
        rescored = self._score_each(outcomes, lambda: None)
        if self.exhausted:
            raise self.exhausted
        return rescored

    @property
    def has_lost_rows(self) -> bool:
        return self._last_loss is not None

    def why_nothing_finished(self) -> Exception:
        return self.exhausted or self._last_loss or RunError("No row was finished.")

    def _sides_at_once(self, programs: Sequence[dspy.Module], rows: Sequence[dspy.Example]) -> int:
        """How many programs may take a row at once, to fill the slots that few rows leave free.

        With tools that act for real they take turns, because what each saw would depend on which was quicker.
        """
        room = min(len(programs), self._concurrency // len(rows)) if rows else 1
        return room if room > 1 and not acting_tools(programs, rows[0]) else 1

    def _each(self, jobs: Sequence[Callable[[], T]], calls_per_job: int, advance: Callable[[], None]) -> list[T]:
        """Run jobs until the budget ends. Start no more at once than the calls that are left could finish."""
        results: dict[int, T] = {}

        def run_job(place: int) -> None:
            try:
                if not self.exhausted:
                    results[place] = jobs[place]()
            except BudgetExceeded as error:
                self.exhausted = error
            finally:
                advance()

        width = self._concurrency
        if self.gate.max_calls is not None:
            width = max(1, min(width, (self.gate.max_calls - self.gate.usage.calls) // calls_per_job))
        try:
            fan_out([partial(run_job, place) for place in range(len(jobs))], width, self.gate.seconds_left)
        except OutOfTime as error:
            self.exhausted = error
        return [result for _, result in sorted(results.copy().items())]

    def _score_each(self, outcomes: Sequence[Outcome], advance: Callable[[], None]) -> list[Outcome]:
        def scored(outcome: Outcome) -> Outcome:
            if outcome.prediction is None:
                return outcome
            unscored = replace(outcome, score=None, feedback="", error=None, details={})
            return self._graded(unscored, self._outages[0], next(self._outages[0].numbers))

        return self._each([partial(scored, outcome) for outcome in outcomes], self._metric_calls or 1, advance)

    def _outcome(self, prepared: Prepared, row: dspy.Example, outage: _OutageDetector, number: int) -> Outcome:
        program, trace = prepared.program, list[Any]()
        inputs, calls = inputs_for(program, row), (ledger.current() or self._ledger).row(ledger_key(row))
        prediction, score, feedback, error, unread = None, None, "", None, None
        traced = tracing(trace) if prepared.is_plain else dspy.context(trace=trace)
        with through(self.gate), Gate().applied() as meter, traced, record_run(program) as run:
            try:
                with _naming_the_row("team", row), scoring(row, getattr(program, "signature", None)), calls:
                    prediction = run_with_tools(partial(self._call, program, row), inputs, row)
            except (dspy.AdapterParseError, dspy.ContextWindowExceededError) as failure:
                if isinstance(failure, dspy.AdapterParseError):
                    forget(failure)  # An agent has done so already, but a plain predictor has not.
                score, unread = 0.0, failure
                feedback = error = describe_failure(failure)
            except dspy.LMError as failure:
                error = self._lose(failure, outage, number)
            except (UnknownOutcome, CustomerFailed) as failure:
                prediction, error, self._last_loss = None, str(failure), failure
            except (InputError, RunError) as failure:
                if isinstance(failure, BudgetExceeded | Overdue | ToolsUnavailable) or not self._is_batch:
                    raise
                prediction, error = None, str(failure)
        transcript = transcript_of(program, trace, unread) if prepared.is_plain else Transcript(run.turns)
        if isinstance(prediction, Result) and len(prediction.transcript) == len(transcript):
            transcript = prediction.transcript  # It marks the turns that the answer came from.
        outcome = Outcome(row, prediction, score, feedback, error, transcript, meter.usage, worth=meter.nominal_usage)
        self._most_calls = max(self._most_calls, outcome.worth.calls)
        if unread:
            return replace(outcome, cause=likely_cause(unread))
        return outcome if prediction is None else self._graded(outcome, outage, number)

    def _call(self, program: dspy.Module, row: dspy.Example, /, **inputs: Any) -> dspy.Prediction:
        """Answer a row's query, or hold its conversation."""
        with reserved_for(partial(agents_of, program)):
            if (customer := customer_of(row)) is None:
                return program(**inputs)
            self._first_program = self._first_program or program
            model = dspy.settings.lm or getattr(self._first_program, "default_model", None)
            return converse(program, customer, model, **inputs)

    def _graded(self, outcome: Outcome, outage: _OutageDetector, number: int) -> Outcome:
        prediction = outcome.prediction
        if isinstance(prediction, Result):
            prediction = prediction.as_if_uncached()  # Else a metric that weighs cost would find a cached row free.
        try:
            with (
                through(self.gate) if self._metric_calls else nullcontext(),
                _naming_the_row("metric", outcome.example),
            ):
                grade = partial(self._grade, outcome.example, prediction)
                score, feedback, details = watched(grade, "The metric", "HMAW_METRIC_TIMEOUT")
        except (dspy.LMError, Overdue) as failure:
            return replace(outcome, error=self._lose(failure, outage, number))
        if score is None:
            self._last_loss = RunError("None of the judge's verdicts could be read. Name a stronger --judge-model.")
        return replace(outcome, score=score, feedback=feedback, details=details)

    def _lose(self, failure: dspy.LMError | Overdue, outage: _OutageDetector, number: int) -> str:
        """Return the error text of a lost row, or raise the failure if the whole run must stop."""
        is_late = isinstance(failure, Overdue)
        is_refused = self._is_batch and not (is_late or is_retryable(failure))
        if not (is_late or is_row_level(failure)) or (not is_refused and outage.note_loss(number)):
            raise failure
        self._last_loss = failure
        return describe_failure(failure)


@contextmanager
def _naming_the_row(culprit: str, row: dspy.Example) -> Iterator[None]:
    """Turn a crash in the user's code into an error that names the row."""
    try:
        yield
    except InputError as error:
        if culprit == "metric":
            raise InputError(f"On {_describe(row)}: {error}") from error
        raise
    except (HmawError, dspy.LMError):
        raise
    except (Exception, SystemExit) as failure:
        if culprit == "team" and isinstance(failure, dspy.AdapterParseError):
            raise
        raise RunError(f"The {culprit} failed on {_describe(row)}: {describe_failure(failure)}") from failure


def _describe(row: dspy.Example) -> str:
    shown = clip(fields_as_text(offered_inputs(row)), 80)
    return f"the row {shown!r}" + (f" (row {number_of(row)})" if number_of(row) else "")
