import io
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import hmaw
from hmaw import cli
from hmaw.testing import Fault, LoopbackServer


def on(server):
    return "--model", "m", "--api-base", server.url


def test_ask_puts_the_answer_on_stdout_and_the_layers_on_stderr(run, by_title):
    with LoopbackServer(by_title) as server:
        result = run("ask", "Why?", *on(server))
        again = run("ask", "Why?", *on(server), "--json").json()
        fresh = run("ask", "Why?", *on(server), "--json", "--no-cache").json()
    assert result.code == 0
    assert result.out == "from the Worker\n"
    assert result.err.index("from the CEO") < result.err.index("from the Manager")
    assert again["answer"] == "from the Worker"
    assert again["usage"]["calls"] == 0
    assert again["usage"]["cache_hits"] == 3
    assert [turn["agent"] for turn in again["transcript"]] == ["ceo", "manager", "worker"]
    assert fresh["usage"]["calls"] == 3


def test_ask_shows_each_layer_before_the_next_is_sent(capsys):
    shown = []
    with LoopbackServer(lambda chat: shown.append(capsys.readouterr().err) or f"note {len(shown)}") as server:
        cli.run(["ask", "Why?", *on(server)])
    assert ["note 1" in shown[1], "note 2" in shown[2]] == [True, True]


def test_ask_flags_reach_the_model(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO('{"a": "1", "b": "2"}'))
    flags = ["--signature", "a, b -> total: int", "--task", "Add them.", "--size", 2, "--setting", "temple"]
    flags += ["--guidance-tokens", 7, "--max-tokens", 50, "--temperature", 0.5, "--no-thinking", "--json"]
    with LoopbackServer(["add", {"total": 3}]) as server:
        assert run("ask", "-", *on(server), *flags).json()["answer"] == 3
    abbot, monk = server.requests
    assert "You are the Abbot" in abbot.system
    assert "Add them." in monk.system
    assert abbot.body["max_tokens"] == 7
    assert monk.body["max_tokens"] == 50
    assert monk.body["temperature"] == 0.5
    assert monk.body["chat_template_kwargs"] == {"enable_thinking": False}


def test_ask_for_the_prompt_alone(run, by_title):
    with LoopbackServer(by_title) as server:
        assert run("ask", "Why?", "--prompt-only", *on(server)).out.endswith("from the Manager\n\nQuestion:\nWhy?\n")
    assert len(server.requests) == 2


def test_a_model_s_text_cannot_drive_the_terminal(run):
    with LoopbackServer("[red]x[/nope] \x1b[2J") as server:
        assert "[red]x[/nope] \\x1b[2J" in run("ask", "Why?", *on(server)).err


def test_eval_tells_the_team_the_labels_and_records_a_run(run, world):
    task = world("worker")
    with LoopbackServer(task) as server:
        result = run("eval", task.csv(count=12), *on(server), "--json")
    report = result.json()
    assert report["score"] == 4 / 12
    assert report["n"] == 12
    assert report["errors"] == 0
    assert report["usage"]["calls"] == 36
    assert report["ci"][0] < report["score"] < report["ci"][1]
    assert all("one of: blue, green, grey, red" in chat.system for chat in server.requests)
    assert f"MLflow run {report['run_id']}. Open it with: mlflow ui --backend-store-uri sqlite:///" in result.err


