"""`hmaw prompt`."""

import io
import json
import sys
from pathlib import Path

import pytest

import hmaw
from hmaw.testing import LoopbackServer

CHAT = [{"role": "system", "content": "Help."}, {"role": "user", "content": "No, in metres!"}]


@pytest.fixture
def prompt(run, monkeypatch):
    def script(chat):
        if "up to three notes" in chat.system:
            return {"notes": ["Use metres."]}
        return {"reason": "", "better": "first"} if "First answer" in chat.last else f"reply {len(chat.messages)}"

    def command(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        server.requests.clear()
        result = run("prompt", *arguments, "--model", "m", "--api-base", server.url, "--no-cache")
        result.sent = sorted([message["content"] for message in chat.messages] for chat in server.requests)
        return result

    with LoopbackServer(script) as server:
        yield command


def test_generate_from_an_argument_a_file_or_standard_input(prompt):
    Path("need.txt").write_text("会计助手", encoding="utf-16")
    Path("own.csv").write_text("User prompt;Opt prompt\ncat;Purr.\n")
    for source in ("会计助手", "need.txt", "-"):
        result = prompt("generate", source, "--meta-prompt", "Write.", "--examples", "own.csv", stdin="会计助手")
        assert result.out == "reply 4\n"
        assert result.sent == [["Write.", "cat", "Purr.", "会计助手"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.txt", "\ufeffone\r\n\r\ntwo\r\n"),
        ("q.json", '["one", "two"]'),
        ("q.csv", "question,answer\none,1\ntwo,2\n"),
        ("q.jsonl", '{"query": "one"}\n{"query": "two"}'),
    ],
)
def test_compare_on_a_file_of_queries(prompt, name, content):
    Path(name).write_text(content, encoding="utf-8")
    Path("a.md").write_text("  Be kind.\n")
    result = prompt("compare", "a.md", "-", "--queries", name, "--judge", "--json", stdin="Be curt.")
    assert result.sent == [[system, query] for system in ("  Be kind.\n", "Be curt.") for query in ("one", "two")]
    assert result.json()["ranking"]["scores"] == {"a.md": 0.5, "B": 0.5}


@pytest.mark.parametrize("typed", ["one\n\ntwo\nEXIT\nthree\n", "one\ntwo"])
def test_a_dialogue_ends_at_exit_or_the_end_of_input(prompt, typed):
    result = prompt("compare", "a", "b", stdin=typed)
    assert result.sent == [[name, *said] for name in "ab" for said in (["one"], ["one", "reply 2", "two"])]
    assert result.code == 0
    assert result.out.count("reply 4") == 2


def test_notes_are_printed_appended_saved_and_removed(prompt):
    Path("chat.jsonl").write_text("\n".join(map(json.dumps, CHAT)))
    assert prompt("notes", "chat.jsonl").out == "- Use metres.\n"
    assert prompt("notes", "-", "--append", stdin=json.dumps(CHAT)).out == "Help.\n\nNotes:\n- Use metres.\n"
    assert prompt("notes", "chat.jsonl", "--team", "hierarchy", "--out", "t.json").out == "1. Use metres.\n"
    assert "Nothing was saved" in prompt("notes", "--team", "t.json", "--remove", 1).err
    assert list(hmaw.load("t.json").agents["worker"].notes) == ["Use metres."]
    prompt("notes", "--team", "t.json", "--remove", 1, "--out", "t.json")
    assert not hmaw.load("t.json").agents["worker"].notes


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("generate absent.txt", "Cannot read absent.txt"),
        ("generate -", "Standard input is empty"),
        ("compare - - --query q", "only one thing"),
        ("compare a b --judge", "needs --query"),
        ("compare a --judge --query q", "at least two"),
        ("notes hello", "neither a file nor JSON"),
        ("notes []", "list of chat messages"),
        ("notes --team single --remove 1", "no notes"),
        ("notes --team single --agent boss", "one of solver"),
    ],
)
def test_bad_input_is_refused_before_any_call(prompt, arguments, text):
    result = prompt(*arguments.split())
    assert result.code == 2
    assert result.out == ""
    assert result.sent == []
    assert text in result.err
