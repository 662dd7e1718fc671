"""The promises that every optimiser keeps, as tests that pytest can run on yours. They use a scripted model."""

import random
import re
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import dspy

import hmaw
from hmaw.models.stores.freshness import fresh_replies
from hmaw.optimizers.base.optimizer import TeamOptimizer
from hmaw.testing import Chat, Fault, ScriptedLM

__all__ = ["OptimizerContract"]

SIGNATURE = "item -> colour: Literal['red', 'green', 'blue']"
COLOURS = ("red", "green", "blue")
CURE = "Look closely"
MAX_CALLS = 300
ROWS = 30
_ITEM = re.compile(r"item (\d+)")


class _Run(NamedTuple):
    student: dspy.Module
    state_before: dict[str, Any]
    result: dspy.Module
    requests: list[Chat]


_plain_runs: dict[type, _Run] = {}


class OptimizerContract:
    """Subclass this under a name that begins with `Test`, and set `optimizer` to your class.

    The scripted agents are right on half of the rows. They are right on all of them once they have a demonstration, or
    the instruction that the scripted reflector writes.

    Attributes:
        options: Further arguments for the optimiser.
    """

    optimizer: ClassVar[type[TeamOptimizer]]
    options: ClassVar[dict[str, Any]] = {}

    def student(self) -> dspy.Module:
        """The seed, which must have `SIGNATURE`. Override this for an optimiser that needs another kind of team."""
        return hmaw.Hierarchy(SIGNATURE, depth=2)

    def test_the_student_is_unchanged_and_the_report_counts_every_request(self, tmp_path: Path) -> None:
        run = self._plain_run(tmp_path)
        assert run.result is not run.student
        assert run.student.dump_state() == run.state_before
        assert run.result.report.usage.calls == len(run.requests) > 0

    def test_max_calls_is_a_ceiling_even_with_retries(self, tmp_path: Path) -> None:
        faults = random.Random(0)
        lm = ScriptedLM(lambda chat: _BUSY if faults.random() < 0.1 else _answer(chat, can_learn=False), num_retries=8)
        self._compile(lm, tmp_path, max_calls=MAX_CALLS // 2)
        assert len(lm.requests) <= MAX_CALLS // 2

    def test_the_rows_that_confirm_are_first_seen_after_all_others(self, tmp_path: Path) -> None:
        run = self._plain_run(tmp_path)
        report = run.result.report
        assert report.after is not None, "The optimiser found no challenger to confirm."
        confirming = {_ITEM.findall(row.example.item)[0] for row in report.after.rows}
        first = next(place for place, chat in enumerate(run.requests) if confirming & set(_ITEM.findall(chat.text)))
        assert {_ITEM.findall(chat.last)[-1] for chat in run.requests[first:]} == confirming

    def test_no_gain_is_claimed_where_there_is_none(self, tmp_path: Path) -> None:
        report = self._compile(ScriptedLM(lambda chat: _answer(chat, can_learn=False)), tmp_path).report
        assert report.verdict not in ("confirmed", "likely")
        assert report.gain == 0

    def test_the_same_replies_give_the_same_result_at_any_concurrency(self, tmp_path: Path) -> None:
        lm = ScriptedLM(_answer, cache=True)
        with fresh_replies():  # As parts of one run, the second may use even the first one's confirmation.
            first = self._compile(lm, tmp_path, concurrency=1)
            second = self._compile(lm, tmp_path, concurrency=8)
        assert second.dump_state() == first.dump_state()
        assert second.report.usage.calls == 0

    def test_an_outage_is_an_error_and_the_run_then_resumes(self, tmp_path: Path) -> None:
        expected = self._plain_run(tmp_path).result
        last_answered = expected.report.usage.calls // 4
        is_down = True
        lm: ScriptedLM = ScriptedLM(
            lambda chat: _BUSY if is_down and len(lm.requests) > last_answered else _answer(chat), num_retries=0
        )
        try:
            verdict = self._compile(lm, tmp_path, concurrency=1).report.verdict
        except (dspy.LMError, hmaw.RunError):
            verdict = None
        assert verdict is None

        is_down = False
        sent = len(lm.requests)
        resumed = self._compile(lm, tmp_path, concurrency=1)
        assert resumed.dump_state() == expected.dump_state()
        assert len(lm.requests) - sent == expected.report.usage.calls - last_answered

    def test_the_result_can_be_saved_and_loaded(self, tmp_path: Path) -> None:
        result = self._plain_run(tmp_path).result
        hmaw.save(result, tmp_path / "team.json")
        assert hmaw.load(tmp_path / "team.json").dump_state() == result.dump_state()

    def _plain_run(self, folder: Path) -> _Run:
        """Optimise with no faults, once for all the tests that only read the result."""
        if type(self) not in _plain_runs:
            lm = ScriptedLM(_answer)
            student = self.student()
            state = student.dump_state()
            result = self._compile(lm, folder, student)
            _plain_runs[type(self)] = _Run(student, state, result, lm.requests)
        return _plain_runs[type(self)]

    def _compile(self, lm: ScriptedLM, folder: Path, student: dspy.Module | None = None, **options: Any) -> dspy.Module:
        rows = [
            dspy.Example(item=f"item {number}", colour=_colour(number)).with_inputs("item") for number in range(ROWS)
        ]
        defaults: dict[str, Any] = {
            "max_calls": MAX_CALLS,
            "checkpoint": folder / "run.jsonl",
            "progress": False,
            "track": False,
        }
        with dspy.context(lm=lm):
            return self.optimizer(**defaults | self.options | options).compile(student or self.student(), trainset=rows)


_BUSY = Fault(503, retry_after=0)


def _colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def _answer(chat: Chat, can_learn: bool = True) -> str | dict[str, str]:
    if "new_instructions" in chat.system or not _ITEM.search(chat.last):
        return f"{CURE}."
    number = int(_ITEM.findall(chat.last)[-1])
    is_taught = can_learn and (CURE in chat.system or len(chat.messages) > 2)
    colour = _colour(number if is_taught or number % 2 else number + 1)
    keys = re.findall(r"^- (\w+)", chat.system.partition("has these keys:")[2], re.MULTILINE)
    return dict.fromkeys(keys, colour) or colour
