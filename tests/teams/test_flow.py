"""Each method's own flow of information: who read what."""

import threading

import dspy
import pytest

import hmaw
from hmaw.testing import Fault, ScriptedLM

QA = "question -> answer"
pytestmark = pytest.mark.filterwarnings("ignore:.*goes on without it")


def ids(name, numbers, round=1):
    return {f"{name}_{number}#{round}" for number in numbers}


@pytest.mark.parametrize(
    "kind", [hmaw.Independent, hmaw.Sequential, hmaw.Centralized, hmaw.Decentralized, hmaw.Network]
)
@pytest.mark.parametrize("size", [2, 3, 10, 12])
def test_a_topology_at_any_size(kind, size, play):
    team = kind("question -> answer: int", size=size)
    play(team)
    assert len(team.agents) == size
    assert team(question="?").answer == 1


def test_independent_solvers_work_at_once_and_hear_nothing(play, flow):
    team, together = hmaw.Independent(QA), threading.Barrier(4, timeout=30)
    said = {"solver_1": "12", "solver_2": "1,000", "solver_3": "1000.0", "solver_4": "7"}
    play(team, lambda name, chat: (together.wait(), said[name])[1])
    result = team(question="?")
    assert flow(result) == {f"{name}#1": set() for name in said}
    assert (result.answer, result.tally.options[0].voters) == ("1,000", ("solver_2", "solver_3"))
    assert {name for name, part in result.transcript.contributions.items() if part.used} == {"solver_2", "solver_3"}


def test_an_unreadable_answer_abstains_and_weights_count(play):
    team = hmaw.Independent("question -> answer: int", weights={"solver_4": 2.5})
    play(team, lambda name, chat: {"solver_1": "who knows", "solver_4": "4"}.get(name, "2"))
    with pytest.warns(UserWarning, match="solver_1 failed"):
        result = team(question="?")
    assert (result.answer, result.tally.abstentions, str(result.tally)) == (
        4,
        ("solver_1",),
        "2.5 for '4', 2 for '2', 1 abstained",
    )


def test_a_vote_compares_the_label_and_not_its_explanation(play):
    team = hmaw.Independent("text -> mood: Literal['up', 'down'], why", size=3)
    play(team, lambda name, chat: {"mood": "up" if name == "solver_1" else "down"})
    assert dict(team(text="?").items()) == {"mood": "down", "why": "solver_2 says 1"}


def test_where_no_two_texts_match_an_agent_selects_from_a_shuffled_order(play, flow):
    team = hmaw.Independent(QA)

    def prefers_the_third(name, chat):
        return name == "selector" and {"best": int(chat.last.partition(":\n  solver_3")[0][-1])}

    lm = play(team, prefers_the_third)
    result = team(question="?")
    assert result.answer == result.tally.winner == "solver_3 says 1"
    assert flow(result)["selector#1"] == ids("solver", range(1, 5))
    assert {team(question=f"q{number}").answer.split()[0] for number in range(6)} == {"solver_3"}
    assert len({chat.last.partition(":\n  solver_3")[0][-1] for chat in lm.of("selector")}) > 1


@pytest.mark.parametrize(("mode", "answer"), [("synthesize", "selector says 1"), ("first", "solver_1 says 1")])
def test_other_ends_for_free_text(play, mode, answer):
    team = hmaw.Independent(QA, free_text=mode)
    play(team)
    assert team(question="?").answer == answer


def test_replicas_have_an_instruction_each_or_share_one():
    apart, shared = hmaw.Independent(QA).deepcopy(), hmaw.Independent(QA, shared=True).deepcopy()
    for team in (apart, shared):
        team.agents["solver_2"].instructions = "Changed."
    hmaw.save(shared, "team.json")
    counts = [[agent.instructions for agent in team.agents.values()].count("Changed.") for team in (apart, shared)]
    assert counts == [1, 4]
    assert [len(team.predictors()) for team in (apart, shared, hmaw.load("team.json"))] == [5, 2, 2]


