"""The reflector sees what the agent saw, within its own context, whatever the module."""

import base64
import os
import re
import subprocess
import sys

import dspy
import pytest

import hmaw
from hmaw.optimizers import MASGEPA, MASMIPRO
from hmaw.optimizers.search.reflector import CUT_NOTE, TEXT_ONLY_NOTE
from hmaw.testing import Fault, ScriptedLM, UseTool

OVERFLOW = Fault(400, "This model's maximum context length is 4096 tokens.")


def rows_of(text="", count=40):
    return [{"ticket": f"{n} {text}", "queue": "north"} for n in range(count)]


def when_told(chat):
    return "north" if "Look closely" in chat.system else "south"


def reflections(reflector):
    return [chat for chat in reflector.requests if "Case 1" in chat.last]


def on_seeing(words):
    return ScriptedLM(lambda chat: "Look closely." if words in chat.last.partition("Cases:")[2] else "")


def test_the_middle_of_a_long_input_is_seen(configure):
    configure(when_told)
    rows = rows_of("Hello there. " * 400 + "It is urgent. " + "Thank you. " * 400)
    better = MASGEPA(reflection_model=on_seeing("It is urgent.")).compile(hmaw.Single("ticket -> queue"), trainset=rows)
    assert (better.report.accepted, better.report.notes) == (True, ())


def test_the_reflector_is_told_how_rare_a_class_is(configure):
    configure("west")
    rows = [row | {"queue": "North" if place % 10 else "East"} for place, row in enumerate(rows_of(count=400))]
    reflector = ScriptedLM("NO CHANGE")
    MASGEPA(reflection_model=reflector).compile(hmaw.Single("ticket -> queue"), trainset=rows)
    shares = re.search(r"the right queue is North in (\d+)%, East in (\d+)%", reflector.requests[0].last)
    assert list(map(int, shares.groups())) == pytest.approx([90, 10], abs=4)


def test_a_gepa_metric_is_told_the_predictor_and_its_trace(configure):
    def metric(gold, pred, trace=None, pred_name=None, pred_trace=None):
        feedback = f"{pred_name} said {pred_trace[0][2].queue}." if pred_name else "No more to say."
        return dspy.Prediction(score=gold.queue == pred.queue, feedback=feedback)

    configure(when_told)
    team, reflector = hmaw.Single("ticket -> queue"), on_seeing("said")
    assert MASGEPA(metric, reflection_model=reflector).compile(team, trainset=rows_of()).report.accepted
    ((name, _),) = team.named_predictors()
    assert {f"{name} said south." in chat.last for chat in reflections(reflector)} == {True}


def test_evidence_shrinks_to_a_reflector_that_overflows_and_the_report_says_so(configure):
    configure(when_told)
    reflector = ScriptedLM(lambda chat: OVERFLOW if len(chat.text) > 4000 else "Look closely.")
    rows = rows_of("word " * 2000)
    report = MASGEPA(reflection_model=reflector).compile(hmaw.Single("ticket -> queue"), trainset=rows).report
    assert (report.accepted, report.notes) == (True, (CUT_NOTE,))


def test_a_reflector_whose_every_request_overflows_is_an_error(configure):
    configure(when_told)
    reflector = ScriptedLM(OVERFLOW)
    with pytest.raises(hmaw.RunError, match="Name a reflection model with a larger one"):
        MASGEPA(reflection_model=reflector).compile(hmaw.Single("ticket -> queue"), trainset=rows_of())
    assert len(reflector.requests) < 10


class Look(dspy.Signature):
    photo: dspy.Image = dspy.InputField()
    queue: str = dspy.OutputField()


def photos():
    pixels = (base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes([n]) * 30_000).decode() for n in range(40))
    return [
        dspy.Example(photo=dspy.Image(f"data:image/png;base64,{each}"), queue="north").with_inputs("photo")
        for each in pixels
    ]


def parts_of(chat, kind):
    contents = [message["content"] for message in chat.messages]
    parts = [
        part for each in contents for part in (each if isinstance(each, list) else [{"type": "text", "text": each}])
    ]
    return [part[kind] for part in parts if part["type"] == kind]


def test_images_reach_the_reflector_as_images(configure):
    configure(when_told)
    reflector = ScriptedLM("Look closely.")
    assert MASGEPA(reflection_model=reflector).compile(hmaw.Single(Look), trainset=photos()).report.accepted
    assert all(parts_of(chat, "image_url") for chat in reflector.requests)
    assert max(len(text) for chat in reflector.requests for text in parts_of(chat, "text")) < 3000


