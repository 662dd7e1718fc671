"""Logged conversations as rows, templates, and the assistant that replays them."""

import json
import re
from pathlib import Path

import pytest

import hmaw
from hmaw.evals import evaluate, exact_match, load, load_conversations
from hmaw.evals.rows.examples import number_of
from hmaw.evals.rows.identity import group_of, row_hash
from hmaw.evals.rows.ratings import as_ratings
from hmaw.optimizers import MASMIPRO
from hmaw.testing import LoopbackServer, UseTool

CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"order":7}'}}
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object", "properties": {}}}}]


def log(system="Be brief.", opening="Where is order 7?", **columns):
    messages = [
        {"role": "system", "content": system},
        {"role": "user", "content": opening},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "In Ghent."},
        {"role": "assistant", "content": "It is in Ghent."},
        {"role": "user", "content": "Thanks."},
    ]
    return {"messages": messages, "tools": TOOLS, **columns}


def comparable(message):
    """Without a tool result's name, a call's spacing, a repeated id's number, or the space that ends a system text."""
    calls = [
        (re.sub(r"_\d$", "", each["id"]), each["function"]["name"], json.loads(each["function"]["arguments"]))
        for each in message.get("tool_calls", ())
    ]
    content = message["content"].strip() if message["role"] == "system" else message["content"]
    return (
        message["role"],
        "" if content == "(empty)" else content,
        calls,
        re.sub(r"_\d$", "", message.get("tool_call_id", "")),
    )


def test_the_airline_conversations_replay_as_they_were_logged(shared, configure):
    path = shared("taubench/airline.jsonl")
    logged = [json.loads(line)["messages"] for line in path.read_text(encoding="utf-8").splitlines()]
    with pytest.warns(UserWarning, match="that they do not define"):
        logs = load_conversations(path)
    prefixes = [each[:place] for each in logged for place, said in enumerate(each) if said["role"] == "assistant"]
    assert (len(logs.rows), len(logs.seed.system_prompt.split())) == (len(prefixes), 1051)
    assert len(set(map(group_of, logs.rows))) == 20  # By task_id.
    with LoopbackServer("Fine.") as server:
        configure(hmaw.lm("m", api_base=server.url, cache=False))
        for row, prefix in list(zip(logs.rows, prefixes, strict=True))[::7]:
            logs.seed(**row.inputs())
            assert list(map(comparable, server.requests[-1].messages)) == list(map(comparable, prefix))
    assert "book_reservation" in server.requests[-1].tools


def test_each_reply_is_a_row_that_never_shows_it(configure):
    lm = configure(lambda chat: "It is in Ghent." if chat.tool_results else UseTool("find", order=7))
    logs = load_conversations([log(), log(opening="And order 8?")], metric=exact_match)
    assert [row.logged_reply for row in logs.rows[:2]] == ['find({"order": 7})', "It is in Ghent."]
    assert [len({group_of(row) for row in some}) for some in (logs.rows[:2], logs.rows)] == [1, 2]
    assert evaluate(logs.seed, logs.rows, concurrency=1).score == 1
    assert [chat.messages for chat in lm.requests[:2]] == [log()["messages"][:2], log()["messages"][:4]]
    assert [len(row.messages) for row in load_conversations([log()], turns="last").rows] == [3]


def test_any_team_can_take_a_conversation(configure):
    lm = configure("Look it up.")
    logs = load_conversations([log()])
    hmaw.Hierarchy(logs.seed.signature, depth=2)(**logs.rows[1].inputs())
    assert [chat.tools for chat in lm.requests] == [[], ["find"]]
    assert [message["role"] for message in lm.requests[1].messages] == ["system", "user", "assistant", "tool", "user"]
    assert "Look it up." in lm.requests[1].last


