"""Compare an evaluation with the rows that an earlier one saved."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress, islice
from pathlib import Path
from typing import Any

import dspy
from pydantic import PydanticUserError

from hmaw._util.text import to_json
from hmaw.answers.values import as_type
from hmaw.errors import InputError, RunError
from hmaw.evals.data.readers import Record, read_records
from hmaw.evals.metrics.grading import calls_of
from hmaw.evals.metrics.labelled import metric_for
from hmaw.evals.reports.comparison import Comparison, team_side_of
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.evals.reports.export import inputs_of
from hmaw.evals.rows.examples import inputs_key
from hmaw.evals.rows.identity import row_key
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.repeats import merged
from hmaw.evals.running.rescoring import Rescorer
from hmaw.models.limits.gate import Gate
from hmaw.signatures import Signature
from hmaw.transcript import Result, Transcript, Turn
from hmaw.usage import Usage

LEFT_OUT = "It was left out on loading."


class Baseline:
    """An earlier run's rows. They are matched by their inputs, so rows may since have been added or reordered."""

    def __init__(self, records: Iterable[Record], name: str) -> None:
        self.name = name
        self._records: dict[str, list[Record]] = defaultdict(list)
        self._outputs: set[str] = set()
        for number, record in enumerate(records, 1):
            if not (isinstance(record.get("inputs"), dict) and isinstance(record.get("score", ""), int | float | None)):
                raise InputError(f"Row {number} of {name} is no saved result. Name a .jsonl file of hmaw eval --out.")
            if record.get("side") != "against":
                self._records[inputs_key(record["inputs"])].append(record)
                self._outputs.update(record.get("outputs") or ())

    @classmethod
    def of(cls, source: str | os.PathLike[str] | Evaluation) -> "Baseline":
        if isinstance(source, Evaluation):
            return cls(source.to_records(), "the baseline")
        return cls(read_records(Path(source).expanduser()), str(source))

    def check(self, rows: Sequence[dspy.Example]) -> None:
        """Refuse rows of which the baseline has none, and warn if it lacks some."""
        missing = sum(self._key(row) not in self._records for row in rows)
        if missing == len(rows):
            raise InputError(f"{self.name} has none of these rows. Save it from the same data, with the same inputs.")
        if missing:
            warnings.warn(
                f"{self.name} lacks {missing} of the {len(rows)} rows, so they are not compared.", stacklevel=2
            )

    def compare(self, report: Evaluation | Comparison) -> Comparison:
        """Compare a report with the stored outputs, scored again by its metric. Duplicate rows pair up in order."""
        evaluation = team_side_of(report)
        rescorer = report.rescorer or Rescorer(metric_for([row.example for row in evaluation.rows]), Gate(), None)
        unused = {key: list(records) for key, records in self._records.items()}
        ours, stored = [], []
        for outcome in evaluation.rows:
            if records := unused.get(self._key(outcome.example)):
                ours.append(outcome)
                stored.append([_outcome(outcome, run, rescorer.signature) for run in _runs_in(records.pop(0))])
        pairs = [(run, outcome) for runs, outcome in zip(stored, ours, strict=True) for run in runs]
        scored = iter(self._scored_again(pairs, rescorer))
        theirs = [merged(list(islice(scored, len(runs)))) for runs in stored]
        comparison = Comparison.of(ours, theirs)
        if comparison is None:
            raise InputError(f"{self.name} has none of the rows that finished.")
        shared = ("usage", "seconds", "stop_reason", "run_id", "left_out", "judge_fails")
        comparison = replace(comparison, **{name: getattr(evaluation, name) for name in shared})
        comparison.unfinished += _left_out([each for records in unused.values() for each in records], evaluation)
        if evaluation.seen:
            unseen = {row_key(row.example) for row in evaluation.unseen.rows} if evaluation.unseen else set()
            others = [row_key(row.example) in unseen for row in ours]
            comparison.unseen = Comparison.of(list(compress(ours, others)), list(compress(theirs, others)))
            comparison.seen = comparison.n - (comparison.unseen.n if comparison.unseen else 0)
        return comparison

    def _scored_again(self, pairs: list[tuple[Outcome, Outcome]], rescorer: Rescorer) -> list[Outcome]:
        """Score the stored outcome of each (stored, current) pair. A judge is not paid twice for the same answer."""
        is_judged = calls_of(rescorer.metric) > 0
        is_known = [is_judged and not new.scores and _outputs_of(old) == _outputs_of(new) for old, new in pairs]
        try:
            scored = iter(rescorer.rescore([old for (old, _), known in zip(pairs, is_known, strict=True) if not known]))
        except RunError as error:
            raise RunError(f"The outputs in {self.name} could not be scored again. {error}") from error
        return [
            _regraded(old, new if known else next(scored)) for (old, new), known in zip(pairs, is_known, strict=True)
        ]

    def _key(self, row: dspy.Example) -> str:
        return inputs_key(to_json(inputs_of(row, self._outputs)))