def test_replicas_that_cannot_differ_are_warned_of(configure, recwarn):
    configure("yes", temperature=0)
    hmaw.Independent(QA, temperature=0.7)(question="?")
    hmaw.Independent(QA, agents={"first": "Be bold.", "second": "Be careful."})(question="?")
    assert not recwarn
    with pytest.warns(UserWarning, match="cannot differ"):
        hmaw.Independent(QA)(question="?")


def test_refiners_read_every_sample_and_alone_vote(play, flow):
    team = hmaw.Refinement(QA, size=3, refiners=2)
    play(team, lambda name, chat: "refined" if name.startswith("refiner") else None)
    result = team(question="?")
    assert flow(result)["refiner_1#1"] == flow(result)["refiner_2#1"] == ids("solver", [1, 2, 3])
    assert result.tally.options[0].voters == ("refiner_1", "refiner_2")


def test_each_stage_reads_all_earlier_ones(play, flow):
    team = hmaw.Sequential(QA)
    play(team)
    assert flow(team(question="?")) == {
        "analyst#1": set(),
        "solver#1": {"analyst#1"},
        "verifier#1": {"analyst#1", "solver#1"},
        "writer#1": {"analyst#1", "solver#1", "verifier#1"},
    }


def test_stages_with_their_own_signatures_hand_on_typed_values(play):
    stages = [
        hmaw.Agent("question -> steps: list[str]", name="plan"),
        hmaw.Agent("steps: list[str] -> answer", name="do"),
    ]
    team = hmaw.Sequential(QA, agents=stages)
    play(team, lambda name, chat: {"steps": ["a", "b"]})
    last = team(question="?").transcript[-1]
    assert (last.inputs, last.reads) == ({"steps": ["a", "b"]}, ("plan#1",))
    assert stages[0].role == ""
    play(team := hmaw.Sequential(QA, agents=stages), lambda name, chat: Fault(400) if name == "plan" else None)
    with pytest.raises(dspy.LMInvalidRequestError):
        team(question="?")


def test_workers_hear_only_the_manager_and_themselves(play, flow):
    team, plans = hmaw.Centralized(QA), iter([["analyst", "solver"], ["solver"], []])
    play(team, lambda name, chat: {"workers": next(plans)} if "next tasks" in chat.last else None)
    result = team(question="?")
    first = {"manager#1", "analyst#1", "solver#1"}
    assert flow(result) == {
        "manager#1": set(),
        "analyst#1": {"manager#1"},
        "solver#1": {"manager#1"},
        "manager#2": first,
        "solver#2": {"solver#1", "manager#2"},
        "manager#3": first | {"manager#2", "solver#2"},
        "manager#4": first | {"manager#2", "solver#2"},
    }
    assert result.answer == "manager says 4"


def test_a_manager_that_answers_early_saves_a_turn_and_keeps_its_draft_from_the_workers(play, flow):
    team = hmaw.Centralized(QA, size=2, answers_early=True)
    turns = iter([{"workers": ["solver"]}, {"workers": ["solver"], "answer": "DRAFT"}, {"workers": [], "answer": "7"}])
    play(team, lambda name, chat: next(turns) if name == "manager" else None)
    result = team(question="?")
    assert list(flow(result)) == ["manager#1", "solver#1", "manager#2", "solver#2", "manager#3"]
    assert flow(result)["solver#2"] == {"solver#1", "manager#2"}
    assert dict(result.items()) == {"answer": "7"}
    assert not any("DRAFT" in str(turn.inputs) for turn in result.transcript)
    hmaw.save(team, "team.json")
    assert hmaw.load("team.json").answers_early


def test_a_manager_that_never_stops_answers_at_the_limit(play):
    team = hmaw.Centralized(QA, size=2, rounds=2)
    play(team, lambda name, chat: {"workers": ["solver"]})
    assert [turn.agent for turn in team(question="?").transcript] == ["manager", "solver"] * 2 + ["manager"]


