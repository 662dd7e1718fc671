"""Run the team for each request, within the server's limits."""

import asyncio
import math
import threading
import time
import uuid
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import anyio
import dspy

from hmaw._util.concurrency import in_thread
from hmaw._util.deadlines import exit_as_error, supervised
from hmaw.agent import TURN_HOOK, Agent
from hmaw.chat.conversation import LAST_SPEAKER
from hmaw.errors import BudgetExceeded
from hmaw.members.member import named_members
from hmaw.models.apis.failures import is_bad_reply
from hmaw.models.fitting.refusals import is_refusal
from hmaw.models.gated import through, was_cut_off, with_gated_models
from hmaw.models.limits.gate import Gate
from hmaw.models.stores.cache import MAY_CACHE
from hmaw.programs.predictors import agents_of, plain_predictors
from hmaw.programs.program import Program
from hmaw.programs.tools import with_guarded_tools
from hmaw.prompting.adapter import is_plain
from hmaw.serving.answer_fields import answer_fields
from hmaw.serving.errors import ApiError, limit_too_low
from hmaw.serving.speakers import Speakers
from hmaw.signatures import Signature
from hmaw.team import Team
from hmaw.teams import KINDS, Handoff
from hmaw.teams.assistant import Assistant
from hmaw.transcript import Result
from hmaw.turns.recording import REPLY_ID
from hmaw.usage import Usage

MOST_ABANDONED = 1000  # Runs that timed out and never ended. Each still holds a thread.
FAILURES_IN_A_ROW, FAILURE_SECONDS = 3, 30  # So many failures of its model make a server unhealthy for so long.

_BUILT_IN = (Assistant, *KINDS.values())


@dataclass(frozen=True)
class TeamQuery:
    """One request, in the team's terms.

    Attributes:
        sampling: Settings for each agent that has none of its own by that name.
        max_tokens: The limit for each turn that writes the team's outputs.
        stop: The answer ends before the first of these.
        listener: Receives the answer's chunks through `send`, if one known agent always writes the answer.
        offers_tools: Whether the client's tools go to the team with its conversation.
        messages: The request's messages, if it was a chat.
        id: The id of the reply, by which a client can rate it.
    """

    inputs: Mapping[str, Any]
    briefing: str = ""
    sampling: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    listener: Any = None
    offers_tools: bool = False
    messages: Sequence[Mapping[str, Any]] = ()
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")


class Answer(NamedTuple):
    """A run's `result`, the `outputs` of it that a client gets, and whether those were cut off at a token limit."""

    result: Result
    outputs: dict[str, Any]
    usage: Usage
    is_cut_off: bool


