"""`hmaw serve` under load, on a simulated model, beside stock DSPy behind FastAPI.

    python -m tests.benchmarks.speed.serve

200 clients send requests back to back to a one-agent team, whose model takes 1 s and has 128 slots. The slots' use is
measured at the model, from when every client has had one reply until the first runs out of requests. Memory is the
server's resident size.
"""

import asyncio
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import quantiles

import psutil

CLIENTS, SLOTS, LATENCY, REQUESTS = 200, 128, 1.0, 10_000


def stock(model, port):
    """The peer: one predictor, awaited under a semaphore, with no cache and no history."""
    import dspy
    import uvicorn
    from fastapi import FastAPI

    lm = dspy.LM("openai/m", "chat", api_base=model, api_key="none", cache=False)
    dspy.configure(lm=lm, disable_history=True, trace=None)
    app, predict, slots = FastAPI(), dspy.Predict("question -> answer"), asyncio.Semaphore(SLOTS)

    @app.post("/v1/chat/completions")
    async def chat(body: dict):
        async with slots:
            answer = (await predict.acall(question=body["messages"][-1]["content"])).answer
        return {"choices": [{"message": {"role": "assistant", "content": answer}}]}

    uvicorn.run(app, port=int(port), log_level="warning", timeout_keep_alive=75)


def ask(connection, text):
    """Whether the reply was this request's own."""
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]})
    try:
        connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
        return text in json.loads(connection.getresponse().read())["choices"][0]["message"]["content"]
    except (OSError, http.client.HTTPException, LookupError, ValueError):
        connection.close()
        return False


def measure(name, command, port, begun):
    server = psutil.Popen([sys.executable, *map(str, command)], stderr=subprocess.DEVNULL)
    numbers, memory = iter(range(1, REQUESTS + 1)), {}

    def client(_):
        connection, calls = http.client.HTTPConnection("127.0.0.1", port, timeout=120), []
        for number in numbers:
            started = time.monotonic()
            calls.append((ask(connection, f"ticket-{number}-end"), started, time.monotonic()))
            if number % 2000 == 0:
                memory[number] = server.memory_info().rss / 2**20
        return calls

    try:
        while not ask(http.client.HTTPConnection("127.0.0.1", port), "ticket-0-end"):
            assert server.poll() is None, "The server did not start."
            time.sleep(0.5)
        idle = sum(server.cpu_times()[:2])
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = list(pool.map(client, range(CLIENTS)))
        cpu = sum(server.cpu_times()[:2]) - idle
    finally:
        server.terminate()
        server.wait()
    first, last = max(calls[0][2] for calls in clients), min(calls[-1][2] for calls in clients)
    busy = sum(max(0, min(last, at + LATENCY) - max(first, at)) for at in begun) / (SLOTS * (last - first))
    calls = [call for calls in clients for call in calls]
    waits = quantiles([ended - started for _, started, ended in calls], n=100)
    sizes = ", ".join(f"{memory[number]:.0f}" for number in sorted(memory))
    failed = sum(not right for right, *_ in calls)
    times = f"{waits[49]:.2f} | {waits[98]:.2f} | {1000 * cpu / REQUESTS:.1f}"
    print(f"| {name} | {failed} | {busy:.1%} | {times} | {sizes} |", flush=True)


def main():
    from hmaw.testing import LoopbackServer

    begun = []

    def script(chat):
        begun.append(time.monotonic())
        time.sleep(LATENCY)
        ticket = "ticket-" + chat.last.partition("ticket-")[2].partition("-end")[0] + "-end"
        return f"<answer>\n{ticket}\n</answer>"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    print("| Server | Failed | Slots busy | Median, s | 99th percentile, s | CPU, ms a request | MB at each 2,000 |")
    with LoopbackServer(script) as model, tempfile.TemporaryDirectory() as home:
        os.environ.update(HMAW_HOME=home, LITELLM_LOCAL_MODEL_COST_MAP="True")
        flags = "--model", "m", "--api-base", model.url, "--concurrency", SLOTS, "--port", port
        measure("hmaw serve", ["-m", "hmaw", "serve", "single", *flags], port, begun)
        measure("stock DSPy", [__file__, model.url, port], port, begun)


if __name__ == "__main__":
    stock(*sys.argv[1:]) if sys.argv[1:] else main()
