"""A judge that people's ratings tune, check and correct."""

import csv
import random

import dspy
import pytest

import hmaw
from hmaw.evals import compare, evaluate, load, load_conversations
from hmaw.evals.analysis.judge_check import corrected
from hmaw.evals.metrics import Rubric
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.evals.running.outcome import Outcome
from hmaw.judge import Judge, RubricJudge
from hmaw.members.provenance import JudgeCheck, Rated
from hmaw.optimizers import tune_judge
from hmaw.testing import LoopbackServer, ScriptedLM


def records(count=80):
    """People like an apology. `number` in a reply stands for what else a judge may be swayed by."""

    def record(number):
        reply = f"{'Sorry' if number % 2 else 'No'}, number {number}."
        messages = [{"role": "user", "content": f"Case {number}"}, {"role": "assistant", "content": reply}]
        return {
            "system": "Keep to the policy.",
            "messages": messages,
            "rating": number % 2,
            "comment": "Manners count.",
        }

    return list(map(record, range(count)))


def grade(is_good):
    return {"reason": "So.", "grade": 5 if is_good else 1}


def teachable(chat):
    if "new_instructions" in chat.system:
        return "If it apologises, it is good." if "Manners count" in chat.last else "Try harder."
    return grade("Sorry" in chat.last or "apologises" not in chat.system)


def test_a_judge_is_tuned_on_some_ratings_and_measured_on_others(configure):
    lm, logs = configure(teachable), load_conversations(records())
    result = tune_judge(RubricJudge("It helps."), logs.rows, task=logs.task, max_calls=500)
    assert (result.report.accepted, result.after.score, result.usage.calls) == (True, 1, len(lm.requests))
    assert 0.3 < result.before.score < 0.7
    assert result.after.ci[0] < 1
    judged = [chat for chat in lm.requests if "new_instructions" not in chat.system]
    assert all("Keep to the policy." in chat.last and "Manners" not in chat.text for chat in judged)
    studied = "".join(chat.last for chat in lm.requests if chat not in judged)
    assert not any(row.example.answer in studied for row in result.after.rows)

    hmaw.save(result.judge, "judge.json")
    judge, polite = hmaw.load("judge.json"), hmaw.Assistant("", model=ScriptedLM("Sorry."))
    fresh = [row.without("rating") for row in logs.rows[:10]]
    assert f"agrees with 100% ({100 * result.after.ci[0]:.0f} to 100)" in str(evaluate(polite, fresh, Rubric(judge)))
    judge.judge.instructions = "Anything goes."
    assert evaluate(polite, fresh, Rubric(judge)).notes == ()


