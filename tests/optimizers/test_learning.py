"""The default search learns from the data and from every failure, and keeps what the user wrote."""

import itertools
import re
import warnings

import dspy
import pytest

import hmaw
from hmaw.optimizers import APE, MASGEPA, MASMIPRO
from hmaw.testing import ScriptedLM

PRODUCTS = [f"p{number}x" for number in range(12)]
SIGNATURE = "ticket -> queue: Literal['north', 'south', 'east', 'none']"
POLICY = "\n".join(
    [
        "You work for {company}. Greet {{ customer.name }}.",
        *(f"Policy {number}: never promise a refund of type {number} without asking first." for number in range(145)),
    ]
)


def queue_of(product):
    return ("north", "south", "east")[PRODUCTS.index(product) % 3]


def tickets(count=96):
    return [{"ticket": f"{n} {PRODUCTS[n % 12]}", "queue": queue_of(PRODUCTS[n % 12])} for n in range(count)]


def follows_rules(chat):
    rules = dict(re.findall(r"Send (p\d+x) to (\w+)", chat.system))
    return rules.get(chat.last.split()[-1], "none")


def rules_for(text):
    return "\n".join(f"Send {product} to {queue_of(product)}." for product in dict.fromkeys(re.findall(r"p\d+x", text)))


def from_failures(chat):
    return rules_for(chat.last.partition("Cases:")[2])


def optimised(reflect, instructions="Route it.", optimizer=MASGEPA, **options):
    team = hmaw.Single(SIGNATURE)
    team.solver.instructions = instructions
    return optimizer(reflection_model=ScriptedLM(reflect), **options).compile(team, trainset=tickets())


@pytest.fixture(autouse=True)
def agent(configure):
    return configure(follows_rules, cache=True)


def test_each_label_is_described_where_the_reflector_cannot_write_a_block():
    asked = []

    def describe(chat):
        if "\nLabel:\n" not in chat.last:
            return "Route the tickets well."
        asked.append(chat.last.rpartition("Label:\n")[2].split()[0])
        return "Label: it\nUse it for these. " + rules_for(chat.last.partition("Examples:")[2]).replace("\n", " ")

    better = optimised(describe)
    assert sorted(asked) == ["east", "north", "south"]
    assert 'the queue is "east". Send ' in better.solver.instructions
    assert "tickets well" not in better.solver.instructions


def test_many_rules_are_learned_with_no_word_limit():
    better = optimised(lambda chat: from_failures(chat).replace(".", ", as the handbook of the house has it."))
    assert (better.report.after.score, better.report.stop_reason) == (1, "perfect")
    assert len(better.solver.instructions.split()) > 140


def test_a_word_limit_holds():
    better = optimised(from_failures, max_words=22)
    assert better.report.accepted
    assert 12 < len(better.solver.instructions.split()) <= 22


@pytest.mark.parametrize("optimizer", [MASGEPA, MASMIPRO, APE])
def test_a_long_seed_survives_a_reflector_that_writes_a_short_prompt_instead(optimizer):
    better = optimised(lambda _: rules_for(" ".join(PRODUCTS[:6])), POLICY, optimizer)
    assert len(POLICY.split()) > 1600
    assert (better.report.accepted, better.report.removals) == (True, [])
    assert better.solver.instructions.startswith(POLICY + "\n\n")


def test_a_wrong_line_of_the_seed_is_replaced_by_name_and_the_report_shows_it():
    seed = f"Be kind.\n{rules_for(' '.join(PRODUCTS[2:]))}\nSend p0x to east.\nSend p1x to east.\nBe brief."
    edits = 'Replace: "p0x to east" -> "p0x to north"\nReplace: "p1x to east" -> "p1x to south"\nRemove: "Be kind."'
    better = optimised(lambda chat: edits if "Cases:" in chat.last else "", seed)
    assert better.solver.instructions == seed.replace("p0x to east", "p0x to north").replace(
        "1x to east.\nBe", "1x to south.\nBe"
    )
    assert "Removed from solver: Send p0x to east." in str(better.report)


@pytest.mark.parametrize(
    ("seed", "options", "flaw"),
    [
        ("Say {none} always.", {}, "changes a placeholder"),
        ("Say none always.", {"locked": ["none always"]}, "changes a locked passage"),
    ],
)
def test_placeholders_and_locked_passages_cannot_be_edited_away(seed, options, flaw):
    better = optimised(lambda chat: f'Replace: "{seed}" -> "Think."\n{from_failures(chat)}', seed, **options)
    assert better.report.rejected[flaw] > 0
    assert better.report.accepted
    assert better.solver.instructions.startswith(seed)


