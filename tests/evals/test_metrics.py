import dspy
import pytest

import hmaw
from hmaw.evals.metrics import choice, contains, f1, json_match, number

OPTIONS = {"A": "Aspirin", "B": "Vitamin C", "C": "A rest"}


def grade(metric, label, answer, **fields):
    return metric(dspy.Example(question="?", answer=label, **fields), dspy.Prediction(answer=answer))


@pytest.mark.parametrize(
    ("metric", "label", "right", "wrong"),
    [
        (contains, "Paris", ["It is **paris**, I think."], ["A Parisian", ""]),
        (contains, "1", ["Just 1.", "(1)"], ["10", "1.5", "0.1", "1,000"]),
        (contains, "北京", ["首都是北京。"], ["北方的京剧"]),
        (number, "1,200", ["1200.0", "She has $1,200.", 1200, r"\boxed{1{,}200}"], ["120", "-1200", "1,2000", "none"]),
        (number, "18", ["#### 18\nThat is 2 more.", "Answer: 9 * 2 = 18", "So:\n**18**"], ["Answer: 18 or 19"]),
        (number, "18", ["The answer is 18 eggs in 3 days.", "9 each.\nSo 18 in all."], ["9 each.\nSo 9 * 2 = 18 and"]),
        (number, -0.5, ["-1/2", "\u22120.5", "-.5", "-5e-1"], ["1-0.5", "1/0", "9" * 5000]),
        (choice, "B", ["b", "(B)", "B: Vitamin C", "**B**.", "Not A.\nThe answer is B because", "vitamin c"], ["C"]),
        (choice, "A", ["A", "Option A)", r"\boxed{\text{A}}"], ["A rest", "A patient needs B", "A or B", "A, B", ""]),
        (choice, "Vitamin C", ["B", "Answer: vitamin C."], ["C", "Vitamin"]),
        (json_match, '{"a": 1, "b": [true]}', ['Here:\n```json\n{"b":[true],"a":1.0}\n```'], ['{"a": 1, "b": [1]}']),
        (json_match, {"a": "x"}, [{"a": "x"}, 'It is {"a": "x"}.'], ['{"a": "X"}', '{"a": "x"', "[" * 100_000]),
    ],
)
def test_right_and_wrong(metric, label, right, wrong):
    assert [answer for answer in right + wrong if grade(metric, label, answer, options=OPTIONS).score] == right


def test_f1_gives_part_marks_and_says_what_was_right():
    verdict = grade(f1, "The Eiffel Tower", "tower of Pisa")
    assert (verdict.score, verdict.feedback) == (0.4, "Partly right: the right answer is The Eiffel Tower.")
    assert [grade(f1, label, answer).score for label, answer in [("北京", "北方"), ("A", "a"), ("x", "")]] == [
        0.5,
        1,
        0,
    ]


@pytest.mark.parametrize(("metric", "label"), [(number, "1,5"), (number, "about 3"), (json_match, "{oops}")])
def test_a_label_that_the_metric_cannot_read_is_refused(metric, label):
    with pytest.raises(hmaw.InputError, match="The label"):
        grade(metric, label, label)
