import pytest

import hmaw
from hmaw.testing import ScriptedLM

QA = "question -> answer"


def by_name(chat):
    return "You are the " + chat.last.partition("Agent:\n")[2].splitlines()[0]


def test_each_draft_knows_the_task_the_team_and_the_agent_s_place():
    drafter, seed = ScriptedLM(by_name), hmaw.Sequential(QA, size=3)
    seed.agents["verifier"].frozen = True
    team = hmaw.draft_roles(seed, "Solve riddles.", model=drafter)
    drafts = [agent.instructions for agent in team.agents.values()]
    assert drafts == ["You are the solver", seed.agents["verifier"].instructions, "You are the writer"]
    assert seed.agents["solver"].instructions != drafts[0]
    for chat in drafter.requests:
        assert "Solve riddles." in chat.last
        assert "solver is read by verifier, writer" in chat.last


def test_replicas_get_one_draft(configure):
    lm = configure(by_name)
    team = hmaw.draft_roles(hmaw.Independent(QA, size=10, free_text="first"), "Solve riddles.")
    assert ({agent.instructions for agent in team.agents.values()}, len(lm.requests)) == ({"You are the solver_1"}, 1)


def test_a_draft_that_is_cut_off_is_not_used(configure):
    configure(by_name, max_tokens=2)
    with pytest.warns(UserWarning, match="the default stays"):
        assert hmaw.draft_roles(hmaw.Single(QA, instructions="Kept."), "Any.").solver.instructions == "Kept."


def test_it_needs_a_task():
    with pytest.raises(hmaw.InputError, match="task in words"):
        hmaw.draft_roles(hmaw.Single(QA))
