import asyncio

import dspy
import pytest

pytest.importorskip("agents", reason="It needs the openai-agents extra")

from agents import Agent, OpenAIChatCompletionsModel, OpenAIProvider, Runner, handoff
from openai import AsyncOpenAI

import hmaw
from hmaw.bridges import AgentsSDK
from hmaw.bridges.detection import bridge_for

SIGNATURE = "item -> colour"


@pytest.fixture
def client(stage):
    return AsyncOpenAI(base_url=stage.url, api_key="test-key", max_retries=0)


@pytest.fixture
def model(client):
    return OpenAIChatCompletionsModel("m", client)


async def debate(peers, item):
    heard = ""
    for _ in range(2):
        results = await asyncio.gather(*(Runner.run(peer, f"{item} {heard}") for peer in peers))
        heard = " ".join(result.final_output for result in results)
    return results[-1].final_output


def test_a_debate_among_peers(model, proves):
    peers = [Agent(name, instructions="You are a peer.", model=model) for name in ("Left peer", "Right peer")]
    team = AgentsSDK(peers, SIGNATURE, run=debate)
    with hmaw.limits(concurrency=1):
        assert set(team("item 3").transcript[-1].reads) >= {"Left_peer#1", "Right_peer#1"}
    proves(team, "Left peer", lambda exported, item: asyncio.run(debate(exported, item)))
    assert [(peer.instructions, peer.model) for peer in peers] == [("You are a peer.", model)] * 2


@pytest.mark.parametrize("wrap", [lambda agent: agent, handoff], ids=["agent", "handoff"])
def test_a_hand_off(stage, model, proves, wrap):
    expert = Agent("expert", instructions="You name.", model=model)
    triage = Agent("triage", instructions="You route.", model=model, handoffs=[wrap(expert)])
    expert.handoffs = [triage]
    stage.rule = lambda chat: stage.tool("transfer_to_expert") if "You route" in chat.system else None
    team = bridge_for(triage, dspy.Signature(SIGNATURE))
    first, second = team("item 3").transcript
    assert (first.tool_calls[0].name, second.agent, second.reads) == ("transfer_to_expert", "expert", ("triage#1",))
    proves(team, "expert", lambda exported, item: asyncio.run(Runner.run(exported, item)).final_output)
    assert expert.instructions == "You name."


def test_an_agent_as_a_tool_needs_a_function_that_builds_it(stage, client):
    def build():
        expert = Agent("expert", instructions="You name.", model="m")
        return Agent("boss", instructions="You ask.", model="m", tools=[expert.as_tool("ask", "Ask the expert.")])

    stage.rule = lambda chat: stage.tool("ask", input="item 3") if chat.tools and not chat.tool_results else None
    team = AgentsSDK(build, SIGNATURE, provider=OpenAIProvider(openai_client=client, use_responses=False))
    team.prompts = {"expert": "You know."}
    with hmaw.limits(concurrency=1):
        boss, expert = team("item 3").transcript
    assert boss.usage.calls == 2
    assert boss.tool_calls[0].result == "grey"
    assert expert.text == "grey"
    assert stage.server.requests[1].system == "You know."
    with pytest.raises(hmaw.InputError, match="function that builds"):
        AgentsSDK(build())