def test_eval_with_the_user_s_metric_and_no_labels(run, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("brevity.py").write_text("def short(example, prediction): return len(prediction.answer) < 5")
    Path("prompts.jsonl").write_text('{"prompt": "a"}\n{"prompt": "long enough"}\n')
    with LoopbackServer(lambda chat: chat.last) as server:
        flags = "--team", "single", "--metric", "brevity:short", "--no-track", "--json"
        assert run("eval", "prompts.jsonl", *on(server), *flags).json()["score"] == 0.5


@pytest.mark.parametrize(("optimizer", "lever"), [("mipro", "demos"), ("gepa", "manager")])
def test_optimize_then_show_ask_and_compare(run, world, optimizer, lever):
    task = world(lever)
    with LoopbackServer(task) as server:
        result = run("optimize", task.csv(), "--out", "team.json", "--optimizer", optimizer, *on(server), "--no-track")
        assert result.code == 0
        assert all(text in result.out for text in ("Before", "After", "100.0%", "Kept: the gain is confirmed"))
        assert {"mipro": "Demonstrations: 12", "gepa": "Look closely"}[optimizer] in run("show", "team.json").out
        assert run("ask", "--team", "team.json", "item 1001").out == "green\n"
        gain = run("eval", "items.csv", "--team", "team.json", "--against", "hierarchy", "--no-track")
    assert "+66.2" in gain.out
    assert ", on m: " in gain.err  # The team given by name runs on the file's model.


def test_optimize_writes_the_seed_when_nothing_is_confirmed(run, world):
    task = world("nobody")
    with LoopbackServer(task) as server, LoopbackServer(task) as other:
        flags = "--reflection-model", "big", "--reflection-api-base", other.url, "--max-calls", 400, "--json"
        report = run("optimize", task.csv(), "--out", "team.json", *on(server), *flags, "--no-track").json()
    assert report["accepted"] is False
    assert report["gain"] == 0
    assert report["gain_ci"] == [0, 0]
    assert report["stop_reason"] == "budget"
    assert report["usage"]["calls"] == len(server.requests) + len(other.requests) <= 400
    assert {chat.body["model"] for chat in other.requests} == {"big"}
    assert hmaw.load("team.json").agents["worker"].demos == []


def test_model_overrides_a_file_s_default_but_not_an_agent_s_own(run):
    team = hmaw.Hierarchy("question -> answer", models={"ceo": "openai/big"})
    team.default_model = hmaw.lm("openai/small")
    hmaw.save(team, "team.json")
    with LoopbackServer("ok") as server:
        run("ask", "?", "--team", "team.json", "--api-base", server.url, "--no-cache")
        run("ask", "?", "--team", "team.json", *on(server), "--no-cache")
    assert [chat.body["model"] for chat in server.requests] == ["big", "small", "small", "big", "m", "m"]


def assert_one_message(result, code, text):
    message = result.err[result.err.index("Error: ") :]
    assert result.code == code
    assert result.out == ""
    assert text in message
    assert len(message.splitlines()) <= 2
    assert Path("out.json").read_text() == "precious"


COMMANDS = [["ask", "Why?"], ["eval", "sample"], ["optimize", "sample", "--out", "out.json"]]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_a_failing_model_exits_with_1(run, monkeypatch, command):
    Path("out.json").write_text("precious")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong-key")
    with LoopbackServer(Fault(401, "Incorrect key: sk-wrong-key")) as server:
        result = run(*command, *on(server))
    assert_one_message(result, 1, "key was rejected")
    assert "sk-wrong-key" not in result.err
    assert len(server.requests) <= 8
    assert_one_message(run(*command, *on(server)), 1, "could not be reached")


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("optimize sample --label gold", "no column 'gold'"),
        ("optimize empty.csv", "is empty"),
        ("optimize absent.csv", "Cannot read absent.csv"),
        ("optimize sample --limit 6", "Too few rows"),
        ("optimize sample --max-calls 9", "too small"),
        ("optimize sample --team corrupt.json", "is damaged"),
        ("optimize sample --team newer.json", "Upgrade hmaw"),
        ("optimize sample --team crowd", "neither a team nor a file"),
        ("optimize sample --team single --size 2", "--size does not apply"),
        ("optimize sample --size 9", "from 1 to 6"),
        ("optimize sample --signature nonsense", "not a signature"),
        ("optimize sample --metric nowhere:f", "Cannot load the metric"),
        ("optimize sample --optimizer magic", "mipro"),
        ("optimize sample --api-base http://localhost:1/v1", "needs --model"),
        ("optimize sample --out nowhere/out.json", "folder does not exist"),
        ("optimize out.json", "would overwrite the data"),
        ("optimize unlabelled.csv --metric exact", "needs labels"),
    ],
)
def test_bad_input_exits_with_2(run, monkeypatch, arguments, text):
    monkeypatch.setattr(sys, "path", list(sys.path))
    files = {"out.json": "precious", "empty.csv": "", "corrupt.json": '{"format": "hmaw-te', "unlabelled.csv": "a\nb"}
    for name, content in (files | {"newer.json": '{"format": "hmaw-team", "version": 99}'}).items():
        Path(name).write_text(content)
    command, *rest = arguments.split()
    assert_one_message(run(command, "--out", "out.json", *rest), 2, text)


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_ends_a_run_that_is_waiting_for_the_model():
    arrived, over = threading.Event(), threading.Event()
    with LoopbackServer(lambda chat: arrived.set() or over.wait(60)) as server:
        command = [sys.executable, "-m", "hmaw", "optimize", "sample", "--out", "out.json", *on(server)]
        listening = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=listening) as process:
            try:
                assert arrived.wait(60)
                process.send_signal(signal.SIGINT)
                message = process.communicate(timeout=30)[1]
            finally:
                over.set()
    assert process.returncode == 130
    assert "Traceback" not in message
    assert not Path("out.json").exists()
