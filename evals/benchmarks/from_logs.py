"""Turn logged conversations into rows, each of which asks for one of the assistant's replies again."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import dspy

from hmaw._util.text import to_text
from hmaw.chat.conversation import Conversation, calls_in, reply_text
from hmaw.chat.formats import ChatMessage
from hmaw.chat.lines import SYSTEM_ROLES, system_text
from hmaw.errors import InputError, check_choice
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.columns import field_name
from hmaw.evals.data.logs import Log, read_logs
from hmaw.evals.data.traces import is_traces
from hmaw.evals.metrics import Metric, Preference, Rubric
from hmaw.evals.metrics.judged import AGREES, policy_task
from hmaw.evals.rows.cells import is_blank, structured
from hmaw.evals.rows.examples import Row
from hmaw.evals.rows.odd_rows import counting, leave_out, note_left_out
from hmaw.evals.rows.ratings import COMMENT, EXPECTED, LOGGED, NEUTRAL, RATING, as_ratings, is_excluded
from hmaw.prompting.templates import values_behind
from hmaw.teams.assistant import Assistant

TURNS = ("each", "last")
_ASKERS = ("user", "tool")
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


class Conversations(NamedTuple):
    """What `load_conversations` read.

    Attributes:
        rows: Each has `messages`, any placeholders, `logged_reply`, `expected`, `rating` and `comment`.
        seed: The assistant that the rows were read for.
        metric: What the rows are scored by, unless another is named.
        task: What to tell any other judge of the assistant's system prompt.
    """

    rows: list[dspy.Example]
    seed: Assistant
    metric: Metric
    task: str


def load_conversations(
    source: Any,
    assistant: Assistant | None = None,
    *,
    turns: str | None = None,
    metric: Metric | None = None,
    group: str | None = None,
    part: str | None = None,
    encoding: str | None = None,
) -> Conversations:
    """Read logged conversations. A conversation's rows form one group, and no row shows a team the reply to it.

    Args:
        source: Anything that `load` reads, with a column of `messages`; or "traces:/EXPERIMENT".
        assistant: Its system prompt replaces the logged one. Its placeholders are filled from columns of their
            names, or else from the logged system message. The default has the system message that all the logs share.
        turns: "each" gives a row for each of the assistant's turns, and "last" for its last. The default is "each", but
            "last" for traces, where each turn has a trace of its own.
        metric: The default has a judge compare a reply with the logged one. For a metric that needs a label, the
            logged reply is the label, and replies that people rated as bad are left out.
        group: A column whose value marks conversations that belong together, such as a customer's id.
        part: As for `load`.
        encoding: As for `load`.
    """
    turns = turns or ("last" if is_traces(source) else "each")
    check_choice("turns", turns, TURNS)
    if not isinstance(assistant, Assistant | None):
        raise InputError(f"assistant must be an hmaw.Assistant; got {type(assistant).__name__}.")
    with counting() as left_out:
        logs = read_logs(source, group, part, encoding)
        assistant = assistant or Assistant(shared_system(logs))
        rows = _rows(logs, assistant, turns)
    task = policy_task(assistant.system_prompt)
    metric = metric or Preference(baseline=EXPECTED, task=task)
    if not isinstance(metric, Preference | Rubric) or metric.judge == AGREES:
        rows = _labelled(rows)
    note_left_out(rows, left_out.total)
    return Conversations(Benchmark(rows, assistant.signature, metric).rows, assistant, metric, task)


def shared_system(logs: Iterable[Log]) -> str:
    """Return the system message that all the logs share, or "" if they differ."""
    texts = set()
    for log in logs:
        if log.is_served:
            raise InputError(
                "A served team's traces do not hold its system prompt. Name that team, as --team or assistant=."
            )
        texts.add(system_text(log.messages))
    if len(texts) > 1:
        warnings.warn(
            f"The conversations have {len(texts)} different system messages, so each keeps its own. "
            "If one template made them, give it with --system-prompt and --template.",
            stacklevel=3,
        )
    return texts.pop() if len(texts) == 1 else ""


def last_request(log: Log, assistant: Assistant, tools: list[ChatMessage]) -> dict[str, Any]:
    """Return the inputs that ask for a reply to a log's last user or tool message."""
    messages = _replayed(log, assistant)
    ends = [place for place, each in enumerate(messages, 1) if each["role"] in _ASKERS]
    if not ends:
        raise InputError("It has no message to reply to.")
    return {"messages": _conversation(log, messages[: ends[-1]], tools), **_placeholder_values(log, assistant)}


