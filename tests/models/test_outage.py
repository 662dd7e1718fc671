"""Waiting for a server that is down, and for a cache that is damaged."""

import itertools
import re
from functools import partial
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw._util.concurrency import fan_out
from hmaw.models import pace
from hmaw.models.stores import cache
from hmaw.testing import Fault, LoopbackServer


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(pace, "PROBE_SECONDS", 0.02)


def down_for(requests, start=0):
    numbers = itertools.count()
    return lambda chat: Fault(503) if start <= next(numbers) < start + requests else "yes"


def test_an_evaluation_waits_out_an_outage_only_when_it_is_told_to(run):
    Path("rows.csv").write_text("question,answer\n" + "".join(f"q{number},yes\n" for number in range(40)))

    def evaluate(*flags):
        with LoopbackServer(down_for(90, start=10)) as server:
            model = "--model", "m", "--api-base", server.url, "--signature", "question -> answer"
            return run("eval", "rows.csv", "--team", "single", "--json", "--no-track", "--no-cache", *model, *flags)

    impatient, patient = evaluate(), evaluate("--max-outage", 600)
    assert impatient.code == 1 or impatient.json()["errors"]
    assert [patient.json()[key] for key in ("score", "n", "errors")] == [1, 40, 0]
    assert patient.err.count("Waiting for up to 10 min") == 1


@pytest.mark.filterwarnings("ignore:.*Waiting")
def test_one_request_at_a_time_tries_a_server_that_is_down(monkeypatch):
    monkeypatch.setattr(pace, "PROBE_SECONDS", 0.1)
    with LoopbackServer(Fault(503)) as server:
        team = hmaw.Single("q -> a", model=hmaw.lm("m", api_base=server.url, num_retries=0, max_outage=0.5))
        with pytest.raises(dspy.LMServerError):
            fan_out([partial(team, q=str(number)) for number in range(16)])
    assert len(server.requests) <= 2 * 16 + 6  # Each at the start and at its deadline. Alone, each would send seven.


@pytest.mark.filterwarnings("ignore:.*Waiting")
def test_a_request_that_fails_while_others_succeed_does_not_wait_for_ever():
    with LoopbackServer(lambda chat: Fault(500) if chat.last == "bad" else "yes") as server:
        team = hmaw.Single("q -> a", model=hmaw.lm("m", api_base=server.url, cache=False, max_outage=3600))

        def keep_asking():
            while True:
                team(q="good")

        with pytest.raises(dspy.LMServerError):
            fan_out([partial(team, q="bad"), keep_asking])


@pytest.mark.parametrize("start", [0, 4096])  # The header, and the pages after it.
def test_a_damaged_cache_costs_a_warning_that_names_the_file(start, run, tmp_path):
    with LoopbackServer("yes") as server:
        command = "ask", "Why?", "--team", "single", "--model", "m", "--api-base", server.url
        run(*command)
        cache._thread.run(cache._store().disk_cache.close)
        for path in tmp_path.glob("home/**/cache.db"):
            content = path.read_bytes()
            path.write_bytes(content[:start] + b"\xff" * (len(content) - start))
        if not start:
            cache._open.cache_clear()
        again = run(*command)
    assert again.code == 0, again.err
    assert again.out.strip() == "yes", again.err
    assert len(server.requests) == 2, again.err
    assert re.search(r"Warning: .*replies.\d+.cache\.db", again.err)


def test_a_damaged_entry_is_asked_for_again(configure):
    configure(["a", "b"], cache=True)
    team = hmaw.Single("q -> answer")
    team(q="?")
    for key in list(disk := cache._store().disk_cache):
        disk[key] = {"cost": 0}
    with pytest.warns(UserWarning, match="damaged.*replies"):
        assert team(q="?").answer == "b"
    assert team(q="?").usage.cache_hits == 1
