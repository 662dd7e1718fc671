import threading

import dspy
import pytest

import hmaw
from hmaw.judge import Judge
from hmaw.testing import Fault, LoopbackServer, ScriptedLM
from hmaw.workshop import Dialogue, compare_prompts

ODD = "  Be {terse}.\n\t\t<b>[red]</b>\n    Really.\n"
QUERIES = [f"query {number}" for number in range(12)]


def echo(chat):
    return f"{chat.system} on {chat.last}"


def longer(chat):
    first, second = chat.last.split("First answer:\n")[1].split("\n\nSecond answer:\n")
    return {"reason": "", "better": "first" if len(first) > len(second) else "second"}


def test_the_prompt_goes_on_the_wire_unaltered_and_all_at_once():
    together = threading.Barrier(4, timeout=10)
    with LoopbackServer(lambda chat: f"reply {together.wait()}") as server:
        result = compare_prompts([ODD, ""], ["one", "two"], model=hmaw.lm("m", api_base=server.url, temperature=0.3))
    users = [[{"role": "user", "content": query}] for query in ("one", "two")]
    expected = [*users, *([{"role": "system", "content": ODD}, *user] for user in users)]
    assert sorted((chat.messages for chat in server.requests), key=str) == sorted(expected, key=str)
    assert ({chat.body["temperature"] for chat in server.requests}, result.usage.calls) == ({0.3}, 4)


def test_replies_stand_side_by_side_as_text(configure):
    configure(lambda chat: "<i>[bold]x\x1b[2J" if chat.system == "a" else "plain")
    result = compare_prompts({"left": "a", "right": "b"}, ["<why>"])
    assert any("[bold]x\\x1b[2J" in line and "plain" in line for line in str(result).splitlines())
    assert "&lt;i&gt;" in result._repr_html_()
    assert "<why>" not in result._repr_html_()


def test_a_judge_ranks_them_without_seeing_the_prompts(configure):
    configure(lambda chat: "x" * len(chat.system))
    judge = ScriptedLM(longer)
    result = compare_prompts(["pq", "pqrs", "pqr"], QUERIES, judge=Judge(judge))
    ranking = result.ranking
    assert list(ranking.scores.items()) == [("B", 1), ("C", 0.5), ("A", 0)]
    assert 0.5 < ranking.intervals["B"][0] < 1
    assert ranking.conclusion.startswith("B leads C by +50.0 points")
    assert result.usage.calls == 12 * (3 + 6)
    assert not any("pq" in chat.text for chat in judge.requests)


def test_a_judge_that_always_picks_the_first_finds_no_leader(configure):
    configure(echo)
    ranking = compare_prompts(["a", "b"], QUERIES, judge=Judge(ScriptedLM({"reason": "", "better": "first"}))).ranking
    assert set(ranking.scores.values()) == {0.5}
    assert "cannot be told apart" in ranking.conclusion


def test_an_outage_is_no_loss(configure):
    configure(lambda chat: Fault(503) if echo(chat) == "long on query 0" else echo(chat), num_retries=0)
    with pytest.warns(UserWarning, match="leaves out 1 of 12"):
        result = compare_prompts(["long", "b"], QUERIES, judge=Judge(ScriptedLM(longer)))
    assert (result.ranking.n, result.ranking.scores["A"], result.replies[0]["A"].text) == (11, 1, None)


@pytest.mark.parametrize(("status", "error"), [(401, dspy.LMAuthError), (503, dspy.LMServerError)])
def test_a_run_with_no_replies_is_an_error(configure, status, error):
    configure(Fault(status), num_retries=0)
    with pytest.raises(error):
        compare_prompts(["a", "b"], ["one"])


def test_each_prompt_keeps_its_own_history(configure):
    lm = configure(lambda chat: Fault(503) if echo(chat) == "b on two" else echo(chat), num_retries=0)
    dialogue = Dialogue(["a", "b"])
    for text in ("one", "two", "three"):
        dialogue.say(text)
    assert sorted([message["content"] for message in chat.messages] for chat in lm.requests[-2:]) == [
        ["a", "one", "a on one", "two", "a on two", "three"],
        ["b", "one", "b on one", "three"],
    ]
    assert dialogue.usage.calls == 6
