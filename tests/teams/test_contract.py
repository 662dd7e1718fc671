"""The contract that every team keeps, built in or not."""

import asyncio
import itertools
import threading
from functools import partial

import dspy
import pytest

import hmaw
from hmaw.optimizers import MASGEPA
from hmaw.prompting.protocols import PROTOCOLS
from hmaw.teams import KINDS, options_of
from hmaw.teams._parts.voting_team import VotingTeam
from hmaw.testing import Fault, LoopbackServer, ScriptedLM

QA = "question -> answer"


class Panel(hmaw.Team):
    def __init__(self, signature, size=3):
        super().__init__(signature)
        self.peers = [hmaw.Agent("question -> view", name=f"peer_{number}") for number in range(size)]
        self.chair = hmaw.Agent("question, views: list[str] -> answer", name="chair")

    def forward(self, question):
        views = self.parallel(partial(peer, question=question) for peer in self.peers)
        return self.chair(question=question, views=[view.view for view in views], reads=views)


class AsyncPair(hmaw.Team):
    def __init__(self, signature):
        super().__init__(signature)
        self.drafter = hmaw.Agent("question -> draft", name="drafter")
        self.editor = hmaw.Agent("draft -> answer", name="editor")

    async def aforward(self, question):
        draft = await self.drafter.acall(question=question)
        return await self.editor.acall(**draft, reads=[draft])


class Nested(hmaw.Team):
    def __init__(self, signature, members):
        super().__init__(signature)
        self.members = members
        self.closer = hmaw.Agent("notes -> answer", name="closer")

    def forward(self, question):
        results = self.parallel(partial(member, question=question) for member in self.members)
        return self.closer(notes=" ".join(dict(result.items()).popitem()[1] for result in results), reads=results)


BUILT_IN = {
    name + ("" if protocol is None else f"-{protocol}"): partial(
        kind, QA, **({"protocol": protocol} if protocol else {})
    )
    for name, kind in KINDS.items()
    for protocol in (PROTOCOLS if "protocol" in options_of(kind) else [None])
}
TEAMS = BUILT_IN | {
    "parallel": lambda: Panel(QA),
    "async": lambda: AsyncPair(QA),
    "nested": lambda: Nested(QA, [hmaw.Hierarchy("question -> note", depth=2), hmaw.Agent("question -> view")]),
    "stacked": lambda: hmaw.Debate(QA, rounds=2, agents=[hmaw.Independent(QA, size=2), hmaw.Sequential(QA, size=2)]),
}
# The members without which a method has no answer.
VITAL = {
    "single": ["solver"],
    "hierarchy": ["ceo", "manager", "worker"],
    "sequential": ["writer"],
    "centralized": ["manager"],
    "handoff": ["operator"],
    "debate": ["judge"],
    "editorial": ["writer"],
    "reflective": ["author"],
} | {name: ["solver"] for name, kind in KINDS.items() if kind.__module__.endswith("baselines")}
pytestmark = pytest.mark.filterwarnings("ignore:This Medprompt has no pool", "ignore:.*goes on without it")


@pytest.fixture(params=TEAMS)
def team(request):
    team = TEAMS[request.param]()
    if isinstance(team, hmaw.Medprompt):
        team.embedder = lambda texts: [[len(text), 1] for text in texts]
    return team


@pytest.fixture
def echo(reply):
    return lambda chat: reply(chat, f"heard {len(chat.text)} characters")


@pytest.fixture
def yes(reply):
    return lambda chat: reply(chat, "yes")


def sent(lm):
    texts = sorted(str(chat.messages) for chat in lm.requests)
    lm.requests.clear()
    return texts


async def collect(stream):
    return [item async for item in stream]


def test_dspy_finds_every_agent(team):
    assert {id(found) for found in team.predictors()} == {id(agent.predict) for agent in team.agents.values()}
    *_, last = team.agents.values()
    for agent in team.agents.values():
        agent.frozen = agent.predict is last.predict
    assert {id(found) for _, found in team.named_predictors()} == {
        id(a.predict) for a in team.agents.values() if not a.frozen
    }


