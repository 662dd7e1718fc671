"""An MLflow experiment's traces as records, with the ratings, comments and expectations that people added."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from hmaw._util.text import to_text
from hmaw.errors import InputError
from hmaw.evals.data.readers import Record
from hmaw.evals.ratings import COMMENT, LOGGED, RATING, as_ratings
from hmaw.tracking import store

PREFIX = "traces:/"
MOST_TRACES = 100_000
PAGE = 500


class Trace(NamedTuple):
    """One call that ended well.

    Attributes:
        expected: Its expectations, by name.
        is_served: Whether `hmaw serve` recorded it, so that any system message in it is the client's own.
    """

    inputs: dict[str, Any]
    reply: Any
    rating: Any
    comment: str
    expected: dict[str, Any]
    session: str | None
    is_served: bool


def is_traces(source: object) -> bool:
    return isinstance(source, str) and source.startswith(PREFIX)


def read_traces(source: str) -> list[Trace]:
    """Those of "traces:/EXPERIMENT", oldest first."""
    import mlflow

    name = source.removeprefix(PREFIX)
    traces: list[Trace] = []
    with store.asking(f"read the traces of {name}"):
        client = mlflow.MlflowClient()
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            raise InputError(f"MLflow has no experiment named {name!r}. Check the name, and MLFLOW_TRACKING_URI.")
        query = {"locations": [experiment.experiment_id], "order_by": ["timestamp_ms ASC"], "max_results": PAGE}
        token = None
        while True:
            page = client.search_traces(**query, page_token=token)
            traces += [_read(each) for each in page if each.info.state == "OK" and each.data.request]
            if len(traces) > MOST_TRACES:
                raise InputError(f"{source} has over {MOST_TRACES:,} traces. Export the ones to use to a file.")
            if not (token := page.token):
                break
    if not traces:
        raise InputError(f"{source} has no trace of a call that ended well. Record some with hmaw serve --trace.")
    return traces


def _read(trace: Any) -> Trace:
    inputs, outputs = json.loads(trace.data.request), json.loads(trace.data.response or "null")
    assessments = [each for each in trace.info.assessments if each.valid is not False]
    assessments.sort(key=lambda each: each.create_time_ms)
    feedback = [each for each in assessments if each.feedback and each.source.source_type == "HUMAN"]
    ratings = [each.feedback.value for each in feedback if _is_rating(each.feedback.value)]
    remarks = [each.rationale for each in feedback]
    remarks += [each.feedback.value for each in feedback if not _is_rating(each.feedback.value)]
    return Trace(
        inputs=inputs if isinstance(inputs, dict) else {"input": inputs},
        reply=_reply_in(outputs),
        rating=ratings[-1] if ratings else None,
        comment="\n".join(dict.fromkeys(to_text(remark) for remark in remarks if remark)),
        expected={each.name: each.expectation.value for each in assessments if each.expectation},
        session=trace.info.trace_metadata.get("mlflow.trace.session"),
        is_served=store.REPLY_TAG in trace.info.tags,
    )


def _is_rating(value: Any) -> bool:
    try:
        return as_ratings([value]) != [None]
    except InputError:
        return False


def _reply_in(outputs: Any) -> Any:
    """A chat completion's message, or else the last output."""
    if not (isinstance(outputs, Mapping) and outputs) or "role" in outputs:
        return outputs
    choices = outputs.get("choices")
    if isinstance(choices, list) and choices and isinstance(choices[0], Mapping) and "message" in choices[0]:
        return choices[0]["message"]
    return list(outputs.values())[-1]


def as_table(traces: list[Trace]) -> tuple[list[Record], list[str], list[str]]:
    """The records, the columns that are inputs, and those of the expectations that most traces have."""
    records = [
        {**trace.inputs, **trace.expected, LOGGED: trace.reply, RATING: rating, COMMENT: trace.comment}
        for trace, rating in zip(traces, as_ratings([trace.rating for trace in traces]), strict=True)
    ]
    inputs = list(dict.fromkeys(name for trace in traces for name in trace.inputs))
    expected = dict.fromkeys(name for trace in traces for name in trace.expected)
    return (
        records,
        inputs,
        [name for name in expected if sum(name in each.expected for each in traces) > len(traces) / 2],
    )
