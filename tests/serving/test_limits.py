"""Keys, limits, leaving clients, and what requests must not share."""

import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dspy
import httpx
import openai
import pytest
import uvicorn

import hmaw
from hmaw.serving import connections, serve
from hmaw.testing import Fault, LoopbackServer, UseTool

QA, KEY = "question -> answer", "sk-upstream-1234567890"


@pytest.fixture
def held(configure):
    """A model that answers only once `lm.go` is set."""
    go = threading.Event()
    lm = configure(lambda chat: go.wait(30) and "done")
    lm.go = go
    yield lm
    go.set()


def code_of(response):
    return response.status_code, response.json()["error"]["code"]


def test_a_key_guards_everything_but_health_and_the_docs(served, configure):
    configure("yes")
    server = served(hmaw.Single(QA), api_key="open-sesame")
    assert server.ask().choices[0].message.content == "yes"
    with pytest.raises(openai.AuthenticationError):
        server.client.with_options(api_key="wrong").models.list()
    assert code_of(server.http.post("/v1/run", json={"question": "Why?"})) == (401, "invalid_api_key")
    assert [server.http.get(path).status_code for path in ("/health", "/docs", "/openapi.json")] == [200] * 3


def test_with_no_key_it_takes_only_json_addressed_to_loopback(served, configure):
    lm = configure("yes")
    http = served(hmaw.Single(QA)).http
    assert http.post("/v1/run", json={"question": "Why?"}, headers={"Host": "site.test"}).status_code == 403
    assert (
        http.post("/v1/run", content='{"question": "Why?"}', headers={"Content-Type": "text/plain"}).status_code == 415
    )
    assert lm.requests == []


def test_bad_bodies_and_paths(served, configure):
    configure("yes")
    http = served(hmaw.Single(QA), max_body=100).http
    for content, expected in [
        (b" " * 101, (413, "request_too_large")),
        (iter([b" " * 60] * 2), (413, "request_too_large")),
        (b"{", (400, "invalid_value")),
        (b"[]", (400, "invalid_value")),
        (b"\xff\xfe\xfd", (400, "invalid_request")),
    ]:
        reply = http.post("/v1/chat/completions", content=content, headers={"Content-Type": "application/json"})
        assert code_of(reply) == expected
    reply = http.post("/v1/run", content=rb'{"question": "\ud800"}', headers={"Content-Type": "application/json"})
    assert code_of(reply) == (400, "invalid_value")
    assert "ends in /v1" in http.post("/chat/completions", json={}).json()["error"]["message"]


def test_a_full_queue_is_refused_and_the_rest_are_answered(served, held, eventually):
    server = served(hmaw.Single(QA), concurrency=1, max_queue=2)
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(server.ask) for _ in range(3)]
        eventually(lambda: server.held() == 3)
        with pytest.raises(openai.RateLimitError, match="already has 3"):
            server.ask(stream=True)
        held.go.set()
        assert [reply.result().choices[0].message.content for reply in waiting] == ["done"] * 3
    assert held.peak_concurrency == 1
    assert server.held() == 0


@pytest.mark.parametrize("ending", ["timeout", "leaves", "leaves a stream"])
def test_a_run_that_nobody_waits_for_sends_nothing_more(served, held, eventually, ending):
    ended = threading.Event()

    class Watched(hmaw.Hierarchy):
        def forward(self, **query):
            try:
                return super().forward(**query)
            finally:
                ended.set()

    server = served(Watched(QA), timeout=2 if ending == "timeout" else 60)
    with pytest.raises(openai.InternalServerError if ending == "timeout" else openai.APITimeoutError) as failure:
        server.ask(timeout=30 if ending == "timeout" else 2, stream="stream" in ending)
    assert getattr(failure.value, "status_code", 504) == 504
    eventually(lambda: server.held() == 0)
    held.go.set()
    assert ended.wait(20)
    assert len(held.requests) <= 1


def test_a_spent_budget(served, configure):
    configure("yes")
    server = served(hmaw.Single(QA), max_calls=1)
    server.ask()
    with pytest.raises(openai.RateLimitError, match="budget is spent"):
        server.ask()


def test_requests_share_nothing_even_in_a_team_that_keeps_state(served, configure):
    class Hoarder(hmaw.Hierarchy):
        def forward(self, question):
            self.seen = [*getattr(self, "seen", []), question]
            return super().forward(question=" ".join(self.seen))

    lm = configure(lambda chat: " ".join(sorted(set(re.findall(r"client\d+", chat.text)))), latency=0.01)
    names, traced = [f"client{number}" for number in range(24)], len(dspy.settings.trace)
    for team in (hmaw.Hierarchy(QA), Hoarder(QA)):
        with ThreadPoolExecutor(24) as pool:
            replies = list(pool.map(served(team).ask, names))
        assert [reply.choices[0].message.content for reply in replies] == names
        assert {reply.usage.completion_tokens for reply in replies} == {3}
    assert lm.history == []
    assert len(dspy.settings.trace) == traced


@pytest.mark.parametrize("cache", [False, True])
def test_nothing_is_cached_unless_asked(served, configure, cache):
    lm = configure("yes", cache=True)
    server = served(hmaw.Single(QA), **({"cache": True} if cache else {}))
    assert [server.ask().usage.completion_tokens for _ in range(2)] == [1, 0 if cache else 1]
    assert (len(lm.requests), Path("home").exists()) == (1 if cache else 2, cache)