def test_the_transcript_accounts_for_every_call(team, configure, echo):
    lm = configure(echo)
    with dspy.context(trace=[]), dspy.track_usage() as tracker:
        result = team(question="Why?")
        assert len(dspy.settings.trace) == len(lm.requests)
    assert {turn.agent for turn in result.transcript} <= team.agents.keys()
    assert (
        result.usage.calls == len(lm.requests) == len({turn.id for turn in result.transcript}) <= team.calls_per_query
    )
    assert result.usage.input_tokens == tracker.get_total_tokens()["scripted"]["prompt_tokens"] > 0
    assert set(result.keys()) - {"reasoning"} == {"answer"}
    assert result.answer == result.transcript.final[0].outputs["answer"]
    assert result.transcript.failures == ()


@pytest.mark.parametrize("name", [name for name in BUILT_IN if "structured" in name])
def test_a_protocol_governs_messages_and_never_the_answer(name, configure, yes):
    configure(yes)
    result = TEAMS[name]()(question="Why?")
    assert (result.answer, result.transcript.parse_rate) == ("yes", 1)
    assert {turn.message.parts["confidence"] for turn in result.transcript if turn.message} == {0.5}


@pytest.mark.parametrize("name", BUILT_IN)
def test_prose_in_place_of_a_message_goes_on_as_text(name, configure):
    configure("plain prose")
    team = TEAMS[name]()
    if name in ("selfconsistency", "medprompt"):  # Their reasoning is a second output, which prose lacks.
        team = TEAMS[name](strategy=dspy.Predict)
    result = team(question="Why?")
    assert (result.answer, result.transcript.parse_rate) == ("plain prose", 0 if "structured" in name else None)
    for turn in result.transcript:
        assert not turn.reads or "plain prose" in str(turn.inputs)


def test_sync_async_and_streamed_calls_agree(team, configure, echo):
    with LoopbackServer(echo) as server:
        configure(hmaw.lm("m", api_base=server.url, cache=False))
        first, requests = team(question="Why?"), sent(server)
        assert (asyncio.run(team.acall(question="Why?")).answer, sent(server)) == (first.answer, requests)
        for is_async in (False, True):
            *chunks, result = asyncio.run(collect(dspy.streamify(team, is_async_program=is_async)(question="Why?")))
            assert (result.answer, sent(server)) == (first.answer, requests)
            assert len(chunks) > len(requests)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", ["single", "hierarchy-structured", "centralized-freeform", "parallel", "async"])
def test_a_listener_hears_the_answer(name, configure, echo, is_async):
    team = TEAMS[name]()
    with LoopbackServer(echo) as server:
        configure(hmaw.lm("m", api_base=server.url, cache=False))
        answer, requests = team(question="Why?").answer, sent(server)
        listeners = [dspy.streaming.StreamListener("answer")]
        streamed = dspy.streamify(team, stream_listeners=listeners, is_async_program=is_async)
        *chunks, result = asyncio.run(collect(streamed(question="Why?")))
        assert (result.answer, sent(server)) == (answer, requests)
    assert len(chunks) > 1
    assert "".join(chunk.chunk for chunk in chunks) == answer


def test_parallel_members_stream(configure):
    configure("a view")
    *chunks, _ = asyncio.run(collect(dspy.streamify(Panel(QA))(question="Why?")))
    assert len({chunk.predict_id for chunk in chunks}) == 4


def test_a_blocking_call_works_inside_a_running_loop(team, configure, yes):
    configure(yes)

    async def notebook_cell():
        return team(question="Why?")

    assert asyncio.run(notebook_cell()).answer == "yes"