def test_supervisors_nest_as_a_tree(play, flow):
    branch = hmaw.Centralized(QA, size=2, rounds=1)
    team = hmaw.Centralized(QA, rounds=1, agents={"north": branch, "south": branch})
    lm = play(team)
    reads = flow(team(question="?"))
    assert reads["manager#2"] == {"manager#1", "north.manager#2", "south.manager#2"}
    assert reads["north.solver#1"] == {"manager#1", "north.manager#1"}
    assert "- north: a team of manager, solver" in lm.of("manager")[0].system


def test_peers_open_alone_then_read_only_the_round_before(play, flow):
    team = hmaw.Decentralized(QA, size=3, rounds=3, free_text="first")
    lm = play(team)
    reads = flow(team(question="?"))
    assert [reads[f"peer_2#{round}"] for round in (1, 2, 3)] == [
        set(),
        ids("peer", [1, 2, 3]),
        ids("peer", [1, 2, 3], 2),
    ]
    assert "You, before:\n  explanation: peer_2 says 1" in lm.of("peer_2")[1].last


@pytest.mark.parametrize(("wording", "told"), [("stubborn", "advice beside your own"), ("agreeable", "starting point")])
def test_both_wordings(play, wording, told):
    team = hmaw.Decentralized(QA, wording=wording)
    lm = play(team)
    team(question="?")
    assert told in lm.of("peer_1")[1].last


@pytest.mark.parametrize(("stop", "calls"), [(True, 8), (False, 20)])
def test_a_stop_on_consensus(play, stop, calls):
    team = hmaw.Decentralized(QA, rounds=5, stop_on_consensus=stop)
    play(team, lambda name, chat: {"answer": "(b)" if "Briefing" in chat.last else "B" if name < "peer_4" else "C"})
    assert team(question="?").usage.calls == calls


def test_a_peer_s_unreadable_reply_is_still_heard(play):
    team = hmaw.Decentralized("question -> answer: int", size=2)
    lm = play(team, lambda name, chat: "I cannot say" if name == "peer_1" else None)
    assert team(question="?").tally.abstentions == ("peer_1",)
    assert "peer_1:\n  I cannot say" in lm.of("peer_2")[1].last


@pytest.mark.parametrize("kind", [hmaw.Debate, hmaw.Decentralized])
@pytest.mark.parametrize("protocol", ["freeform", "structured"])
def test_agreement_is_told_after_an_opening_that_mentions_no_opponent(kind, protocol, configure, reply):
    lm = configure(lambda chat: reply(chat, "yes"))
    kind(QA, agreement=0, rounds=2, protocol=protocol)(question="?")
    opening, later = lm.requests[0].text.lower(), [chat.last for chat in lm.requests if "Briefing" in chat.last]
    assert not any(word in opening for word in ("oppon", "other", "side", "peer", "debat", "agree", "team", "negative"))
    assert "about 0% of the time" in later[0]
    assert not any("You disagree" in text for text in later)


def test_debaters_take_turns_and_the_judge_extracts_at_the_limit(play, flow):
    team = hmaw.Debate(QA, rounds=2)
    lm = play(team)
    result = team(question="?")
    first = {"affirmative#1", "negative#1"}
    assert flow(result) == {
        "affirmative#1": set(),
        "negative#1": {"affirmative#1"},
        "judge#1": first,
        "affirmative#2": first,
        "negative#2": first | {"affirmative#2"},
        "judge#2": first | {"affirmative#2", "negative#2"},
    }
    assert "You disagree" in lm.of("negative")[0].last
    assert result.answer == "judge says 2"


@pytest.mark.parametrize(("stop", "calls"), [(True, 3), (False, 7)])
def test_a_judge_that_finds_it_settled_ends_the_debate(play, stop, calls):
    team = hmaw.Debate(QA, stop_when_settled=stop)
    play(team, lambda name, chat: {"settled": True})
    result = team(question="?")
    assert (dict(result.items()), result.usage.calls) == ({"answer": "judge says 1"}, calls)