@pytest.mark.filterwarnings("ignore:.*goes on without it")
def test_a_key_that_the_model_s_server_quotes_goes_no_further(served, configure, caplog):
    def script(chat):
        return "yes" if "fine" in chat.last and "Private" not in chat.system else Fault(500, f"Bad key {KEY}.")

    with LoopbackServer(script) as upstream:
        configure(hmaw.lm("m", api_base=upstream.url, api_key=KEY, num_retries=0))
        http = served(hmaw.Sequential(QA, agents={"first": "Private.", "last": "Answer."}), transcripts=True).http
        replies = [http.post("/v1/run?transcript=true", json={"question": text}) for text in ("fine", "broken")]
    assert [reply.status_code for reply in replies] == [200, 502]
    assert "Bad key [api_key]" in replies[0].json()["transcript"][0]["error"]
    assert "Bad key [api_key]" in caplog.text
    assert KEY not in "".join([caplog.text, *(reply.text for reply in replies)])


def test_the_typed_route_checks_and_describes_the_signature(served, configure, own_module):
    configure({"total": 7})
    http, item = served(own_module.Desk(), transcripts=True).http, {"name": "pen", "count": 3}
    reply = http.post("/v1/run", json={"item": item}).json()
    assert reply["outputs"] == {"total": 21}
    assert reply["usage"]["calls"] == 1
    assert "transcript" not in reply
    assert http.post("/v1/run?transcript=true", json={"item": item}).json()["transcript"][0]["agent"] == "clerk"
    for body, param in [({}, "item"), ({"item": item, "discount": -1}, "discount"), ({"item": item, "lm": 1}, "lm")]:
        assert http.post("/v1/run", json=body).json()["error"]["param"] == param
    schemas = http.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["Inputs"]["required"] == ["item"]
    assert schemas["Outputs"]["properties"]["total"]["type"] == "integer"
    assert list(schemas["Item"]["properties"]) == ["name", "count"]


def test_a_client_cannot_have_a_file_read_as_an_image(served, configure, tmp_path):
    lm = configure("<answer>\nyes\n</answer>")
    Path("private.png").write_text("private!!")
    http = served(hmaw.Single("photo: dspy.Image -> answer")).http
    for photo in (str(tmp_path / "private.png"), {"url": str(tmp_path / "private.png")}):
        assert http.post("/v1/run", json={"photo": photo}).status_code == 400
    assert lm.requests == []
    assert http.post("/v1/run", json={"photo": {"url": "data:image/png;base64,AAAA"}}).status_code == 200


def test_the_command_refuses_an_open_address_and_a_taken_port(run):
    result = run("serve", "single", "--host", "0.0.0.0")
    assert result.code == 2
    assert "HMAW_SERVE_KEY" in result.err
    with LoopbackServer("") as other:
        result = run("serve", "single", "--port", httpx.URL(other.url).port)
    assert result.code == 2
    assert "Choose another --port" in result.err


def test_the_command_serves_a_user_s_own_team_and_drains_on_sigterm(launch, eventually, own_module):
    go = threading.Event()
    hmaw.save(own_module.Desk(), "desk.json")

    def script(chat):
        return {"total": int(chat.tool_results[0])} if chat.tool_results else go.wait(60) and UseTool("price", name="x")

    with LoopbackServer(script, api_key=KEY) as upstream, ThreadPoolExecutor() as pool:
        flags = "--module", "desk", "--port", 0, "--model", "m", "--api-base", upstream.url
        process = launch(
            "hmaw", "serve", "desk.json", *flags, cold=True, HMAW_API_KEY=KEY, HMAW_SERVE_KEY="open-sesame"
        )
        url = eventually(lambda: re.search(r"at (http://127.0.0.1:\d+)/v1", process.log.read_text()))[1]
        body, headers = {"item": {"name": "pen", "count": 3}}, {"Authorization": "Bearer open-sesame"}
        reply = pool.submit(httpx.post, f"{url}/v1/run", json=body, headers=headers, timeout=60)
        eventually(lambda: upstream.requests)
        process.send_signal(signal.SIGTERM)
        eventually(lambda: pool.submit(httpx.get, f"{url}/health").exception())
        go.set()
        assert reply.result().json()["outputs"] == {"total": 21}
        assert process.wait(60) == 0
    assert process.log.read_text().count("\n") == 1


def test_a_connection_that_sends_half_its_headers_is_closed(configure, monkeypatch, free_port, eventually):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 0.3)
    configure("ok", latency=0.6)
    port, servers, real = free_port(), [], uvicorn.Server
    monkeypatch.setattr(uvicorn, "Server", lambda config: servers.append(real(config)) or servers[0])
    thread = threading.Thread(target=serve, args=[hmaw.Single("question -> answer")], kwargs={"port": port})
    thread.start()
    try:
        eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/health"))
        for start in (b"", b"POST /v1/run HTTP/1.1\r\nHost: loc"):
            with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
                client.sendall(start)
                assert client.recv(1) == b""
        slow = httpx.post(f"http://127.0.0.1:{port}/v1/run", json={"question": "?"}, timeout=30)
        assert slow.json()["outputs"] == {"answer": "ok"}
    finally:
        servers[0].should_exit = True
        thread.join()
