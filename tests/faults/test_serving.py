"""What can go wrong on the machine that runs `hmaw serve`."""

import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import httpx
import pytest

import hmaw

ITEMS = [f"item {number}" for number in range(6)]
RIGHT = ["red", "green", "blue", "grey", "red", "green"]
PROGRAM = """
import resource, sys
from hmaw.cli import main
if sys.argv.pop() == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
main()
"""


@pytest.fixture
def serve(server):
    """Start the command. Its output comes through a pipe, because it may have no room for a file."""
    pytest.importorskip("resource")
    hmaw.save(hmaw.Single("item -> colour"), "team.json")
    started = []

    def start(*flags, disk="roomy"):
        python = sys.executable, "-B", "-c", PROGRAM
        command = *python, "serve", "team.json", "--port", "0", *server.flags, *flags, disk
        started.append(process := subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        process.lines, addresses = [], SimpleQueue()

        def read():
            for line in process.stderr:
                process.lines.append(line)
                if found := re.search(r"at (http://127.0.0.1:\d+/v1)", line):
                    addresses.put(found[1])
            addresses.put(None)

        process.reader = threading.Thread(target=read, daemon=True)
        process.reader.start()
        process.url = addresses.get(timeout=120)
        assert process.url, process.lines
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


def ask(process, item):
    return httpx.post(f"{process.url}/run", json={"item": item}, timeout=120)


def answers(process):
    return [ask(process, item).json()["outputs"]["colour"] for item in ITEMS]


def last_words(process):
    process.terminate()
    assert process.wait(120) == 0
    process.reader.join(30)
    return "".join(process.lines)


def test_with_a_dead_mlflow_server_and_a_full_disk_it_answers(serve, free_port, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    process = serve("--cache", "--trace", disk="full")
    assert answers(process) == RIGHT
    said = last_words(process)
    assert "Warning: MLflow" in said, said
    assert "Traceback" not in said, said


def test_two_servers_share_a_home_and_one_that_is_killed_loses_only_the_request_in_flight(serve, server, monkeypatch):
    with ThreadPoolExecutor() as pool:
        doomed, other = pool.map(serve, ["--cache"] * 2)
    monkeypatch.setattr(server, "fault_for", lambda request: doomed.kill() if len(server.requests) == 4 else None)
    with pytest.raises(httpx.TransportError):
        answers(doomed)
    assert (doomed.wait(60), answers(other), len(server.requests)) == (-signal.SIGKILL, RIGHT, len(ITEMS) + 1)


def test_under_max_cost_it_stops_paying_after_one_reply_of_unknown_price(serve, server):
    process = serve("--model", "mine", "--max-cost", "5")
    first, second = (ask(process, item) for item in ITEMS[:2])
    assert first.status_code == 200
    assert second.status_code == 500
    assert len(server.requests) == 1
    assert "price is unknown" in last_words(process)
