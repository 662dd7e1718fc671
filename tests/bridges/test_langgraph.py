import asyncio
import operator
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Annotated, TypedDict

import dspy
import pydantic
import pytest

pytest.importorskip("langgraph", reason="It needs the langgraph extra")
pytest.importorskip("langchain_openai", reason="It needs langchain and langchain-openai")

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph

import hmaw
from hmaw.bridges import LangGraph
from hmaw.bridges.detection import bridge_for
from hmaw.evals import evaluate

SIGNATURE = "item -> colour"


class State(TypedDict):
    item: str
    notes: Annotated[list, operator.add]
    colour: str


@pytest.fixture
def llm(stage):
    return ChatOpenAI(model="m", base_url=stage.url, api_key="test-key", max_retries=0)


def topologies(llm):
    def speaker(prompt, reads=True):
        def node(state):
            notes = " ".join(state["notes"]) if reads else ""
            return {"notes": [llm.invoke([("system", prompt), ("user", f"{state['item']} {notes}")]).text]}

        return node

    def graph(nodes, edges, pick=lambda notes: notes[-1]):
        builder = StateGraph(State)
        for name, node in (nodes | {"pick": lambda state: {"colour": pick(state["notes"])}}).items():
            builder.add_node(name, node)
        for edge in edges:
            builder.add_conditional_edges(*edge) if callable(edge[1]) else builder.add_edge(*edge)
        return builder.compile()

    def majority(notes):
        return Counter(notes[-3:]).most_common(1)[0][0]

    def single(solver="You solve."):
        return graph({"solver": speaker(solver)}, [(START, "solver"), ("solver", "pick")])

    def independent(solvers="You solve.", doubter="You doubt."):
        nodes = {"a": speaker(solvers), "b": speaker(solvers), "c": speaker(doubter)}
        return graph(nodes, [*((START, name) for name in nodes), (list(nodes), "pick")], majority)

    def sequential(scout="You scout.", namer="You name."):
        nodes = {"scout": speaker(scout), "namer": speaker(namer)}
        return graph(nodes, [(START, "scout"), ("scout", "namer"), ("namer", "pick")])

    def centralized(worker="You work.", manager="You manage."):
        nodes = {"manager": speaker(manager), "worker": speaker(worker, reads=False)}
        delegate = "manager", lambda state: "worker" if len(state["notes"]) == 1 else "pick"
        return graph(nodes, [(START, "manager"), delegate, ("worker", "manager")])

    def decentralized(left="You are a peer.", right="You are a peer."):
        nodes = {"left": speaker(left), "right": speaker(right), "meet": lambda state: {}}
        again = "meet", lambda state: ["left", "right"] if len(state["notes"]) < 4 else "pick"
        return graph(nodes, [(START, "left"), (START, "right"), (["left", "right"], "meet"), again], majority)

    return {each.__name__: each for each in (single, independent, sequential, centralized, decentralized)}


@pytest.mark.parametrize(
    ("topology", "lever", "turns"),
    [
        ("single", "solver", "solver"),
        ("independent", "solvers", "doubter solvers solvers"),
        ("sequential", "scout", "namer scout"),
        ("centralized", "worker", "manager manager worker"),
        ("decentralized", "left", "left left right right"),
    ],
)
def test_the_five_topologies(llm, proves, topology, lever, turns):
    team = LangGraph(topologies(llm)[topology], SIGNATURE)
    with hmaw.limits(concurrency=1):
        assert sorted(turn.agent for turn in team("item 1").transcript) == turns.split()
    proves(team, lever, lambda graph, item: graph.invoke({"item": item})["colour"])


def test_prompts_in_a_compiled_graph_s_context(llm, proves):
    @dataclass
    class Context:
        system_prompt: str = "You solve."
        region: str = "north"

    async def solve(state, runtime):
        return {"messages": [await llm.ainvoke([("system", runtime.context.system_prompt), *state["messages"]])]}

    saver, builder = InMemorySaver(), StateGraph(MessagesState, Context).add_node(solve).add_edge(START, "solve")
    kept = bridge_for(builder.compile(checkpointer=saver), dspy.Signature(SIGNATURE))
    assert kept.prompts == {"system_prompt": "You solve."}
    assert kept("item 3").colour == "grey"
    assert list(saver.list(None)) == []
    team = LangGraph(builder.compile(), SIGNATURE)
    proves(
        team, "system_prompt", lambda graph, item: asyncio.run(graph.ainvoke({"messages": item}))["messages"][-1].text
    )


def test_a_tool_loop_is_one_turn(llm, stage):
    def look(item: str) -> str:
        """Look at an item."""
        return "blue"

    stage.rule = lambda chat: None if chat.tool_results else stage.tool("look", item="item 2")
    result = LangGraph(lambda prompt="You look.": create_agent(llm, [look], system_prompt=prompt), SIGNATURE)("item 2")
    (turn,) = result.transcript
    assert result.colour == "blue"
    assert turn.usage.calls == 2
    assert list(map(str, turn.tool_calls)) == ['look({"item": "item 2"}) -> blue']


def test_a_graph_that_never_ends_is_wrong_and_one_with_no_prompts_is_refused():
    def build(prompt="Unused."):
        circle = StateGraph(State).add_node("again", lambda state: {}).add_edge(START, "again")
        return circle.add_conditional_edges("again", lambda state: "again" if state else END).compile()

    with pytest.raises(dspy.AdapterParseError, match="GraphRecursionError"):
        LangGraph(lambda prompt="Unused.": build().with_config(recursion_limit=5), SIGNATURE)("item 1")
    with pytest.raises(hmaw.InputError, match="Cannot find this graph's prompts"):
        LangGraph(build())


def test_a_message_as_the_answer_and_a_reply_that_breaks_its_schema(llm, stage):
    class Colour(pydantic.BaseModel):
        number: int

    def build(system="You name.", model_name="m", typed=False):
        def name(state):
            model = llm.with_structured_output(Colour) if typed else llm
            return {"colour": model.invoke([("system", system), ("user", state["item"])])}

        return StateGraph(State).add_node(name).add_edge(START, "name")

    team = LangGraph(build, SIGNATURE)
    assert list(team.prompts) == ["system"]
    assert team("item 3").colour == "grey"
    report = evaluate(LangGraph(partial(build, typed=True), SIGNATURE), stage.task.rows(1))
    assert report.score == 0
    assert report.errors == 0
