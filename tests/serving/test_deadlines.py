"""Waits that never end, clients that leave, and a server that says when it cannot answer."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dspy
import pytest

import hmaw
from hmaw.models.sending import delivery
from hmaw.testing import Fault, UseTool

QA = "question -> answer"


@pytest.fixture
def ended():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def upstream(ended):
    """Start a model's server that writes the pieces that a function of the request's body yields."""
    servers = []

    def start(pieces, **settings):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream" if body.get("stream") else "application/json")
                self.end_headers()
                with suppress(ConnectionError):
                    for piece in pieces(body):
                        self.wfile.write(piece.encode())

            def log_message(self, *_):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return hmaw.lm("m", api_base=f"http://127.0.0.1:{server.server_port}/v1", cache=False, **settings)

    yield start
    ended.set()
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def trickles(ended):
    def pieces(body):
        while "slow" in json.dumps(body) and not ended.wait(0.02):
            yield " "
        choice = {"index": 0, "message": {"role": "assistant", "content": "Yes."}, "finish_reason": "stop"}
        yield json.dumps({"id": "c", "model": "m", "choices": [choice]})

    return pieces


def statuses(server, question, count):
    with ThreadPoolExecutor(count) as pool:
        replies = pool.map(lambda _: server.http.post("/v1/run", json={"question": question}), range(count))
        return [reply.status_code for reply in replies]


def test_tools_that_never_return_give_their_places_back(served, configure, ended, eventually):
    def wait() -> str:
        ended.wait()

    configure(lambda chat: UseTool("wait") if "slow" in chat.last else "Yes.")
    server = served(hmaw.Single(QA, tools=[wait]), concurrency=1, timeout=0.5)
    assert statuses(server, "slow", 2) == [504, 504]
    assert eventually(lambda: statuses(server, "quick", 1) == [200], seconds=20)


def test_replies_that_trickle_give_their_slots_back(served, configure, upstream, trickles, eventually):
    configure(upstream(trickles))
    server = served(hmaw.Single(QA), concurrency=2, timeout=0.5)
    assert statuses(server, "slow", 2) == [504, 504]
    assert eventually(lambda: statuses(server, "quick", 1) == [200], seconds=20)


def test_a_reply_that_trickles_times_out_and_is_paid_for(upstream, trickles, monkeypatch):
    monkeypatch.setattr(delivery, "GRACE_SECONDS", 0)
    agent = hmaw.Agent(QA, model=upstream(trickles, timeout=0.3, num_retries=0, price=(1, 1)))
    with hmaw.limits(max_cost=1) as gate, pytest.raises(dspy.LMTimeoutError):
        agent(question="slow")
    assert gate.usage.cost > 0


def test_a_stream_that_its_client_leaves_is_paid_for(served, configure, upstream, eventually):
    sent, has_left = [], threading.Semaphore(0)

    def event(delta, finish=None, **more):
        chunk = {"id": "c", "model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
        return f"data: {json.dumps(chunk | more)}\n\n"

    def pieces(body):
        sent.append(tokens := min(3000, body["max_tokens"]))
        yield event({"content": "Nearly "})
        has_left.acquire(timeout=20)
        yield event({"content": "done."})
        yield event({}, "stop", usage={"prompt_tokens": 0, "completion_tokens": tokens, "total_tokens": tokens})
        yield "data: [DONE]\n\n"

    configure(upstream(pieces, price=(0, 100)))
    server = served(hmaw.Single(QA), max_cost=1)
    body = {"messages": [{"role": "user", "content": "Why?"}], "stream": True}
    for _ in range(6):
        with server.http.stream("POST", "/v1/chat/completions", json=body) as reply:
            next(reply.iter_lines())
        eventually(lambda: server.held() == 0)
        has_left.release()
    assert reply.status_code == 429
    assert sum(sent) * 100 / 1e6 <= 1
    assert server.http.get("/health").json()["reason"] == "Its budget is spent."


def test_health_fails_while_the_model_does(served, configure):
    configure(lambda chat: "Yes." if "fine" in chat.last else Fault(401))
    server = served(hmaw.Single(QA))
    assert statuses(server, "?", 3) == [502] * 3
    assert server.http.get("/health").status_code == 503
    assert statuses(server, "fine", 1) == [200]
    assert server.http.get("/health").status_code == 200


def test_bad_requests_do_not_fail_health(served, configure):
    configure(Fault(400))
    server = served(hmaw.Single(QA))
    statuses(server, "?", 4)
    assert server.http.get("/health").status_code == 200


@pytest.mark.parametrize("is_async", [False, True])
def test_the_server_outlives_a_tool_that_exits(served, configure, is_async):
    async def awaited():
        sys.exit(0)

    configure(lambda chat: chat.tool_results[0] if chat.tool_results else UseTool("quit"))
    server = served(hmaw.Single(QA, tools=[dspy.Tool(awaited if is_async else lambda: sys.exit(0), name="quit")]))
    assert all("sys.exit(0)" in server.ask().choices[0].message.content for _ in range(2))


def test_the_server_outlives_a_team_that_exits(served, configure):
    class Quitter(hmaw.Single):
        def forward(self, question):
            sys.exit(0)

    configure("Yes.")
    assert statuses(served(Quitter(QA)), "?", 2) == [500, 500]
