import threading
from functools import partial
from types import SimpleNamespace

import pytest

import hmaw
from hmaw._util.concurrency import fan_out
from hmaw.models import pace
from hmaw.testing import Fault, LoopbackServer


@pytest.fixture
def clock(monkeypatch):
    """The pace's own, which moves only while a request waits."""
    clock = SimpleNamespace(now=0.0)

    def wait(self, seconds):
        clock.now += seconds

    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: clock.now))
    waiting = type("Condition", (threading.Condition,), {"wait": wait})
    monkeypatch.setattr(pace, "threading", SimpleNamespace(Condition=waiting, Lock=threading.Lock))
    return clock


@pytest.mark.parametrize(("flag", "rate"), [("--requests-per-minute", 30), ("--tokens-per-minute", 30 * 50)])
def test_requests_are_spaced_to_keep_a_rate(flag, rate, clock, run):
    sent = []

    def script(chat):
        sent.append(clock.now)
        return "word " * (50 - len(chat.text.split()))

    with LoopbackServer(script) as server:
        flags = "--model", "m", "--api-base", server.url, "--concurrency", 1
        assert run("ask", "Why?", "--team", "independent", *flags, flag, rate).code == 0
        assert run("ask", "Why?", *flags, flag, 0).code == 2
    assert sent == pytest.approx([0, 2, 4, 6])


def test_concurrency_backs_off_on_429_and_recovers():
    state, lock = SimpleNamespace(room=4, busy=0, refused=0, peak=0), threading.Lock()

    def script(chat):
        with lock:
            if state.busy >= state.room:
                state.refused += 1
                return Fault(429, retry_after=0)
            state.busy += 1
            state.peak = max(state.peak, state.busy)
        threading.Event().wait(0.1)
        with lock:
            state.busy -= 1
        return "ok"

    with LoopbackServer(script) as server:
        team = hmaw.Single("q -> answer", model=hmaw.lm("m", api_base=server.url, cache=False, num_retries=20))
        queries = [partial(team, q=str(number)) for number in range(96)]
        fan_out(queries, 32)
        assert 0 < state.refused < len(queries)  # At 32 throughout, it would be several for each query.
        state.room = 32
        fan_out(queries, 32)
    assert state.peak > 8


def test_identical_requests_in_flight_are_sent_once(configure):
    lm = configure("ok", latency=0.05, cache=True)
    results = fan_out([partial(hmaw.Single("q -> answer"), q="?")] * 8)
    assert len(lm.requests) == 1
    assert {result.answer for result in results} == {"ok"}
