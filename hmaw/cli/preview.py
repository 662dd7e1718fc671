"""Show how the first row was read, and the first request, before anything is spent."""

from collections.abc import Sequence
from typing import Any

import dspy

from hmaw._util.progress import say
from hmaw._util.text import clip, to_text
from hmaw.answers.values import is_collection
from hmaw.cli import display
from hmaw.evals.metrics.labelled import json_match, metric_for
from hmaw.evals.rows.customer import customer_of
from hmaw.evals.rows.examples import Unordered, accepted_answers, inputs_for, labels_for, number_of
from hmaw.evals.rows.odd_rows import left_out_beside, note_left_out
from hmaw.evals.rows.workspace import run_with_tools
from hmaw.evals.running.checks import checked_rows, mark_checked
from hmaw.models.gated import through, with_gated_models
from hmaw.models.limits.gate import Gate
from hmaw.models.limits.interception import chat_body, first_request
from hmaw.team import Team

WIDTH = 160  # Of a value in the first row.


def checked(team: Team, rows: Sequence[dspy.Example]) -> list[dspy.Example]:
    """Return the rows that can be scored. Warn of what looks wrong, and show how the first row was read."""
    metric = metric_for(rows)
    total = len(rows) + left_out_beside(rows)
    rows = mark_checked(checked_rows(team.signature, rows, metric, try_own_metric=True))
    note_left_out(rows, total - len(rows))
    row = min(rows, key=lambda each: number_of(each) or 0)
    lines = [inputs_text(team, row)]
    for name, label in labels_for(team.signature.output_fields, row).items():
        is_whole = metric is json_match or is_collection(team.signature.output_fields[name].annotation)
        accepted = [label] if is_whole else accepted_answers(label)
        remark = ", in any order" if isinstance(label, Unordered) else " or …" if accepted[5:] else ""
        lines.append(f"  label {name}: {' or '.join(map(_brief, accepted[:5]))}{remark}")
    if customer := customer_of(row):
        lines.append(f"  customer: {_brief(customer)}")
    if group := vars(row).get("_group"):
        lines.append(f"  group: {_brief(group)}")
    lines.append(f"  metric: {getattr(metric, '__name__', type(metric).__name__)}")
    say("\n".join(lines))
    return rows


def inputs_text(team: Team, row: dspy.Example) -> str:
    heading = f"Row {number_of(row)} is read as:" if number_of(row) else "The first row is read as:"
    return "\n".join([heading, *(f"  input {name}: {_brief(value)}" for name, value in inputs_for(team, row).items())])


def _first_request(team: Team, row: dspy.Example) -> dict[str, Any] | None:
    """Return the body of the team's first request, or None if that cannot be known without sending one."""
    if not team.runs_here:
        return None
    with through(Gate(concurrency=1)):
        request = first_request(lambda: run_with_tools(with_gated_models(team), inputs_for(team, row), row))
    return request and chat_body(request)


def print_dry_run(team: Team, row: dspy.Example, facts: dict[str, Any], as_json: bool) -> None:
    """Print the team's first request for `row`. As JSON, it follows `facts`."""
    request = _first_request(team, row)
    if as_json:
        display.print_json(facts | {"request": request})
    else:
        _print_request(request)


def _print_request(body: dict[str, Any] | None) -> None:
    if body is None:
        display.print_text("This team's first request cannot be shown without running it.\n")
        return
    sections = [f"The first request, to {body['model']}:"]
    for message in body["messages"]:
        parts = message["content"] if isinstance(message["content"], list) else [{"text": message["content"] or ""}]
        parts += message.get("tool_calls", ())
        texts = [part["text"] if "text" in part else f"({clip(to_text(part), WIDTH)})" for part in parts]
        sections.append("\n".join([f"[{message['role']}]", *texts]))
    settings = {name: value for name, value in body.items() if name not in ("model", "messages")}
    if settings:
        sections.append(f"[settings]\n{to_text(settings)}")
    display.print_text("\n\n".join(sections) + "\n")


def _brief(value: Any) -> str:
    text = repr(value) if isinstance(value, dspy.Type | dspy.History) else to_text(value)
    return clip(" ".join(text.split()), WIDTH)
