"""A model's server that fails on a real socket, and each command run against it."""

import json
import random
import re
import threading
import zlib
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from hmaw.testing.script import Player

FLAGS = "--json", "--no-track"
STUDY = """
benchmarks: {colours: {data: items.csv, signature: item -> colour}}
teams: {single: {kind: single}, pair: {kind: hierarchy, depth: 2}}
test_rows: 12
"""


def said(completion, finish="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    return completion | {"choices": [choice]}


def text_of(completion):
    return completion["choices"][0]["message"]["content"]


def error(status, message, code=None, **headers):
    return lambda handler, _: handler.send({"error": {"message": message, "code": code}}, status, headers)


def changed(change):
    return lambda handler, completion: handler.send(change(completion))


FAULTS = {
    "429": error(429, "Slow down."),
    "429 with Retry-After": error(429, "Slow down.", **{"Retry-After": "0"}),
    "no credit": error(429, "You exceeded your current quota.", "insufficient_quota"),
    "408": error(408, "Too slow."),
    "409": error(409, "Busy."),
    "500": error(500, "Oops."),
    "502 from a proxy": lambda handler, _: handler.send("<html>Bad gateway</html>", 502),
    "dropped connection": lambda handler, _: None,
    "half a body": lambda handler, completion: handler.send(completion, share=0.5),
    "not JSON": lambda handler, _: handler.send("<html>Sign in to the network</html>"),
    "hang": lambda handler, _: handler.server.closing.wait(60),
    "empty": changed(lambda completion: said(completion, content="")),
    "null": changed(lambda completion: said(completion, content=None)),
    "no choices": changed(lambda completion: completion | {"choices": []}),
    "thinking tags": changed(lambda it: said(it, content=f"<think>\nRed? No.\n</think>\n{text_of(it)}")),
    "no usage": changed(lambda completion: completion | {"usage": None}),
    "half an emoji": changed(lambda it: said(it, content=f"{text_of(it)} \ud83d")),
    "cut off": changed(lambda completion: said(completion, "length", content=text_of(completion)[:2])),
    "only thinking": changed(lambda completion: said(completion, content="<think>Red? No.</think>")),
    "refusal": changed(lambda completion: said(completion, content=None, refusal="I cannot help with that.")),
    "filtered": changed(lambda completion: said(completion, "content_filter", content="")),
    "overflow": error(400, "This model's maximum context length is 8 tokens.", "context_length_exceeded"),
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        with suppress(ConnectionError, ValueError):  # The client may have been killed.
            raw = self.rfile.read(int(self.headers["Content-Length"]))
            completion = self.server.player.answer(json.loads(raw))
            fault = self.server.fault_for(raw)
            FAULTS[fault](self, completion) if fault else self.send(completion)

    def send(self, body, status=200, headers=None, share=1):
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for header in ({"Content-Length": len(content), "Connection": "close"} | (headers or {})).items():
            self.send_header(*map(str, header))
        self.end_headers()
        self.wfile.write(content[: int(share * len(content))])

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """A request fails at `rate`, decided by its text and how often that has come, and so alike in any order."""

    request_queue_size = 256

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), Handler)
        self.player, self.closing, self._lock = Player(script, 0), threading.Event(), threading.Lock()
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}/v1", self.player.requests
        self.flags = "--model", "gpt-4o-mini", "--api-base", self.url
        self.fail()

    def fail(self, *faults, rate=1.0):
        self._faults, self._rate, self._times, self.dealt = faults, rate, Counter(), Counter()
        self.requests.clear()

    def fault_for(self, request):
        with self._lock:
            self._times[request] += 1
            rng = random.Random(b"%d %s" % (self._times[request], request))
            if self._faults and rng.random() < self._rate:
                self.dealt[fault := rng.choice(self._faults)] += 1
                return fault
        return None


@pytest.fixture
def server(world):
    """Each reply depends on its request alone. Telling the worker to look closely makes it right."""
    task = world("worker")
    task.csv(count=40)
    Path("study.yaml").write_text(STUDY)

    def script(chat):
        if "new_instructions" in chat.system:
            return f"Look closely {zlib.crc32(chat.text.encode())}."
        return (
            task(chat) if chat.system.startswith("You are the") else task.colour(re.search(r"item \d+", chat.last)[0])
        )

    server = Server(script)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def commands(server):
    """Each command's arguments, and the part of its JSON that faults must not change."""
    data = "items.csv", "--signature", "item -> colour", "--size", "2", *FLAGS, *server.flags
    return {
        "ask": (("ask", "item 3", "--json", *server.flags), lambda out: out["answer"]),
        "eval": (("eval", *data), lambda out: [out[key] for key in ("score", "n", "errors", "unreadable")]),
        "optimize": (
            ("optimize", *data, "--optimizer", "gepa", "--out", "team.json"),
            lambda out: [out[key] for key in ("verdict", "gain_ci", "changes", "candidates")],
        ),
        "study": (
            ("study", "study.yaml", *FLAGS, *server.flags),
            lambda out: [[cell[key] for key in ("score", "n", "gain", "error")] for cell in out["cells"]],
        ),
    }
