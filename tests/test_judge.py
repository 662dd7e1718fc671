import math

import dspy
import pytest

import hmaw
from hmaw.evals import compare, evaluate, load
from hmaw.evals.metrics import Preference, Rubric
from hmaw.judge import Judge, RubricJudge
from hmaw.optimizers import MASGEPA, MASMIPRO
from hmaw.testing import Fault, LoopbackServer, ScriptedLM, script

PAIR = {"request": "Greet me.", "answer": "Good day.", "baseline": "Hi."}


def shown(chat):
    return chat.last.partition("First answer:\n")[2].split("\n\nSecond answer:\n")


def likes_good(chat):
    first, second = ("Good" in answer for answer in shown(chat))
    return {"reason": "It should say Good.", "better": "tie" if first == second else "first" if first else "second"}


def prompts(count):
    return load([{"prompt": f"request {number}"} for number in range(count)])


@pytest.mark.parametrize(
    ("replies", "score", "agreed"),
    [
        (["first", "second"], 1, True),
        (["second", "first"], 0, True),
        (["first", "first"], 0.5, False),
        (["tie", "tie"], 0.5, True),
        (["The first answer.", {"better": "TIE"}], 0.75, False),
        (["first", "I like both the first and the second"], None, None),
        ([{"better": "third"}], None, None),
    ],
)
def test_both_orders_are_averaged(replies, score, agreed):
    lm = ScriptedLM(replies)
    verdict = Judge(lm)(**PAIR)
    assert (verdict.score, verdict.agreed) == (score, agreed)
    assert list(map(shown, lm.requests)) == [["Good day.", "Hi."], ["Hi.", "Good day."]][: len(replies)]


def test_a_judge_states_the_calls_that_it_makes():
    judge = Judge(ScriptedLM(["first", "second"]))
    assert judge(**PAIR).usage.calls == judge.calls_per_query == 2


def test_equal_answers_tie_for_nothing():
    assert Judge(ScriptedLM([]))(**PAIR | {"baseline": "Good day. "}).score == 0.5


@pytest.fixture
def with_probabilities(monkeypatch):
    """Lets a script reply with each choice's probability, under the output's name."""
    plain = script._completion

    def completion(chat, reply):
        ((name, chances),) = reply.items()
        choice = max(chances, key=chances.get)
        body = plain(chat, {name: choice})
        tops = [{"token": f' "{word}', "logprob": math.log(chance)} for word, chance in chances.items()]
        tokens = [{"token": "{", "logprob": 0}, {"token": str(choice), "logprob": 0, "top_logprobs": tops}]
        body["choices"][0]["logprobs"] = {"content": tokens} if chat.body.get("top_logprobs") else None
        return body

    monkeypatch.setattr(script, "_completion", completion)


@pytest.mark.parametrize(("ahead", "behind", "score"), [(0.9, 0.7, 1), (0.7, 0.9, 0), (0.9, 0.9, 0.5)])
def test_probabilities_find_a_preference_behind_a_bias(with_probabilities, ahead, behind, score):
    replies = [{"better": {"first": chance, "second": 1 - chance}} for chance in (ahead, behind)]
    with LoopbackServer(replies) as server:
        judge = Judge(hmaw.lm("m", api_base=server.url), logprobs=True)
        assert [judge(**PAIR).score for _ in range(2)] == [score, score]  # The second comes from the cache.


def test_a_model_that_gives_no_probabilities_is_taken_at_its_word():
    assert Judge(ScriptedLM(["second", "first"]), logprobs=True)(**PAIR).score == 0


def test_grades_are_weighed_by_their_probabilities(with_probabilities):
    judge = RubricJudge("Be kind.", ScriptedLM({"grade": {5: 0.6, 1: 0.2, "x": 0.2}}), logprobs=True)
    assert judge(request="?", answer="!").score == pytest.approx(0.75)


def test_a_judge_that_always_picks_the_first_answer_yields_a_half(configure):
    configure(lambda chat: "Good day." if chat.system else "Hi.")
    report = evaluate(hmaw.Single("prompt -> answer"), prompts(5), Preference(Judge(ScriptedLM("first"))))
    assert (report.score, report.details, report.usage.calls) == (0.5, {"agreement": 0, "length_difference": 6}, 20)
    assert "orders agree on 0%, +6 characters" in str(report)