def test_it_nests_in_another_team_and_one_slot_is_enough(team, configure, yes):
    lm, outer = configure(yes, latency=0.002), hmaw.Decentralized(QA, agents={"left": team, "right": team})
    with hmaw.limits(concurrency=1):
        result = outer(question="Why?")
    assert (result.answer, result.tally.unanimous, lm.peak_concurrency) == ("yes", True, 1)
    assert {turn.agent.partition(".")[0] for turn in result.transcript} == {"left", "right"}
    assert sum("left:\n  " in chat.last for chat in lm.requests) == len(lm.requests) / 4  # All of right, in round 2.


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("fault", [Fault(503), ""], ids=["outage", "empty"])
def test_it_goes_on_without_a_member_where_its_method_allows(name, fault, play):
    for lost in TEAMS[name]().agents:
        team = TEAMS[name]()
        lm = play(team, lambda agent, chat, lost=lost: fault or " " if agent == lost else None, num_retries=0)
        if lost in VITAL.get(name.partition("-")[0], ()):
            with pytest.raises(dspy.LMServerError if fault else dspy.AdapterParseError):
                team(question="Why?")
            continue
        result = team(question="Why?")
        assert " says " in result.answer
        assert [turn.agent for turn in result.transcript.failures] == [lost] * len(lm.of(lost))
        assert not any("scripted fault" in chat.text for chat in lm.requests)


def test_an_outage_of_every_member_is_raised(team, configure):
    configure(Fault(503), num_retries=0)
    with pytest.raises(dspy.LMServerError):
        team(question="Why?")


def test_a_reloaded_team_sends_identical_requests(team, configure, echo):
    lm = configure(echo)
    for name, agent in team.agents.items():
        agent.instructions = f"You are {name}."
        agent.demos = [dspy.Example(dict.fromkeys(agent.demo_fields, "shown"))]
    team(question="Why?")
    expected = sent(lm)
    hmaw.save(team, "team.json")
    hmaw.load("team.json", classes=[Panel, AsyncPair, Nested])(question="Why?")
    assert sent(lm) == expected


def test_dspy_s_own_saving_sends_identical_requests(request, team, configure, echo):
    lm, fresh = configure(echo), TEAMS[request.node.callspec.params["team"]]()
    for name, agent in team.agents.items():
        agent.instructions = f"You are {name}."
        agent.demos = [dspy.Example(dict.fromkeys(agent.demo_fields, "shown"))]
    team(question="Why?")
    expected = sent(lm)
    team.save("state.json")
    team.save("program", save_program=True)
    fresh.load("state.json")
    for loaded in (fresh, dspy.load("program", allow_pickle=True)):
        loaded(question="Why?")
        assert sent(lm) == expected


def test_a_copy_is_independent(team):
    for agent in team.deepcopy().agents.values():
        agent.instructions = "Changed."
    assert all(agent.instructions != "Changed." for agent in team.agents.values())


def examples(count):
    return [dspy.Example(question=f"q{number}", answer="yes").with_inputs("question") for number in range(count)]


def is_right(example, prediction, trace=None, pred_name=None, pred_trace=None):
    return float(prediction.answer == example.answer)


def test_stock_evaluate(team, configure, yes):
    configure(yes)
    assert dspy.Evaluate(devset=examples(2), metric=is_right, num_threads=2)(team).score == 100


@pytest.fixture
def planted(team, configure, reply):
    """Only "Say yes" makes an agent right, and then it carries every vote and every reader with it."""
    for _, voters in team.named_sub_modules(VotingTeam):
        voters.weights[list(voters.weights)[-1]] = 10.0
    configure(
        lambda chat: reply(chat, "yes" if "Say yes" in chat.system or "yes" in chat.last else "no", approves=True)
    )


@pytest.mark.usefixtures("planted")
def test_stock_gepa_finds_a_planted_gain(team):
    reflector, perfect = (
        ScriptedLM({"new_instruction": "Say yes."}),
        lambda state: max(state.program_full_scores_val_set) == 1,
    )
    gepa = dspy.GEPA(
        is_right,
        max_metric_calls=40,
        reflection_lm=reflector,
        reflection_minibatch_size=1,
        num_threads=1,
        gepa_kwargs={"stop_callbacks": [perfect]},
    )
    better = gepa.compile(team, trainset=examples(1), valset=examples(1))
    assert (team(question="?").answer, better(question="?").answer) == ("no", "yes")


@pytest.mark.usefixtures("planted")
def test_masgepa_finds_a_planted_gain(team):
    optimizer = MASGEPA(is_right, max_calls=5000, minibatch=1, reflection_model=ScriptedLM("Say yes."))
    better = optimizer.compile(team, trainset=examples(20))
    assert better.report.accepted
    assert (team(question="?").answer, better(question="?").answer) == ("no", "yes")


