import itertools
import re
import zlib

import pytest

import hmaw
from hmaw.optimizers import TeamSearch
from hmaw.testing import LoopbackServer, ScriptedLM

SIGNATURE = "item -> colour"
NARROW = {"teams": ["hierarchy", "sequential"], "sizes": [2, 3], "depths": [2], "protocols": ["freeform"]}


@pytest.fixture
def task(world):
    """`task.script(knows)` is right where `knows(chat)`, and otherwise on every third item."""
    task, count = world(""), itertools.count()

    def script(knows):
        def reply(chat):
            if "new_instructions" in chat.system:
                return f"Look closely {next(count)}."
            item = re.findall(r"item \d+", chat.last)[0]
            colour = task.colour(item) if knows(chat) or int(item.split()[-1]) % 3 == 0 else "black"
            return {"plan": "Think.", "colour": colour} if "has these keys" in chat.system else colour

        return reply

    task.script = script
    return task


def search(task, student=None, rows=40, **options):
    optimizer = TeamSearch(**NARROW | {"tuner": None} | options)
    return optimizer.compile(student or hmaw.Single(SIGNATURE), trainset=task.rows(rows))


def test_it_finds_the_cheapest_design_that_does_the_job(configure, task):
    lm = configure(task.script(lambda chat: "last stage of a pipeline" in chat.system))
    best = search(task)
    report = best.report
    assert (type(best), len(best.agents), report.verdict) == (hmaw.Sequential, 2, "confirmed")
    assert report.recommendation.startswith("Use sequential (size 2): for 2 calls a query, it gains +")
    assert report.usage.calls == len(lm.requests)
    designs = {design.name: design for design in report.designs}
    assert {"single", "selfconsistency (size 2)", "selfconsistency (size 3)"} < designs.keys()
    assert designs["hierarchy (depth 2)"].n < designs["sequential (size 2)"].n
    assert not {row.example.item for row in report.after.rows} & {chat.last for chat in lm.requests[:100]}
    hmaw.save(best, "team.json")
    assert hmaw.load("team.json")(item="item 1").colour == "green"


def test_where_teams_add_nothing_it_says_that_one_agent_is_enough(configure, task):
    configure(task.script(lambda chat: zlib.crc32(chat.text.encode()) % 4 == 0))
    best = search(task, hmaw.Hierarchy(SIGNATURE))
    assert (type(best), best.report.accepted) == (hmaw.Single, False)
    assert "one agent" in best.report.recommendation.lower()
    assert "your hierarchy" in [design.name for design in best.report.designs]


def test_a_ceiling_on_cost_and_a_margin_change_the_choice(configure, task):
    def knows(chat):
        number = int(re.findall(r"item (\d+)", chat.last)[0])
        return "last stage" in chat.system and ("verifier" in chat.last or number % 8 > 0)

    configure(task.script(knows), cache=True)
    sizes = [len(search(task, rows=80, **wish).agents) for wish in ({}, {"max_calls_per_query": 2}, {"margin": 0.2})]
    assert sizes == [3, 2, 2]


def test_finalists_try_other_options(configure, task):
    def knows(chat):
        number = int(re.findall(r"item (\d+)", chat.last)[0])
        return chat.system.startswith("You are the Officer") or ("Worker in" in chat.system and number % 2)

    configure(task.script(knows))
    assert list(search(task, teams=["hierarchy"], rows=80).agents) == ["president", "officer"]


def test_each_role_gets_the_cheapest_model_that_will_do(task):
    large = ScriptedLM(task.script(lambda chat: "Worker in" in chat.system), model="large", price=0.01)
    small = ScriptedLM(task.script(lambda chat: False), model="small", price=0.001)
    options = {"teams": ["hierarchy"], "settings": ["company"], "models": [large, small]}
    student = hmaw.Single(SIGNATURE, model=large)
    best = search(task, student, **options)
    assert {name: agent.own_model.model for name, agent in best.agents.items()} == {"ceo": "small", "worker": "large"}
    assert best.report.designs[0].cost == pytest.approx(0.011)
    assert type(search(task, student, max_cost_per_query=0.005, **options)) is hmaw.Single


def test_finalists_are_optimised_before_the_choice(configure, task):
    def knows(chat):
        return "Look closely" in chat.system or ("Worker in" in chat.system and zlib.crc32(chat.last.encode()) % 2)

    configure(task.script(knows))
    best = search(task, rows=120, tuner="gepa", teams=["hierarchy"], settings=["company"], max_calls=1500)
    assert (type(best), best.report.verdict) == (hmaw.Single, "confirmed")
    assert best.report.recommendation.startswith("One agent is enough: use single, optimised")