def test_system_messages_that_differ_stay_or_give_a_template_its_values(configure):
    lm, records = configure("Hi."), [log("You serve Ann. Sign as {x}."), log("You serve Bo. Sign as {x}.", "Hello?")]
    with pytest.warns(UserWarning, match="2 different system messages"):
        logs = load_conversations(records, turns="last")
    logs.seed(**logs.rows[1].inputs())
    assert lm.requests[0].system == "You serve Bo. Sign as {x}."

    seed = hmaw.Assistant("You serve {Customer}. Sign as {{ x }}.", template=True)
    rows = load_conversations([*records, log("Other.", customer="Cy", x="Z")], seed, turns="last").rows
    assert [(row.Customer, row.x) for row in rows] == [("Ann", "{x}"), ("Bo", "{x}"), ("Cy", "Z")]
    with pytest.raises(hmaw.InputError, match="Conversation 1: It has no column Customer"):
        load_conversations([log("Other.")], seed)


def test_a_broken_conversation_is_left_out_by_its_number():
    broken = log(opening="Eh?")
    broken["messages"][2] = {"role": "assistant", "tool_calls": [CALL | {"function": {"name": "f", "arguments": "{"}}]}
    with pytest.warns(UserWarning, match="Conversation 3: These messages cannot be sent"):
        assert len(load_conversations([log(), log(opening="Hi"), broken]).rows) == 4
    with pytest.raises(hmaw.InputError, match="no column of conversations"):
        load_conversations([{"question": "Why?"}])


def test_a_reply_that_was_rated_as_bad_is_no_label():
    records = [log(rating="down"), log(opening="Hi", rating="down", expected="Soon."), log(opening="Yo", rating="up")]
    with pytest.warns(UserWarning, match="Left out 1 replies"):
        rows = load_conversations(records, turns="last", metric=exact_match).rows
    assert [(row.expected, row.rating) for row in rows] == [("Soon.", 0), ("It is in Ghent.", 1)]


@pytest.mark.parametrize(
    ("cells", "ratings"),
    [(["Up", False, ""], [1, 0, None]), ([-1, 1], [0, 1]), ([1, "4", 5.0], [0, 0.75, 1]), ([0.25, 1], [0.25, 1])],
)
def test_ratings_are_read_on_their_scale(cells, ratings):
    assert as_ratings(cells) == ratings


def test_a_placeholder_is_filled_once_and_only_by_opting_in(configure):
    lm, text = configure("Hi."), 'Greet {name} in {{city}}. Reply as {"to": 1} or {other}.'
    inputs = {"name": "{city}\tx", "city": r"\1 {name}", "question": "Why {name}?"}
    team = hmaw.Single("name, city, question -> answer", instructions=text, template=True)
    hmaw.save(team, "t.json")
    hmaw.load("t.json")(**inputs)
    assert lm.requests[0].system == 'Greet {city}\tx in \\1 {name}. Reply as {"to": 1} or {other}.'
    assert lm.requests[0].last == "Why {name}?"
    hmaw.Single("name, city, question -> answer", instructions=text)(**inputs)
    assert lm.requests[1].system == text


def test_an_assistant_is_saved_whatever_its_prompt_holds_and_gets_no_demonstrations(configure):
    lm = configure("Hi.")
    logs = load_conversations([log("a -> b", f"Order {n}?") for n in range(40)], turns="last", metric=exact_match)
    hmaw.save(MASMIPRO(max_calls=100).compile(logs.seed, trainset=logs.rows), "t.json")
    assert max(len(chat.messages) for chat in lm.requests) == 4
    assert hmaw.load("t.json").system_prompt == "a -> b"


def test_a_served_assistant_calls_its_client_s_tools(configure, served):
    lm = configure(lambda chat: "It is in Ghent." if chat.tool_results else UseTool("find", order=7))
    server, messages = served(hmaw.Assistant("Be brief.")), log()["messages"][1:]
    choice = server.ask(messages[:1], tools=TOOLS).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, call.function.arguments) == (
        "tool_calls",
        None,
        '{"order": 7}',
    )
    assert (
        list(server.ask(messages[:1], tools=TOOLS, stream=True))[-1].choices[0].delta.tool_calls[0].function.name
        == "find"
    )
    assert server.ask(messages[:3], tools=TOOLS).choices[0].message.content == "It is in Ghent."
    assert lm.requests[-1].messages == log()["messages"][:4]
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "picture.png"}}]}
    for body in ([image], messages[:4], [{"role": "robot", "content": "Hi."}]):
        assert server.http.post("/v1/chat/completions", json={"messages": body}).status_code == 400
    assert server.http.post("/v1/feedback", json={"id": f"chatcmpl-{'0' * 32}", "rating": 1}).status_code == 409


