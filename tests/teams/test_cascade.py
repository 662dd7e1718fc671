import itertools
import random

import dspy
import pytest

import hmaw
from hmaw.testing import Fault, ScriptedLM

QA = "question -> answer"


def cascade(replies, **options):
    cheap, costly = ScriptedLM(replies, model="small", num_retries=0), ScriptedLM("sure", model="large")
    return hmaw.Cascade(QA, cheap=cheap, costly=costly, **options)


@pytest.mark.filterwarnings("ignore:.*goes on without it")
@pytest.mark.parametrize(
    ("replies", "options", "answer", "calls"),
    [
        (["4", "4.0", "4"], {}, "4", 3),
        (["4", "5", "4"], {}, "sure", 4),
        (["5", "4", "4"], {"threshold": 2 / 3}, "4", 3),
        (["4", Fault(503), "4"], {}, "sure", 4),
        ([Fault(503)] * 3, {"threshold": 0}, "sure", 4),
        ([], {"samples": 0}, "sure", 1),
        (["4"], {"checker": lambda inputs, said: said.answer == inputs["question"]}, "4", 1),
        (["5"], {"checker": lambda inputs, said: said.answer == inputs["question"]}, "sure", 2),
    ],
)
def test_the_costly_member_answers_only_where_the_cheap_one_is_unsure(replies, options, answer, calls):
    result = cascade(replies, **options)(question="4")
    assert (result.answer.removesuffix(".0"), result.usage.calls) == (answer, calls)


@pytest.mark.parametrize(("approves", "answer"), [(True, "4"), (False, "sure")])
def test_an_agent_may_be_the_checker(configure, approves, answer):
    lm = configure({"approves": approves})
    assert cascade(["4"], checker=True)(question="Sum?").answer == answer
    assert "The proposed answer:\n  4" in lm.requests[0].last


def test_a_cheap_vote_is_asked_once_and_its_voters_are_the_samples(configure):
    team = hmaw.Cascade(QA, cheap=hmaw.Independent(QA, size=4), costly=hmaw.Sequential(QA, size=2), threshold=0.75)
    configure(["a", "a", "b", "a"])
    assert team(question="?").usage.calls == 4
    configure(["a", "a", "b", "b", "notes", "c"])
    assert team(question="?").answer == "c"


def test_a_team_s_samples_differ_and_replay_from_the_cache(configure):
    count = itertools.count()
    configure(lambda chat: f"sample {next(count)}", cache=True)
    team = hmaw.Cascade(QA, agents=[hmaw.Hierarchy(QA, depth=2), hmaw.Agent(QA)])
    first, again = team(question="?"), team(question="?")
    assert (first.usage.calls, again.usage.calls, again.answer) == (7, 0, first.answer)


def test_tuned_settings_are_saved(configure):
    configure("a")
    team = hmaw.Cascade(QA, cheap=hmaw.Single(QA), costly=hmaw.Debate(QA))
    hmaw.save(team.tuned(samples=5, threshold=0.6), "team.json")
    loaded = hmaw.load("team.json")
    assert (loaded.samples, loaded.threshold, team.samples, loaded(question="?").usage.calls) == (5, 0.6, 3, 5)


@pytest.mark.parametrize("options", [{"threshold": 2}, {"samples": -1}, {"checker": "yes"}, {"agents": {"other": ""}}])
def test_wrong_options_are_refused(options):
    with pytest.raises(hmaw.InputError):
        hmaw.Cascade(QA, **options)


@pytest.mark.filterwarnings("ignore:.*goes on without it")
@pytest.mark.parametrize("kind", [hmaw.Independent, hmaw.Decentralized, hmaw.Refinement])
def test_an_early_vote_gives_the_identical_answer(kind, play):
    rng, saved = random.Random(0), 0
    for _ in range(25):
        size = rng.randint(2, 6)
        weights = rng.choice([None, [rng.choice([0, 0.1, 0.2, 1, 3]) for _ in range(size)]])
        ballots = [rng.choice(["a", "A.", "a", "b", "c", " "]) for _ in range(size - 1)] + ["b"]

        def rule(name, chat, ballots=ballots):
            ballot = name != "selector" and ballots[int(name[-1]) - 1]
            return ballot if ballot == " " else {"answer": ballot} if ballot else {"best": 1}

        results = []
        for stop_early in (False, True):
            play(team := kind(QA, size=size, weights=weights, stop_early=stop_early), rule)
            results.append(team(question="?"))
        assert results[1].answer == results[0].answer
        saved += results[0].usage.calls - results[1].usage.calls
    assert saved > 10


def test_unanimous_voters_stop_at_a_majority(configure):
    configure("a")
    assert hmaw.SelfConsistency(QA, size=9, stop_early=True, strategy=dspy.Predict)(question="?").usage.calls == 5


def test_in_yaml_a_tier_is_a_model_an_agent_or_a_team(tmp_path):
    (path := tmp_path / "cascade.yaml").write_text("kind: cascade\ncheap: openai/small\ncostly: {kind: debate}")
    team = hmaw.load(path)
    assert (team.cheap.own_model.model, type(team.costly)) == ("openai/small", hmaw.Debate)
    path.write_text("kind: cascade\ncheap: {instructions: Be quick.}")
    hmaw.save(hmaw.load(path), "cascade.json")
    assert hmaw.load("cascade.json").cheap.instructions == "Be quick."
