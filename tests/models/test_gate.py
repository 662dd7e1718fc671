"""Concurrency, retries, budget, usage and the cache, for each kind of model that a user may bring."""

import asyncio
from functools import partial

import dspy
import pytest

import hmaw
from hmaw._util.concurrency import fan_out
from hmaw.evals import evaluate
from hmaw.models import gated
from hmaw.testing import Fault, LoopbackServer, ScriptedLM

KINDS = {
    "hmaw": lambda url, **settings: hmaw.lm("openai/gpt-4o-mini", api_base=url, **settings),
    "dspy": lambda url, **settings: dspy.LM("openai/gpt-4o-mini", "chat", api_base=url, api_key="k", **settings),
    "litellm": lambda url, **settings: dspy.LM(
        "openai/gpt-4o-mini", "chat", api_base=url, api_key="k", engine="litellm", **settings
    ),
}


@pytest.fixture(params=KINDS)
def solver(request):
    """Makes a team whose agent has a model of its own, which `dspy.context` could not reach."""
    return lambda server, **settings: hmaw.Single("q -> answer", model=KINDS[request.param](server.url, **settings))


def test_concurrency_is_bounded(solver):
    with LoopbackServer("ok", latency=0.05) as server, hmaw.limits(concurrency=3):
        team = solver(server)
        fan_out([partial(team, q=str(number)) for number in range(12)])
    assert 1 < server.peak_concurrency <= 3


def test_retries_are_counted_as_calls_and_the_reply_is_priced(solver):
    with LoopbackServer([Fault(500), Fault(429, retry_after=0), "ok then"]) as server:
        usage = solver(server)(q="?").usage
    assert (usage.calls, usage.output_tokens) == (len(server.requests), 2) == (3, 2)
    assert 0 < usage.cost < 0.001


def test_retries_end(solver):
    with LoopbackServer(Fault(503)) as server, pytest.raises(dspy.LMServerError):
        solver(server, num_retries=2)(q="?")
    assert len(server.requests) == 3


def test_a_rejected_key_is_not_retried(solver):
    with LoopbackServer(Fault(401)) as server, pytest.raises(dspy.LMAuthError):
        solver(server)(q="?")
    assert len(server.requests) == 1


def test_max_calls_holds_through_retries_and_threads(solver):
    with LoopbackServer(Fault(500)) as server, hmaw.limits(max_calls=5) as gate:
        team = solver(server, num_retries=9)
        with pytest.raises(hmaw.BudgetExceeded):
            fan_out([partial(team, q=str(number)) for number in range(8)])
    assert len(server.requests) == gate.usage.calls == 5


def test_cache_hits_are_free_and_shared_by_sync_and_async(solver):
    with LoopbackServer("ok") as server, hmaw.limits(max_calls=1):
        solver(server)(q="?")
        assert asyncio.run(solver(server).acall(q="?")).usage == hmaw.Usage(cache_hits=1)


def test_two_servers_with_one_model_name_share_no_answers(solver):
    with LoopbackServer("first") as first, LoopbackServer("second") as second:
        assert [solver(server)(q="?").answer for server in (first, second)] == ["first", "second"]


def test_the_cache_can_be_turned_off(solver):
    with LoopbackServer(["a", "b"]) as server:
        assert [solver(server, cache=False)(q="?").answer for _ in range(2)] == ["a", "b"]


def test_nothing_is_written_where_dspy_s_disk_cache_is_off(configure, monkeypatch, tmp_path):
    monkeypatch.setitem(vars(dspy), "cache", dspy.clients.cache.Cache(False, True, None))
    configure(["a"], cache=True)
    assert [hmaw.Single("q -> answer")(q="?").answer for _ in range(2)] == ["a", "a"]
    assert list(tmp_path.iterdir()) == []


def test_a_plain_predictor_s_unreadable_reply_is_asked_for_again_by_the_next_evaluation(configure):
    replies, rows = ["Who knows?"], [dspy.Example(q="?", count=1).with_inputs("q")]
    configure(lambda chat: replies[-1], cache=True)
    with dspy.context(adapter=dspy.JSONAdapter()):
        assert evaluate(dspy.Predict("q -> count: int"), rows).score == 0
        replies.append({"count": 1})
        assert evaluate(dspy.Predict("q -> count: int"), rows).score == 1


def test_retry_after_is_obeyed_up_to_a_limit(configure, monkeypatch):
    delays = []
    monkeypatch.setattr(gated, "sleep", delays.append)
    configure([Fault(429, retry_after=7), Fault(429, retry_after=9999), "ok"])
    hmaw.Single("q -> answer")(q="?")
    assert delays == [7, 60]


def test_max_cost(configure):
    lm = configure("ok", price=0.4)
    with hmaw.limits(max_cost=1.1), pytest.raises(hmaw.BudgetExceeded):
        hmaw.Hierarchy("q -> answer")(q="?")
    assert len(lm.requests) == 2


def test_max_cost_is_refused_where_the_price_is_unknown(configure):
    configure("ok", price=None)
    with hmaw.limits(max_cost=5), pytest.raises(hmaw.InputError, match="price is unknown"):
        hmaw.Hierarchy("q -> answer")(q="?")


def test_limits_nest_and_reach_plain_dspy_calls_in_dspy_s_threads(configure):
    configure("<answer>\nok\n</answer>")
    with hmaw.limits(max_calls=10) as outer:
        assert dspy.settings.lm("hello", n=2) == ["<answer>\nok\n</answer>"] * 2
        with hmaw.limits() as inner:
            dspy.Predict("q -> answer").batch([{"q": "1"}, {"q": "2"}], disable_progress_bar=True)
    assert outer.usage.calls == 4
    assert inner.usage.calls == 2


def test_a_model_with_only_an_async_engine():
    lm = dspy.LM("scripted", engine=None, async_engine=ScriptedLM("ok").async_engine)
    assert hmaw.Single("q -> answer", model=lm)(q="?").answer == "ok"


def test_the_model_keeps_its_history_and_its_settings(configure):
    lm = configure("ok", num_retries=2)
    hmaw.Single("q -> answer")(q="?")
    assert len(lm.history) == 1
    assert lm.num_retries == 2
