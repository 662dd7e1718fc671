"""A release's pickles, state files, team files and MLflow model must load, and send what they sent then."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import dspy
import pytest

import hmaw
from hmaw.chat.conversation import Conversation
from hmaw.evals import Benchmark
from hmaw.judge import Judge, RubricJudge
from hmaw.programs.program import Program
from hmaw.teams import KINDS
from hmaw.workshop import PromptGenerator

common = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("common.py"))))
QA, ADDRESS, requests_of = common.QA, common.ADDRESS, common.requests_of
samples = common.archives("programs")
since_2 = common.archives("programs", since=2)
pytestmark = pytest.mark.filterwarnings("ignore")


def stock(part: str) -> int:
    """How many are on the shelf."""
    return len(part)


def tuned():
    """A team with instructions, notes, settings, a frozen agent and demonstrations that are a benchmark's rows."""
    team = hmaw.Hierarchy(QA, depth=2, protocol="structured")
    rows = [dspy.Example(question="How?", answer="Thus.").with_inputs("question")]
    worker = team.agents["worker"]
    worker.instructions = "Be brief."
    worker.notes = ["Mind the units."]
    worker.demos = Benchmark(rows, QA).rows
    worker.settings["temperature"] = 0.3
    team.agents["ceo"].frozen = True
    return team


def untuned():
    options = {"cascade": {"costly": hmaw.Agent(QA, name="costly"), "checker": True}}
    found = {name: kind(QA, **options.get(name, {})) for name, kind in KINDS.items()}
    found["medprompt"].pool = [dspy.Example(question="How?", reasoning="It follows.", answer="Thus.")]
    rates = {"requests_per_minute": 6000, "tokens_per_minute": 10**7}
    chat = dspy.Signature({"messages": (Conversation, dspy.InputField()), "reply": (str, dspy.OutputField())})
    return found | {
        "tuned": tuned(),
        "typed": hmaw.Sequential("question -> sure: bool, size: Literal['S', 'L']", size=2),
        "server": hmaw.Single(QA, model=hmaw.lm("m", api_base=ADDRESS, thinking=False, top_p=0.5, **rates)),
        "local": hmaw.Single(QA, model=hmaw.lm("local")),
        "provider": hmaw.Single(QA, model=hmaw.lm("openai/m", model_type="chat", max_tokens=50)),
        "priced": hmaw.Single(QA, model=hmaw.lm("m", api_base=ADDRESS, price=(0.5, 2), max_outage=5)),
        "judge": Judge(),
        "rubric": RubricJudge("It is brief."),
        "generator": PromptGenerator(selection="random"),
        "pool": hmaw.Single(QA),
        "assistant": hmaw.Assistant("You serve {shop}.", template=True),
        "conversation": hmaw.Hierarchy(chat, depth=2),
        "tools": hmaw.Single(QA, tools=[stock]),
        "desk": hmaw.Handoff("messages -> reply", agents={"orders": "Track orders.", "billing": "Give refunds."}),
        "wrapped": Program(dspy.ChainOfThought(QA)),
    }


def programs():
    """Every kind of team, each with something that only its file can tell a new one."""
    found = untuned()
    for program in found.values():
        for _, predictor in program.named_predictors():
            predictor.signature = predictor.signature.with_instructions(f"{predictor.signature.instructions} Be kind.")
    found["pool"].agents["solver"].pool = hmaw.Pool.of(common.rows(6), ["question"], count=2)
    found["tools"].agents["solver"].tool_descriptions = {"stock": "Count before you promise."}
    return found


def sent_by(samples):
    return json.loads((samples / "requests.json").read_text())


@pytest.fixture(scope="module")
def sent(samples):
    return sent_by(samples)


def test_a_pickle_of_every_kind_of_team_and_model_sends_the_same_requests(samples, sent):
    loaded = common.unpickled(samples / "program").programs
    assert len(loaded) >= 30
    assert list(loaded) == list(sent["program"])
    assert all(sent["program"].values())
    for name, program in loaded.items():
        assert requests_of(program.deepcopy()) == sent["program"][name], name
    assert loaded["server"].agents.popitem()[1].own_model.hmaw_rates.requests_per_minute == 6000
    for name in ["tuned", *sent.get("teams", ())]:
        hmaw.save(loaded[name], f"{name}.json")
        assert requests_of(hmaw.load(f"{name}.json", tools=[stock])) == sent.get("teams", sent["program"])[name], name


def test_a_pickled_model_keeps_its_price(since_2):
    assert cost_of(common.unpickled(since_2 / "program").programs["priced"]) == sent_by(since_2)["cost"] > 0


def test_state_files_send_the_same_requests(samples, sent):
    team = hmaw.Hierarchy(QA, depth=2, protocol="structured")
    team.load(samples / "state.json")
    assert requests_of(team) == sent["state"]
    assert "Mind the units." in json.dumps(sent["state"])
    teams = untuned()
    for name, requests in sent.get("states", {}).items():
        teams[name].load(samples / "states" / f"{name}.json", allow_unsafe_lm_state=True)
        assert requests_of(teams[name]) == requests, name


def test_team_files_send_the_same_requests(since_2):
    for name, requests in sent_by(since_2)["teams"].items():
        assert requests_of(hmaw.load(since_2 / "teams" / f"{name}.json", tools=[stock])) == requests, name


def test_a_logged_model_sends_the_same_requests(samples, sent):
    assert common.requests_of_model(samples / "model") == sent["model"]


def cost_of(team):
    with hmaw.limits() as gate:
        requests_of(team)
    return gate.usage.cost


def write_samples(folder):
    holder = dspy.Module()
    holder.programs = programs()
    hmaw.Team.save(holder, folder / "program", save_program=True)
    tuned().save(folder / "state.json")
    restored = hmaw.Hierarchy(QA, depth=2, protocol="structured")
    restored.load(folder / "state.json")
    common.write_model(folder / "model", tuned())
    sent = {
        "program": {name: requests_of(program) for name, program in programs().items()},
        "cost": cost_of(programs()["priced"]),
        "state": requests_of(restored),
        "states": {},
        "teams": {},
        "model": common.requests_of_model(folder / "model"),
    }
    (folder / "states").mkdir()
    (folder / "teams").mkdir()
    fresh = untuned()
    for name, program in programs().items():
        program.save(folder / "states" / f"{name}.json")
        fresh[name].load(folder / "states" / f"{name}.json", allow_unsafe_lm_state=True)
        sent["states"][name] = requests_of(fresh[name])
        if name not in ("judge", "rubric", "generator", "wrapped"):  # A team file needs the classes of these.
            hmaw.save(program, folder / "teams" / f"{name}.json")
            sent["teams"][name] = requests_of(hmaw.load(folder / "teams" / f"{name}.json", tools=[stock]))
    assert all(all(sent[kind].values()) for kind in ("program", "states", "teams"))
    (folder / "requests.json").write_text(json.dumps(sent))
