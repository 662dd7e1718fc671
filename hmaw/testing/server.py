"""A scripted model behind a real socket."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from hmaw.testing.script import Chat, Fault, Player, Script


class LoopbackServer:
    """An OpenAI-compatible chat-completions server on a free loopback port. It runs inside a `with` block.

    Args:
        script: As for `ScriptedLM`.
        api_key: If given, any other key gets a 401.
        latency: Seconds that each request takes.
    """

    def __init__(self, script: Script, *, api_key: str | None = None, latency: float = 0.0) -> None:
        self._player, self._api_key = Player(script, latency), api_key

    @property
    def url(self) -> str:
        """The address to give as `api_base`."""
        return f"http://127.0.0.1:{self._server.server_port}/v1"

    @property
    def requests(self) -> list[Chat]:
        """Every request that reached the script."""
        return self._player.requests

    @property
    def peak_concurrency(self) -> int:
        """The most requests that were in flight at once."""
        return self._player.peak_concurrency

    def __enter__(self) -> Self:
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.player, self._server.api_key = self._player, self._api_key
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    player: Player
    api_key: str | None


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self._answer(body)
        with suppress(ConnectionError):  # The client may have left.
            if isinstance(reply, Fault):
                headers = {} if reply.retry_after is None else {"Retry-After": str(reply.retry_after)}
                self._send(reply.status, json.dumps({"error": {"message": reply.message}}), headers)
            elif body.get("stream"):
                self._send(200, _events(reply), {"Content-Type": "text/event-stream"})
            else:
                self._send(200, json.dumps(reply), {})

    def log_message(self, format: str, *values: Any) -> None:
        """Log nothing."""

    def _answer(self, body: dict[str, Any]) -> dict[str, Any] | Fault:
        if self.path != "/v1/chat/completions":
            return Fault(404, f"Nothing is served at {self.path}.")
        if self.server.api_key and self.headers["Authorization"] != f"Bearer {self.server.api_key}":
            return Fault(401, "Incorrect API key.")
        try:
            return self.server.player.answer(body)
        except Exception as error:
            return Fault(400, f"The script failed: {error!r}")

    def _send(self, status: int, text: str, headers: dict[str, str]) -> None:
        content = text.encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json", "Content-Length": len(content)} | headers).items():
            self.send_header(name, str(value))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content)


def _events(completion: dict[str, Any]) -> str:
    """Write a completion as server-sent events, a word at a time."""
    (choice,) = completion["choices"]
    words = re.findall(r"\S+|\s+", choice["message"]["content"] or "")
    deltas = [{"content": word} for word in words] or [choice["message"]]
    steps = [*((delta, None) for delta in deltas), ({}, choice["finish_reason"])]
    chunks = [
        completion
        | {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
        | ({} if finish else {"usage": None})
        for delta, finish in steps
    ]
    return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
