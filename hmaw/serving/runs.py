"""Run the team for each request, within the server's limits."""

import asyncio
import threading
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio
import dspy
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hmaw import _context
from hmaw._util.concurrency import in_thread
from hmaw.adapter import is_plain
from hmaw.agent import Agent
from hmaw.assistant import Assistant
from hmaw.member import named_members
from hmaw.models.gate import Gate
from hmaw.models.gated import through, with_gated_models
from hmaw.program import Program
from hmaw.serving.refusals import Refusal
from hmaw.signatures import Signature
from hmaw.team import Team
from hmaw.teams import KINDS
from hmaw.transcript import Result
from hmaw.usage import Usage

_BUILT_IN = (Assistant, *KINDS.values())


@dataclass(frozen=True)
class Job:
    """One request, in the team's terms.

    Attributes:
        sampling: Settings for each agent that has none of its own by that name.
        max_tokens: For each turn that writes the team's outputs.
        stop: The answer ends before the first of these.
        listener: Its `send` is given the chunks of the answer, where the team has an agent that always writes it.
        offers_tools: Whether the client's tools go to the team with its conversation.
        id: The reply's, by which it can be rated.
    """

    inputs: Mapping[str, Any]
    briefing: str = ""
    sampling: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    listener: Any = None
    offers_tools: bool = False
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")

    def adjust(
        self, team: Team, agent: Agent, signature: Signature, config: dict[str, Any], settings: dict[str, Any]
    ) -> None:
        """Give one turn the client's options, and stream its reply if that is the answer."""
        config |= {name: value for name, value in self.sampling.items() if name not in agent.settings}
        if self.max_tokens and signature.output_fields.keys() >= team.signature.output_fields.keys():
            config["max_tokens"] = min(self.max_tokens, agent.settings.get("max_tokens") or self.max_tokens)
        is_bare = "adapter" in settings and is_plain(signature)  # Any other reply has markup in it.
        settings["send_stream"] = self.listener if is_bare and agent is _speaker(team) else None


class Runs:
    """At most `concurrency` requests go to models at once, and at most `max_queue` more clients wait."""

    def __init__(self, team: Team, limits: Gate, *, max_queue: int, timeout: float, cache: bool) -> None:
        self.team, self._limits, self._timeout, self._cache = with_gated_models(team), limits, timeout, cache
        self._lm, slots = dspy.settings.lm or team.default_model, limits.concurrency or 1
        self.accepted, self._capacity = 0, slots + max_queue
        # Twice the slots, so that another run's request is always ready for a slot that comes free.
        self._threads = asyncio.Semaphore(2 * slots)
        self._tasks: set[asyncio.Task[Any]] = set()
        members = [team, *(member for _, member in named_members(team))]
        self._may_keep_state = any(type(member) not in (Agent, *_BUILT_IN) for member in members)

    async def run(self, job: Job) -> tuple[Result, Usage]:
        """If this wait is cancelled or times out, the run sends no further request."""
        if self.accepted >= self._capacity:
            raise Refusal(429, "queue_full", f"The server already has {self._capacity} requests. Try again shortly.")
        self.accepted += 1
        stop = threading.Event()
        try:
            with anyio.move_on_after(self._timeout):
                await self._threads.acquire()
                # Shielded, so that a run that nobody waits for keeps its place until its thread really ends.
                task = asyncio.create_task(in_thread(partial(self._call, job), stop))
                self._tasks.add(task)
                task.add_done_callback(self._release)
                return await asyncio.shield(task)
            raise Refusal(504, "timeout", f"The team did not answer within {self._timeout:g} seconds.")
        finally:
            stop.set()
            self.accepted -= 1

    def _release(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        self._threads.release()
        _ = task.cancelled() or task.exception()  # Or asyncio would log it as unseen.

    def _call(self, job: Job) -> tuple[Result, Usage]:
        team = self.team.deepcopy() if self._may_keep_state else self.team
        meter = Gate(within=self._limits)
        lm = self._lm
        if isinstance(team, Program) and lm and job.sampling:  # A plain predictor's turns have no hook.
            lm = lm.copy(**job.sampling)
        with (
            dspy.context(lm=lm, disable_history=True, trace=None),  # DSPy would keep the last 10,000 prompts.
            _context.TURN_HOOK.set(partial(job.adjust, team)),
            _context.MAY_CACHE.set(self._cache),
            _context.REPLY_ID.set(job.id),
            through(meter),
        ):
            return team(**job.inputs, briefing=job.briefing), meter.usage


class Attended(Response):
    """A response that `work` makes, or sends itself. The work is cancelled if the client leaves."""

    def __init__(self, work: Callable[[Send], Awaitable[Response | None]]) -> None:
        super().__init__()
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            group.cancel_scope.cancel()

        response = None
        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            try:
                response = await self._work(send)
            except Exception as failure:
                response = Refusal.of(failure).response()
            group.cancel_scope.cancel()
        if response:
            await response(scope, receive, send)


def _speaker(member: Any) -> Agent | None:
    """A user's subclass may change what its agent wrote, so only built-in teams are taken at their word."""
    while type(member) in _BUILT_IN:
        member = member.speaker
    return member if type(member) is Agent else None
