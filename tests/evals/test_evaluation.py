import time

import dspy
import pytest

import hmaw
from hmaw.evals import compare, evaluate, exact_match
from hmaw.testing import Fault, ScriptedLM

QA = "question -> answer"


def rows(count=10):
    return [dspy.Example(question=str(number), answer="yes").with_inputs("question") for number in range(count)]


def single(script, signature=QA, **settings):
    return hmaw.Single(signature, model=ScriptedLM(script, **settings))


def test_score_interval_and_usage():
    report = evaluate(single(lambda chat: "Yes." if int(chat.last) < 7 else "no", price=0.01), rows())
    assert (report.score, report.n, report.errors) == (0.7, 10, 0)
    assert report.ci == pytest.approx((0.3968, 0.8922), abs=1e-4)
    assert (report.usage.calls, report.usage.output_tokens, report.usage.cost) == (10, 10, pytest.approx(0.1))
    assert [row.score for row in report.rows] == [1] * 7 + [0] * 3
    assert str(report).startswith("70.0% (39.7 to 89.2) on 10 rows; 10 calls")


def test_no_agent_sees_the_label_even_under_other_field_names(configure):
    lm = configure("secret")
    data = [dspy.Example(text="hello", category="secret").with_inputs("text")]
    assert evaluate(hmaw.Single(QA), data).score == 1
    assert lm.requests[0].last == "hello"
    assert "secret" not in lm.requests[0].text


def test_concurrency_bounds_requests():
    team = single("yes", latency=0.03)
    evaluate(team, rows(20), concurrency=4)
    assert 1 < team.solver.model.peak_concurrency <= 4


@pytest.mark.parametrize(("concurrency", "peak"), [(4, 4), (16, 8)])
def test_both_sides_of_a_comparison_take_a_row_at_once_if_slots_are_free(configure, concurrency, peak):
    lm, other = configure("yes", latency=0.2), hmaw.Single(QA)
    other.solver.instructions = "Think."
    hmaw.evals.compare(hmaw.Single(QA), other, rows(4), concurrency=concurrency)
    assert lm.peak_concurrency == peak


def test_an_outage_is_not_a_wrong_answer_but_an_unreadable_reply_is():
    report = evaluate(single(lambda chat: {"0": Fault(503), "1": ""}.get(chat.last, "yes")), rows())
    assert (report.n, report.errors, report.unreadable, report.score) == (9, 1, 1, 8 / 9)
    assert (report.rows[0].prediction, report.rows[0].score) == (None, None)
    assert "LMServerError" in report.rows[0].transcript[0].error


@pytest.mark.parametrize(("fault", "error", "most"), [(401, dspy.LMAuthError, 2), (500, dspy.LMServerError, 16)])
def test_a_dead_model_stops_the_run_early(fault, error, most):
    def dead(chat):
        # The run stops once its first three rows are lost. A later row must not overtake them and let another begin.
        time.sleep(0.5 if int(chat.last) >= 3 else 0)
        return Fault(fault)

    team = single(dead, num_retries=3)
    with pytest.raises(error):
        evaluate(team, rows(500), concurrency=2)
    assert len(team.solver.model.requests) <= most


def test_a_spent_budget_ends_in_a_report_on_the_finished_rows(configure):
    lm = configure("yes", latency=0.01)
    report = evaluate(hmaw.Hierarchy(QA), rows(), max_calls=10)
    assert report.stop_reason == "budget"
    assert 1 <= report.n <= 3
    assert len(lm.requests) == report.usage.calls <= 10


def test_a_comparison_is_paired_on_the_rows_that_both_finished():
    better = single(lambda chat: Fault(500) if chat.last == "0" else "yes")
    worse = single(lambda chat: "yes" if int(chat.last) < 4 else "no")
    report = compare(better, worse, rows())
    assert (report.n, report.errors, report.team.score, report.against.score) == (9, 1, 1, 3 / 9)
    assert (report.gain, report.p_value) == pytest.approx((6 / 9, 1 / 64))
    assert 0 < report.gain_ci[0] < report.gain < report.gain_ci[1]


