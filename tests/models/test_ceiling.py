"""`max_cost` against a server that keeps its own bill."""

import csv
import random
import threading
import time
from contextlib import suppress
from functools import partial

import dspy
import pytest
from dspy import lm15

import hmaw
from hmaw._util.concurrency import fan_out
from hmaw.models.prices import Price
from hmaw.testing import Fault, LoopbackServer


class Till:
    """What a provider would charge, whatever hmaw believes."""

    def __init__(self):
        self.total, self._lock = 0.0, threading.Lock()

    def charge(self, dollars):
        with self._lock:
            self.total += dollars


class Metered:
    """An engine that counts a token for each byte, the worst that can be. A prompt starts with its reply's length."""

    def __init__(self, till, price):
        self.till, self.given = till, price

    def complete(self, request):
        text = request.messages[-1].text
        wanted = int(text.split()[0])
        read, written = len(text.encode()) + 10, min(wanted, request.config.max_tokens or wanted)
        time.sleep(0.001 * (read % 3))
        self.till.charge((read * self.given[0] + written * self.given[1]) / 1e6)
        usage = lm15.Usage(input_tokens=read, output_tokens=written)
        finish = "stop" if written == wanted else "length"
        return lm15.Response(None, request.model, lm15.Message.assistant(str(written)), finish, usage)


def metered(till, price, name="m"):
    return Price(*price).set_on(dspy.LM(name, engine=Metered(till, price), cache=False))


@pytest.mark.parametrize("seed", range(60))
def test_no_mix_of_prices_lengths_and_concurrency_passes_a_ceiling(seed):
    rng, till, answers = random.Random(seed), Till(), []
    prices = [(10 ** rng.uniform(-2, 1.5), 10 ** rng.uniform(-2, 2)) for _ in range(rng.randint(1, 3))]
    teams = [hmaw.Single("q -> a", model=metered(till, price, f"m{place}")) for place, price in enumerate(prices)]
    ceiling = 10 ** rng.uniform(-3.5, 0.5)
    share = ceiling * rng.uniform(0.3, 2)

    def ask(team, length, text):
        with suppress(hmaw.BudgetExceeded):
            answers.append((team(q=f"{length} {text}").a, str(length)))

    def lengths():
        return int(10 ** rng.uniform(0, 4.6)), rng.choice("aé語") * int(10 ** rng.uniform(0, 4.3))

    with hmaw.limits(max_cost=ceiling, concurrency=rng.choice([1, 4, 64])) as gate, hmaw.limits(max_cost=share):
        fan_out([partial(ask, rng.choice(teams), *lengths()) for _ in range(30)])
    assert till.total <= min(ceiling, share) + 1e-9
    assert gate.usage.cost == pytest.approx(till.total)
    assert all(got == wanted for got, wanted in answers)  # No reply that the ceiling cut is passed off as an answer.


def test_a_small_ceiling_is_nearly_all_used():
    till = Till()
    team = hmaw.Single("q -> a", model=metered(till, (3, 15)))  # One reply of 4,096 tokens would cost $0.06.

    def ask():
        with suppress(hmaw.BudgetExceeded):
            team(q="20 Why?")

    with hmaw.limits(max_cost=0.01):
        fan_out([ask] * 50)
    assert 0.008 < till.total <= 0.01


def test_a_reply_longer_than_was_reserved_is_asked_for_again_in_full():
    team = hmaw.Single("q -> a", model=metered(Till(), (1, 1)))
    with hmaw.limits(max_cost=1) as gate:
        assert [team(q="9000").a for _ in range(2)] == ["9000"] * 2
    assert gate.usage.calls == 3


def bill(server, price_in, price_out, written):
    """At the scripted server's count, a token a word."""
    limits = [min(written, chat.body.get("max_tokens") or written) for chat in server.requests]
    return (sum(len(chat.text.split()) for chat in server.requests) * price_in + sum(limits) * price_out) / 1e6


def test_long_rows_at_high_concurrency_stay_under_the_ceiling(run):
    with open("rows.csv", "w", newline="") as file:
        rows = [(f"{number} " + "ab " * (12_000 if number % 10 == 9 else 3), "yes") for number in range(200)]
        csv.writer(file).writerows([("question", "answer"), *rows])
    with LoopbackServer("yes", latency=0.01) as server:
        flags = (
            "--model",
            "gpt-4o-mini",
            "--api-base",
            server.url,
            "--max-cost",
            0.02,
            "--concurrency",
            64,
            "--no-cache",
            "--no-track",
        )
        report = run("eval", "rows.csv", "--team", "single", "--signature", "question -> answer", "--json", *flags)
    assert report.json()["stop_reason"] == "budget"
    assert report.json()["n"] > 40
    assert 0.01 < bill(server, 0.15, 0.6, 1) <= 0.02
    assert server.peak_concurrency > 1


def test_a_dear_reflector_is_reserved_at_its_own_price(run, world):
    task = world("worker")
    with LoopbackServer(task) as cheap, LoopbackServer("word " * 4000) as dear:
        models = "--model", "gpt-4o-mini", "--api-base", cheap.url, "--reflection-api-base", dear.url
        flags = "--signature", "item -> colour", "--reflection-model", "gpt-4o", "--max-cost", 0.05, "--out", "o.json"
        result = run("optimize", task.csv(), "--optimizer", "gepa", "--no-track", *models, *flags)
    assert result.code == 0, result.err
    assert bool(dear.requests), result.err
    assert bill(cheap, 0.15, 0.6, 3) + bill(dear, 2.5, 10, 4000) <= 0.05


def test_a_high_ceiling_leaves_requests_as_they_are():
    with LoopbackServer("ok") as server, hmaw.limits(max_cost=5):
        hmaw.Single("q -> a", model=hmaw.lm("gpt-4o-mini", api_base=server.url))(q="?")
    assert server.requests[0].body.keys() == {"model", "messages"}


def test_the_room_kept_for_a_reply_is_not_taken_for_a_prompt_that_is_too_long():
    def script(chat):
        return Fault(400, "This model's maximum context length is 2048.") if chat.body["max_tokens"] > 2000 else "ok"

    with LoopbackServer(script) as server, hmaw.limits(max_cost=5):
        assert hmaw.Single("q -> a", model=hmaw.lm("mine", api_base=server.url, price=(1, 2)))(q="?").a == "ok"


def test_the_user_gives_a_price(run):
    with LoopbackServer("one two") as server:
        command = "ask", "Why?", "--team", "single", "--model", "mine", "--api-base", server.url, "--no-cache", "--json"
        for price in ("0,500000", "mine=0,500000"):
            assert run(*command, "--price", price).json()["usage"]["cost"] == 1
        assert run(*command, "--price", "other=1,1").json()["usage"]["cost"] is None
        for wrong in ("3", "a,b", "-1,2", "nan,1"):
            assert "--price takes" in run(*command, "--price", wrong).err
