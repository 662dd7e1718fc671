"""Pruning, and fitting a cascade."""

import itertools
import re
from collections import defaultdict

import dspy
import pytest

import hmaw
from hmaw.optimizers import CascadeFitter, Pruner
from hmaw.optimizers.structure.ablations import ablations_of
from hmaw.testing import ScriptedLM

SIGNATURE = "item -> colour"


def needs(task, helper):
    """The writer is right only once the `helper` has spoken."""
    return lambda chat: task.colour(re.findall(r"item \d+", chat.last)[0]) if f"\n{helper}:" in chat.last else "black"


def test_agents_that_do_not_pay_are_dropped(configure, world):
    task, team = world(""), hmaw.Sequential(SIGNATURE)
    lm = configure(needs(task, "solver"))
    team.agents["solver"].instructions = "Solve it my way."
    pruned = Pruner().compile(team, trainset=task.rows(100))
    report = pruned.report
    assert (list(pruned.agents), report.verdict, report.gain) == (["solver", "writer"], "no_worse", 0)
    assert report.usage.calls == len(lm.requests)
    gains = {design.name: design.gain for design in report.designs}
    assert (gains["without solver"], gains["without analyst"]) == (-1, 0)
    hmaw.save(pruned, "team.json")
    solver = hmaw.load("team.json").agents["solver"]
    assert (solver.instructions, "pipeline: solver, then writer." in solver.role) == ("Solve it my way.", True)


def test_too_few_rows_cannot_show_that_nothing_is_lost(configure, world):
    configure(needs(task := world(""), "solver"))
    kept = Pruner().compile(hmaw.Sequential(SIGNATURE, size=3), trainset=task.rows(20))
    assert (len(kept.agents), kept.report.verdict, len(kept.report.challenger.agents)) == (3, "promising", 2)
    assert kept.report.rows_needed > 8


def test_a_team_whose_every_part_pays_is_kept(configure, world):
    configure(needs(task := world(""), "solver"))
    kept = Pruner().compile(hmaw.Sequential(SIGNATURE, size=2), trainset=task.rows(40))
    assert (len(kept.agents), kept.report.recommendation) == (2, "Keep the whole team: every part of it pays.")


@pytest.mark.parametrize(
    ("team", "expected"),
    [
        (lambda: hmaw.Hierarchy(SIGNATURE, models={"ceo": ScriptedLM("x")}), {"ceo": 2, "manager": 2}),
        (lambda: hmaw.Decentralized(SIGNATURE, weights=[1, 2, 3, 4], free_text="first"), {"peer_4": 6, "round 2": 4}),
        (lambda: hmaw.Centralized(SIGNATURE, size=3, rounds=2), {"solver": 5, "verifier": 5, "round 2": 4}),
        (lambda: hmaw.Independent(SIGNATURE, agents={"a": "Be bold.", "b": "Be shy."}), {"a": 1, "b": 1}),
        (lambda: hmaw.Council(SIGNATURE), {"member_3": 3}),
        (lambda: hmaw.Debate(SIGNATURE), {"round 3": 6}),
        (lambda: hmaw.Editorial(SIGNATURE, revisions=1), {"revision 1": 6}),
        (lambda: hmaw.Single(SIGNATURE), {}),
    ],
)
def test_what_can_be_left_out_and_the_calls_that_are_left(team, expected):
    assert {name: smaller.calls_per_query for name, smaller in ablations_of(team()).items()} == expected


@pytest.mark.parametrize(("optimizer", "team"), [(Pruner, hmaw.Single), (CascadeFitter, hmaw.Debate)])
def test_a_team_that_it_cannot_work_on_is_refused(optimizer, team, world):
    with pytest.raises(hmaw.InputError, match=team.__name__):
        optimizer().compile(team(SIGNATURE), trainset=world("").rows())


def cascade(task, is_right):
    """`is_right(number, sample)` says how the cheap agent does."""
    samples = defaultdict(itertools.count)

    def cheap(chat):
        return task.colour(chat.last) if is_right(int(chat.last.split()[-1]), next(samples[chat.last])) else "black"

    costly = hmaw.Independent(SIGNATURE, size=6, model=ScriptedLM(lambda chat: task.colour(chat.last)))
    return hmaw.Cascade(SIGNATURE, cheap=ScriptedLM(cheap, model="small"), costly=costly)


def test_the_cheapest_threshold_that_loses_nothing_is_fitted(world):
    task = world("")
    team = cascade(task, lambda number, sample: number % 5 or sample == 1)
    with dspy.context(lm=ScriptedLM("unused")):
        fitted = CascadeFitter(margin=0.05, concurrency=1).compile(team, trainset=task.rows(100))
    assert (fitted.samples, fitted.threshold, fitted.report.verdict) == (2, 1, "no_worse")
    assert fitted.report.designs[0].calls < 4
    assert fitted.report.usage.calls <= 100 * 9


def test_a_cheap_member_that_is_confidently_wrong_is_never_asked(world):
    task = world("")
    fitted = CascadeFitter().compile(cascade(task, lambda number, _: number % 3), trainset=task.rows(30))
    assert (fitted.samples, fitted.report.accepted, fitted(item="item 3").colour) == (0, False, "grey")


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize(
    ("max_cost", "verdict", "samples", "rows"),
    [(0.97, "never_searched", 2, []), (1.22, "never_searched", 2, []), (2.5, "fitted", 1, [12, 12, 12])],
)
def test_a_ceiling_leaves_a_cascade_only_the_steps_that_every_design_finished(
    configure, world, concurrency, max_cost, verdict, samples, rows
):
    task = world("")
    configure(lambda chat: task.colour(chat.last), price=0.01, cache=True)
    team = hmaw.Cascade(SIGNATURE, costly=hmaw.Independent(SIGNATURE, size=5), samples=2)
    fitted = CascadeFitter(max_cost=max_cost, concurrency=concurrency).compile(team, trainset=task.rows(200))
    report = fitted.report
    assert (report.stop_reason, report.verdict, fitted.samples) == ("budget", verdict, samples)
    assert [design.n for design in report.designs] == rows
    assert ("Calls a query" in str(report)) == ("Calls a query" in report.to_markdown()) == bool(rows)
