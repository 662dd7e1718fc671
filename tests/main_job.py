"""Explain a failing team, optimise it, and use the result. `.ci/run` runs this on each kind of install."""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import hmaw
from hmaw.testing import LoopbackServer

HMAW = str(Path(sys.executable).with_name("hmaw"))
COLOURS = ("red", "green", "blue", "grey")


def script(chat):
    """Be right on every third item, and on all of them once told to look closely."""
    if "new_instructions" in chat.system:
        return "Look closely."
    if not chat.system.startswith("You are the Worker"):
        return "Do your best."
    number = int(re.findall(r"item (\d+)", chat.last)[-1])
    knows = "Look closely" in chat.text or number % 3 == 0
    return COLOURS[number % 4] if knows else COLOURS[number % 4 - 1]


def command(*arguments):
    flags = "--model", "m", "--api-base", server.url, "--json"
    done = subprocess.run([HMAW, *arguments, *flags], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


assert Path(hmaw.__file__).is_relative_to(sys.prefix), f"{hmaw.__file__} is not an installed copy."
with tempfile.TemporaryDirectory() as folder, chdir(folder), LoopbackServer(script) as server:
    os.environ["HMAW_HOME"] = str(Path(folder, "home"))
    Path("items.csv").write_text("item,colour\n" + "".join(f"item {n},{COLOURS[n % 4]}\n" for n in range(60)))
    team = "--team", "hierarchy", "--size", "2"

    explained = command("explain", "items.csv", *team, "--report", "why.html")
    assert explained["failed"] == 40, explained
    assert max(explained["agents"], key=lambda name: explained["agents"][name]["caused"]) == "worker", explained
    assert "worker" in Path("why.html").read_text(encoding="utf-8")

    optimised = command("optimize", "items.csv", *team, "--out", "team.json", "--report", "report.html")
    assert optimised["verdict"] == "confirmed", optimised
    assert optimised["run_id"], "MLflow recorded no run."
    assert "confirmed" in Path("report.html").read_text(encoding="utf-8").lower()

    assert command("ask", "item 61", "--team", "team.json")["answer"] == "green"
print(f"hmaw {hmaw.__version__} explains, optimises and answers, from {Path(hmaw.__file__).parent}.")
