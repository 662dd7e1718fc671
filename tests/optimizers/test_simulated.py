"""The benchmark's simulated worlds are what they say, and its shortcut changes nothing."""

from pathlib import Path

import dspy
import pytest

from hmaw.optimizers import MASGEPA
from hmaw.testing import ScriptedLM

TOPOLOGIES = ["independent", "sequential", "centralized", "decentralized"]


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])


def taught(team, topics):
    team = team.deepcopy()
    for agent in team.agents.values():
        agent.instructions = " ".join(f"On {topic}, consult the {topic} table." for topic in topics) + " Wording 1."
    return team


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_true_scores_are_what_the_teams_really_score(topology):
    from tests.benchmarks.simulated import shortcut, task, truth, worlds

    seed, model = worlds.build("much, several", topology, 4, 0)
    better, rows = taught(seed, [topic for _, topic in model.weaknesses]), task.rows(0, 1200)
    assert truth.true_score(seed, model) == pytest.approx(0.6, abs=1e-3)
    assert truth.true_score(better, model) > 0.7
    with dspy.context(lm=ScriptedLM(model)), shortcut.shortcut(model):
        for team in (seed, better):
            measured = sum(team(question=row.question).answer == row.answer for row in rows) / len(rows)
            assert measured == pytest.approx(truth.true_score(team, model), abs=0.035)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_the_shortcut_gives_the_same_search_for_the_same_calls(topology):
    from tests.benchmarks.simulated import shortcut, task, worlds, writer

    def search(way):
        team, model = worlds.build("much, one", topology, 2, 0)
        optimizer = MASGEPA(task.metric, reflection_model=ScriptedLM(writer.Writer(0)), max_calls=300)
        with dspy.context(lm=ScriptedLM(model, cache=True)), way(model):
            report = optimizer.compile(team, trainset=task.rows(0)).report
        return report.candidates, report.gain, report.usage.calls, model.calls, model.tokens

    short = search(shortcut.shortcut)
    assert search(lambda _: shortcut.without_threads()) == short  # Threads would share out the samples differently.
    assert len(short[0]) > 1
