"""Review a tuned team, undo it, and move it to another model."""

import csv
import difflib
import json
import re
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw import teamfile
from hmaw.cli.builders.optimizers import KINDS
from hmaw.members.provenance import Provenance, line_hash, provenance_of
from hmaw.optimizers import PromptOptimizer
from hmaw.testing import Fault, LoopbackServer

OWN = "Say odd or even.\n\n```\nitem 2: even\n```\n\nBe brief."
LESSONS = "\n\n- Divide by two.\n```\nn % 2\n```\n- Check it."
ROWS = [dspy.Example(item=f"item {n}", parity=("even", "odd")[n % 2]).with_inputs("item") for n in range(60)]
DEMO = dspy.Example(item="item 98", parity="even")


class Advisor(PromptOptimizer):
    """It rewords a line, and adds lessons and a demonstration, to every agent."""

    def search(self, search):
        advised = search.seed
        for name in search.seed:
            text = search.seed[name].instructions.replace("Be brief.", "Use one word.")
            advised = advised.changed([name], instructions=text + LESSONS * ("Divide" not in text), demos=(DEMO,))
        search.validate(advised, "advice", search.best)


def answer(chat):
    """The strong model is always right, and the retired one is gone. Any other needs a lesson, and then gets 3 in 4."""
    numbers, model = re.findall(r"item (\d+)", chat.last), chat.body.get("model", "")
    if "retired" in model:
        return Fault(404)
    number = int(numbers[0]) if numbers else 0
    return ("even", "odd")[number % 2] if "strong" in model or ("Divide" in chat.system and number % 4) else "unsure"


def seed():
    team = hmaw.Hierarchy("item -> parity", depth=2)
    team.agents["worker"].instructions = OWN
    return team


@pytest.fixture
def tuned(configure):
    configure(answer)
    return Advisor().compile(seed(), trainset=ROWS)


@pytest.fixture
def optimize(run, monkeypatch, answer_anything):
    Path("rows.csv").write_text("\n".join(["item,parity", *(f"{row.item},{row.parity}" for row in ROWS)]))
    monkeypatch.setitem(KINDS, "advisor", Advisor)
    with LoopbackServer(lambda chat: (answer_anything if chat.body["model"] == "umpire" else answer)(chat)) as server:

        def command(own_model, *flags):
            team = hmaw.Single("item -> parity", instructions=OWN)
            team.default_model = hmaw.lm(own_model, api_base=server.url)
            Path("prod.json").write_text(json.dumps(json.loads(teamfile.dumps(team))))  # Not as hmaw would write it.
            flags = "--team", "prod.json", "--optimizer", "advisor", "--api-base", server.url, *flags
            return Path("prod.json").read_text(), run("optimize", "rows.csv", *flags)

        yield command


def changed_lines(before, after):
    return [line for line in difflib.ndiff(before.splitlines(), after.splitlines()) if line[0] in "+-"]


def test_one_more_lesson_is_one_more_line(tuned):
    before = teamfile.dumps(tuned)
    tuned.agents["worker"].instructions += "\n- Count."
    assert changed_lines(before, teamfile.dumps(tuned)) == ['+         "- Count.",']


def test_a_pool_takes_a_few_lines_at_the_end():
    team = seed()
    team.agents["worker"].pool = hmaw.Pool.of(ROWS, ["item"], embedder="local")
    hmaw.save(team, "t.json")
    assert "item 7" not in "".join(Path("t.json").read_text().splitlines()[:-6])
    assert hmaw.load("t.json").agents["worker"].pool == team.agents["worker"].pool


def test_new_rows_leave_the_lines_of_earlier_ones_alone(tuned):
    tuned.agents["worker"].instructions = OWN
    more = [dspy.Example(item=f"item {n}", parity=("even", "odd")[n % 2]).with_inputs("item") for n in range(100, 160)]
    before, after = (
        json.loads(teamfile.dumps(each))["rows"] for each in (tuned, Advisor().compile(tuned, trainset=more))
    )
    assert after["learned"][1:] == before["learned"]


def test_version_3_still_loads_and_can_be_undone(configure):
    lm, team = configure("green"), hmaw.load(Path(__file__).with_name("version_3.json"))
    team(item="item 1")
    assert "Name the item's colour.\nUse one word.\n\nLook closely" in lm.requests[-1].system
    assert hmaw.undo(team).agents["worker"].instructions == "Name the item's colour.\nUse one word."


def test_undo_gives_back_the_seed_s_file(tuned):
    hmaw.save(tuned, "t.json")
    given = seed()
    given.default_model = tuned.default_model
    assert teamfile.dumps(hmaw.undo(hmaw.load("t.json"))) == teamfile.dumps(given)


def test_undo_of_one_agent_leaves_the_others(tuned):
    undone = hmaw.undo(tuned, "ceo")
    assert undone.agents["ceo"].is_like(seed().agents["ceo"])
    assert undone.agents["worker"].is_like(tuned.agents["worker"])
    assert hmaw.undo(undone).agents["worker"].instructions == OWN


