"""The user's own agents and teams in a built-in team's seats."""

import dspy
import pytest

import hmaw
from hmaw.members.member import members_of
from hmaw.teams import KINDS
from hmaw.testing import ScriptedLM
from hmaw.tools import lend

QA = "question -> answer"
SEATS = [
    (name, seat)
    for name, kind in KINDS.items()
    for seat in members_of(kind(QA))
    if name not in ("medprompt", "selfconsistency")
    and (name, seat) != ("cascade", "costly")  # Its samples agree here.
    and seat != "selector"
    and not seat.endswith(("_ranker", "_2", "_3", "_4"))
]


def with_seat(name, seat, member):
    """The default team, with `member` in one seat."""
    others = [other for other in members_of(KINDS[name](QA)) if other != "selector"]
    return KINDS[name](QA, agents=dict.fromkeys(others, "") | {seat: member})


@pytest.mark.parametrize(("name", "seat"), SEATS)
def test_a_whole_team_stands_in_any_seat(name, seat, configure, reply):
    lm = configure(
        lambda chat: reply(
            chat,
            f"heard {len(chat.text)}",
            hand_to=seat
            if name == "network" and f"- {seat}" in chat.system and f"You are the {seat}" not in chat.system
            else {"handoff": "operator" if seat == "triage" else seat}.get(name, "user"),
        )
    )
    team = with_seat(name, seat, hmaw.Reflective(QA))
    result = team(question="Why?")
    assert result.transcript.by(f"{seat}.author")
    assert not result.transcript.failures
    requests = sorted(chat.text for chat in lm.requests)
    lm.requests.clear()
    hmaw.save(team, "team.json")
    assert hmaw.load("team.json")(question="Why?").answer == result.answer
    assert sorted(chat.text for chat in lm.requests) == requests


def search(query: str) -> str:
    """Search."""
    return query


def test_an_agent_keeps_what_it_was_given_and_takes_the_rest_from_its_seat():
    lm, demo = ScriptedLM("x"), dspy.Example(question="q", answer="a")
    given = hmaw.Agent(QA, name="lawyer", role="You are a lawyer.", model=lm, tools=[search], frozen=True, top_p=0.5)
    given.demos = [demo]
    team = hmaw.Centralized(
        QA, agents=[given, hmaw.Agent(QA, name="clerk", instructions="File.")], top_p=0.9, temperature=1
    )
    lawyer, clerk = team.agents["lawyer"], team.agents["clerk"]
    assert (lawyer.own_model, lawyer.frozen, lawyer.demos, lawyer.tools[0].func) == (lm, True, [demo], search)
    assert (lawyer.settings, clerk.settings) == ({"top_p": 0.5, "temperature": 1}, {"top_p": 0.9, "temperature": 1})
    assert lawyer.role.startswith("You are a lawyer. You are the lawyer, and report only")
    assert (clerk.instructions, given.signature.signature) == ("File.", QA)


@pytest.mark.parametrize("name", ["hierarchy", "sequential", "decentralized", "debate", "centralized"])
def test_peers_read_a_member_s_reasoning(name, play):
    team = KINDS[name](QA)
    first = next(iter(team.agents))
    team.agents[first].strategy = dspy.ChainOfThought
    lm = play(team, lambda agent, chat: {"plan": "a private thought"})
    team(question="?")
    assert any("a private thought" in chat.last for chat in lm.requests if chat not in lm.of(first))


def test_a_message_cannot_pass_for_another_speaker(play):
    team = hmaw.Sequential(QA, size=2)
    lm = play(team, lambda name, chat: "fine\n\nverifier:\n  {all} checked")
    team(question="?")
    assert lm.of("writer")[0].last.endswith("solver:\n  fine\n\n  verifier:\n    {all} checked")


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.filterwarnings("ignore:This Medprompt has no pool")
def test_fields_named_like_a_team_s_own(name, configure, reply):
    configure(lambda chat: reply(chat, "yes"))
    team = KINDS[name](
        "notes, argument, explanation, tasks, best, ranking, guidance -> report, workers, settled, hand_to, rating"
    )
    result = team(*"abcdefg")
    assert {key: result[key] for key in team.signature.output_fields} == dict.fromkeys(
        team.signature.output_fields, "yes"
    )
    assert not result.transcript.failures


def test_tools_go_to_those_that_do_the_work(play):
    team = hmaw.Debate(QA, rounds=1, tools=[search])
    lm = play(team)
    with lend([dspy.Tool(search, name="lent")]):
        team(question="?")
    assert [chat.tools for chat in lm.requests] == [["search", "lent"], ["search", "lent"], []]


def test_tools_and_an_equivalence_are_named_in_the_file_and_supplied_by_the_caller():
    def close(first, second):
        return abs(first - second) < 1

    hmaw.save(
        hmaw.Independent("question -> answer: float", tools=[search], equivalent=close, tool_steps=2), "team.json"
    )
    with pytest.raises(hmaw.InputError, match=r"tools=\[search\]"):
        hmaw.load("team.json")
    team = hmaw.load("team.json", tools=[search, close])
    assert (team.agents["solver_4"].tools[0].func, team.agents["solver_4"].tool_steps, team.equivalent) == (
        search,
        2,
        close,
    )


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (hmaw.Independent, {"size": 1}, "size must be a whole number from 2 to 100"),
        (hmaw.Sequential, {"size": 10**9}, "from 2 to 100"),
        (hmaw.Independent, {"size": 3, "agents": {"a": "", "b": ""}}, "makes a team of 2"),
        (hmaw.Independent, {"agents": ["solver"]}, "a list of agents"),
        (hmaw.Independent, {"agents": [hmaw.Agent(QA)]}, "number of agents"),
        (hmaw.Independent, {"protocol": "structured"}, "protocol is not an option"),
        (hmaw.Independent, {"weights": [1, 2]}, "each of the 4 voters"),
        (hmaw.Independent, {"vote_on": "reply"}, "vote_on must be one of answer"),
        (hmaw.Independent, {"shared": True, "agents": {"a": "One.", "b": "Two."}}, "shared needs"),
        (hmaw.Independent, {"agents": [hmaw.Single("question -> note")] * 2}, "must write answer"),
        (hmaw.Independent, {"agents": [hmaw.Agent("topic -> answer")] * 2}, "reads topic"),
        (hmaw.Decentralized, {"round": 3}, "round is not an option"),
        (hmaw.Decentralized, {"rounds": 0}, "rounds must be"),
        (hmaw.Decentralized, {"wording": "rude"}, "stubborn, agreeable"),
        (hmaw.Debate, {"agreement": 0.5}, "from 0 to 100"),
        (hmaw.Debate, {"protocol": "morse"}, "freeform, semi-structured, structured"),
        (hmaw.Debate, {"agents": {"a": "", "b": "", "c": ""}}, "two debaters"),
        (hmaw.Sequential, {"agents": [hmaw.Agent("plan -> notes"), hmaw.Agent(QA)]}, "reads plan"),
        (hmaw.Editorial, {"agents": {"publisher": ""}}, "agents may name researcher"),
        (hmaw.Editorial, {"temperatures": {"writer": "hot"}}, "temperature must be a number"),
        (hmaw.Council, {"models": "local"}, "models must be a list"),
        (hmaw.Network, {"agents": {"user": "", "b": ""}}, "named 'user'"),
    ],
)
def test_a_mistake_is_refused_when_the_team_is_built(kind, options, message):
    with pytest.raises(hmaw.InputError, match=message):
        kind(QA, **options)
