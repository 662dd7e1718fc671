import itertools
import re
from functools import partial

import dspy
import pytest

import hmaw
from hmaw.models.fitting.context_window import ASSUMED_TOKENS
from hmaw.optimizers import MASGEPA
from hmaw.testing import ScriptedLM


def counting(text="Try {}."):
    count = itertools.count()
    return ScriptedLM(lambda chat: text.format(next(count)))


def about(chat):
    return chat.last.removeprefix("Agent:\n").partition(",")[0]


def test_reflection_reads_the_agent_s_turns_its_place_and_the_outcome(configure, world, by_title):
    configure(by_title)
    task, reflector = world("nobody"), counting()
    team = task.team()
    MASGEPA(reflection_model=reflector, patience=1).compile(team, trainset=task.rows())
    prompt = next(chat.last for chat in reflector.requests if about(chat) == "manager")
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


def test_what_the_reflector_reads_is_bounded_by_its_context(configure, world):
    configure("word " * 5000)
    reflector, team = counting(), hmaw.Sequential("item -> colour", size=10)
    rows = [row.copy(item=row.item + " more" * 5000) for row in world("").rows(12)]
    MASGEPA(reflection_model=reflector, max_calls=260).compile(team, trainset=rows)
    assert 25_000 < max(len(chat.text) for chat in reflector.requests) < 3 * ASSUMED_TOKENS


def test_gains_in_two_agents_add_up(configure, world):
    task = world("nobody")

    def script(chat):
        number = int(re.search(r"item (\d+)", chat.last)[1])
        is_first, is_told = chat.system.startswith("You are the solver"), "Look closely" in chat.system
        is_right = (is_told or number % 3 != int(is_first)) and "?" not in chat.last
        return task.colour(f"item {number}") if is_right else "?"

    configure(script)
    optimizer = MASGEPA(reflection_model=counting("Look closely {}."))
    report = optimizer.compile(hmaw.Sequential("item -> colour", size=2), trainset=task.rows()).report
    assert (report.after.score, set(report.changes)) == (1, {"solver", "writer"})


def test_an_agent_whose_replies_cannot_be_read_is_shown_them(configure, world):
    task = world("nobody")
    configure(lambda chat: {"number": 1} if "Use digits" in chat.system else "one, I think")
    reflector = ScriptedLM(lambda chat: "Use digits." if "could not be read: 'one, I think'" in chat.last else "Go.")
    optimizer = MASGEPA(lambda example, prediction: prediction.number == 1, reflection_model=reflector)
    assert optimizer.compile(hmaw.Single("item -> number: int"), trainset=task.rows()).report.gain == 1


def test_the_reflector_is_told_the_model_its_limits_the_scoring_and_what_was_tried(configure, world):
    def metric(example, prediction):
        """One point for the right colour."""
        return prediction.colour == example.colour

    configure("wrong", model="tiny")
    reflector, team = counting(), hmaw.Single("item -> colour", max_tokens=12)
    MASGEPA(metric, reflection_model=reflector, patience=1).compile(team, trainset=world("").rows())
    request = reflector.requests[-1].last
    assert "It runs on tiny. Its reply is cut off after 12 tokens." in request
    assert "The metric: One point for the right colour." in request
    assert re.search(r"- Not kept. Of \d+ rows, it did better on 0 and worse on 0. It added: Try 0.", request)


def test_a_long_right_answer_is_not_copied_into_the_block(configure):
    def proposer(agent, instructions, failures):
        return "\n".join([*(each.example.reply for each in failures), "Name the guest."])

    def reply(guest):
        return f"Dear {guest}, your table for four by the window is booked for eight tonight."

    configure(lambda chat: reply(chat.last.split()[-1]) if "Name the guest." in chat.system else "No.")
    rows = [{"text": f"for guest{n}", "reply": reply(f"guest{n}")} for n in range(80)]
    better = MASGEPA(proposer=proposer).compile(hmaw.Single("text -> reply"), trainset=rows)
    assert [lesson.text for lesson in better.report.lessons] == ["Name the guest."]


def test_unusable_proposals_cost_no_rollout_and_the_reflector_is_told(configure, world):
    lm, team = configure("wrong"), hmaw.Single("item -> colour")
    rows = [row.copy(item=f"what is the shade of {row.item}", colour=f"shade {row.item}") for row in world("").rows()]

    def copied(chat):
        return f"Remember: {re.findall('what is the shade.*', chat.last)[0].upper()}!"

    replies = iter([lambda _: "", lambda _: "word " * 50])
    reflector = ScriptedLM(lambda chat: next(replies, copied)(chat), max_tokens=20, num_retries=0)
    report = MASGEPA(reflection_model=reflector, concurrency=1, patience=2).compile(team, trainset=rows).report
    assert report.verdict == "never_searched"
    assert report.rejected.keys() == {"empty", "cut off", "copied from a row"}
    assert len({chat.system for chat in lm.requests}) == 1
    assert any("Refused, as cut off: word" in chat.last for chat in reflector.requests)


