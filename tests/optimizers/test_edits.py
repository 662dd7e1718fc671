"""Reading and screening what a reflector writes."""

import itertools

import dspy
import pytest

import hmaw
from hmaw.members.provenance import Provenance, line_hash
from hmaw.optimizers import APE, MASGEPA, MASMIPRO
from hmaw.optimizers.search.edits import TextEdit, read_reply, unwrapped
from hmaw.optimizers.search.ownership import Ownership
from hmaw.optimizers.search.screening import Screen
from hmaw.teamfile.undoing import Deleted
from hmaw.testing import ScriptedLM

OWN = "Be brief. Say why."
ROW = "Every dock at the library is full, so I cannot return my bike."


@pytest.mark.parametrize(
    "line",
    [
        'Replace: "brief" -> "short"',
        "replace \u201cbrief\u201d with \u201cshort\u201d.",
        "Replace\uff1a\u201cbrief\u201d -> \u201cshort\u201d",
        "Replace: 'brief' => 'short'",
        "- **Replace:** \u00ab brief \u00bb \u2192 \u00ab short \u00bb",
        "1. Replace: \u201ebrief\u201c -> \u201eshort\u201c",
        "Replace: \u300cbrief\u300d\u2192\u300cshort\u300d\u3002",
    ],
)
def test_an_edit_is_read_in_any_quotation_marks(line):
    assert read_reply(f"Be calm.\n{line}", OWN) == ("Be calm.", [TextEdit("brief", "short")])


def test_an_edit_that_names_no_one_passage_is_neither_applied_nor_pasted():
    reply = 'Remove: "Say why."\nRemove: "not there"\nRemove: the rest\nReplace: "." -> "!"'
    assert read_reply(reply, OWN) == ("", [TextEdit("Say why.")])


def test_a_rule_that_opens_as_an_edit_does_is_still_a_rule():
    rule = 'Replace "&" with "and" in every name.'
    assert read_reply(rule, OWN) == (rule, [])


@pytest.mark.parametrize(
    "reply",
    [
        "<new_instructions>\nBe calm.\n</new_instructions>",
        "Here it is:\n<new_instructions>Be calm.</new_instructions>\nGood luck!",
        "<answer>Be calm.</answer>",
        "```text\nBe calm.\n```",
        "**New instructions:**\nBe calm.",
    ],
)
def test_a_reply_is_taken_out_of_its_wrapping(reply):
    assert unwrapped(reply) == "Be calm."


def test_tags_and_fences_within_a_block_stay():
    block = "<rule>One.</rule>\n<rule>Two.</rule>"
    assert unwrapped(block) == block


@pytest.mark.parametrize("optimizer", [MASGEPA, APE])
def test_tags_never_ship(optimizer, configure, world):
    task = world("worker")
    configure(task)
    reflector = ScriptedLM("<new_instructions>Look closely.</new_instructions>")
    better = optimizer(reflection_model=reflector).compile(task.team(depth=2), trainset=task.rows())
    (change,) = better.report.changes.values()
    assert change.instructions_after.endswith("Look closely.")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("{% if a %}x{% endif %} {% if a %}y{% endif %}", "{% if a %}x{% endif %} {% if a %}y"),
        ("Be kind.", "Be kind to {{customer}}."),
        ("Greet {name}.", "Greet {name} in {language}."),
    ],
)
def test_a_change_that_would_break_a_template_is_refused(before, after):
    assert Screen([]).broken_rule(before, after) == "changes a placeholder"


@pytest.mark.parametrize(
    ("block", "kept"),
    [
        ("For {{customer}}:\n- Refuse the refund.\n\nBe calm.", "Be calm."),
        (f"Examples:\n- {ROW}\n    fleet\n- A flat tyre.\n    workshop", "Examples:\n- A flat tyre.\n    workshop"),
        (
            f"Input: {ROW}\nOutput: fleet\nInput: A flat tyre.\nOutput: workshop",
            "Input: A flat tyre.\nOutput: workshop",
        ),
        (
            f"Note: a.\n\nIn:\nTyre\n\nOut:\nA\n\nIn:\n{ROW}\n\nOut:\nB\n\nEnd.",
            "Note: a.\n\nIn:\nTyre\n\nOut:\nA\n\nEnd.",
        ),
        (f"Id:\n1\n\nIn:\n{ROW}\n\nOut:\nB\n\nId:\n2\n\nIn:\nTyre\n\nOut:\nA", "Id:\n2\n\nIn:\nTyre\n\nOut:\nA"),
        ("Be brief.\nBe calm.", "Be calm."),
    ],
)
def test_a_refused_line_takes_with_it_only_the_lines_that_need_it(block, kept):
    assert Screen([ROW]).cleaned("agent", block, OWN) == kept


@pytest.mark.parametrize(
    ("lesson", "is_copy"),
    [
        ('In the case given, "Every dock at the library is full" is for fleet.', True),
        ('If it says "every dock", it is for fleet.', False),
        ('Reply with "we will send a van to empty it".', False),
    ],
)
def test_a_quotation_of_part_of_a_row_is_a_copy(lesson, is_copy):
    assert Screen([ROW]).is_copied(lesson, "Route it.") == is_copy


def test_a_block_may_repeat_a_line_of_the_user_s_without_taking_it():
    own, block = "Answer as:\n```\nlabel\n```", "For example:\n```\nnorth\n```"
    team = hmaw.Single("ticket -> queue")
    team.solver.instructions = own
    ownership = Ownership(team)
    ownership.claim(block)
    assert ownership.split(own) == (own, "")
    assert ownership.split(f"{own}\n\n{block}") == (own, block)


def test_the_lessons_of_an_earlier_release_are_the_block():
    team = hmaw.Single("ticket -> queue")
    team.provenance = Provenance(lessons=frozenset(map(line_hash, ["- One.", "- Two."])))
    assert Ownership(team).split("Mine.\n\n- One.\n- Two.") == ("Mine.", "- One.\n- Two.")


@pytest.mark.parametrize("calls", [240, 600])
def test_nonsense_does_not_ship_beside_a_pool_that_does_all_the_good(configure, calls):
    def copier(chat):
        texts = [message["content"] for message in chat.messages]
        if chat.last.endswith("7"):  # Some failures are always left, for rounds to spend calls on.
            return "none"
        return texts[-2] if len(texts) > 2 and texts[-3].split()[0] == chat.last.split()[0] else "none"

    configure(copier)
    rows = [dspy.Example(text=f"t{n % 30} t{n % 30} n{n}", queue=f"q{n % 30}").with_inputs("text") for n in range(300)]
    count = itertools.count()
    optimizer = MASMIPRO(reflection_model=ScriptedLM(lambda _: f"Blue sky {next(count)}."), max_calls=calls)
    better = optimizer.compile(hmaw.Single("text -> queue"), trainset=rows)
    assert better.solver.pool
    assert "Blue sky" not in better.solver.instructions


def test_a_line_that_the_user_deleted_stays_out():
    screen = Screen([], deleted=Deleted(frozenset([line_hash("- Refuse refunds.")])))
    assert screen.cleaned("agent", "* Refuse refunds.\n* Be kind.", "Route it.") == "* Be kind."
    assert screen.broken_rule("Route it.", "Route it. Refuse refunds.") == "deleted by the user"
