import json
from pathlib import Path

import dspy
import pytest

from hmaw.evals.metrics import fields, set_f1


def graded(metric, answer, label):
    verdict = metric(dspy.Example(q="?", a=label).with_inputs("q"), dspy.Prediction(a=answer))
    return pytest.approx(verdict.score), verdict.feedback


@pytest.mark.parametrize(
    ("answer", "label", "score", "feedback"),
    [
        (["B", "a"], ["a", "b"], 1, "Right."),
        ("a, c", '["a", "b"]', 0.5, "Partly right: a lacks b, and should not hold c."),
        ([], [], 1, "Right."),
        ([], ["x"], 0, "Wrong: a lacks x."),
    ],
)
def test_set_f1(answer, label, score, feedback):
    assert graded(set_f1, answer, label) == (score, feedback)


@pytest.mark.parametrize(
    ("answer", "label", "score", "feedback"),
    [
        ({"n": 2.0, "x": None}, {"n": 2, "x": None}, 1, "Right."),
        ({"to": {"city": "Oslo", "zip": ""}}, {"to": {"city": "oslo", "zip": "01"}}, 0.5, "a.to.zip is missing"),
        ('```json\n{"n": 1, "more": 3}\n```', '{"n": 1}', 0.5, "a.more should be left out or null."),
        ({"tags": ["x"]}, {"tags": ["x", "y"]}, 2 / 3, "a.tags lacks y."),
        ([{"n": 2, "m": 0}, {"n": 1, "m": 1}], [{"n": 1, "m": 1}, {"n": 2, "m": 2}], 0.75, "a should be"),
        ([{}, 3], [{"n": 1}], 0, "a should be"),
        ("No idea.", {"n": 1}, 0, "a.n is missing: it should be 1."),
        ("No idea.", {}, 0, "a should be left out or null."),
        ({"n": 2}, {"n": 1}, 0, "a.n is wrong"),
    ],
)
def test_fields(answer, label, score, feedback):
    found = graded(fields, answer, label)
    assert (found[0], feedback in found[1]) == (score, True)


def test_the_command_tells_the_team_the_keys_and_reports_each_field(run, configure):
    rows = [{"text": f"Table for {n} in Oslo", "slots": {"size": str(n), "city": "Oslo"}} for n in range(12)]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    lm = configure({"slots": {"city": "oslo", "size": "3"}})
    flags = "--label", "slots", "--metric", "fields", "--team", "single", "--no-track", "--json", "--report", "r.html"
    report = run("eval", "rows.jsonl", *flags).json()
    assert "keys that apply: city, size" in lm.requests[-1].system
    assert (report["score"], report["fields"]) == (13 / 24, {"slots.city": 1, "slots.size": 1 / 12})
    assert "Each field" in Path("r.html").read_text()