def test_a_lock_on_words_that_no_agent_has_is_refused(agent):
    with pytest.raises(hmaw.InputError, match="Copy it exactly"):
        optimised(from_failures, locked=["Rout it"])
    assert not agent.requests


def test_a_block_is_kept_whole_with_its_headings_conditions_and_json():
    block = f'## Queues\nFor tickets:\n  - {rules_for(" ".join(PRODUCTS))}\n\n```json\n{{\n  "queue": "north"\n}}\n```'
    assert optimised(lambda _: block).solver.instructions == f"Route it.\n\n{block}"


def test_the_first_block_is_written_from_the_rows_in_one_request():
    reflector = ScriptedLM(lambda chat: rules_for(chat.last.partition("Examples:")[2]))
    report = MASGEPA(reflection_model=reflector).compile(hmaw.Single(SIGNATURE), trainset=tickets(300)).report
    assert report.candidates[1].score == 1
    assert report.candidates[1].calls == 2 * report.candidates[0].calls + 1


def test_the_examples_cover_rare_answers(configure):
    configure("nothing")
    rows = [{"ticket": f"{n} of {n * 7919}", "queue": "east" if n % 100 == 7 else "north"} for n in range(2000)]
    reflector = ScriptedLM("NO CHANGE")
    MASGEPA(reflection_model=reflector, patience=1).compile(hmaw.Single(SIGNATURE), trainset=rows)
    assert reflector.requests[0].last.count('"queue": "east"') >= 3


def test_a_block_is_written_again_after_saving_and_the_user_s_text_stays():
    half, whole = rules_for(" ".join(PRODUCTS[:6])), "# Queues\n" + rules_for(" ".join(reversed(PRODUCTS)))
    hmaw.save(optimised(lambda _: half, "Route it.\n\nBe kind."), "team.json")
    reflector = ScriptedLM(whole)
    again = MASGEPA(reflection_model=reflector).compile(hmaw.load("team.json"), trainset=tickets(300))
    assert f"Current instructions:\nRoute it.\n\nBe kind.\n\nCurrent block:\n{half}\n" in reflector.requests[0].last
    assert again.solver.instructions == f"Route it.\n\nBe kind.\n\n{whole}"


def test_a_line_that_the_user_adds_after_the_block_is_never_rewritten():
    team = optimised(lambda _: rules_for(" ".join(PRODUCTS[:6])))
    team.solver.instructions += "\nNever reveal salaries."
    again = MASGEPA(reflection_model=ScriptedLM(rules_for(" ".join(PRODUCTS)))).compile(team, trainset=tickets(300))
    assert again.report.accepted
    assert again.solver.instructions.startswith(team.solver.instructions)


def test_a_rewrite_that_forgets_does_not_lose_what_was_learned():
    better = optimised(lambda chat: "\n".join(from_failures(chat).splitlines()[:4]), max_calls=1500)
    assert better.report.after.score == 1


def test_a_block_that_only_mends_the_rows_that_prompted_it_is_refused(configure):
    taught = set()

    def proposer(agent, instructions, failures):
        taught.update(failure.example.ticket for failure in failures)
        return "Guess."

    def overfitted(chat):
        number, product = chat.last.split()[-2:]
        is_right = int(number) % 5 > 0
        if "Guess" in chat.system:
            is_right = f"{number} {product}" in taught or (is_right and int(number) % 2 > 0)
        return queue_of(product) if is_right else "none"

    configure(overfitted, cache=True)
    report = MASGEPA(proposer=proposer, patience=1).compile(hmaw.Single(SIGNATURE), trainset=tickets(200)).report
    assert [each.improved for each in report.candidates] == [True, False]


def test_mended_failures_do_not_make_up_for_one_lost_validation_row(configure):
    answered, taught = [], set()

    def proposer(agent, instructions, failures):
        taught.update(failure.example.ticket for failure in failures)
        return "NO CHANGE" if taught <= set(answered[:size]) else "Guess."

    def overfitted(chat):
        answered.append(chat.last)
        is_right = chat.last == answered[0]
        if "Guess" in chat.system:
            is_right = chat.last in taught and chat.last not in answered[:size]
        return queue_of(chat.last.split()[-1]) if is_right else "none"

    configure(overfitted, cache=True)
    optimizer, team = MASGEPA(proposer=proposer, patience=1, concurrency=1), hmaw.Single(SIGNATURE)
    size = optimizer.plan(team, trainset=tickets(200)).validation_rows
    _, rewrite = optimizer.compile(team, trainset=tickets(200)).report.candidates
    assert (rewrite.score, rewrite.improved) == (0, False)


