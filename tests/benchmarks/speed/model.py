"""A scripted model in another process, which notes when each request began and ended."""

import multiprocessing
import time
from contextlib import contextmanager
from types import SimpleNamespace

from hmaw.testing import LoopbackServer

NAME = "openai/gpt-4o-mini"  # With a name that has no listed price, DSPy would scan its price table on every call.
REPLY = {"plan": "p", "explanation": "e", "answer": "yes", "tasks": "t", "workers": [], "notes": "n", "hand_to": "user"}
REPLY |= {"settled": True, "ranking": [1, 2], "findings": "f", "critique": "c", "approves": True, "rating": 9}


def anything(chat):
    if "response_format" not in chat.body:
        return "<answer>yes</answer>"
    return REPLY | ({"hand_to": "adviser"} if "adviser" in str(chat.body["response_format"]) else {})


@contextmanager
def model(latency=lambda: 0, script=anything):
    """Its `url`, and after the block its `log`: each request's start, its end and the start of its last message."""

    def serve():
        log = []

        def answer(chat):
            started = time.monotonic()
            time.sleep(latency())
            log.append((started, time.monotonic(), chat.last[:80]))
            server.requests.clear()
            return script(chat)

        with LoopbackServer(answer) as server:
            theirs.send(server.url)
            theirs.recv()
        theirs.send(log)

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=serve, daemon=True)
    process.start()
    found = SimpleNamespace(url=ours.recv())
    yield found
    ours.send(None)
    found.log = ours.recv()
    process.join()
