"""Forty kinds of request, and a model that can only copy the label of the last demonstration about the same thing."""

import json
import pickle
from typing import Literal

import dspy
import numpy as np
import pytest

import hmaw
from hmaw.evals import evaluate, load
from hmaw.models.embedded import encoders
from hmaw.models.vectors.neighbours import Index
from hmaw.optimizers import MASMIPRO

LABELS = tuple(f"queue{number}" for number in range(40))


class Route(dspy.Signature):
    text: str = dspy.InputField()
    queue: Literal[LABELS] = dspy.OutputField()


def records(count, start=0):
    return [
        {"text": f"topic{n % 40} topic{n % 40} number{n}", "queue": LABELS[n % 40]} for n in range(start, start + count)
    ]


def rows(count, start=0):
    return load(records(count, start), inputs="text", label="queue")


def copier(chat):
    if "new_instructions" in chat.system:
        return "Think."
    texts = [message["content"] for message in chat.messages]
    if len(texts) > 2 and texts[-3].split()[0] in chat.last.split():
        return texts[-2]
    return {"queue": chat.system.partition("one of: ")[2].split(",")[0]} if "one of: " in chat.system else "Go on."


def with_pool(**options):
    team = hmaw.Single(Route)
    team.agents["solver"].pool = hmaw.Pool.of(records(120), ["text"], **options)
    return team


def test_the_nearest_examples_follow_the_fixed_ones_and_the_nearest_is_last(configure):
    lm, team = configure(copier), with_pool(count=3)
    team.agents["solver"].demos = [dspy.Example(text="fixed", queue="queue0")]
    assert team(text="topic7 topic7 number47").queue == "queue7"
    asked = [message["content"] for message in lm.requests[0].messages if message["role"] == "user"]
    assert (asked[0], len(asked), asked[-2]) == ("fixed", 5, "topic7 topic7 number47")
    assert all(text.startswith("topic7 ") for text in asked[1:])
    assert team.agents["solver"].messages(text="topic7 topic7 number47") == lm.requests[0].messages


def test_a_short_list_offers_only_the_neighbours_labels(configure):
    lm = configure(copier)
    assert with_pool(count=2, shortlist=2)(text="topic7 topic7 topic7 topic9 topic9").queue == "queue7"
    assert "one of: queue7, queue9)" in lm.requests[0].system


@pytest.mark.parametrize("way", ["team file", "state file", "pickle"])
def test_a_saved_pool_sends_the_same_request_and_is_not_embedded_again(way, configure, monkeypatch, tmp_path):
    lm, team, loaded = configure(copier), with_pool(shortlist=6), hmaw.Single(Route)
    team(text="topic3 and more")
    if way == "team file":
        hmaw.save(team, "t.json")
        loaded = hmaw.load("t.json")
    elif way == "state file":
        team.save("t.json")
        loaded.load("t.json")
    else:
        loaded.agents["solver"].pool = pickle.loads(pickle.dumps(team.agents["solver"].pool))
    embedded, encode = [], encoders.encode
    monkeypatch.setenv("HMAW_HOME", str(tmp_path / "another machine"))
    monkeypatch.setattr(encoders, "encode", lambda name, texts: embedded.extend(texts) or encode(name, texts))
    loaded(text="topic3 and more")
    assert (lm.requests[1].messages, embedded) == (lm.requests[0].messages, ["topic3 and more"])


def test_a_damaged_pool_is_refused(configure, tmp_path):
    configure(copier)
    hmaw.save(with_pool(), "t.json")
    document = json.loads((tmp_path / "t.json").read_text())
    document["pools"]["solver"]["vectors"] = "AAAA"
    (tmp_path / "t.json").write_text(json.dumps(document))
    with pytest.raises(hmaw.InputError, match="is damaged"):
        hmaw.load("t.json")


def test_other_languages_get_the_multilingual_embedder():
    assert hmaw.Pool.of([{"text": "où est ma carte"}], ["text"])["embedder"] == "local/multilingual"


@pytest.mark.parametrize("make", [hmaw.Single, lambda signature: hmaw.Hierarchy(signature, depth=2)])
def test_mipro_finds_the_pool_and_takes_the_cheaper_one(make, configure):
    configure(copier)
    result = MASMIPRO(max_calls=500).compile(make(Route), trainset=rows(480))
    pool = list(result.agents.values())[-1].pool
    assert (result.report.verdict, pool["count"], pool["shortlist"]) == ("confirmed", 2, 8)
    assert "the nearest training row's label is right on" in str(result.report)
    assert evaluate(result, rows(40, start=1000)).score > 0.9


def test_no_row_is_scored_with_itself_or_its_group_in_the_pool(configure):
    """Each topic is one group, so nothing that is left says anything of a row's label."""
    lm = configure(copier)
    data = [record | {"topic": record["queue"]} for record in records(320)]
    grouped = load(data, inputs="text", label="queue", group="topic")
    report = MASMIPRO(max_calls=300, patience=1).compile(hmaw.Single(Route), trainset=grouped).report
    assert any("nearest" in str(change) for each in report.candidates for change in each.changes.values())
    for chat in (chat for chat in lm.requests if "new_instructions" not in chat.system):
        assert not any(message["content"].startswith(chat.last.split()[0] + " ") for message in chat.messages[:-1])


def test_a_guiding_agent_draws_on_its_own_turns(configure):
    def script(chat):
        if chat.system.startswith("You are the Worker"):
            return {"queue": LABELS[("Listen" in chat.last) or chat.last.split("number")[-1].startswith("1")]}
        is_taught = "new_instructions" not in chat.system and len(chat.messages) == 12
        return "Listen." if is_taught else "Go on."

    configure(script)
    data = [dspy.Example(text=record["text"], queue="queue1").with_inputs("text") for record in records(500, start=850)]
    result = MASMIPRO(max_calls=2500, max_labeled_demos=0).compile(hmaw.Hierarchy(Route, depth=2), trainset=data)
    assert {each["guidance"] for each in result.agents["ceo"].pool["examples"]} == {"Go on."}


def test_a_local_embedder_that_cannot_be_fetched_costs_a_warning(configure, monkeypatch):
    def offline(name, texts):
        raise hmaw.RunError("Could not download it.")

    configure(copier)
    monkeypatch.setattr(encoders, "encode", offline)
    with pytest.warns(UserWarning, match="fixed demonstrations only. Could not download"):
        result = MASMIPRO(max_calls=150).compile(hmaw.Single(Route), trainset=rows(260))
    assert result.agents["solver"].pool is None


def test_a_large_index_finds_what_an_exact_search_does():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(200, 384))
    vectors = (25 * (centres[rng.integers(200, size=30_000)] + rng.normal(size=(30_000, 384)))).clip(-127, 127)
    vectors = vectors.astype(np.int8)
    index, units = Index(vectors), vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    for query in centres[:5] / np.linalg.norm(centres[:5], axis=1, keepdims=True):
        assert index.nearest(query, 5) == (-(units @ query)).argsort()[:5].tolist()


def test_a_long_input_that_the_examples_share_does_not_decide_the_nearest():
    policies = [" ".join(f"clause{number}{letter}" for number in range(300)) for letter in "ab"]
    examples = [record | {"policy": policies[place % 2]} for place, record in enumerate(records(120))]
    pool = hmaw.Pool.of(examples, ["policy", "text"])
    assert pool.nearest({"policy": policies[0], "text": "topic7 topic7"}, 1)[0]["queue"] == "queue7"