def test_rated_rows_correct_a_lenient_judge(configure):
    """It passes every apology, and half of the other replies. The team apologises in one reply of five."""

    def lenient(chat):
        return grade("Sorry" in chat.last or int(chat.last.split()[-1].strip(".")) // 2 % 2)

    def reply(chat):
        number = int(chat.last.split()[-1])
        return f"{'No' if number % 5 else 'Sorry'}, number {number}."

    configure(reply)
    logs = load_conversations(records(200))
    report = evaluate(logs.seed, logs.rows, Rubric(RubricJudge("It helps.", ScriptedLM(lenient))))
    assert (report.score, report.corrected[0], report.usage.calls) == (0.6, pytest.approx(0.2), 600)
    assert "Corrected by those ratings, the score is 20.0%" in report.to_html()

    blind = evaluate(logs.seed, logs.rows[:40], Rubric(RubricJudge("It helps.", ScriptedLM(grade(True)))))
    assert blind.corrected is None
    assert "do not show that it tells good answers from bad" in str(blind)


def test_the_corrected_interval_holds_the_true_share():
    rng, held, rows = random.Random(0), [], [dspy.Example(text=str(n)) for n in range(100)]

    def judged(is_good):
        return float(rng.random() < (0.9 if is_good else 0.3))

    for _ in range(150):
        check = JudgeCheck("", tuple(Rated(n, judged(n % 2), n % 2) for n in range(60)))
        report = Evaluation.of([Outcome(row, None, judged(rng.random() < 0.4)) for row in rows])
        if found := corrected(report.score, report.ci, check):
            held.append(found[1][0] <= 0.4 <= found[1][1])
    assert len(held) > 140
    assert sum(held) >= 0.93 * len(held)


@pytest.mark.parametrize(
    ("reply", "flag"),
    [
        (lambda n: "Good" + " indeed" * 9 if n % 2 else "Poor", "At equal length, the gain is about"),
        (lambda n: "Good" + " indeed" * 9, "length could explain the whole gain"),
        (lambda n: "Good" if n % 2 else "Poor" + " indeed" * 9, None),
        (lambda n: "Good", None),
    ],
)
def test_a_gain_says_that_its_judge_is_unchecked_and_whether_length_explains_it(reply, flag, configure):
    configure(lambda chat: grade("Good" in chat.last))
    rows = load([{"prompt": f"Case {number}"} for number in range(20)])
    team = hmaw.Single("prompt -> answer", model=ScriptedLM(lambda chat: reply(int(chat.last.split()[-1]))))
    first, *others = compare(
        team, hmaw.Single("prompt -> answer", model=ScriptedLM("Poor")), rows, Rubric("Good.")
    ).notes
    assert "never checked" in first
    assert [flag in note for note in others] == ([True] if flag else [])


def test_the_judge_sees_a_conversation_s_images_as_images(configure):
    lm, url = configure(grade(True)), "data:image/png;base64,iVBORw0KGgo="
    asked = {
        "role": "user",
        "content": [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": url}}],
    }
    logs = load_conversations(
        [{"messages": [asked, {"role": "assistant", "content": "A dot."}]}], metric=Rubric("True.")
    )
    evaluate(logs.seed, logs.rows)
    for chat in lm.requests:
        assert [part["image_url"]["url"] for part in chat.messages[-1]["content"] if "image_url" in part] == [url]
        assert chat.text.count("base64") == 1
    assert len(lm.requests) == 2


def test_the_command_tunes_on_a_table_and_a_team_s_file_gives_its_judge_the_policy(run):
    with open("rated.csv", "w", newline="") as file:
        rows = [(f"Case {n}", "Sorry." if n % 2 else "No.", 5 if n % 2 else 1, "Manners count.") for n in range(60)]
        csv.writer(file).writerows([("request", "answer", "rating", "comment"), *rows])
    hmaw.save(hmaw.Single("request -> reply", instructions="Never refund."), "team.json")
    with LoopbackServer(teachable) as server:
        model = "--model", "m", "--api-base", server.url, "--no-track"
        assert "did not learn from: 100.0%" in run("judge", "rated.csv", "--out", "judge.json", *model).out
        scored = run("eval", "rated.csv", "--team", "team.json", "--judge", "judge.json", "--limit", 1, *model)
    assert "The judge agrees with 100%" in scored.out
    assert "Never refund." in server.requests[-1].last
    assert "no judge" in run("eval", "rated.csv", "--team", "team.json", "--judge", "team.json").err


def test_a_judge_s_reflector_reads_each_answer_once_and_no_probabilities(configure):
    lm = configure(lambda chat: "Carry on." if "new_instructions" in chat.system else {"better": "first"})
    pairs = [{"request": f"Case {n}", "answer": f"Yes {n}. " * 50, "baseline": "No."} for n in range(24)]
    rows = [dspy.Example(pair | {"rating": n % 2}).with_inputs(*pair) for n, pair in enumerate(pairs)]
    tune_judge(Judge(logprobs=True), rows, max_calls=200)
    studied = next(chat.last for chat in lm.requests if "new_instructions" in chat.system)
    assert studied.count("first_answer: Yes") == studied.count("second_answer: (the first_answer that it read") == 3
    assert hmaw.Turn(agent="judge", outputs={"better": "first", "logprobs": [{"token": "f"}]}).text == "first"
