"""The command line: how soon it starts, and how it scales."""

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


def measured(*arguments):
    """A command's seconds, its peak memory in MB and its requests, with the cache on, at no latency."""
    import psutil

    with model() as server:
        started, peak = time.monotonic(), 0
        flags = "--team", "single", "--model", NAME, "--api-base", server.url, "--no-track"
        process = psutil.Popen([HMAW, *arguments, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        seconds = time.monotonic() - started
    assert process.returncode == 0
    return seconds, peak / 1e6, len(server.log)


def rows():
    """`hmaw eval` of one agent."""
    results = []
    for count in (10_000, 100_000):
        path = Path(os.environ["HMAW_HOME"], "rows.csv")
        path.write_text("question,answer\n" + "".join(f"Is {row} below {count}?,yes\n" for row in range(count)))
        seconds, peak, requests = measured("eval", path)
        assert requests == count
        results.append([f"{count:,}", f"{seconds:.0f}", f"{1000 * seconds / count:.2f}", f"{peak:.0f}"])
    table("Evaluating many rows", ["Rows", "Seconds", "ms a row", "Peak MB"], results)


def large_file():
    """`MASGEPA` at 200 calls, on 100,000 rows of random words."""
    rng, path = random.Random(0), Path(os.environ["HMAW_HOME"], "large.csv")
    words = ["".join(rng.choices(ascii_lowercase, k=6)) for _ in range(20_000)]
    lines = (f"{' '.join(rng.choices(words, k=92))},{rng.choice(['yes', 'no'])}\n" for _ in range(100_000))
    path.write_text("question,answer\n" + "".join(lines))
    options = "--optimizer", "gepa", "--max-calls", "200", "--out", path.with_name("team.json")
    seconds, peak, requests = measured("optimize", path, *options)
    result = [f"{path.stat().st_size / 1e6:.0f}", requests, f"{seconds:.0f}", f"{peak:.0f}"]
    table("Optimising on a large file", ["File, MB", "Calls", "Seconds", "Peak MB"], [result])
