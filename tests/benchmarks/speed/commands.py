"""The command line: how soon it starts, and how it takes a large file."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from string import ascii_lowercase

from tests.benchmarks.simulated.tables import table
from tests.benchmarks.speed.model import NAME, model

HMAW = str(Path(sys.executable).with_name("hmaw"))
STOCK = "import dspy, sys; dspy.LM(sys.argv[1], 'chat', api_base=sys.argv[2], api_key='none', cache=False)('Why?')"
# A child's peak memory starts at its parent's, so a small process stands between the benchmark and the command.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(*resource.getrusage(resource.RUSAGE_CHILDREN))
"""


def run(*command):
    """When it started and ended."""
    started = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return started, time.monotonic()


def start():
    """Medians of seven runs."""

    def first_request(command):
        with model() as server:
            started, _ = run(*command, server.url)
        return started, server.log[0][0]

    spans = {
        "hmaw --help": lambda: run(HMAW, "--help"),
        "hmaw ask, to its first request": lambda: first_request([HMAW, "ask", "Why?", "--model", NAME, "--api-base"]),
        "a stock dspy.LM, to its first request": lambda: first_request([sys.executable, "-c", STOCK, NAME]),
    }
    times = {name: median(end - began for began, end in (span() for _ in range(7))) for name, span in spans.items()}
    table("Starting", ["", "Seconds"], [[name, f"{seconds:.2f}"] for name, seconds in times.items()])


def measured(command, home, text=""):
    """Run a command with `text` as its standard input. Return its CPU seconds, and its peak memory in MB."""
    environment = os.environ | {"HMAW_HOME": str(home), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    metered = [sys.executable, "-c", METER, *command]
    done = subprocess.run(metered, input=text, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    user, system, peak = map(float, done.stdout.split()[:3])
    return user + system, peak / (2**20 if sys.platform == "darwin" else 2**10)


def large_file():
    """`MASGEPA` at 200 calls, on 100,000 rows of random words."""
    rng, path = random.Random(0), Path(os.environ["HMAW_HOME"], "large.csv")
    words = ["".join(rng.choices(ascii_lowercase, k=6)) for _ in range(20_000)]
    lines = (f"{' '.join(rng.choices(words, k=92))},{rng.choice(['yes', 'no'])}\n" for _ in range(100_000))
    path.write_text("question,answer\n" + "".join(lines))
    options = "--optimizer", "gepa", "--max-calls", "200", "--out", path.with_name("team.json")
    with model() as server:
        flags = "--team", "single", "--model", NAME, "--api-base", server.url, "--no-track"
        seconds, peak = measured([HMAW, "optimize", path, *options, *flags], path.parent)
    result = [f"{path.stat().st_size / 1e6:.0f}", len(server.log), f"{seconds:.0f}", f"{peak:.0f}"]
    table("Optimising on a large file", ["File, MB", "Calls", "CPU seconds", "Peak MB"], [result])
