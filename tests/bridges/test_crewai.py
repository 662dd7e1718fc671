import dspy
import pytest

pytest.importorskip("crewai", reason="It needs the crewai extra")

from crewai import LLM, Agent, Crew, Task
from crewai.project import CrewBase, before_kickoff
from crewai.project import crew as crew_method
from crewai.tools import tool

import hmaw
from hmaw.bridges import CrewAI
from hmaw.bridges.detection import bridge_for

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def llm(stage):
    return LLM(model="openai/gpt-4o-mini", base_url=stage.url, api_key="test-key", max_retries=0)


def crew_of(llm, **options):
    scout = Agent(role="Field scout", goal="Find out.", backstory="You scout.", llm=llm, max_retry_limit=0, **options)
    namer = Agent(role="Namer", goal="Decide.", backstory="You name.", llm=llm, max_retry_limit=0)
    tasks = [Task(description="Consider {thing}.", expected_output="A word.", agent=agent) for agent in (scout, namer)]
    return Crew(agents=[scout, namer], tasks=tasks)


def test_a_sequential_crew(llm, proves):
    crew = crew_of(llm)
    team = bridge_for(crew, dspy.Signature("item -> colour"))
    first, second = team("item 3").transcript
    assert (first.agent, first.text, second.reads) == ("Field_scout", "grey", ("Field_scout#1",))
    assert llm.get_token_usage_summary().total_tokens == 0
    proves(team, "Field scout", lambda exported, item: exported.kickoff(inputs={"thing": item}).raw)
    assert crew.agents[0].backstory == "You scout."
    assert crew.tasks[0].output is None
    assert crew.tasks[0].description == "Consider {thing}."


def test_tools_and_braces_in_a_crew_that_has_run_before(llm, stage):
    @tool
    def look(item: str) -> str:
        """Look at an item."""
        return "blue"

    stage.rule = lambda chat: stage.tool("look", item="it") if chat.tools and not chat.tool_results else None
    crew = crew_of(llm, tools=[look])
    crew.kickoff(inputs={"thing": "item 6"})
    team = CrewAI(crew, "item -> colour")
    team.agents["Namer"].instructions = "Reply with {colour}."
    result = team("item 2")
    assert result.colour == "blue"
    assert list(map(str, result.transcript[0].tool_calls)) == ['look({"item": "it"}) -> blue']
    assert "item 6" not in stage.server.requests[-1].text
    with pytest.raises(hmaw.InputError, match="placeholders, which are: thing"):
        CrewAI(crew, "a, b -> colour")("x", "y")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_crew_base_class_that_fills_a_placeholder_itself(llm, stage):
    @CrewBase
    class Desk:
        @before_kickoff
        def add_year(self, inputs):
            return inputs | {"year": "2031"}

        @crew_method
        def crew(self):
            namer = Agent(role="Namer", goal="Decide.", backstory="You name.", llm=llm)
            return Crew(
                agents=[namer], tasks=[Task(description="{item} in {year}", expected_output="A word.", agent=namer)]
            )

    assert bridge_for(Desk, dspy.Signature("item -> colour"))("item 3").colour == "grey"
    assert "item 3 in 2031" in stage.server.requests[0].text