@pytest.mark.parametrize("max_calls", [140, 300])
def test_max_calls_is_a_hard_ceiling(configure, task, max_calls):
    lm = configure(task.script(lambda chat: "last stage" in chat.system))
    assert search(task, max_calls=max_calls, tuner="mipro").report.usage.calls == len(lm.requests) <= max_calls


@pytest.mark.parametrize(
    "options",
    [
        {"teams": ["pyramid"]},
        {"sizes": [1]},
        {"sizes": []},
        {"protocols": ["freeform", "morse"]},
        {"margin": 2},
        {"max_calls": 30},
    ],
)
def test_a_wrong_space_is_refused_before_any_call(configure, task, options):
    lm = configure("unused")
    with pytest.raises(hmaw.InputError):
        search(task, **options)
    assert lm.requests == []


def test_from_the_command_line(run, task):
    with LoopbackServer(task.script(lambda chat: "last stage" in chat.system)) as server:
        flags = (
            "--optimizer",
            "search",
            "--signature",
            SIGNATURE,
            "--model",
            "m",
            "--api-base",
            server.url,
            "--no-track",
        )
        space = "--space", "teams=sequential", "--space", "sizes=2", "--space", "protocols=freeform", "--tuner", "none"
        result = run("optimize", task.csv(count=30), "--out", "t.json", "--report", "r.html", *flags, *space)
        assert run("optimize", task.csv(), "--dry-run", "--json", *flags).json()["designs"] > 10
    assert "sequential (size 2) (recommended)" in result.out
    assert (type(hmaw.load("t.json")), "data:image/svg" in open("r.html").read()) == (hmaw.Sequential, True)  # noqa: SIM115
    assert run("optimize", "sample", "--out", "t.json", "--margin", "0.1").code == 2


@pytest.mark.parametrize(("ceiling", "cheap_is_right"), [(None, True), (0.001, True), (0.001, False)])
def test_a_cheaper_model_is_chosen_if_it_keeps_up_or_alone_keeps_the_ceiling(ceiling, cheap_is_right, world):
    task = world("")
    big = ScriptedLM(lambda chat: task.colour(chat.last), model="big", price=0.01)
    small = ScriptedLM(lambda chat: task.colour(chat.last) if cheap_is_right else "red", model="small", price=0.0001)
    search = TeamSearch(teams=["single"], models=[big, small], tuner=None, max_cost_per_query=ceiling)
    assert search.compile(hmaw.Single("item -> colour", model=big), trainset=task.rows()).solver.own_model is small


def test_a_strong_single_agent_that_starts_unluckily_is_not_dropped_for_lack_of_calls(world):
    task, alone = world(""), itertools.count()

    def strong(chat):
        colour = task.colour(re.findall(r"item \d+", chat.last)[0])
        if chat.last.startswith("item") and "You are" not in chat.system and next(alone) < 2:
            return "black"
        return {"plan": "Think.", "colour": colour} if "has these keys" in chat.system else colour

    weak = ScriptedLM("black", model="weak")
    options = NARROW | {"models": [weak, ScriptedLM(strong, model="strong")], "tuner": None, "concurrency": 1}
    best = TeamSearch(max_calls=400, **options).compile(hmaw.Single(SIGNATURE, model=weak), trainset=task.rows(100))
    rows = {design.name: design.n for design in best.report.designs}
    assert rows["single (on strong)"] >= max(count for name, count in rows.items() if "single" not in name)


@pytest.mark.parametrize("max_cost", [1.6, 3])  # These end in the first rung, and in the second.
def test_designs_that_a_ceiling_cut_short_are_compared_on_the_same_rows(configure, task, max_cost):
    configure(task.script(lambda chat: "last stage" in chat.system), price=0.01)
    best = search(task, max_cost=max_cost, concurrency=1)
    assert (best.report.stop_reason, type(best), len(best.agents)) == ("budget", hmaw.Sequential, 2)


def test_a_search_that_a_ceiling_cut_short_does_not_say_that_one_agent_is_enough(configure, task):
    configure(task.script(lambda chat: False), price=0.01)
    report = search(task, max_cost=1.6, concurrency=1).report
    assert report.recommendation.startswith("Use one agent for now: the search ended early")
    assert "max_cost" in report.next_step
