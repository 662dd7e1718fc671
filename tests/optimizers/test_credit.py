import itertools
import re

import dspy
import pytest

import hmaw
from hmaw.evals.blame import findings
from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers import MASGEPA, MASMIPRO
from hmaw.testing import ScriptedLM

ROW = dspy.Example(item="x", colour="red").with_inputs("item")


def run_of(*turns, answer="blue", score=0.0, row=ROW):
    """Each turn is its agent, what it wrote, and the agents that it read."""
    transcript = hmaw.Transcript(
        hmaw.Turn(agent=agent, outputs=said or {}, error=None if said else "?", reads=tuple(f"{x}#1" for x in reads))
        for agent, said, reads in turns
    )
    return Outcome(row, dspy.Prediction(colour=answer), score, transcript=transcript)


RED, BLUE, VAGUE = {"notes": "Not blue: it is Red."}, {"notes": "Hardly red, so blue."}, {"notes": "I am bored."}
WRONG = {"colour": "blue"}


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([("a", BLUE, ""), ("b", BLUE, "a"), ("c", WRONG, "ab")], [("a", "first_wrong")]),
        ([("a", RED, ""), ("b", BLUE, "a"), ("c", WRONG, "ab")], [("b", "overruled"), ("c", "misled")]),
        ([("a", RED, ""), ("c", WRONG, "a")], [("c", "overruled")]),
        ([("a", {"colour": "Red"}, ""), ("b", WRONG, "")], [("a", "outvoted"), ("b", "first_wrong")]),
        ([("a", None, ""), ("c", WRONG, "a")], [("a", "unreadable")]),
        ([("a", VAGUE, ""), ("c", WRONG, "a")], []),
    ],
)
def test_a_failure_is_traced_through_the_transcript(turns, expected):
    assert findings(run_of(*turns), [], ["colour"]) == expected


def test_runs_of_one_row_are_contrasted_where_there_is_no_label():
    row, same = ROW.inputs(), ("a", VAGUE, "")
    failed = run_of(same, ("b", {"notes": "Guess."}, "a"), ("c", WRONG, "b"), row=row)
    better = run_of(same, ("b", {"notes": "Look."}, "a"), ("c", {"colour": "red"}, "b"), answer="red", score=1, row=row)
    assert findings(failed, [failed, better], ["colour"]) == [("b", "diverged")]
    told = run_of(("a", RED, ""), ("c", WRONG, "a"), row=row)
    assert findings(told, [better], ["colour"]) == [("c", "overruled")]


def pipeline(task, culprit, cured_by):
    """The culprit spoils half of the items, until the stage that it is `cured_by` is rewritten."""

    def script(chat):
        item, stage = re.search(r"item \d+", chat.last)[0], re.match(r"You are the (\w+)", chat.system)[1]
        is_cured = "cure" in chat.last or (stage == cured_by and "Try" in chat.system)
        is_spoilt = "black" in chat.last or (stage == culprit and int(item.split()[-1]) % 2)
        colour = "black" if is_spoilt and not is_cured else task.colour(item)
        return colour if stage == "writer" else colour + " cure" * is_cured

    return script


@pytest.mark.parametrize("optimizer", [MASGEPA, MASMIPRO])
def test_rewrites_go_to_the_agent_that_causes_the_failures(optimizer, configure, world):
    task, count = world(""), itertools.count()
    configure(pipeline(task, "planner", None))
    options = {"reflection_model": ScriptedLM(lambda _: f"Try {next(count)}."), "max_calls": 900}
    report = optimizer(**options).compile(hmaw.Sequential("item -> colour", size=6), trainset=task.rows()).report
    assert max(report.credit.keys() - {"writer"}, key=lambda name: report.credit[name].tried) == "planner"
    assert max(report.credit, key=lambda name: report.credit[name].blame) == "planner"
    assert set(report.credit["planner"].findings) == {"overruled"}


def test_a_wrong_guess_is_not_fatal(configure, world):
    task, count = world(""), itertools.count()
    configure(pipeline(task, "verifier", "analyst"))
    optimizer = MASGEPA(reflection_model=ScriptedLM(lambda _: f"Try {next(count)}."), max_calls=2500)
    report = optimizer.compile(hmaw.Sequential("item -> colour", size=6), trainset=task.rows()).report
    assert (report.accepted, report.credit["analyst"].blame, report.credit["analyst"].improved) == (True, 0, 1)


def test_an_agent_that_never_ran_is_reported_and_never_rewritten(configure, world):
    class Idle(hmaw.Single):
        def __init__(self):
            super().__init__("item -> colour")
            self.spare = hmaw.Agent("item -> note", name="spare")

    configure("wrong")
    report = MASGEPA(reflection_model=ScriptedLM("Try.")).compile(Idle(), trainset=world("").rows()).report
    assert (report.never_ran, report.credit["spare"].tried) == (["spare"], 0)
    assert "Never ran: spare." in str(report)
