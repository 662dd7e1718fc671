import asyncio

import dspy
import pytest

pytest.importorskip("autogen_agentchat", reason="It needs the autogen extra")

from autogen_agentchat.agents import AssistantAgent, SocietyOfMindAgent
from autogen_agentchat.conditions import MaxMessageTermination, TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat, SelectorGroupChat
from autogen_agentchat.tools import AgentTool
from autogen_ext.models.openai import OpenAIChatCompletionClient

from hmaw.bridges import AutoGen
from hmaw.bridges.detection import bridge_for

INFO = {
    "vision": False,
    "function_calling": True,
    "json_output": False,
    "structured_output": False,
    "family": "unknown",
}
pytestmark = pytest.mark.filterwarnings("ignore:Resolved model mismatch")


@pytest.fixture
def client(stage):
    return OpenAIChatCompletionClient(model="m", base_url=stage.url, api_key="test-key", model_info=INFO, max_retries=0)


def test_a_group_chat_led_by_a_manager(stage, client, proves):
    members = [AssistantAgent(name, client, system_message=f"You are the {name}.") for name in ("scout", "namer")]
    choose = "Choose from {participants}.\n{history}"
    chat = SelectorGroupChat(
        members,
        client,
        selector_prompt=choose,
        allow_repeated_speaker=True,
        termination_condition=MaxMessageTermination(3),
    )
    stage.rule = lambda sent: ("namer" if "scout:" in sent.text else "scout") if "Choose from" in sent.text else None
    team = bridge_for(chat, dspy.Signature("item -> colour"))
    transcript = team("item 3").transcript
    assert [(turn.agent, turn.text) for turn in transcript] == [
        ("selector", "scout"),
        ("scout", "grey"),
        ("selector", "namer"),
        ("namer", "grey"),
    ]
    assert "scout#1" in transcript[-1].reads
    proves(team, "scout", lambda exported, item: asyncio.run(exported.run(task=item)).messages[-1].content)
    assert chat._initialized is False
    assert members[0]._system_messages[0].content == "You are the scout."
    assert asyncio.run(members[0].model_context.get_messages()) == []


@pytest.mark.parametrize("stream", [False, True])
def test_tools_and_the_closing_word_in_a_team_that_has_run_before(stage, client, stream):
    def look(item: str) -> str:
        """Look at an item."""
        return "blue"

    scout = AssistantAgent("scout", client, tools=[look], system_message="You look.", model_client_stream=stream)
    closer = AssistantAgent("closer", client, system_message="You close.")
    chat = RoundRobinGroupChat(
        [scout, closer], termination_condition=TextMentionTermination("DONE") | MaxMessageTermination(9)
    )
    stage.rule = lambda sent: stage.tool("look", item="it") if sent.tools else "DONE"
    asyncio.run(chat.run(task="item 6"))
    result = AutoGen(chat, "item -> colour")("item 2")
    assert result.colour == "blue"
    assert list(map(str, result.transcript[0].tool_calls)) == ['look({"item": "it"}) -> blue']
    assert "item 6" not in stage.server.requests[-1].text


def test_agents_inside_agents_and_tools_are_copied_and_counted(stage, client):
    inner, expert = (AssistantAgent(name, client, system_message=f"You are {name}.") for name in ("inner", "expert"))
    society = SocietyOfMindAgent("society", RoundRobinGroupChat([inner], max_turns=1), client)
    boss = AssistantAgent("boss", client, tools=[AgentTool(expert, return_value_as_last_message=True)])
    stage.rule = lambda sent: stage.tool("expert", task=sent.messages[1]["content"]) if sent.tools else "said"
    team = AutoGen(RoundRobinGroupChat([society, boss], max_turns=2), "item -> colour")
    assert list(team.prompts) == ["inner", "boss", "expert"]
    for item in ("item 1", "item 2"):
        stage.server.requests.clear()
        result = team(item)
    assert [turn.agent for turn in result.transcript] == ["inner", "society", "boss", "expert"]
    assert [("item 1" in sent.text) for sent in stage.server.requests] == [False] * 4
    assert asyncio.run(expert.model_context.get_messages()) == []


@pytest.mark.parametrize(
    ("verdict", "answerer", "answer"),
    [("Lovely. APPROVE", "poet", "A poem."), ("APPROVE", None, "A poem."), ("DISAPPROVED", None, "DISAPPROVED")],
)
def test_which_message_is_the_answer(stage, client, verdict, answerer, answer):
    members = [AssistantAgent(name, client, system_message=name) for name in ("poet", "critic")]
    stage.rule = lambda sent: "A poem." if sent.system == "poet" else verdict
    chat = RoundRobinGroupChat(members, termination_condition=TextMentionTermination("APPROVE"))
    assert AutoGen(chat, answerer=answerer)("Write.").answer == answer