def _runs_in(record: Record) -> list[Record]:
    """Split a repeated row's record into one for each run. They share the one stored transcript."""
    runs, scores = record.get("runs"), record.get("scores")
    if not (isinstance(runs, list) and isinstance(scores, list) and 0 < len(runs) == len(scores)):
        return [record]
    shared = record | {"prediction": None, "scores": None}
    return [shared | {"outputs": outputs, "score": score} for outputs, score in zip(runs, scores, strict=True)]


def _outcome(today: Outcome, record: Record, signature: Signature | None) -> Outcome:
    worth = Usage(**{name: value for name, value in record.get("worth", {}).items() if name in Usage().to_dict()})
    transcript = Transcript()
    with suppress(AttributeError, LookupError, TypeError, ValueError):  # Most metrics need only the outputs.
        transcript = Transcript(map(Turn.from_dict, record["transcript"]))
    outputs = _typed_outputs(record, today, signature)
    prediction = Result.of(dspy.Prediction(outputs), transcript) if outputs else None
    stored = Outcome(today.example, prediction, record["score"], record.get("feedback") or "", record.get("error"))
    return replace(stored, transcript=transcript, worth=worth, scores=tuple(record.get("scores") or ()))


def _typed_outputs(record: Record, today: Outcome, signature: Signature | None) -> dict[str, Any]:
    """Restore the types of the stored outputs, which JSON does not keep."""
    kinds: dict[str, Any] = {name: type(value) for name, value in (today.prediction or {}).items()}
    kinds |= {name: field.annotation for name, field in signature.output_fields.items()} if signature else {}
    outputs = dict(record.get("outputs") or {})
    if not outputs and kinds and record.get("prediction") is not None:
        outputs = {list(kinds)[-1]: record["prediction"]}
    for name in outputs.keys() & kinds.keys():
        if kinds[name] is not str:
            with suppress(TypeError, ValueError, PydanticUserError):
                outputs[name] = as_type(outputs[name], kinds[name])
    return outputs


def _outputs_of(row: Outcome) -> Any:
    return None if row.prediction is None else to_json(dict(row.prediction.items()))


def _regraded(stored: Outcome, graded: Outcome) -> Outcome:
    """Give a stored outcome its new grade.

    An older file kept only the worst run of a repeated row. If its runs differed, their stored mean is not lowered.
    """
    if stored.prediction is None or (len(set(stored.scores)) > 1 and (graded.score or 0) <= (stored.score or 0)):
        return stored
    return replace(
        stored, score=graded.score, feedback=graded.feedback, details=graded.details, error=graded.error, scores=()
    )


def _left_out(unmatched: list[Record], evaluation: Evaluation) -> tuple[tuple[Outcome, Outcome], ...]:
    """Pair the rows that loading left out with the best unmatched stored rows, which is the worst case."""
    scored = sorted((each for each in unmatched if each["score"] is not None), key=lambda each: -each["score"])
    rows = [(dspy.Example(each["inputs"]), each["score"]) for each in scored[: evaluation.left_out]]
    return tuple((Outcome(row, None, None, error=LEFT_OUT), Outcome(row, None, score)) for row, score in rows)
