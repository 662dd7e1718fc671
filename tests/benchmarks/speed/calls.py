"""What running a team costs, beyond the model's own time."""

import asyncio
import random
import re
import time
from statistics import median

import dspy

import hmaw
from hmaw.evals import evaluate, load
from hmaw.teams import KINDS
from tests.benchmarks.simulated.tables import table
from tests.benchmarks.speed.model import NAME, model
from tests.benchmarks.speed.peers import QA, Stock, graph

PEERS = {"stock DSPy": Stock, "LangGraph": graph}


def on(server):
    return dspy.context(lm=hmaw.lm(NAME, api_base=server.url, cache=False))


def seconds(call, clock=time.perf_counter, times=1):
    started = clock()
    for number in range(times):
        call(question=f"Why {number}?")
    return (clock() - started) / times


def critical_path():
    """That is the longest chain of turns in which each reads the one before. Each team runs once to warm up."""
    teams = {name: kind(QA) for name, kind in KINDS.items()}
    teams |= {f"{name}, 10": KINDS[name](QA, size=10) for name in ("independent", "centralized", "decentralized")}
    teams["centralized, answering early"] = hmaw.Centralized(QA, answers_early=True)
    teams["independent, of 3 decentralized"] = hmaw.Independent(QA, agents=[hmaw.Decentralized(QA)] * 3)
    rows = []
    with model() as instant, model(lambda: 1) as slow:
        for name, team in teams.items():
            with on(instant):
                depths = {}
                for turn in team(question="Why?").transcript:
                    depths[turn.id] = 1 + max((depths[read] for read in turn.reads), default=0)
            with on(slow):
                times = seconds(team), seconds(lambda team=team, **query: asyncio.run(team.acall(**query)))
            rows.append([name, path := max(depths.values()), *(f"{each / path:.3f}" for each in times)])
        for name, peer in PEERS.items():
            for width, depth in ((1, 3), (4, 2), (10, 1), (10, 2)):
                seconds(program := peer(slow.url, width, depth))
                rows.append([f"{name}, {depth} rounds of {width}", depth, f"{seconds(program) / depth:.3f}", ""])
    table("Time over the critical path, at 1 s a request", ["", "Path, s", "Sync", "Async"], rows)


def slots():
    """A chain of three, on eight rows for each slot. Latencies are uniform, from 0.2 to 3.8 s."""

    def ours(server, data, concurrency):
        with on(server):
            evaluate(hmaw.Sequential(QA, size=3), data, lambda *_: 1, concurrency=concurrency, progress=False)

    def stock(server, data, concurrency):
        dspy.Evaluate(devset=data, metric=lambda *_: 1, num_threads=concurrency)(Stock(server.url, depth=3))

    rows = []
    for concurrency in (32, 256):
        data = [dspy.Example(question=f"Row {row}?").with_inputs("question") for row in range(8 * concurrency)]
        for name, run in (("hmaw", ours), ("dspy.Evaluate", stock)):
            with model(lambda: random.uniform(0.2, 3.8)) as server:
                run(server, data, concurrency)
            begun = {re.search(r"Row \d+", text)[0]: start for start, _, text in sorted(server.log, reverse=True)}
            first, ends = min(begun.values()), (max(begun.values()), max(end for _, end, _ in server.log))
            busy = [
                sum(max(0, min(last, end) - start) for start, end, _ in server.log) / (last - first) for last in ends
            ]
            rows.append([name, concurrency, *(f"{each / concurrency:.1%}" for each in busy)])
    table("Request slots busy", ["", "Concurrency", "Until the last row begins", "To the end"], rows)


def cpu():
    """The median of seven batches of 120 calls, in which the programs take turns."""
    with model() as server, on(server):
        programs = {
            "dspy.Predict": (Stock(server.url).predict, 1),
            "hmaw, Single": (hmaw.Single(QA), 1),
            "hmaw, Hierarchy": (hmaw.Hierarchy(QA), 3),
            "hmaw, Independent": (hmaw.Independent(QA), 4),
            "hmaw, Decentralized": (hmaw.Decentralized(QA), 8),
            "LangGraph, one node": (graph(server.url), 1),
            "LangGraph, a chain of 3": (graph(server.url, depth=3), 3),
            "LangGraph, 2 rounds of 4": (graph(server.url, 4, 2), 8),
            "stock DSPy, 2 rounds of 4": (Stock(server.url, 4, 2), 8),
        }
        batches = [
            [seconds(program, time.process_time, 120 // calls) / calls for program, calls in programs.values()]
            for _ in range(7)
        ]
    times = dict(zip(programs, map(median, zip(*batches, strict=True)), strict=True))
    rows = [[name, f"{1000 * each:.2f}", f"{each / times['dspy.Predict']:.2f}"] for name, each in times.items()]
    table("CPU for each model call", ["", "ms", "Over dspy.Predict"], rows)


def prefixes():
    """The share of prompt tokens that llama.cpp reuses, once each agent has had one query."""
    lm, (first, *rows) = hmaw.lm("local", cache=False), load("sample")[:7]
    signature = "message -> queue: Literal['care', 'fleet', 'identity', 'ledger', 'workshop']"
    team = hmaw.Hierarchy(signature, guidance_tokens=16)
    with dspy.context(lm=lm):
        team(message=first.message)
        lm.history.clear()
        evaluate(team, rows, progress=False)
    usages = [entry["usage"] for entry in lm.history]
    reused = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    total = sum(usage["prompt_tokens"] for usage in usages)
    print(f"\nOf {total} prompt tokens in {len(usages)} calls, {reused} were reused.")
