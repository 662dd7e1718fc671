"""How long each team takes over its critical path, against a scripted server with 1 s latency in another process.

    python tests/perf/critical_path.py

The critical path is the longest chain of turns in which each reads the one before, at 1 s a turn. The peer is the
same fan-out written with stock `dspy.Parallel`. Each figure is the median of three runs, after one to warm up.
"""

import asyncio
import multiprocessing
import os
import statistics
import time
from functools import partial

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

import dspy

import hmaw
from hmaw.teams import KINDS
from hmaw.testing import LoopbackServer

QA, LATENCY = "question -> answer", 1.0
REPLY = {"plan": "p", "explanation": "e", "answer": "yes", "tasks": "t", "workers": [], "notes": "n", "hand_to": "user"}
REPLY |= {"settled": True, "ranking": [1, 2], "findings": "f", "critique": "c", "approves": True, "rating": 9}


def script(chat):
    return REPLY if "response_format" in chat.body else "<answer>yes</answer>"


def serve(addresses):
    with LoopbackServer(script, latency=LATENCY) as server:
        addresses.put(server.url)
        time.sleep(3600)


def critical_path(transcript):
    depths = {}
    for turn in transcript:
        depths[turn.id] = 1 + max((depths[read] for read in turn.reads), default=0)
    return LATENCY * max(depths.values())


def seconds(call):
    times = []
    for _ in range(3):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def awaited(team):
    return asyncio.run(team.acall(question="Why?"))


def main(url):
    dspy.configure(lm=hmaw.lm("scripted", api_base=url, cache=False))
    teams = {name: kind(QA) for name, kind in KINDS.items()}
    teams |= {
        f"{name}, 10 agents": KINDS[name](QA, size=10) for name in ("independent", "centralized", "decentralized")
    }
    teams["independent of 3 decentralized"] = hmaw.Independent(QA, agents=[hmaw.Decentralized(QA)] * 3)
    print("| Team | Calls | Critical path | Sync | Async |")
    for name, team in teams.items():
        result = team(question="Why?")
        path = critical_path(result.transcript)
        ratios = [seconds(call) / path for call in (partial(team, question="Why?"), partial(awaited, team))]
        print(f"| {name} | {result.usage.calls} | {path:.0f} s | {ratios[0]:.3f} | {ratios[1]:.3f} |", flush=True)
    for size in (4, 10):
        pairs = [(dspy.Predict(QA), {"question": "Why?"}) for _ in range(size)]
        stock = partial(dspy.Parallel(num_threads=size, disable_progress_bar=True), pairs)
        stock()
        print(f"| dspy.Parallel, {size} predictors | {size} | 1 s | {seconds(stock) / LATENCY:.3f} | |", flush=True)


if __name__ == "__main__":
    addresses = multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=(addresses,), daemon=True).start()
    main(addresses.get())
