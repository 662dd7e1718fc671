"""Exactly what each single-prompt method sends."""

from typing import Literal

import dspy
import pytest

import hmaw
from hmaw.teams import baselines

QA, QUERY = "question -> answer", {"role": "user", "content": "Why?"}


class Route(dspy.Signature):
    """Route the ticket."""

    ticket: str = dspy.InputField(desc="as the customer wrote it")
    queue: Literal["billing", "repairs"] = dspy.OutputField(desc="who can act on it")


def system(text):
    return {"role": "system", "content": text}


@pytest.mark.parametrize("signature", [QA, "question -> verdict", Route])
def test_no_prompting_sends_the_query_alone_even_after_reloading(configure, signature):
    lm, team = configure("Billing."), hmaw.NoPrompting(signature)
    hmaw.save(team, "team.json")
    results = [team("Why?"), hmaw.load("team.json")("Why?")]
    assert [chat.messages for chat in lm.requests] == [[QUERY]] * 2
    assert [result.values() for result in results] == [["billing" if signature is Route else "Billing."]] * 2


def test_no_prompting_must_still_name_several_outputs(configure):
    lm = configure({"a": 1, "b": 2})
    assert hmaw.NoPrompting("question -> a: int, b: int")("Why?").b == 2
    assert lm.requests[0].system.startswith("Reply with a JSON object")


@pytest.mark.parametrize(
    ("kind", "job", "workings"),
    [
        (hmaw.ZeroShotCoT, baselines.StepByStep, "steps"),
        (hmaw.RephraseAndRespond, baselines.Rephrase, "restatement"),
        (hmaw.MultiPersona, baselines.Personas, "collaboration"),
    ],
)
def test_workings_come_first_in_one_call_and_stay_out_of_the_answer(configure, kind, job, workings):
    lm = configure({workings: "Hmm.", "answer": "Because."})
    result = kind(QA)("Why?")
    form = f"Reply with a JSON object that has these keys:\n- {workings}\n- answer"
    assert [chat.messages for chat in lm.requests] == [[system(f"{job.instructions}\n\n{form}"), QUERY]]
    assert (dict(result.items()), result.transcript[0].outputs[workings]) == ({"answer": "Because."}, "Hmm.")


def test_a_static_expert_is_the_same_for_every_query(configure):
    lm = configure("Because.")
    hmaw.StaticExpert(QA)("Why?")
    hmaw.StaticExpert(QA, instructions="You are a vet.")("Why?")
    assert [chat.messages for chat in lm.requests] == [
        [system(baselines.Expert.instructions), QUERY],
        [system("You are a vet."), QUERY],
    ]


@pytest.mark.parametrize(
    ("kind", "jobs", "output", "examples"),
    [
        (hmaw.DynamicExpert, (baselines.DescribeExpert, baselines.AsExpert), "expert", 3),
        (hmaw.MetaPrompting, (baselines.WritePrompts, baselines.WithPrompts), "prompts", 0),
    ],
)
def test_the_second_call_reads_what_the_first_prepared(configure, kind, jobs, output, examples):
    lm = configure(["Prepared.", "Because."])
    assert kind(QA)("Why?").answer == "Because."
    first, second = (chat.messages for chat in lm.requests)
    assert (first[0], first[-1]) == (system(f"{jobs[0].instructions}\n\nReply with only the {output}."), QUERY)
    assert [message["role"] for message in first[1:-1]] == ["user", "assistant"] * examples
    assert second == [
        system(jobs[1].instructions),
        {"role": "user", "content": f"Question:\nWhy?\n\nBriefing:\n{output.capitalize()}:\n  Prepared."},
    ]