@pytest.mark.parametrize(
    ("metric", "score", "feedback"),
    [
        (lambda example, prediction: True, 1, ""),
        (lambda example, prediction, trace=None: 0.25, 0.25, ""),
        (lambda gold, pred, trace, pred_name, pred_trace: dspy.Prediction(score=0.0, feedback="Off."), 0, "Off."),
        (lambda example, prediction: {"score": 0.5, "feedback": "Half."}, 0.5, "Half."),
    ],
)
def test_metrics_follow_dspy_s_conventions(metric, score, feedback):
    report = evaluate(single("yes"), rows(2), metric)
    assert (report.score, report.rows[0].feedback) == (score, feedback)


@pytest.mark.parametrize(
    ("metric", "error", "message"),
    [
        (lambda example, prediction: 1 / 0, hmaw.RunError, "metric failed on the row '0': ZeroDivisionError"),
        (lambda example, prediction: "good", hmaw.InputError, "must return a bool"),
        (lambda example, prediction: float("nan"), hmaw.InputError, "finite number"),
    ],
)
def test_a_broken_metric_stops_the_run(metric, error, message):
    with pytest.raises(error, match=message):
        evaluate(single("yes"), rows(1), metric)


def test_a_metric_s_own_model_is_outside_the_budget():
    judge = single("yes")
    report = evaluate(single("no"), rows(3), lambda example, _: judge(question="?").answer == "yes", max_calls=3)
    assert (report.score, report.n, report.usage.calls) == (1, 3, 3)


def test_a_plain_dspy_module_with_its_own_model_is_gated():
    program, lm = dspy.Predict(QA), ScriptedLM("<answer>\nyes\n</answer>")
    program.set_lm(lm)
    report = evaluate(program, rows(), max_calls=4)
    assert (report.score, report.usage.calls, len(lm.requests)) == (1, 4, 4)
    assert program.lm is lm


def test_a_mismatch_is_refused_before_any_call():
    team = single("yes", "question, context -> answer")
    with pytest.raises(hmaw.InputError, match="reads question, context, but the data's inputs are question"):
        evaluate(team, rows())
    assert team.solver.model.requests == []


@pytest.mark.parametrize(
    ("answer", "label", "score"),
    [
        (' "New  York". ', "new york", 1),
        (18.0, "18", 1),
        (True, "TRUE", 1),
        (["a"], '["a"]', 1),
        ("7", "007", 0),
        ("-5", "5", 0),
        ("C", "C++", 0),
        ("A", "A*", 0),
        ("**yes**", "yes", 1),
        ("not yes", "yes", 0),
    ],
)
def test_exact_match(answer, label, score):
    assert exact_match(dspy.Example(answer=label), dspy.Prediction(answer=answer)).score == score


def test_a_spent_budget_scores_a_fair_sample_of_a_sorted_file():
    report = evaluate(single(lambda chat: "yes" if int(chat.last) < 30 else "no"), rows(100), max_calls=30)
    numbers = [int(row.example.question) for row in report.rows]
    assert report.ci[0] < 0.3 < report.ci[1]
    assert numbers == sorted(numbers)


def test_scattered_refusals_that_come_back_first_are_no_outage():
    team = single(lambda chat: Fault(400) if chat.last in ("1", "4", "6") else time.sleep(0.1) or "yes")
    assert evaluate(team, rows(16)).errors == 3


def test_a_comparison_stops_when_one_side_is_dead():
    alive = single("yes")
    with pytest.raises(dspy.LMServerError):
        compare(alive, single(Fault(500)), rows(200), concurrency=1)
    assert len(alive.solver.model.requests) == 3


def test_a_spare_field_is_not_taken_for_the_label():
    with pytest.raises(hmaw.InputError, match="which field is the label"):
        evaluate(single("x"), [dspy.Example(id=7, question="q", gold="x").with_inputs("question")])


def test_a_gain_on_another_scale_is_not_shown_as_points_for_the_unseen_rows():
    team, data = single("yes"), rows()
    next(iter(team.agents.values())).predict.demos = [data[0]]
    with pytest.warns(UserWarning, match="learned from 1"):
        report = compare(team, single("no"), data, lambda row, said: 5 * (said.answer == row.answer))
    assert "On the other 9: +5 (" in str(report)