def test_any_peer_hands_over_to_any_other(play, flow):
    team, route = hmaw.Network(QA), iter(["verifier", "analyst", "solver", "user"])
    play(team, lambda name, chat: {"hand_to": next(route)} if "hand over" in chat.last else None)
    reads = flow(team(question="?"))
    assert list(reads) == ["analyst#1", "verifier#1", "analyst#2", "solver#1", "solver#2"]
    assert reads["solver#1"] == {"analyst#1", "verifier#1", "analyst#2"}


def test_the_hop_limit_ends_a_cycle_with_an_answer(play):
    team = hmaw.Network(QA, size=2, max_hops=3)
    play(team, lambda name, chat: {"hand_to": "solver" if name == "verifier" else "verifier"})
    result = team(question="?")
    assert (result.answer, result.usage.calls) == ("verifier says 2", 4)


def test_a_council_ranks_blind_on_each_member_s_model():
    def model(name, quality):
        def script(chat):
            if "ranking" not in chat.system:
                return f"quality {quality}"
            shown = [line.strip() for line in chat.last.splitlines() if "quality" in line]
            return {"ranking": [shown.index(text) + 1 for text in sorted(shown, reverse=True)]}

        return ScriptedLM(script, model=name)

    models, chair = [model("north", 1), model("east", 4), model("south", 2), model("west", 3)], ScriptedLM("final")
    team = hmaw.Council(QA, models=models, chair_model=chair)
    result = team(question="?")
    assert result.answer == "final"
    assert list(result.mean_ranks.items()) == [
        ("member_2", 1),
        ("member_4", 5 / 3),
        ("member_3", 7 / 3),
        ("member_1", 3),
    ]
    assert chair.requests[0].last.index("quality 4") < chair.requests[0].last.index("quality 1")
    for number in range(8):
        team(question=f"q{number}")
    rankings = [chat.last.partition("Briefing")[2] for chat in models[0].requests if "ranking" in chat.system]
    assert not any(word in text for text in rankings for word in ("quality 1", "member", "east"))
    assert len(set(rankings)) > 1


def test_the_editorial_desk_passes_a_good_piece(play, flow):
    team = hmaw.Editorial(
        QA, temperatures={"writer": 0.9}, models={"critic": ScriptedLM({"critique": "", "approves": True})}
    )
    lm = play(team)
    result = team(question="?")
    assert flow(result) == {
        "researcher#1": set(),
        "writer#1": {"researcher#1"},
        "fact_checker#1": {"researcher#1", "writer#1"},
        "editor#1": {"writer#1", "fact_checker#1"},
        "critic#1": {"editor#1"},
        "rater#1": {"editor#1"},
    }
    assert (result.answer, str(result.tally)) == ("editor says 1", "2 for 'publish', 1 for 'revise'")
    assert (lm.of("writer")[0].body["temperature"], lm.of("critic")) == (0.9, [])


def test_a_heavy_reviewer_sends_it_back_three_times_and_the_best_rated_version_stands(play, flow):
    team, ratings = hmaw.Editorial(QA, weights={"fact_checker": 3}), iter([7, 9, 8, 7])
    play(team, lambda name, chat: {"rating": next(ratings)} if name == "rater" else {"approves": name == "critic"})
    result = team(question="?")
    assert (result.answer, result.usage.calls) == ("editor says 2", team.calls_per_query)
    assert flow(result)["writer#2"] == {"researcher#1", "editor#1", "fact_checker#1", "critic#1", "rater#1"}


def test_an_author_criticises_then_improves_its_own_answer(play, flow):
    team = hmaw.Reflective(QA, revisions=2)
    play(team)
    result = team(question="?")
    assert list(flow(result).values()) == [
        set(),
        {"author#1"},
        {"author#1", "author#2"},
        {"author#3"},
        {"author#3", "author#4"},
    ]
    assert result.answer == "author says 5"