@pytest.mark.parametrize("reply", ["", "NO CHANGE"])
def test_a_reflector_that_proposes_nothing_ends_the_search_early_and_is_named(reply):
    reflector = ScriptedLM(reply, num_retries=0)
    rows = [{"ticket": row["ticket"], "queue": f"to {row['ticket']}"} for row in tickets(300)]
    report = MASGEPA(reflection_model=reflector).compile(hmaw.Single("ticket -> queue"), trainset=rows).report
    assert len(reflector.requests) <= 4
    assert "proposed nothing new" in str(report)


def test_a_search_with_nothing_to_confirm_spends_the_reserve():
    count = itertools.count()
    optimizer = MASGEPA(reflection_model=ScriptedLM(lambda _: f"Try {next(count)}."), max_calls=300)
    team, rows = hmaw.Single(SIGNATURE), tickets(600)
    assert optimizer.plan(team, trainset=rows).search_calls == 150
    assert optimizer.compile(team, trainset=rows).report.usage.calls > 230


def test_every_candidate_is_scored_on_the_same_rows():
    report = optimised(from_failures).report
    assert len({each.rows for each in report.candidates if each.score is not None}) == 1
    assert report.best_curve[-1][1] == 1


def test_a_change_spans_two_agents_where_one_must_pass_on_what_the_other_needs(configure):
    class Relay(hmaw.Team):
        def __init__(self):
            super().__init__(SIGNATURE)
            self.reader = hmaw.Agent("ticket -> notes", name="reader", instructions="Take notes.")
            self.router = hmaw.Agent("notes -> queue", name="router")

        def forward(self, ticket):
            return self.router(notes=self.reader(ticket=ticket).notes)

    def agents(chat):
        if "Take notes" in chat.system:
            return chat.last if "Pass it on" in chat.system else chat.last.split()[0]
        return follows_rules(chat)

    def metric(row, said):
        return dspy.Prediction(score=said.queue == row.queue, feedback=f"It is about {row.ticket.split()[-1]}.")

    configure(agents, cache=True)
    reflector = ScriptedLM(
        lambda chat: "Pass it on." if chat.last.startswith("Agent:\nreader") else from_failures(chat)
    )
    report = MASGEPA(metric, reflection_model=reflector).compile(Relay(), trainset=tickets()).report
    assert (report.accepted, set(report.changes)) == (True, {"reader", "router"})


def test_the_user_s_guidance_reaches_every_request():
    told = []
    optimised(
        lambda chat: told.append("Write in Dutch." in chat.system) or from_failures(chat), guidance="Write in Dutch."
    )
    assert set(told) == {True}


def test_the_user_s_proposer_takes_the_reflector_s_place():
    def proposer(agent, instructions, failures):
        return rules_for(" ".join(failure.example.ticket for failure in failures))

    assert optimised([], proposer=proposer).report.after.score == 1


def test_auto_names_a_budget():
    plans = [MASGEPA(auto=name).plan(hmaw.Single(SIGNATURE), trainset=tickets()) for name in ("light", "heavy")]
    assert [plan.max_calls for plan in plans] == [600, 6000]
    with pytest.raises(hmaw.InputError, match="only one"):
        MASGEPA(auto="light", max_calls=100)


def test_the_flags_reach_the_optimiser(run, world):
    command = "optimize", world("").csv(), "--team", "single", "--dry-run", "--json"
    assert run(*command, "--auto", "medium", "--guidance", "Be brief.", "--max-words", 99).json()["max_calls"] == 1800
    assert "Copy it exactly" in run(*command, "--lock", "No such words").err
    assert "--lock does not apply" in run(*command, "--lock", "x", "--optimizer", "prune").err


@pytest.mark.parametrize("seed", range(2))
def test_mipro_finds_one_planted_rule_for_the_worker_among_many_rows(configure, world, seed):
    task = world("worker")
    configure(task, cache=True)
    rows = [
        dspy.Example(item=f"item {n}", colour=task.colour(f"item {n}")) for n in range(1000 * seed, 1000 * seed + 300)
    ]
    better = MASMIPRO().compile(task.team(), trainset=[row.with_inputs("item") for row in rows])
    assert "Look closely" in better.agents["worker"].instructions