def test_unreadable_verdicts_and_a_judge_s_outages_are_left_out_and_counted(configure):
    configure(lambda chat: "Good day." if chat.system else "Hi.")
    troubles = {"request 1": "Hmm.", "request 4": Fault(503)}
    lm = ScriptedLM(lambda chat: troubles.get(chat.last.splitlines()[1]) or likes_good(chat), num_retries=0)
    team, metric = hmaw.Single("prompt -> answer"), Preference(Judge(lm))
    for report in (evaluate(team, prompts(6), metric), compare(team, team, prompts(6), metric)):
        assert (report.n, report.errors, report.unreadable_verdicts, report.to_dict()["score"]) == (4, 1, 1, 1)
    with pytest.raises(hmaw.RunError, match="stronger --judge-model"):
        evaluate(team, prompts(2), Preference(Judge(ScriptedLM("Hmm."))))
    with pytest.raises(dspy.LMAuthError):
        evaluate(team, prompts(2), Preference(Judge(ScriptedLM(Fault(401)))))


def test_a_judge_s_requests_are_within_the_budget(configure):
    lm, judge = configure(lambda chat: "Good" if chat.system else "Hi"), ScriptedLM(likes_good)
    metric = Preference(Judge(judge))
    report = evaluate(hmaw.Single("prompt -> answer"), prompts(9), metric, max_calls=13, concurrency=1)
    assert (report.n, report.stop_reason, len(lm.requests) + len(judge.requests)) == (3, "budget", 13)


def test_recorded_answers_as_the_baseline_and_labels_as_references(configure):
    lm = configure("Good day.")
    rows = load([{"question": "Greet me.", "answer": "Hello."}])
    team, grader = hmaw.Single("question -> reply"), ScriptedLM({"reason": "Close.", "grade": 4})
    assert evaluate(team, rows, Preference(Judge(ScriptedLM(likes_good)), "answer")).score == 1
    (row,) = evaluate(team, rows, Rubric(RubricJudge("Be warm.", grader), task="Be a butler.")).rows
    assert (row.score, row.feedback) == (0.75, "The judge gave 75%. Close. The reference: Hello.")
    assert all(text in grader.requests[0].text for text in ("Be warm.", "Be a butler.", "Reference:\nHello."))
    assert not any("Hello." in chat.text for chat in lm.requests)


@pytest.mark.parametrize("optimizer", [MASGEPA, MASMIPRO])
def test_a_team_is_optimised_with_no_labels(optimizer, configure):
    def reply(chat):
        if "new_instructions" in chat.system:
            return "Be polite."
        return "Good day." if "Be polite" in chat.system else "Yo." if chat.system else "Hi."

    lm, judge = configure(reply), ScriptedLM(likes_good)
    better = optimizer(Preference(Judge(judge)), max_calls=160).compile(
        hmaw.Single("prompt -> answer"), trainset=prompts(20)
    )
    assert (better.report.accepted, better.report.gain, better.report.after.n) == (True, 0.5, 12)
    assert better.report.usage.calls == len(lm.requests) + len(judge.requests) <= 160


def test_a_judge_is_optimised_and_saved_like_any_team(configure):
    def reply(chat):
        if "new_instructions" in chat.system:
            return "Prefer Good."
        return likes_good(chat) if "Prefer Good" in chat.system else {"reason": "It came first.", "better": "first"}

    configure(reply)
    rows = [dspy.Example(PAIR | {"request": f"r{n}", "score": 1}).with_inputs(*PAIR) for n in range(16)]
    hmaw.save(MASGEPA(max_calls=100).compile(Judge(), trainset=rows), "judge.json")
    assert hmaw.load("judge.json", classes=[Judge])(**PAIR).score == 1


@pytest.mark.parametrize(
    ("metric", "verdict"),
    [(Rubric(), {"reason": "So.", "grade": 5}), (Preference(baseline="old"), {"reason": "So.", "better": "tie"})],
)
def test_a_judge_is_shown_a_row_s_images(metric, verdict, configure):
    lm, picture = configure(verdict), "data:image/png;base64,iVBORw0KGgo="
    row = dspy.Example(photo=dspy.Image(picture), question="What?", answer="A dot.", old="A line.")
    assert metric(row.with_inputs("photo", "question"), dspy.Prediction(answer="A spot.")).score > 0
    for chat in lm.requests:
        parts = chat.messages[-1]["content"]
        assert [part["image_url"]["url"] for part in parts if part["type"] == "image_url"] == [picture]
        texts = " ".join(part.get("text", "") for part in parts)
        assert ("What?" in texts, "A spot." in texts, "base64" in texts) == (True, True, False)
