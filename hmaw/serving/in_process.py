"""Answer chat requests as the server does, but without HTTP. A logged MLflow model uses this."""

import asyncio
import json
import queue
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from hmaw.inputs import Inputs
from hmaw.models.limits.gate import Gate
from hmaw.serving import completions
from hmaw.serving.errors import ApiError
from hmaw.serving.requests import ChatRequest
from hmaw.serving.runner import TeamQuery, TeamRunner
from hmaw.team import Team

MAX_QUEUE, TIMEOUT = 10_000, 3600  # Whatever serves the model has limits of its own.


class InProcessChat:
    """Answers requests from any thread, on an event loop of its own."""

    def __init__(self, team: Team, gate: Gate) -> None:
        self._runner = TeamRunner(team, gate, max_queue=MAX_QUEUE, timeout=TIMEOUT, cache=False)
        self._team, self._inputs = team, Inputs(team.signature)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def completion(self, request: Mapping[str, Any]) -> dict[str, Any]:
        work = completions.unstreamed(self._runner, self._query(request), self._team.name, _ignore)
        return json.loads(bytes(asyncio.run_coroutine_threadsafe(work, self._loop).result().body))

    def chunks(self, request: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the answer as it is written. Closing the iterator ends the run."""
        events = queue.SimpleQueue[bytes | None]()

        async def send(message: Mapping[str, Any]) -> None:
            if body := message.get("body"):
                events.put(body.removeprefix(b"data: ").strip())

        work = completions.streamed(self._runner, self._query(request), self._team.name, False, send)
        running = asyncio.run_coroutine_threadsafe(work, self._loop)
        running.add_done_callback(lambda _: events.put(None))
        try:
            while (event := events.get()) not in (None, b"[DONE]"):
                chunk = json.loads(event)
                if error := chunk.get("error"):
                    raise ApiError(502, error["code"], error["message"])
                yield chunk
            running.result()
        finally:
            running.cancel()

    def _query(self, request: Mapping[str, Any]) -> TeamQuery:
        """Read the request. A conversation's other inputs may be beside `messages`, or in `custom_inputs`."""
        fields = self._team.signature.input_fields
        others = {name: value for name, value in request.items() if name in fields and name != "messages"}
        options = {name: value for name, value in request.items() if name not in (*others, "custom_inputs")}
        metadata = {**options.get("metadata", {}), **request.get("custom_inputs", {}), **others}
        return ChatRequest.model_validate(options | {"metadata": metadata}).query(self._team.signature, self._inputs)


async def _ignore(message: Mapping[str, Any]) -> None:
    """Stands for the connection of a reply that is not streamed."""