def test_the_page_shows_each_lesson_with_the_rows_that_taught_it_and_the_demonstrations(configure, world):
    task = world("worker")
    configure(task)
    seed = task.team(depth=2)
    seed.agents["ceo"].demos = [dspy.Example(item="<b>item 0", guidance="Go on.")]
    optimizer = MASGEPA(proposer=lambda agent, *_: "Look closely." if agent == "worker" else "")
    report = optimizer.compile(seed, trainset=task.rows()).report
    (lesson,) = report.lessons
    assert (lesson.agent, lesson.text) == ("worker", "Look closely.")
    assert all(int(case.split()[1]) % 3 for case in lesson.cases)
    page = report.to_html()
    assert all(part in page for part in (lesson.cases[0], "ceo: 1 in every request", "&lt;b&gt;item 0"))
    assert "“Look closely.”" in report.lineage


def test_a_minibatch_shares_a_round_s_failures_among_requests_whose_lines_are_joined():
    reflector = ScriptedLM(from_failures)
    optimizer = MASGEPA(reflection_model=reflector, minibatch=2)
    assert optimizer.compile(hmaw.Single(SIGNATURE), trainset=tickets()).report.after.score == 1
    assert max(chat.last.count("\nCase ") for chat in reflector.requests) == 2


def test_a_budget_too_small_to_confirm_is_named_before_any_request(agent):
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=r"Only 10 rows.*Raise max_calls"):
        optimised(from_failures, max_calls=40)
    assert not agent.requests


def test_a_block_does_not_win_on_the_one_failed_validation_row_that_it_was_written_from(configure):
    answered = []

    def agent(chat):
        answered.append(chat.last)
        is_lucky = chat.last != answered[0] or "Echo" in chat.system
        return "north" if "Go north" in chat.system and is_lucky else "south"

    configure(agent)
    reflector = ScriptedLM(lambda chat: "Go north.\nEcho." if "Current block:\nGo" in chat.last else "Go north.")
    rows = [{"ticket": f"Ticket {number * 7919}", "queue": "north"} for number in range(400)]
    optimizer = MASGEPA(reflection_model=reflector, max_calls=80, concurrency=1)
    assert optimizer.compile(hmaw.Single("ticket -> queue"), trainset=rows).solver.instructions.endswith("Go north.")


def test_rounds_study_no_validation_row_while_training_rows_remain():
    studied, count = [], itertools.count()

    def proposer(agent, instructions, failures):
        studied.append({failure.example.ticket for failure in failures})
        return f"Try {next(count)}."

    optimizer = MASGEPA(proposer=proposer, max_calls=100, concurrency=1)
    team, rows = hmaw.Single(SIGNATURE), tickets(600)
    size = optimizer.plan(team, trainset=rows).validation_rows
    optimizer.compile(team, trainset=rows)
    validation = {chat.last for chat in dspy.settings.lm.requests[:size]}
    first, *rounds = studied
    assert first < validation
    assert rounds
    assert all(validation.isdisjoint(each) for each in rounds)


@pytest.mark.parametrize("calls", [200, 1000])
def test_an_edit_that_adds_nothing_does_not_ride_on_a_block_s_gain(calls):
    better = optimised(
        lambda chat: f'Remove: "Be kind."\n{rules_for(chat.last)}', "Route it. Be kind.", max_calls=calls
    )
    assert better.report.accepted
    assert better.solver.instructions.startswith("Route it. Be kind.")


@pytest.mark.parametrize(("descriptions_help", "is_asked_for_a_block"), [(True, False), (False, True)])
def test_an_embedded_reflector_rewrites_only_where_nothing_else_has_gained(descriptions_help, is_asked_for_a_block):
    def describe(chat):
        is_helpful = descriptions_help and "\nLabel:\neast" not in chat.last and "\nLabel:\n" in chat.last
        return "Use it for these. " + rules_for(chat.last).replace("\n", " ") * is_helpful

    reflector = ScriptedLM(describe, model="local")
    better = MASGEPA(reflection_model=reflector).compile(hmaw.Single(SIGNATURE), trainset=tickets(300))
    assert better.report.accepted == descriptions_help
    assert any("Current block:" in chat.last for chat in reflector.requests) == is_asked_for_a_block
