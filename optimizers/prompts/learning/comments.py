"""Lessons from what people said of logged replies, which cost no rollout to find."""

from itertools import islice

import dspy

from hmaw.evals.ratings import LOGGED, comment_of, feedback_on
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.prompts.components.base import Edit
from hmaw.optimizers.prompts.components.instructions import edits_in, screened
from hmaw.optimizers.prompts.reflection import evidence
from hmaw.optimizers.prompts.reflection.reflector import Case, Request
from hmaw.optimizers.prompts.search import Search

COMMENTS_READ = 3  # In one request.
MOST_COMMENTS = 60
RUNS_PER_COMMENT = 6  # The budget that each one needs, so that testing their lessons leaves most of it.


class ReadComments(dspy.Signature):
    """You improve the instructions of an agent. Each case shows what it was asked, what it replied, and what a person
    said of that reply. Work out what these people want from it in general.

    Write that as short rules that will hold on new cases, one rule to a line. Say when the rule applies and what to do
    then. A comment is one person's opinion, so write no rule that goes against the current instructions. Your lines are
    added to those, so do not repeat them, and do not quote the cases."""

    agent: str = dspy.InputField()
    current_instructions: str = dspy.InputField()
    cases: str = dspy.InputField()
    new_instructions: str = dspy.OutputField(desc='a few lines, each a new rule that begins "If"')


def read_comments(search: Search, group: Group) -> list[Edit]:
    """Additions to the instructions of a group that answers. Each must then help on a row that was commented on."""
    commented = (row for row in search.learnable if LOGGED in row and comment_of(row))
    rows = tuple(islice(commented, min(MOST_COMMENTS, search.runs_left // RUNS_PER_COMMENT)))
    name, parent = group[0], search.best.candidate
    known = evidence.identity(search, parent, name)
    batches = [rows[start : start + COMMENTS_READ] for start in range(0, len(rows), COMMENTS_READ)]
    requests = [
        Request(ReadComments, name, {**known, "cases": evidence.numbered([_case(search, row) for row in batch])})
        for batch in batches
    ]
    replies = zip(search.reflector.ask(requests) if requests else [], batches, strict=True)
    lessons = [(edit, batch) for reply, batch in replies for edit in edits_in(search, parent, name, reply)]
    return screened(search, parent, group, [(edit, batch) for edit, batch in lessons if not edit.old])


def _case(search: Search, row: dspy.Example) -> Case:
    asked = evidence.example(search, row, {})
    return Case(f"{asked.text}\n{feedback_on(row)}", asked.attachments)
