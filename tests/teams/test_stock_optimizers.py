"""What DSPy's own optimisers return is a team like any other."""

import re

import dspy
import numpy as np
import pytest

import hmaw
from hmaw.optimizers import MASGEPA
from hmaw.testing import ScriptedLM

MANY = [dspy.Example(question=f"q{number}", answer="yes").with_inputs("question") for number in range(12)]
ROWS = MANY[:4]
FEW = {"max_bootstrapped_demos": 1, "max_labeled_demos": 1}
QUIET = {"num_threads": 1, "display_progress": False}


def is_right(example, prediction, *_):
    return float(prediction.answer == example.answer)


def script(chat):
    """Fills in the fields of an optimiser's own prompts. An agent is right once it has been told or shown anything."""
    if "new_instruction" in chat.system:
        return {"new_instruction": "Say yes."}
    if outputs := re.findall(r"^\d+\. `(\w+)` \((\w+)", chat.system.partition("output fields are")[2], re.MULTILINE):
        return "\n".join(f"<{name}>{'{}' if kind == 'dict' else 'Say yes.'}</{name}>" for name, kind in outputs)
    return "yes" if len(chat.messages) > 2 or "Say yes" in chat.system or "q0" in chat.last else "no"


STOCK = {
    "LabeledFewShot": lambda team: dspy.LabeledFewShot(2).compile(team, trainset=ROWS),
    "BootstrapFewShot": lambda team: dspy.BootstrapFewShot(is_right, **FEW).compile(team, trainset=ROWS),
    "RandomSearch": lambda team: dspy.BootstrapFewShotWithRandomSearch(
        is_right, num_candidate_programs=1, num_threads=1, **FEW
    ).compile(team, trainset=ROWS),
    "Optuna": lambda team: dspy.BootstrapFewShotWithOptuna(
        is_right, num_candidate_programs=1, num_threads=1, **FEW
    ).compile(team, trainset=ROWS, max_demos=1),
    "COPRO": lambda team: dspy.COPRO(metric=is_right, breadth=2, depth=1).compile(
        team, trainset=ROWS, eval_kwargs=QUIET
    ),
    "InferRules": lambda team: dspy.InferRules(1, 1, 1, metric=is_right, **FEW).compile(team, trainset=ROWS),
    "SIMBA": lambda team: dspy.SIMBA(metric=is_right, bsize=2, num_candidates=2, max_steps=1, num_threads=1).compile(
        team, trainset=ROWS
    ),
    "MIPROv2": lambda team: dspy.MIPROv2(is_right, auto=None, num_candidates=2, num_threads=1, **FEW).compile(
        team, trainset=ROWS, valset=ROWS, num_trials=2, minibatch=False
    ),
    "GEPA": lambda team: dspy.GEPA(
        is_right, max_metric_calls=12, reflection_lm=dspy.settings.lm, num_threads=1, track_stats=True
    ).compile(team, trainset=ROWS),
}


@pytest.mark.parametrize("name", STOCK)
def test_a_result_is_saved_loaded_served_and_optimised_again(name, configure, served):
    lm, seed = configure(script), hmaw.Hierarchy("question -> answer", depth=2)
    written = [agent.instructions for agent in seed.agents.values()]
    better = STOCK[name](seed)
    assert (list(better.agents), better.calls_per_query) == (["ceo", "worker"], 2)
    assert [agent.instructions for agent in seed.agents.values()] == written

    hmaw.save(better, "team.json")
    better.save("state.json")
    restored = hmaw.Hierarchy("question -> answer", depth=2)
    restored.load("state.json")
    lm.requests.clear()
    for team in (better, hmaw.load("team.json"), restored):
        team("q9")
    served(better).ask("q9")
    sent = [chat.messages for chat in lm.requests]
    assert sent == sent[:2] * 4

    assert list(STOCK["BootstrapFewShot"](better).agents) == ["ceo", "worker"]
    again = MASGEPA(is_right, max_calls=200, reflection_model=ScriptedLM("Say yes.")).compile(better, trainset=MANY)
    assert list(again.agents) == ["ceo", "worker"]


def test_a_team_may_itself_declare_candidate_programs():
    team = hmaw.Single("question -> answer")
    team.candidate_programs = [hmaw.Agent("question -> answer", name="spare")]
    assert "spare" in team.agents


def test_the_copy_of_a_traced_team_runs_its_own_agents(configure):
    configure(script)
    team = hmaw.Single("question -> answer")
    dspy.bootstrap_trace_data(team, ROWS, is_right, num_threads=1)
    hmaw.save(team, "team.json")
    copy = team.deepcopy()
    copy.speaker.instructions = "Say yes."
    assert (team("q9").answer, copy("q9").answer) == ("no", "yes")


def test_a_team_whose_forward_was_replaced_is_not_saved_as_if_it_were_not():
    embedder = dspy.Embedder(lambda texts: np.ones((len(texts), 2)), caching=False)
    nearest = dspy.KNNFewShot(1, ROWS, embedder).compile(hmaw.Single("question -> answer"))
    with pytest.raises(hmaw.InputError, match="forward was replaced"):
        hmaw.save(nearest, "team.json")