def test_words_that_every_row_shares_are_no_copy(configure, world):
    opening = "Please read the following entry from the catalogue with great care and name its colour"
    configure(lambda chat: world("").colour(chat.last) if "catalogue" in chat.system else "?")
    rows = [row.copy(item=f"{opening}: {row.item}") for row in world("").rows()]
    better = MASGEPA(reflection_model=ScriptedLM(opening)).compile(hmaw.Single("item -> colour"), trainset=rows)
    assert better.report.accepted


def test_edits_that_mend_nothing_are_never_validated(configure, world):
    task = world("nobody")
    configure(task)
    report = MASGEPA(reflection_model=counting()).compile(task.team(depth=2), trainset=task.rows(200)).report
    seed, _from_the_data, *from_failures = report.candidates
    assert len(from_failures) > 2
    assert {(each.score, each.parent, each.rows < seed.rows) for each in from_failures} == {(None, 0, True)}


def test_proposals_and_challengers_run_at_once(configure, world):
    task, count = world("nobody"), itertools.count()
    lm, reflector = configure(task, latency=0.05), ScriptedLM(lambda _: f"Try {next(count)}.", latency=0.2)
    MASGEPA(reflection_model=reflector, concurrency=32, patience=1).compile(task.team(depth=2), trainset=task.rows(200))
    assert reflector.peak_concurrency > 1
    assert lm.peak_concurrency > 16


class Twins(hmaw.Team):
    """Two agents with one signature and one instruction. The answer is the longer one."""

    def __init__(self, first, second):
        super().__init__("item -> colour")
        self.twins = [hmaw.Agent(self.signature, name=name, model=lm) for name, lm in (("a", first), ("b", second))]

    def forward(self, item):
        results = self.parallel(partial(twin, item=item) for twin in self.twins)
        return dspy.Prediction(colour=max((result.colour for result in results), key=len))


def test_the_paper_takes_agents_in_turn_and_tells_identical_ones_apart(world):
    reflector, first = counting(), ScriptedLM("first voice")
    team = Twins(first, ScriptedLM("second voice"))
    report = MASGEPA(reflection_model=reflector, preset="paper").compile(team, trainset=world("").rows(200)).report
    assert [about(chat) for chat in reflector.requests] == ["a", "b"] * 19  # 25 + 38 * 6 rollouts reach 250.
    about_a, about_b = (chat.last for chat in reflector.requests[:2])
    assert (about_b.count("\nb wrote: second voice"), about_b.count("first voice")) == (3, 0)
    assert about_a.count("\na wrote: first voice") == 3
    assert (len({chat.last for chat in first.requests}) <= 50, report.before.n) == (True, 25)
    assert (report.verdict, report.stop_reason) == ("no_gain", "finished")


@pytest.fixture
def memoriser(configure, world):
    """Any new instruction is right on the first 30 items, and on no other."""
    task = world("")
    configure(lambda chat: task.colour(chat.last) if "Try" in chat.system and int(chat.last.split()[-1]) < 30 else "?")
    return task.rows(55)


def test_the_paper_stops_after_three_validations_with_no_new_best(configure, memoriser):
    count = itertools.count()
    configure(lambda chat: "?" if chat.last.endswith(tuple(map(str, range(30, 55)))) else next(count))
    optimizer = MASGEPA(
        lambda _, said: said.colour != "?" and int(said.colour) / 1e3, reflection_model=counting(), preset="paper"
    )
    report = optimizer.compile(hmaw.Single("item -> colour"), trainset=memoriser[:25], valset=memoriser[30:]).report
    assert (report.stop_reason, [each.rows for each in report.candidates if each.rows]) == ("stagnation", [25] * 4)


def test_the_paper_keeps_a_winner_on_validation_but_does_not_call_it_confirmed(memoriser):
    optimizer = MASGEPA(reflection_model=counting(), preset="paper")
    better = optimizer.compile(hmaw.Single("item -> colour"), trainset=memoriser[:25], valset=memoriser[25:50])
    assert (better.report.accepted, better.report.verdict, better.report.after) == (True, "unconfirmed", None)
    assert "Try" in better.solver.instructions
    assert "No gain is confirmed" in str(better.report)
