"""What a model's server can do wrong, for each command."""

import os
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import hmaw

PASSING = (
    *("429", "429 with Retry-After", "408", "409", "500", "502 from a proxy", "dropped connection", "half a body"),
    *("empty", "null", "no choices", "thinking tags", "no usage"),
)
LASTING = {  # What `ask` says, and the status that a client of `serve` gets.
    "429": ("rate limit", 429),
    "500": ("kept failing", 502),
    "dropped connection": ("could not be reached", 502),
    "not JSON": ("Sign in", 502),
    "hang": ("--request-timeout", 504),
    "null": ("could not be read", 502),
    "only thinking": ("could not be read", 502),
    "refusal": ("cannot help with that", 502),
    "filtered": ("content filter", 502),
    "overflow": ("too long", 400),
}
COMMANDS = pytest.mark.parametrize("name", ["ask", "eval", "optimize", "study"])


def patience(fault):
    return 0.05 if fault == "hang" else 60


@COMMANDS
def test_with_one_request_in_five_failing_results_equal_a_clean_run_s(name, commands, server, run, monkeypatch):
    arguments, result_of = commands[name]
    if name == "ask":
        arguments += "--team", "decentralized", "--size", 12
    expected, clean = result_of(run(*arguments).json()), len(server.requests)
    monkeypatch.setenv("HMAW_HOME", os.environ["HMAW_HOME"] + "-other")
    server.fail(*PASSING, rate=0.2)
    faulty = run(*arguments).json()
    assert result_of(faulty) == expected
    assert faulty["usage"]["calls"] == len(server.requests) > clean


def test_with_one_request_in_five_failing_a_served_team_answers_alike(server, served):
    team = served(hmaw.Hierarchy("item -> colour", model=hmaw.lm("m", api_base=server.url)))

    def answers():
        with ThreadPoolExecutor(8) as pool:
            return [reply.choices[0].message.content for reply in pool.map(team.ask, map("item {}".format, range(40)))]

    expected = answers()
    server.fail(*PASSING, rate=0.2)
    assert answers() == expected
    assert server.dealt.total() > 10


@COMMANDS
def test_a_hung_request_is_sent_again(name, commands, server, run, monkeypatch):
    arguments, result_of = commands[name]
    fates = iter(["hang"])
    monkeypatch.setattr(server, "fault_for", lambda request: next(fates, None))
    delayed = run(*arguments, "--request-timeout", 2, "--no-cache")
    assert result_of(delayed.json()) == result_of(run(*arguments, "--no-cache").json())
    assert next(fates, None) is None


@COMMANDS
@pytest.mark.parametrize("fault", LASTING)
def test_a_lasting_fault_ends_in_its_cause_and_is_not_replayed(fault, name, commands, server, run):
    arguments, _ = commands[name]
    server.fail(fault)
    failed = run(*arguments, "--request-timeout", patience(fault))
    assert "HMAW_DEBUG" not in failed.err, failed.err
    assert failed.code in (0, 1), failed.err
    if name == "ask":
        assert failed.code == 1, failed.err
        assert LASTING[fault][0] in failed.err, failed.err
    server.fail()
    mended = run(*arguments).json()
    outcomes = {
        "ask": lambda: mended["answer"] == "grey",
        "eval": lambda: (mended["errors"], mended["unreadable"], mended["score"]) == (0, 0, 14 / 40),
        "optimize": lambda: mended["accepted"],
        "study": lambda: [cell["score"] > 0 for cell in mended["cells"]] == [True, True],
    }
    assert outcomes[name](), mended


def test_a_served_team_names_a_lasting_fault_and_recovers(server, served):
    for fault, (_, status) in LASTING.items():
        model = hmaw.lm("m", api_base=server.url, timeout=patience(fault), num_retries=1)
        team = served(hmaw.Single("item -> colour", model=model), cache=True)
        server.fail(fault)
        with pytest.raises(openai.APIStatusError) as refusal:
            team.ask("item 3")
        assert refusal.value.status_code == status, fault
        assert team.held() == 0, fault
    server.fail()
    assert team.ask("item 3").choices[0].message.content == "grey"


def test_an_empty_account_is_not_taken_for_a_rate_limit(commands, server, run):
    server.fail("no credit")
    assert "credit" in run(*commands["ask"][0]).err
    assert len(server.requests) == 1


def test_a_reply_that_the_server_cut_off_is_marked_and_not_replayed(commands, server, run):
    arguments = *commands["ask"][0], "--team", "single"
    server.fail("cut off")
    assert run(*arguments).json()["transcript"][0]["truncated"]
    assert run(*arguments, "--signature", "item -> count: int").code == 1  # Mending it would invent an answer.
    server.fail()
    assert run(*arguments).json()["answer"] == "grey"


@COMMANDS
def test_half_an_emoji_harms_nothing(name, commands, server, run):
    server.fail("half an emoji", rate=0.5)
    pages = () if name == "ask" else ("--report", "report.html")
    result = run(*commands[name][0], *pages)
    assert result.code == 0, result.err
    assert bool(server.dealt), result.err


@COMMANDS
@pytest.mark.parametrize("cause", ["no usage", "unlisted model"])
def test_max_cost_is_refused_after_one_reply_of_unknown_price(cause, name, commands, server, run):
    server.fail(*["no usage"][: cause == "no usage"])
    model = "gpt-4o-mini" if cause == "no usage" else "mine"
    result = run(*commands[name][0], "--model", model, "--max-cost", 5)
    assert result.code > 0
    assert "price is unknown" in result.err
    assert len(server.requests) == 1