def _rows(logs: list[Log], assistant: Assistant, turns: str) -> list[dspy.Example]:
    inferred = inferred_tools(logs)
    rows: list[dspy.Example] = []
    faults, rewards = [], []
    for log in logs:
        try:
            own = list(_rows_of(log, assistant, turns, inferred))
        except InputError as error:
            faults.append(f"Conversation {log.number}: {error}")
        else:
            rows += own
            rewards += [log.reward] * len(own)
    leave_out(faults, len(logs) - len(faults))
    for row, rating, reward in zip(rows, as_ratings([row[RATING] for row in rows]), rewards, strict=True):
        row[RATING] = reward if rating is None else rating
    return rows


def _rows_of(log: Log, assistant: Assistant, turns: str, tools: list[ChatMessage]) -> Iterator[dspy.Example]:
    values, messages = _placeholder_values(log, assistant), _replayed(log, assistant)
    places = [
        place
        for place, each in enumerate(messages)
        if each["role"] == "assistant" and place and messages[place - 1]["role"] in _ASKERS
    ]
    if not places:
        raise InputError("It has no reply from the assistant.")
    whole = _conversation(log, messages[: places[-1]], tools)
    places = [place for place in places if not is_excluded(messages[place]) or messages[place].get(EXPECTED)]
    places = places if turns == "each" else places[-1:]
    for place, opening in zip(places, whole.openings(places), strict=True):
        reply = messages[place]
        fields = {
            LOGGED: reply_text(reply),
            EXPECTED: reply_text(reply) if is_blank(reply.get(EXPECTED)) else to_text(reply[EXPECTED]),
            RATING: reply.get(RATING),
            COMMENT: "" if is_blank(reply.get(COMMENT)) else to_text(reply[COMMENT]),
        }
        inputs = {"messages": opening, **values}
        example = dspy.Example(fields | inputs).with_inputs(*inputs)
        yield Row.of(example, _label=None, _number=log.number, _group=log.group, _id=f"{log.number}.{place}")


def _replayed(log: Log, assistant: Assistant) -> list[ChatMessage]:
    """Return a log's messages, without the system messages that the assistant's own prompt replaces."""
    is_replaced = assistant.system_prompt and not log.is_served
    return [each for each in log.messages if not (is_replaced and each["role"] in SYSTEM_ROLES)]


def _conversation(log: Log, messages: list[ChatMessage], inferred: list[ChatMessage]) -> Conversation:
    return Conversation.of(messages, structured(log.columns.get("tools")) or inferred)


def _placeholder_values(log: Log, assistant: Assistant) -> dict[str, str]:
    names = [name for name in assistant.signature.input_fields if name != "messages"]
    values = values_behind(system_text(log.messages), assistant.system_prompt) or {} if names else {}
    values |= {name: to_text(cell) for name in names if (cell := log.columns.get(field_name(name))) is not None}
    if missing := [name for name in names if name not in values]:
        raise InputError(f"It has no column {missing[0]}, and its system message was not made from this template.")
    return {name: values[name] for name in names}


def inferred_tools(logs: Iterable[Log]) -> list[ChatMessage]:
    """Infer definitions, from their calls, of the tools that the logs call but do not define."""
    tools: dict[str, dict[str, Any]] = {}
    for message in (message for log in logs if not log.columns.get("tools") for message in log.messages):
        try:
            calls = calls_in(message)
        except InputError:
            continue  # Its conversation will be left out, with a warning.
        for call in calls:
            arguments = {name: _schema_of(value) for name, value in call.arguments.items()}
            tools[call.name] = arguments | tools.get(call.name, {})
    if tools:
        warnings.warn(
            f"The conversations call {len(tools)} tool(s) that they do not define, so the team is told only the names "
            "and the arguments that were used. Add the definitions as a column named tools.",
            stacklevel=4,
        )
    return [
        {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": arguments}}}
        for name, arguments in sorted(tools.items())
    ]


def _schema_of(value: Any) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": _JSON_TYPES.get(type(value), "string")}
    if isinstance(value, list):
        schema["items"] = _schema_of(value[0] if value else "")
    elif isinstance(value, dict):
        schema["properties"] = {name: _schema_of(each) for name, each in value.items()}
    return schema


def _labelled(rows: list[dspy.Example]) -> list[dspy.Example]:
    def is_bad(row: dspy.Example) -> bool:
        return row[RATING] is not None and row[RATING] < NEUTRAL and row[EXPECTED] == row[LOGGED]

    kept = [Row.of(row, _label=EXPECTED) for row in rows if not is_bad(row)]
    if len(kept) < len(rows):
        warnings.warn(f"Left out {len(rows) - len(kept)} replies that were rated as bad.", stacklevel=3)
    return kept