class TeamRunner:
    """Runs the team for each query. Clients beyond the gate's concurrency wait, up to `max_queue` of them."""

    def __init__(self, team: Team, limits: Gate, *, max_queue: int, timeout: float, cache: bool) -> None:
        self.team, self.fields = with_guarded_tools(with_gated_models(team)), answer_fields(team)
        self.limits, self._timeout, self._cache = limits, timeout, cache
        self._lm, slots = dspy.settings.lm or team.default_model, limits.concurrency or 1
        self.accepted, self._capacity = 0, slots + max_queue
        # Twice the slots, so that another run's request is always ready for a slot that comes free.
        self._threads = asyncio.Semaphore(2 * slots)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._unended: set[str] = set()  # The ids of the runs on any thread, those that were given up included.
        self._failures = deque[tuple[float, BaseException]](maxlen=FAILURES_IN_A_ROW)
        self._has_plain_predictors = bool(plain_predictors(team))
        members = [team, *(member for _, member in named_members(team))]
        self._may_keep_state = any(type(member) not in (Agent, *_BUILT_IN) for member in members)
        self.speakers = Speakers() if any(isinstance(member, Handoff) for member in members) else None
        self._has_writer = any(self._is_answer(agent.predict.signature) for agent in agents_of(team).values())

    @property
    def fault(self) -> str | None:
        """Why a request would not be answered now, if it would not."""
        limits, (failed_at, failure) = self.limits, self._failures[-1] if self._failures else (0, None)
        if isinstance(failure, BudgetExceeded) or limits.usage.calls >= (limits.max_calls or math.inf):
            return "Its budget is spent."
        if self.accepted >= self._capacity:
            return "Its queue is full."
        if self._threads.locked() and not self.accepted:
            return "Runs whose clients have left hold all its places."
        if len(self._unended) - len(self._tasks) >= MOST_ABANDONED:
            return "Too many runs have never ended. Restart it."
        if len(self._failures) == FAILURES_IN_A_ROW and time.monotonic() < failed_at + FAILURE_SECONDS:
            return "Its model is failing."
        return None

    async def run(self, query: TeamQuery) -> Answer:
        """Answer the query. If this wait is cancelled or times out, the run sends no further request."""
        if self.accepted >= self._capacity:
            raise ApiError(429, "queue_full", f"The server already has {self._capacity} requests. Try again shortly.")
        self.accepted += 1
        stop, deadline = threading.Event(), time.monotonic() + self._timeout
        try:
            with anyio.move_on_after(self._timeout):
                await self._threads.acquire()
                # Shielded, so that a run that nobody waits for keeps its place until it ends, or its time is up.
                work = partial(supervised, partial(self._call, query), deadline - time.monotonic())
                task = asyncio.create_task(in_thread(work, stop))
                self._tasks.add(task)
                task.add_done_callback(self._release)
                return await asyncio.shield(task)
            raise ApiError(504, "timeout", f"The team did not answer within {self._timeout:g} seconds.")
        finally:
            stop.set()
            self.accepted -= 1

    def _release(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        self._threads.release()
        if task.cancelled():
            return
        if (failure := task.exception()) is None:
            self._failures.clear()
        elif isinstance(failure, BudgetExceeded) or _is_outage(failure):
            self._failures.append((time.monotonic(), failure))

    def _call(self, query: TeamQuery) -> Answer:
        team = self.team.deepcopy() if self._may_keep_state else self.team
        for predictor in plain_predictors(team).values() if self._has_plain_predictors else ():
            predictor.config |= self._options(query, predictor.signature, predictor.config)  # Its turns have no hook.
        meter = Gate(within=self.limits)
        self._unended.add(query.id)
        try:
            with (
                dspy.context(lm=self._lm, disable_history=True, trace=None),  # DSPy would keep the last 10,000 prompts.
                TURN_HOOK.set(partial(self._adjust, query, team)),
                MAY_CACHE.set(self._cache),
                REPLY_ID.set(query.id),
                LAST_SPEAKER.set(self.speakers.last_in(query.messages) if self.speakers else ""),
                through(meter),
            ):
                result = team(**query.inputs, briefing=query.briefing)
        except SystemExit as ending:
            raise exit_as_error(ending) from ending
        except dspy.AdapterParseError as error:
            if query.max_tokens and ("It was cut off" in str(error) or (self._has_plain_predictors and was_cut_off())):
                raise limit_too_low() from error
            raise
        finally:
            self._unended.discard(query.id)
        is_cut_off = any(turn.truncated for turn in result.transcript.final[:1])
        is_cut_off |= isinstance(team, Program) and was_cut_off()
        return Answer(result, {name: result[name] for name in self.fields}, meter.usage, is_cut_off)

    def _adjust(
        self,
        query: TeamQuery,
        team: Team,
        agent: Agent,
        signature: Signature,
        config: dict[str, Any],
        settings: dict[str, Any],
    ) -> None:
        """Give one turn the client's options, and stream its reply if that is the answer."""
        config |= self._options(query, signature, agent.settings)
        is_bare = "adapter" in settings and is_plain(signature)  # Any other reply has markup in it.
        settings["send_stream"] = query.listener if is_bare and _speaks_for(team, agent) else None

    def _options(self, query: TeamQuery, signature: Signature, own: Mapping[str, Any]) -> dict[str, Any]:
        """Return the client's options for a turn. If no single turn writes the answer, `max_tokens` applies to all."""
        options = {name: value for name, value in query.sampling.items() if name not in own}
        if query.max_tokens and (self._is_answer(signature) or not self._has_writer):
            options["max_tokens"] = min(query.max_tokens, own.get("max_tokens") or query.max_tokens)
        return options

    def _is_answer(self, signature: Signature) -> bool:
        return signature.output_fields.keys() >= set(self.fields)


def _is_outage(failure: BaseException) -> bool:
    """Whether the model itself failed, in a way that no client could have caused."""
    is_own_fault = isinstance(failure, dspy.LMInvalidRequestError | dspy.LMRateLimitError | dspy.LMTimeoutError)
    return isinstance(failure, dspy.LMError) and not (is_own_fault or is_refusal(failure) or is_bad_reply(failure))


def _speaks_for(member: Any, agent: Agent) -> bool:
    """Whether `agent` writes the member's answer. That is known only of built-in teams: a subclass may edit it."""
    if type(member) is Handoff:
        return any(_speaks_for(specialist, agent) for specialist in member.specialists.values())
    if type(member) in _BUILT_IN:
        return _speaks_for(member.speaker, agent)
    return type(member) is Agent and member is agent
