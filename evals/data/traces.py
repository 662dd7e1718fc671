"""An MLflow experiment's traces as records, with the ratings, comments and expectations that people added."""

import base64
import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

from hmaw._util import mlflow_store as store
from hmaw._util.text import to_text
from hmaw.chat.conversation import reply_text
from hmaw.chat.formats import is_chat, messages_in
from hmaw.errors import InputError
from hmaw.evals.data.layouts.table import follow
from hmaw.evals.data.readers import Record
from hmaw.evals.rows.ratings import COMMENT, LOGGED, RATING, as_ratings

PREFIX = "traces:/"
MOST_TRACES = 100_000
PAGE = 500

_ATTACHMENT = re.compile(r'(?<!\\)"mlflow-attachment://([\w-]+)\?content_type=([^&"]+)[^"\\]*"')
# Where Chat Completions, Bedrock, Responses, Gemini and LangGraph put the reply.
_REPLY_PATHS = [
    path.split(".") for path in ("choices.0.message", "output.message", "output", "candidates.0.content", "messages.-1")
]


class Trace(NamedTuple):
    """One traced call that succeeded.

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
    """Read the traces of "traces:/EXPERIMENT", oldest first."""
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
    inputs, outputs = json.loads(_with_attachments(trace)), json.loads(trace.data.response or "null")
    if isinstance(outputs, Mapping) and outputs.get("object") == "response" and isinstance(inputs, dict):
        inputs = _as_chat(inputs)
    assessments = [each for each in trace.info.assessments if each.valid is not False]
    assessments.sort(key=lambda each: each.create_time_ms)
    feedback = [each for each in assessments if each.feedback and each.source.source_type == "HUMAN"]
    ratings = [each.feedback.value for each in feedback if _is_rating(each)]
    remarks = [each.rationale for each in feedback]
    remarks += [each.feedback.value for each in feedback if not _is_rating(each)]
    return Trace(
        inputs=inputs if isinstance(inputs, dict) else {"input": inputs},
        reply=_reply_in(outputs),
        rating=ratings[-1] if ratings else None,
        comment="\n".join(dict.fromkeys(to_text(remark) for remark in remarks if remark)),
        expected={each.name: each.expectation.value for each in assessments if each.expectation},
        session=trace.info.trace_metadata.get("mlflow.trace.session"),
        is_served=store.REPLY_TAG in trace.info.tags,
    )


def _with_attachments(trace: Any) -> str:
    """Return the request's JSON, with the images that MLflow stored as files inlined again."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
    from mlflow.tracing.utils.artifact_utils import get_artifact_uri_for_trace

    def inlined(address: re.Match[str]) -> str:
        files = get_artifact_repository(get_artifact_uri_for_trace(trace.info))
        content = base64.b64encode(files.download_trace_attachment(address[1])).decode()
        return json.dumps(f"data:{unquote(address[2])};base64,{content}")

    return _ATTACHMENT.sub(inlined, trace.data.request)


def _as_chat(request: dict[str, Any]) -> dict[str, Any]:
    """Convert a request to OpenAI's Responses API into one with `messages`."""
    said = request.get("input")
    system = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
    messages = [*system, *(said if isinstance(said, list) else [{"role": "user", "content": said}])]
    others = {key: value for key, value in request.items() if key not in ("input", "instructions")}
    return others | {"messages": messages}


def _is_rating(assessment: Any) -> bool:
    """Tell whether an assessment is a rating. A comment never is, even if it says "4" or "no"."""
    if re.search("comment|note|remark", assessment.name, re.IGNORECASE):
        return False
    try:
        return as_ratings([assessment.feedback.value]) != [None]
    except InputError:
        return False


def _reply_in(outputs: Any) -> Any:
    """Return the message in a provider's response, or else the last output."""
    if not (isinstance(outputs, Mapping) and outputs) or is_chat([outputs]):
        return outputs
    for path in _REPLY_PATHS:
        if is_chat(found := follow(outputs, path)):
            return found
    return list(outputs.values())[-1]


def _text_of(reply: Any) -> Any:
    """Return a chat reply's text. Any other reply is returned unchanged."""
    with suppress(InputError):
        if is_chat(reply):
            return "\n".join(map(reply_text, messages_in(reply)))
    return reply


def as_table(traces: list[Trace]) -> tuple[list[Record], list[str], list[str]]:
    """Return the traces' records, their input columns, and the expectations that most of them have."""
    records = [
        {**trace.inputs, **trace.expected, LOGGED: _text_of(trace.reply), RATING: rating, COMMENT: trace.comment}
        for trace, rating in zip(traces, as_ratings([trace.rating for trace in traces]), strict=True)
    ]
    inputs = list(dict.fromkeys(name for trace in traces for name in trace.inputs))
    if "messages" in inputs and "model" in inputs:  # A request to a provider. Its other keys are settings.
        inputs = ["messages"]
    expected = Counter(name for trace in traces for name in trace.expected)
    return records, inputs, [name for name, count in expected.items() if count > len(traces) / 2]
