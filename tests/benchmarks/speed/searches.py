"""How long an optimisation takes."""

import io
import logging
import time
from contextlib import redirect_stderr, redirect_stdout

import dspy

import hmaw
from hmaw.programs.warmup import GREETING
from tests.benchmarks.simulated import contest, task, worlds
from tests.benchmarks.simulated.tables import table
from tests.benchmarks.simulated.writer import Writer
from tests.benchmarks.speed.model import NAME, model

CONCURRENCY, LATENCY = 32, 0.2


def optimisers():
    """On a chain of four, with 300 rows. Ours get stock's calls, and are told not to stop at stagnation."""
    logging.getLogger("dspy").setLevel(logging.ERROR)
    team, agents = worlds.build("much, several", "sequential", 4, 0)
    writer, rows = Writer(0), []

    def script(chat):
        if chat.last == GREETING:
            return "OK"
        return writer(chat) if chat.body["model"] == "gpt-4o" else agents(chat)

    def measure(name, **options):
        with model(lambda: LATENCY, script) as server:
            lm, reflector = (hmaw.lm(each, api_base=server.url) for each in (NAME, "openai/gpt-4o"))
            started = time.perf_counter()
            with dspy.context(lm=lm), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                contest.optimised(name, team, task.rows(0), reflector.copy(cache=False), 0, CONCURRENCY, **options)
            seconds = time.perf_counter() - started
        rows.append([name, len(server.log), f"{seconds:.0f}", f"{1000 * seconds / len(server.log):.1f}"])
        return len(server.log)

    for stock, ours in (("stock GEPA", "MASGEPA"), ("stock MIPRO", "MASMIPRO")):
        measure(ours, max_calls=measure(stock), patience=1000)
    table("Optimisation time, at 200 ms a request and concurrency 32", ["", "Calls", "Seconds", "ms a call"], rows)
