"""A script's own team is pickled with its code, and that code names parts of hmaw. It must still run."""

import asyncio
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import hmaw

common = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("common.py"))))
samples = common.archives("own")


class Blocking(hmaw.Team):
    def __init__(self):
        super().__init__("question -> answer")
        self.clerk = hmaw.Agent("question -> answer", name="clerk", instructions="Be brief.")

    def forward(self, question):
        return self.clerk(question=question)


class Awaiting(Blocking):
    async def aforward(self, question):
        return await self.clerk.acall(question=question)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["Blocking", "Awaiting"])
def test_a_pickle_of_a_script_s_own_team_answers_either_way(samples, name, configure):
    lm = configure("So.")
    team = common.unpickled(samples / name)
    for result in (team(question="Why?"), asyncio.run(team.acall(question="Why?"))):
        assert result.answer == "So."
        assert [turn.agent for turn in result.transcript] == ["clerk"]
    assert [chat.system for chat in lm.requests] == ["Be brief."] * 2


def write_samples(folder):
    for kind in (Blocking, Awaiting):
        kind().save(folder / kind.__name__, save_program=True)
