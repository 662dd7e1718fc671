from functools import partial

import dspy

import hmaw
from hmaw.optimizers import MASGEPA
from hmaw.testing import ScriptedLM


def test_reflection_reads_the_agent_s_turns_its_place_and_the_outcome(configure, world, by_title):
    configure(by_title)
    task, reflector = world("nobody"), ScriptedLM(lambda chat: f"Try {len(reflector.requests)}.")
    team = task.team()
    MASGEPA(reflection_model=reflector, patience=3).compile(team, trainset=task.rows())
    assert [chat.last.split()[1] for chat in reflector.requests] == ["worker,", "manager,", "ceo,"]
    prompt = reflector.requests[1].last
    for expected in (
        team.agents["manager"].role,
        f"manager reads ceo. ceo is told: {team.agents['ceo'].instructions}",
        f"worker reads manager. worker is told: {team.agents['worker'].instructions}",
        "manager read:\nguidance: from the CEO\nitem: item ",
        "manager wrote: from the Manager\nThen worker wrote: from the Worker\nThe team's answer: from the Worker",
        "Score: 0. Wrong: the right colour is ",
        f"Current instructions:\n{team.agents['manager'].instructions}",
    ):
        assert expected in prompt


class Twins(hmaw.Team):
    """Two agents with one signature and one instruction. The answer is right if either is."""

    def __init__(self, first, second):
        super().__init__("item -> colour")
        self.twins = [hmaw.Agent(self.signature, name=name, model=lm) for name, lm in (("a", first), ("b", second))]

    def forward(self, item):
        results = self.parallel(partial(twin, item=item) for twin in self.twins)
        return dspy.Prediction(colour=max((result.colour for result in results), key=len))


def test_identical_agents_are_told_apart(world):
    reflector = ScriptedLM("Try harder.")
    team = Twins(ScriptedLM("first voice"), ScriptedLM("second voice"))
    MASGEPA(reflection_model=reflector, patience=2).compile(team, trainset=world("nobody").rows())
    about_b, about_a = (chat.last for chat in reflector.requests)
    assert (about_b.count("\nb wrote: second voice"), about_b.count("first voice")) == (3, 0)
    assert about_a.count("\na wrote: first voice") == 3


def test_gains_in_two_agents_are_merged(world, capsys):
    task = world("nobody")

    def knows(half):
        def script(chat):
            told = "Look closely" in chat.system
            return task.colour(chat.last) if told and int(chat.last.split()[-1]) % 2 == half else "?"

        return ScriptedLM(script)

    outputs = []
    for seed in range(8):
        count = iter(range(1000))
        reflector = ScriptedLM(lambda chat, count=count: f"Look closely {next(count)}.")
        optimizer = MASGEPA(_half_blind(), reflection_model=reflector, seed=seed, progress=True)
        report = optimizer.compile(Twins(knows(0), knows(1)), trainset=task.rows()).report
        outputs.append((capsys.readouterr().err, report))
    merged = [report for log, report in outputs if "a merge of two candidates" in log]
    assert merged
    assert all(set(report.changes) == {"a", "b"} for report in merged)


def _half_blind():
    """A metric under which the seed, which answers "?", is the best on every fifth row, and so stays a parent."""

    def metric(example, prediction):
        if int(example.item.split()[-1]) % 5 == 0:
            return prediction.colour == "?"
        return prediction.colour == example.colour

    return metric


def test_an_agent_whose_replies_cannot_be_read_is_shown_them(configure, world):
    task = world("nobody")
    configure(lambda chat: {"number": 1} if "Use digits" in chat.system else "one, I think")
    reflector = ScriptedLM("Use digits.")
    optimizer = MASGEPA(lambda example, prediction: prediction.number == 1, reflection_model=reflector)
    assert optimizer.compile(hmaw.Single("item -> number: int"), trainset=task.rows()).report.gain == 1
    assert "could not be read: 'one, I think'" in reflector.requests[0].last


def test_unusable_proposals_cost_no_rollout(configure, world):
    task = world("nobody")
    lm, team = configure("wrong"), hmaw.Single("item -> colour")
    reflector = ScriptedLM(["", "word " * 50, team.solver.instructions], max_tokens=20)
    report = MASGEPA(reflection_model=reflector, patience=3).compile(team, trainset=task.rows()).report
    assert (report.verdict, report.stop_reason) == ("never_searched", "stagnation")
    assert len({chat.system for chat in lm.requests}) == 1