def test_a_reflector_that_refuses_images_is_shown_text(configure):
    configure(when_told)
    reflector = ScriptedLM(lambda chat: Fault(400, "No images.") if parts_of(chat, "image_url") else "Look closely.")
    report = MASGEPA(reflection_model=reflector).compile(hmaw.Single(Look), trainset=photos()).report
    assert (report.accepted, report.notes) == (True, (TEXT_ONLY_NOTE,))


def test_large_images_are_tried_as_demonstrations(configure):
    configure(lambda chat: "north" if len(chat.messages) > 2 else "south")
    assert MASMIPRO().compile(hmaw.Single(Look), trainset=photos()).solver.demos


def stock(part: str) -> int:
    """How many there are."""
    return 4711


def test_a_tool_s_description_is_learned_from_its_results_and_saved(configure):
    def clerk(chat):
        if not chat.tool_results:
            return UseTool("stock", part="pen")
        return "north" if "in dozens" in str(chat.body.get("tools")) else "south"

    lm = configure(clerk)
    reflector = ScriptedLM(
        lambda chat: "stock: It counts in dozens." if re.search("(?s)Tools:.*4711", chat.last) else ""
    )
    better = MASGEPA(reflection_model=reflector).compile(
        hmaw.Single("ticket -> queue", tools=[stock]), trainset=rows_of()
    )
    assert "+It counts in dozens." in better.report.changes["solver"].diff
    hmaw.save(better, "team.json")
    loaded = hmaw.load("team.json", tools=[stock])
    assert (loaded(ticket="new").queue, stock.__doc__) == ("north", "How many there are.")
    assert "in dozens" in str(lm.requests[-1].body["tools"])


def plain_when_told(chat):
    return f"<queue>{when_told(chat)}</queue>"


class Nested(dspy.Module):
    def __init__(self):
        self.grid = [[dspy.Predict("ticket -> queue")]]
        self.spare = dspy.Predict("ticket -> queue")

    def forward(self, ticket):
        return self.grid[0][0](ticket=ticket)


def reward(inputs, prediction):
    return 1.0


@pytest.mark.parametrize(
    "build",
    [
        lambda: dspy.BestOfN(dspy.Predict("ticket -> queue"), 2, reward, 1.0),
        lambda: dspy.Refine(dspy.Predict("ticket -> queue"), 2, reward, 1.0),
        Nested,
    ],
    ids=["BestOfN", "Refine", "nested"],
)
def test_a_predictor_is_found_inside_wrappers_and_containers(configure, build):
    configure(plain_when_told)
    rows = [dspy.Example(row).with_inputs("ticket") for row in rows_of()]
    better = MASGEPA(reflection_model=ScriptedLM("Look closely.")).compile(build(), trainset=rows)
    assert (better.report.verdict, better(ticket="new").queue) == ("confirmed", "north")
    assert len(better.report.changes) == 1  # The spare has the same prompt, but never ran.


def test_each_turn_of_react_is_shown_with_the_history_that_it_had(configure):
    def script(chat):
        name, arguments = ("submit", {"queue": "south"}) if "4711" in chat.text else ("stock", {"part": "pen"})
        return {"next_thought": "So.", "tool_calls": {"tool_calls": [{"name": name, "args": arguments}]}}

    configure(script, native_tools=False)
    reflector = ScriptedLM("")
    rows = [dspy.Example(row).with_inputs("ticket") for row in rows_of(count=12)]
    with dspy.context(adapter=dspy.JSONAdapter()):
        MASGEPA(reflection_model=reflector, patience=1).compile(dspy.ReAct("ticket -> queue", [stock]), trainset=rows)
    case = reflector.requests[-1].last.partition("Case 1")[2]
    first_turn, _, later = case.partition("react wrote")
    assert ("4711" in first_turn, "4711" in later) == (False, True)


def test_an_example_has_a_place_for_what_a_teammate_would_have_written(configure):
    configure(when_told)
    reflector = ScriptedLM("Look closely.")
    MASGEPA(reflection_model=reflector).compile(hmaw.Hierarchy("ticket -> queue", depth=2), trainset=rows_of())
    request = next(chat.last for chat in reflector.requests if chat.last.startswith("Agent:\nworker"))
    assert re.search(r"Guidance:\n\(as in the cases\)\n\nTicket:\n\d+ ?\n\nYour reply:\nnorth", request)


def test_every_process_chooses_the_same_examples_so_that_a_run_can_resume(shared):
    program = """import json, sys
from hmaw.optimizers.proposers.examples import Solved, covering
rows = [json.loads(line) for line in open(sys.argv[1], encoding="utf-8")]
examples = [Solved(place, {"request": row["request"]}, {"call": row["call"]}) for place, row in enumerate(rows)]
print([each.row for each in covering(examples, 150)])"""
    command = [sys.executable, "-c", program, shared("hwu64_calls/train.jsonl")]
    outputs = {subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "123"}
    assert len(outputs) == 1
