"""A team's outcomes on the test rows, as a cell's record keeps them and as they are read back."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import dspy
from pydantic import TypeAdapter

from hmaw._util.text import clip, fields_as_text, to_json
from hmaw.answers.voting import Tally
from hmaw.evals.reports.export import row_record
from hmaw.evals.reports.render.rows import TEXT_LIMIT
from hmaw.evals.reports.scores import per_query, seconds_per_query
from hmaw.evals.rows.examples import labels_for
from hmaw.evals.rows.identity import group_hash
from hmaw.evals.running.outcome import Outcome
from hmaw.prompting.protocols import Message
from hmaw.signatures import Signature
from hmaw.transcript import Result, Transcript, Turn
from hmaw.usage import Usage

Record = dict[str, Any]
Readers = Mapping[str, Callable[[str], Any]]

ROWS_SHOWN = 40  # The first test rows, which a report holds in brief for its page.


def side_of(outcomes: Sequence[Outcome], signature: Signature | None) -> Record:
    """Record one team's outcomes. `is_exact` says whether the outputs survive JSON, and so can be scored again."""
    rows = [_whole(outcome, place) for place, outcome in enumerate(outcomes)]
    groups = [group_hash(outcome.example) for outcome in outcomes]
    return {
        "scores": [outcome.score for outcome in outcomes],
        **({"groups": groups} if len(set(groups)) < len(groups) else {}),
        "missing": [place for place, outcome in enumerate(outcomes) if outcome.is_missing],
        **per_query(outcomes),
        "seconds": seconds_per_query(outcomes),
        "rows": [_brief(row) for row in rows[:ROWS_SHOWN]],
        "outcomes": rows,
        "is_exact": _reads_back(rows, outcomes, signature),
    }


def outcomes_of(side: Record, signature: Signature | None = None) -> list[Outcome]:
    """Read a side's outcomes. With the signature, outputs have their types. An older hmaw kept only brief rows."""
    if "outcomes" not in side:
        return list(map(_from_brief, side["rows"]))
    readers = _readers(signature)
    return [_from_whole(row, readers) for row in side["outcomes"]]


def _whole(outcome: Outcome, place: int) -> Record:
    record = row_record(outcome, place)
    for kept, turn in zip(record["transcript"], outcome.transcript, strict=True):
        messages = {name: vars(value) for name, value in turn.outputs.items() if isinstance(value, Message)}
        kept |= to_json({"worth": turn.worth, "messages": messages})
    more = {name: getattr(outcome.prediction, name, None) for name in ("tally", "mean_ranks")}
    more = more if isinstance(outcome.prediction, Result) else {}
    labels = labels_for(record["outputs"] or ["answer"], outcome.example)
    kept = {name: record[name] for name in ("id", "inputs", "label", "score", "feedback", "error", "transcript")}
    kept["outputs"] = None if outcome.prediction is None else record["outputs"]
    measures = {"usage": outcome.usage, "worth": outcome.worth, "details": dict(outcome.details)}
    return kept | to_json({"labels": labels, **measures, **more})


def _from_whole(row: Record, readers: Readers) -> Outcome:
    transcript = Transcript(map(_turn, row["transcript"]))
    prediction = None
    if row["outputs"] is not None:
        prediction = Result(_typed(row["outputs"], readers))
        tally = _adapter(Tally | None).validate_python(row.get("tally"))
        prediction.__dict__.update(transcript=transcript, tally=tally, mean_ranks=row.get("mean_ranks"))
    example = dspy.Example({"id": row["id"], **row["inputs"], **row["labels"]}).with_inputs(*row["inputs"])
    graded = {name: row[name] for name in ("score", "feedback", "error", "details")}
    usage, worth = Usage(**row["usage"]), Usage(**row["worth"])
    return Outcome(example, prediction, transcript=transcript, usage=usage, worth=worth, **graded)


def _turn(record: Record) -> Turn:
    turn = _adapter(Turn).validate_python(record)
    messages = {name: Message(turn.outputs[name]) for name in record["messages"]}
    for name, message in messages.items():
        vars(message).update(record["messages"][name])
    return replace(turn, outputs=turn.outputs | messages)


def _brief(row: Record) -> Record:
    def short(fields: dict[str, Any]) -> dict[str, str]:
        return {"text": clip(fields_as_text(fields), TEXT_LIMIT)}

    turns = [
        {"id": turn["id"], "error": turn["error"], "outputs": short(turn["outputs"])} for turn in row["transcript"]
    ]
    kept = {name: row[name] for name in ("id", "label", "score", "feedback", "error")}
    return kept | {"inputs": short(row["inputs"]), "transcript": turns}


def _from_brief(row: Record) -> Outcome:
    example = dspy.Example(id=row["id"], **row["inputs"], label=row["label"]).with_inputs(*row["inputs"])
    transcript = Transcript(map(Turn.from_dict, row["transcript"]))
    return Outcome(example, None, row["score"], row["feedback"], row["error"], transcript)


def _reads_back(rows: Sequence[Record], outcomes: Sequence[Outcome], signature: Signature | None) -> bool:
    try:
        readers = _readers(signature)
        return all(
            outcome.prediction is None or _typed(row["outputs"], readers) == dict(outcome.prediction.items())
            for row, outcome in zip(rows, outcomes, strict=True)
        )
    except (TypeError, ValueError):  # Pydantic cannot read the type, or an array has no one truth value.
        return False


def _readers(signature: Signature | None) -> Readers:
    fields = signature.output_fields if signature else {}
    return {name: TypeAdapter(field.annotation).validate_json for name, field in fields.items()}


def _typed(outputs: Record, readers: Readers) -> Record:
    return {name: readers[name](json.dumps(value)) if name in readers else value for name, value in outputs.items()}


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