def test_the_command_line_shows_the_request(run):
    Path("logs.jsonl").write_text(json.dumps(log()))
    shown = run("eval", "logs.jsonl", "--team", "assistant", "--turns", "last", "--dry-run")
    assert "[system]\nBe brief.\n\n[user]\nWhere is order 7?\n\n[assistant]" in shown.out
    assert "It is in Ghent" not in shown.out
    assert "needs --system-prompt" in run("ask", "Hi", "--team", "assistant").err


@pytest.mark.filterwarnings("ignore")
def test_no_reply_of_a_failed_conversation_is_a_label(shared):
    path = shared("taubench/airline.jsonl")
    rewards = [json.loads(line)["reward"] for line in path.read_text(encoding="utf-8").splitlines()]
    rows = load_conversations(path).rows
    assert [row.rating for row in rows] == [rewards[number_of(row) - 1] for row in rows]
    assert len(load_conversations(path, metric=exact_match).rows) == len(rows) - 856


def test_a_log_may_name_its_messages_as_it_likes():
    logs = load_conversations([{"traj": log()["messages"], "tools": TOOLS, "reward_info": {"reward": 0}}])
    assert [row.rating for row in logs.rows] == [0, 0]


def test_a_reply_of_no_weight_is_not_learned_from():
    def chat(*weights):
        pairs = [("Hi", f"Reply {place}", weight) for place, weight in enumerate(weights)]
        turns = [
            [{"role": "user", "content": q}, {"role": "assistant", "content": a, "weight": w}] for q, a, w in pairs
        ]
        return {"messages": [message for turn in turns for message in turn]}

    (row,) = load_conversations([chat(0, 1)]).rows
    assert row.expected == "Reply 1"
    assert row.messages[1]["content"] == "Reply 0"
    with pytest.warns(UserWarning, match="Left out 1 row"):
        assert [row.answer for row in load([chat(0, 1), chat(0), chat(1)])] == ["Reply 1", "Reply 0"]


def test_a_conversation_s_rows_share_their_messages():
    first, second = load_conversations([log()]).rows
    assert first.messages[0] is second.messages[0]


def test_a_repeated_id_is_made_distinct_and_no_text_is_empty(configure):
    lm, (_, opening, call, result, *_) = configure("Hi."), log()["messages"]
    blank = [{"role": "assistant", "content": ""}, {"role": "user", "content": " "}]
    hmaw.Assistant("")(messages=[opening, call, result, *blank, call | {"content": ""}, result | {"content": ""}])
    sent = lm.requests[0].messages
    assert [message["tool_calls"][0]["id"] for message in sent if message["role"] == "assistant"] == ["c1", "c1_2"]
    assert [message["tool_call_id"] for message in sent if message["role"] == "tool"] == ["c1", "c1_2"]
    assert [message["content"] for message in sent[1:]] == [None, "In Ghent.", "(empty)", None, "(empty)"]


def test_run_sends_what_eval_does(run):
    Path("logs.jsonl").write_text(json.dumps({"messages": log("You serve Ann.")["messages"][:-1]}))
    Path("new.txt").write_text("You serve {name}.")
    flags = "logs.jsonl", "--team", "assistant", "--system-prompt", "new.txt", "--template", "--dry-run", "--json"
    request = run("run", *flags, "--out", "out.csv").json()["request"]
    assert request == run("eval", *flags, "--turns", "last").json()["request"]
    assert [message["role"] for message in request["messages"]] == ["system", "user", "assistant", "tool"]


def test_a_row_has_the_hash_that_it_would_have_alone():
    messages = [{"role": role, "content": f"Café {n}, ok."} for n in range(5) for role in ("user", "assistant")]
    rows = load_conversations([{"messages": messages}]).rows
    alone = [row.copy(messages=list(row.messages)) for row in rows]
    assert list(map(row_hash, reversed(rows))) == list(map(row_hash, reversed(alone)))
