"""Where many replies could not be read, show one with the likely cause."""

from collections import defaultdict
from collections.abc import Sequence

import dspy

from hmaw._util.text import clip, printable
from hmaw.evals.metrics.grading import answer_of
from hmaw.evals.metrics.labelled import NO_ANSWER
from hmaw.evals.running.outcome import Outcome
from hmaw.models.apis.failures import Refused

MANY = 0.1  # The share of the rows.

_CUT_OFF = "It was cut off at the token limit. Raise --max-tokens, or give --no-thinking."


def likely_cause(failure: Exception) -> str:
    """Say why a run gave no answer, and what to do."""
    if isinstance(failure, dspy.ContextWindowExceededError):
        return "The prompt does not fit. Shorten the inputs, or use a model with a longer context."
    if isinstance(failure, Refused):
        return "The model or its provider declines the task. Reword it, or use another model."
    reason = getattr(failure, "reason", "It is not in the form that was asked for.")
    return f"{reason} Say more in the prompt or --task, or use a stronger model or one that takes a JSON schema."


def is_unread(row: Outcome) -> bool:
    """Whether a row was scored with no answer that the team or its metric could read."""
    return row.score is not None and (row.error is not None or row.feedback.startswith(NO_ANSWER))


def unreadable_text(rows: Sequence[Outcome]) -> str:
    """Describe one unreadable reply and its likely cause, if at least a tenth of the rows had one."""
    kinds = defaultdict(list)
    for row in rows:
        if cause := _cause_in(row):
            kinds[cause.rpartition(". ")[2]].append(row)  # By the remedy.
    count = sum(map(len, kinds.values()))
    if not count or count < MANY * len(rows):
        return ""
    row = max(kinds.values(), key=len)[0]
    shown = printable(row.error or "") or repr(clip(answer_of(row.prediction), 300))
    return (
        f"{count} of {len(rows)} rows had no answer that could be read. One of them:\n"
        f"  {shown}\nLikely cause: {_cause_in(row)}"
    )


def _cause_in(row: Outcome) -> str | None:
    if not (row.cause or row.feedback.startswith(NO_ANSWER)):
        return None
    if any(turn.truncated and (turn.error or turn in row.transcript.final) for turn in row.transcript):
        return _CUT_OFF
    return row.cause or "It states no one answer. Ask in the prompt or --task for a last line such as 'Answer: …'."