@pytest.mark.parametrize(
    ("old", "new", "left"),
    [
        ("Say odd", "Mine.\nSay odd", f"Mine.\n{OWN}"),
        ("- Check it.", "- Check it.\nMine.", f"{OWN}\nMine."),
        ("\n```\nn % 2\n```", "", OWN),
        ("- Check it.", "- Check it twice.", f"{OWN}\n- Check it twice."),
    ],
)
def test_undo_keeps_edits_by_hand(tuned, old, new, left):
    worker = tuned.agents["worker"]
    worker.instructions = worker.instructions.replace(old, new)
    assert hmaw.undo(tuned).agents["worker"].instructions == left


def test_what_was_deleted_is_known_and_a_demonstration_stays_out(tuned):
    tuned.agents["worker"].instructions, tuned.agents["worker"].demos = OWN, []
    tuned.agents["ceo"].instructions = ""
    hmaw.save(tuned, "t.json")
    again = Advisor().compile(hmaw.load("t.json"), trainset=ROWS).report.challenger
    assert again.agents["worker"].demos == []
    deleted = teamfile.undoing.Deleted(provenance_of(again).deleted)
    assert deleted.has_line("* Check it.")
    assert deleted.has_line('- The class "odd": Check it. Then answer.')
    assert not deleted.has_line("- Check the number.")


def test_a_lesson_that_an_optimiser_dropped_is_not_taken_for_deleted(configure):
    class Holder(dspy.Module):
        def __init__(self, inner):
            self.inner = inner

        def forward(self, item):
            return self.inner(item=item)

    class Rewriter(PromptOptimizer):
        def search(self, search):
            search.validate(search.seed.changed(search.groups[0], instructions="Divide."), "anew", search.best)

    configure(answer)
    inner = hmaw.Single("item -> parity", instructions="Guess.")
    inner.provenance = Provenance(lessons=frozenset([line_hash("Guess.")]))
    result = Rewriter().compile(Holder(inner), trainset=ROWS)
    assert result.report.accepted
    assert not teamfile.undoing.deleted_from(result).has_line("Guess.")


def test_the_seed_comes_back_exactly_from_beside_the_file_and_from_mlflow(optimize, run):
    given, _ = optimize("broken", "--model", "weak", "--out", "prod.json")
    assert run("undo", "prod.json", "--to-seed", "--out", "back.txt").code == 0
    assert Path("back.txt").read_text() == given
    Path("prod.replaced-1.json").unlink()
    assert run("undo", "prod.json", "--to-seed").code == 0
    assert Path("prod.json").read_text() == given


def test_the_file_and_the_report_name_the_run(optimize):
    flags = "--reflection-model", "thinker", "--price", "1,2", "--report", "pr.md", "--no-track"
    optimize("weak", "--out", "o.json", *flags)
    origin, page = json.loads(Path("o.json").read_text())["origin"], Path("pr.md").read_text()
    assert origin["models"] == {"team": ["weak"], "reflector": ["thinker"]}
    assert origin["verdict"] == "confirmed"
    assert "60 rows of rows.csv" in origin["data"]
    assert [
        each for each in ("**Kept", "+ - Divide by two.", "thinker", "Cost a query", "````diff") if each not in page
    ] == []


def test_the_judge_s_model_is_recorded(optimize):
    import mlflow

    _, result = optimize(
        "weak", "--out", "o.json", "--metric", "judge", "--judge-model", "umpire", "--max-calls", 300, "--json"
    )
    assert result.code == 0, result.err
    assert result.json()["models"]["judge"] == ["umpire"]
    run = mlflow.MlflowClient(hmaw.tracking.tracking_uri()).get_run(result.json()["run_id"])
    assert run.data.params["judge_model"] == "umpire"


def test_a_move_has_three_scores_and_a_better_file_stands(optimize):
    prices = "--price", "strong=10,20", "--price", "weak=1,2"
    given, _ = optimize(
        "strong", "--replace-model", "strong=weak", "--out", "prod.json", "--report", "r.csv", "--no-track", *prices
    )
    old, new, tuned = csv.DictReader(Path("r.csv").read_text(encoding="utf-8-sig").splitlines())
    assert 1 == float(old["score"]) > float(tuned["score"]) > float(new["score"])
    assert old["n"] == new["n"]
    assert float(old["cost"]) > float(new["cost"]) > 0
    assert Path("prod.json").read_text() == given
    assert hmaw.load("prod.challenger.json").default_model.model == "weak"


def test_a_move_from_a_retired_model_has_the_other_two(optimize):
    _, result = optimize("retired", "--replace-model", "retired=weak", "--out", "prod.json", "--no-track")
    assert "The old model no longer answers" in result.out
    assert "New model, tuned" in result.out
    assert "retired" not in json.dumps(json.loads(Path("prod.json").read_text())["team"])


def test_one_of_several_models_is_replaced(run):
    with LoopbackServer("ok") as server:
        models = {
            "ceo": hmaw.lm("big", api_base=server.url, temperature=0.3),
            "worker": hmaw.lm("small", api_base=server.url),
        }
        hmaw.save(hmaw.Hierarchy("q -> a", depth=2, models=models), "t.json")
        assert run("ask", "Why?", "--team", "t.json", "--replace-model", "big=bigger").code == 0
    assert [chat.body["model"] for chat in server.requests] == ["bigger", "small"]
    assert server.requests[0].body["temperature"] == 0.3
    assert '"big"' not in run("show", "t.json", "--replace-model", "big=bigger", "--json").out
    assert "Name one of: big, small" in run("ask", "Why?", "--team", "t.json", "--replace-model", "bug=bigger").err
