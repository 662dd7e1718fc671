"""What can go wrong on the machine that runs a command."""

import json
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

COMMANDS = pytest.mark.parametrize("name", ["ask", "eval", "optimize", "study"])
NO_ROOM = """
import resource
from hmaw.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
main()
"""


def tracked(arguments):
    return [argument for argument in arguments if argument != "--no-track"]


def json_in(log):
    text = log.read_text()
    return json.JSONDecoder().raw_decode(text[text.index("{\n") :])[0]


@COMMANDS
def test_a_dead_mlflow_server_costs_only_a_warning(name, commands, run, free_port, monkeypatch):
    arguments, result_of = commands[name]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    result = run(*tracked(arguments), *["--trace"][: name == "ask"])
    assert result.code == 0, result.err
    assert "Warning: MLflow" in result.err, result.err
    assert result_of(result.json()) == result_of(run(*arguments).json())


@COMMANDS
def test_with_a_full_disk_the_result_is_printed_and_old_files_stand(name, commands, run):
    pytest.importorskip("resource")
    arguments, result_of = commands[name]
    old = Path("team.json" if name == "optimize" else "report.md")
    old.write_text("old")
    more = ["--report", str(old)] if name in ("eval", "study") else []
    full = subprocess.run([sys.executable, "-B", "-c", NO_ROOM, *arguments, *more], capture_output=True, text=True)
    assert (full.returncode, old.read_text(), list(Path().glob(".*.tmp"))) == (name != "ask", "old", []), full.stderr
    assert "Traceback" not in full.stderr
    clean = run(*arguments).json()
    if name == "optimize":
        assert full.stdout == old.read_text()
        assert "Look closely" in full.stdout
    else:
        assert result_of(json.loads(full.stdout)) == result_of(clean)


@COMMANDS
def test_after_kills_at_random_moments_only_requests_in_flight_are_paid_again(
    name, commands, server, run, launch, monkeypatch, tmp_path
):
    arguments, result_of = commands[name]
    with monkeypatch.context() as apart:
        apart.setenv("HMAW_HOME", str(tmp_path / "clean"))
        expected, needed = result_of(run(*arguments).json()), len(server.requests)
    server.fail()
    moments = sorted(random.Random(name).sample(range(2, needed + 1), 2))

    def kill_when_due(request):
        if moments and len(server.requests) >= moments[0]:
            process.kill()

    monkeypatch.setattr(server, "fault_for", kill_when_due)
    while moments:
        process = launch("hmaw", *arguments, "--concurrency", 2)
        assert process.wait(120) == -signal.SIGKILL
        moments.pop(0)
    assert result_of(run(*arguments).json()) == expected
    assert len(server.requests) <= needed + 2 * 4  # Those in flight, and those answered but not yet written down.


def test_processes_share_one_home(commands, launch, run, monkeypatch, tmp_path):
    names = ["eval", "optimize", "optimize", "study", "study"]
    processes = [launch("hmaw", *(tracked if name == "study" else list)(commands[name][0])) for name in names]
    assert [process.wait(240) for process in processes] == [0] * len(names)
    monkeypatch.setenv("HMAW_HOME", str(tmp_path / "clean"))
    for name, process in zip(names, processes, strict=True):
        arguments, result_of = commands[name]
        assert result_of(json_in(process.log)) == result_of(run(*arguments).json())
    assert len({json_in(process.log)["run_id"] for process in processes[-2:]} - {None}) == 2


OPEN_LOG = """
import hmaw

class Log:
    file = open("log.txt", "w")

Log.file.write("begun")
team = hmaw.Single("question -> answer")
"""


def test_a_file_that_the_user_s_module_leaves_open_is_flushed_at_exit():
    Path("mine.py").write_text(OPEN_LOG)
    subprocess.run([sys.executable, "-m", "hmaw", "show", "mine:team"], capture_output=True, check=True)
    assert Path("log.txt").read_text() == "begun"
