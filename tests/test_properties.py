"""What holds for any input. The examples are the same in every run."""

import csv
import json
import warnings
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import dspy
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import hmaw
from hmaw import answers, teamfile
from hmaw.answers.voting import same_answer
from hmaw.evals import load
from hmaw.testing import ScriptedLM

quick = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
)
slow = settings(quick, max_examples=40)

MARKERS = (
    *("<think>", "</think>", "<answer>", "</answer>", "<status>", "</status>", "[[ ## answer ## ]]", "```json", "```"),
    *(
        "Briefing:",
        "solver_1:",
        "{question}",
        "{0}",
        "${x}",
        "%s",
        "{{ x }}",
        "\\boxed{",
        "}",
        "####",
        "Answer:",
        "\\1",
    ),
    *("<<CUSTOM-TYPE-START-IDENTIFIER>>", "\n", "\r\n", "\u2028", " ", '"', ",", "1", "-", "/", ".", "e9", "(B)"),
)
tricky = st.lists(st.sampled_from(MARKERS) | st.text(max_size=4), max_size=10).map("".join)
data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | tricky,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)
ballots = st.lists(
    st.tuples(st.sampled_from(["a", "A.", "b", "1,000", 1000.0, "", None]), st.integers(0, 3)), max_size=9
)


@quick
@given(st.lists(data, max_size=6))
def test_each_voter_counts_once_and_beside_its_equals(given):
    tally = hmaw.vote(given)
    voters = [voter for option in tally.options for voter in option.voters]
    assert sorted(map(int, [*voters, *tally.abstentions])) == list(range(1, len(given) + 1))
    for option in tally.options:
        assert option.votes == len(option.voters) <= tally.options[0].votes
        assert [other for other in tally.options if same_answer(option.answer, other.answer)] == [option]


@quick
@given(ballots, st.randoms())
def test_order_decides_only_ties(cast, rng):
    shuffled = rng.sample(cast, len(cast))
    first, second = (hmaw.vote([a for a, _ in each], weights=[w for _, w in each]) for each in (cast, shuffled))
    assert first.tied == second.tied
    assert first.tied or same_answer(first.winner, second.winner)


@quick
@given(ballots, ballots)
def test_a_settled_vote_cannot_be_overturned(early, late):
    so_far, final = (hmaw.vote([a for a, _ in each], weights=[w for _, w in each]) for each in (early, early + late))
    if not so_far.votes_to_settle([weight for _, weight in late]):
        assert final.winner == so_far.winner


@quick
@given(tricky)
def test_any_reply_yields_an_answer_or_none(reply):
    assert isinstance(answers.final_number(reply), Fraction | None)
    assert answers.chosen_letter(reply, {"A": "one", "B": "two"}) in ("A", "B", None)
    assert (answers.marked_answer(reply) or "") in reply
    assert len(list(answers.final_json(reply))) <= 1


@quick
@given(
    st.text(st.characters(exclude_characters="\\")),
    st.integers(-(10**12), 10**12),
    st.sampled_from(["#### {}", "The answer is {:,}.", "**Answer:** ${:,}", "So \\boxed{{{}}}."]),
)
def test_the_stated_number_is_found_after_any_working(working, number, form):
    assert answers.final_number(f"{working}\n{form.format(number).replace('$-', '-$')}") == number


@quick
@given(st.sampled_from(["semi-structured", "structured"]), tricky | data.map(json.dumps))
def test_any_message_goes_on_as_its_text(protocol, text):
    assert hmaw.Protocol(protocol, steps=(list[str], "the steps")).read(text) == text


@quick
@given(tricky, st.floats(0, 1), data)
def test_a_structured_message_keeps_its_parts_or_has_none(text, confidence, stray):
    parts = {"status": "done", "summary": text, "evidence": text, "confidence": confidence, "next_step": text}
    protocol = hmaw.Protocol("structured")
    assert protocol.read(json.dumps(parts)).parts == parts
    odd = protocol.read(json.dumps(parts | {"confidence": stray})).parts
    assert odd is None or 0 <= odd["confidence"] <= 1


@slow
@given(tricky.filter(str.strip), tricky, st.sampled_from([hmaw.Hierarchy, hmaw.Sequential, hmaw.Decentralized]))
def test_markers_in_a_query_or_a_message_stay_text(query, words, kind):
    message = f"I say {words.replace('</think>', '</think>.')} so"
    lm = ScriptedLM(lambda chat: {"explanation": message, "answer": "x"} if "keys" in chat.system else message)
    with dspy.context(lm=lm):
        kind("question -> answer")(question=query)
    assert all(query in chat.last and len(chat.messages) == 2 for chat in lm.requests)
    assert all(line.strip() in lm.requests[-1].last for line in message.splitlines())


@slow
@given(
    st.lists(st.tuples(tricky.map("q{}?".format), tricky.map("a{}!".format)), min_size=1, max_size=5),
    st.sampled_from([("csv", ","), ("csv", ";"), ("tsv", "\t"), ("jsonl", "")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_rows_come_back_as_they_were_saved(rows, form, encoding):
    rows = [tuple("".join(c for c in cell if c.isprintable() or c == "\n") for cell in row) for row in rows]
    with open(path := f"rows.{form[0]}", "w", encoding=encoding, newline="") as file:
        if form[1]:
            csv.writer(file, delimiter=form[1]).writerows([("question", "answer"), *rows])
        else:
            file.writelines(json.dumps({"question": q, "answer": a}, ensure_ascii=False) + "\n" for q, a in rows)
    assert [(row.question, row.answer) for row in load(path)] == rows


@quick
@given(
    st.binary(max_size=40)
    | tricky.map("question,answer\n{}".format).map(str.encode)
    | data.map(json.dumps).map(str.encode),
    st.sampled_from(["csv", "json", "jsonl", "parquet", "xlsx"]),
)
def test_any_data_file_loads_or_is_refused_by_name(content, suffix):
    Path(path := f"rows.{suffix}").write_bytes(content)
    try:
        with warnings.catch_warnings(action="ignore"):
            outcome = bool(load(path))
    except hmaw.InputError as error:
        outcome = path in str(error)
    assert outcome


@slow
@given(tricky, tricky, st.sampled_from([hmaw.Single, hmaw.Hierarchy, hmaw.Debate]))
def test_a_team_file_keeps_any_prompt(instructions, text, kind):
    team = kind("question -> answer")
    name, agent = list(team.agents.items())[-1]
    agent.instructions, agent.demos = instructions, [dspy.Example(question=text, answer=text)]
    hmaw.save(team, "team.json")
    inputs = dict.fromkeys(agent.signature.input_fields, "?")
    with dspy.context(lm=ScriptedLM("")):
        assert hmaw.load("team.json").agents[name].messages(**inputs) == agent.messages(**inputs)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.filterwarnings("ignore")
@settings(quick, max_examples=150)
@given(st.randoms(use_true_random=True), data, st.sampled_from(["json", "yaml"]))
def test_a_damaged_team_file_loads_whole_or_is_refused(rng, stray, suffix):
    written = {"kind": "debate", "rounds": 2, "task": "Say.", "agents": {"judge": {"instructions": "Go."}}}
    document = written if suffix == "yaml" else json.loads(teamfile.dumps(hmaw.Debate("question -> answer")))
    holder, key = rng.choice(list(places(document)))
    holder[key] = stray
    Path(path := f"team.{suffix}").write_text(json.dumps(document))
    with suppress(hmaw.InputError):
        assert hmaw.load(path).agents
