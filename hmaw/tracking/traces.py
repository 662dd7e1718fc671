"""Team calls as MLflow traces, made from their transcripts."""

import logging
import math
import os
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from hmaw._util import mlflow_store
from hmaw._util.text import to_json
from hmaw.chat.conversation import Conversation
from hmaw.privacy.stand_ins import StandIns
from hmaw.transcript import Turn
from hmaw.turns.recording import TeamCall, observers

EXPORT_WAIT = 5  # Seconds with no byte from the server.
MOST_FAILURES = 3  # At the end of a block, after which the traces that are still waiting are given up.


@contextmanager
def trace(*, keep_identifiers: bool = False) -> Iterator[None]:
    """Within a `with` block, record each team call in this process as a trace, with a span for each turn.

    A trace is written when its call ends. A failure to write it costs a warning, never the result.

    Args:
        keep_identifiers: Record e-mail addresses and telephone, card and account numbers, and not stand-ins.
    """
    with ExitStack() as stack:
        try:
            if "mlflow" not in observers:
                _import_ahead()
                stack.enter_context(mlflow_store.as_default())
                with mlflow_store.quiet_and_impatient(mlflow_store.SHORT_WAIT):
                    observers["mlflow"] = _Tracer(mlflow_store.open_experiment()[1], keep_identifiers)
                stack.enter_context(_exporting())
                stack.callback(observers.pop, "mlflow")
        except Exception as error:
            warnings.warn(f"MLflow will record no traces: {mlflow_store.cause_of(error)}", stacklevel=3)
        yield


@contextmanager
def _exporting() -> Iterator[None]:
    """Watch MLflow's threads write traces, and at the end wait for them for as long as the server takes them.

    They only log a failure, and they read their timeout from the environment for each request.
    """
    import mlflow

    is_own_timeout = mlflow_store.TIMEOUT not in os.environ
    failures, most_failures = 0, None

    def warn_instead(entry: logging.LogRecord) -> bool:
        nonlocal failures
        if entry.levelno < logging.WARNING:
            return True
        failures += 1
        if failures == 1:
            _warn_of_lost_trace(Exception(entry.getMessage()))
        if is_own_timeout and most_failures and failures >= most_failures:
            os.environ[mlflow_store.TIMEOUT] = "0"
        return False

    logger = logging.getLogger("mlflow.tracing.export.mlflow_v3")
    logger.addFilter(warn_instead)
    with mlflow_store.impatient(EXPORT_WAIT):
        try:
            yield
        finally:
            most_failures = failures + MOST_FAILURES
            mlflow.flush_trace_async_logging()
            logger.removeFilter(warn_instead)


class _Tracer:
    """The observer that writes each team call as a trace, and adds feedback to the traces of served replies."""

    def __init__(self, experiment: str, keeps_identifiers: bool) -> None:
        self._experiment, self._keeps_identifiers = experiment, keeps_identifiers
        self._lock = threading.Lock()
        self._flushed = -math.inf

    def __call__(self, call: TeamCall) -> None:
        import mlflow

        try:
            whole = {"inputs": call.inputs | _offered_tools(call), "outputs": call.outputs, "error": call.error}
            turns = [{"inputs": turn.inputs, "outputs": turn.outputs, "error": turn.error} for turn in call.turns]
            records = to_json([whole, turns, [_facts(turn) for turn in call.turns]])
            whole, turns, facts = records if self._keeps_identifiers else StandIns().replace(records)
            root = mlflow.start_span_no_context(
                call.team,
                "CHAIN",
                mlflow.get_current_active_span(),
                whole["inputs"],
                tags={mlflow_store.REPLY_TAG: call.reply_id} if call.reply_id else None,
                experiment_id=self._experiment,
                start_time_ns=_nanoseconds(call.started),
            )
            for turn, record, attributes in zip(call.turns, turns, facts, strict=True):
                span = mlflow.start_span_no_context(
                    turn.agent, "AGENT", root, record["inputs"], attributes, start_time_ns=_nanoseconds(turn.started)
                )
                _end(span, record, turn.started + turn.seconds)
            _end(root, whole, call.started + call.seconds)
        except Exception as error:
            _warn_of_lost_trace(error)

    def add_feedback(self, reply_id: str, rating: float | None, comment: str) -> str | None:
        """Add a person's feedback to the trace of a served reply, and return that trace's id, if there is one."""
        import mlflow
        from mlflow.entities import AssessmentSource

        arrived = time.monotonic()
        with self._lock, mlflow_store.asking("keep the feedback"):
            client, experiment = mlflow_store.open_experiment()
            query = {"locations": [experiment], "filter_string": f"tags.`{mlflow_store.REPLY_TAG}` = '{reply_id}'"}
            search = partial(client.search_traces, **query, max_results=1, include_spans=False)
            if not (found := search()) and self._flushed < arrived:  # A flush takes seconds, so requests share one.
                self._flushed = time.monotonic()
                mlflow.flush_trace_async_logging()
                found = search()
            if not found:
                return None
            if not self._keeps_identifiers:
                comment = StandIns().replace(comment)
            said = {"name": "comment", "value": comment}
            rated = {"name": "rating", "value": rating, "rationale": comment or None}
            source = AssessmentSource("HUMAN", "a client of hmaw serve")
            mlflow.log_feedback(trace_id=found[0].info.trace_id, source=source, **(said if rating is None else rated))
        return found[0].info.trace_id


def _warn_of_lost_trace(error: Exception) -> None:
    warnings.warn(f"MLflow did not record a trace, but the result stands: {mlflow_store.cause_of(error)}", stacklevel=3)


def _offered_tools(call: TeamCall) -> dict[str, Any]:
    conversations = [value for value in call.inputs.values() if isinstance(value, Conversation)]
    return {"tools": conversations[0].tools} if conversations and conversations[0].tools else {}


def _import_ahead() -> None:
    """Import now what MLflow imports at its first span. Its warning would lose a trace under `-W error`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="mlflow")
        import mlflow.pyfunc.context  # noqa: F401


def _facts(turn: Turn) -> dict[str, Any]:
    tokens = {"input_tokens": turn.usage.input_tokens, "output_tokens": turn.usage.output_tokens}
    own = {name: value for name, value in turn.to_dict().items() if name in ("round", "reads", "tool_calls", "usage")}
    usage = tokens | {"total_tokens": sum(tokens.values())}
    return own | {"model": turn.model, "truncated": turn.truncated, "mlflow.chat.tokenUsage": usage}


def _end(span: Any, record: dict[str, Any], ended: float) -> None:
    error = record["error"]
    span.end(record["outputs"], {"error": error} if error else None, "ERROR" if error else "OK", _nanoseconds(ended))


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