def test_stock_gepa_survives_an_unreadable_reply(configure):
    configure(lambda chat: {"answer": 1} if "Say one" in chat.system else "prose")
    gepa = dspy.GEPA(
        lambda example, prediction, *_: float(prediction.answer == 1),
        max_metric_calls=20,
        reflection_lm=ScriptedLM({"new_instruction": "Say one."}),
        add_format_failure_as_feedback=True,
    )
    assert gepa.compile(hmaw.Single("question -> answer: int"), trainset=examples(3))(question="?").answer == 1


def test_stock_mipro_adds_demonstrations(configure):
    fields = ("plan", "observations", "summary", "program_description", "module_description", "proposed_instruction")

    def proposer(chat):
        return "\n".join(f"<{name}>\nText.\n</{name}>" for name in fields if f"<{name}>\n{{" in chat.text)

    configure(lambda chat: "yes" if len(chat.messages) > 2 or "q0" in chat.last else "no")
    mipro = dspy.MIPROv2(is_right, prompt_model=ScriptedLM(proposer), auto=None, num_candidates=4, num_threads=1)
    better = mipro.compile(
        hmaw.Hierarchy(QA), trainset=examples(4), valset=examples(6)[3:], num_trials=6, minibatch=False
    )
    assert better.agents["worker"].demos
    assert better(question="new").answer == "yes"


def test_parallel_members_overlap_and_keep_their_order(configure):
    together = threading.Barrier(3, timeout=10)
    configure(lambda chat: "done" if "Views" in chat.last else f"view {together.wait()}")
    transcript = Panel(QA)(question="Why?").transcript
    assert transcript[-1].reads == ("peer_0#1", "peer_1#1", "peer_2#1")
    assert [turn.id for turn in transcript[:3]] == list(transcript[-1].reads)


def test_replicas_are_distinct_samples_that_replay_from_the_cache(configure):
    count = itertools.count()
    configure(lambda chat: f"sample {next(count)}", cache=True)
    with hmaw.limits(concurrency=1):
        first, again = ([turn.text for turn in Panel(QA)(question="Why?").transcript] for _ in range(2))
    assert len(set(first)) == 4
    assert again == first


def test_nested_agents_carry_their_team_s_name(configure):
    configure("yes")
    transcript = TEAMS["nested"]()(question="Why?").transcript
    assert [turn.reads for turn in transcript] == [(), ("hierarchy.ceo#1",), (), ("hierarchy.worker#1", "agent#1")]


def test_an_error_is_raised_and_never_returned(team, configure):
    configure(Fault(401))
    with pytest.raises(dspy.LMAuthError):
        team(question="Why?")


def test_a_cancelled_call_sends_nothing_more(configure):
    arrived, cancelled, ended = threading.Event(), threading.Event(), threading.Event()
    lm = configure(lambda chat: arrived.set() or cancelled.wait(10))

    class Watched(hmaw.Hierarchy):
        def forward(self, **query):
            try:
                return super().forward(**query)
            finally:
                ended.set()

    async def cancel():
        task = asyncio.create_task(Watched(QA).acall(question="Why?"))
        await asyncio.to_thread(arrived.wait, 10)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()
        await asyncio.to_thread(ended.wait, 10)

    asyncio.run(cancel())
    assert ended.is_set()
    assert len(lm.requests) == 1


def test_a_frozen_agent_is_hidden_from_optimisers_but_kept_in_dspy_s_state():
    team, fresh = hmaw.Hierarchy(QA), hmaw.Hierarchy(QA)
    team.agents["ceo"].instructions, team.agents["ceo"].frozen = "Kept.", True
    team.save("state.json")
    fresh.load("state.json")
    assert len(team.predictors()) == 2
    assert fresh.agents["ceo"].instructions == "Kept."


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([hmaw.Agent(QA), hmaw.Agent(QA)], "Two members of Nested are named 'agent'"),
        ([[hmaw.Agent(QA)]], "cannot find the agent 'agent'"),
    ],
)
def test_a_team_is_checked_when_it_is_built(members, message):
    with pytest.raises(hmaw.InputError, match=message):
        Nested(QA, members)
