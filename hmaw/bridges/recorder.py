"""An outside system's model calls, through the gates and into the transcript."""

import asyncio
import contextvars
import threading
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import dspy

from hmaw._context import Key
from hmaw._util.concurrency import Stopped
from hmaw.bridges.faults import model_failure
from hmaw.bridges.turns import TurnBuilder, TurnDraft
from hmaw.errors import HmawError, RunError
from hmaw.models.limits import gate
from hmaw.models.prices import list_price
from hmaw.models.sending.quotes import outside_quote
from hmaw.turns.recording import Recording
from hmaw.turns.turn import describe_failure
from hmaw.usage import Usage

Messages = str | Iterable[Any]  # OpenAI's, or one from the user.

# What a bridged framework reports its model calls to.
BRIDGE_RECORDER = Key["Recorder | None"]("hmaw_recorder", None)


@dataclass(eq=False)
class ModelCall:
    """One request in flight."""

    model: str
    _recorder: "Recorder"
    _draft: TurnDraft
    _slots: ExitStack = field(default_factory=ExitStack)

    def end(self, reply: Any, input_tokens: int | None = None, output_tokens: int | None = None) -> None:
        """`reply` is text, or an OpenAI assistant message with any tool calls."""
        tokens = input_tokens or 0, output_tokens or 0
        self._recorder.settle(
            self, reply, Usage(0, 0, *tokens, list_price(self.model, *tokens) if any(tokens) else None)
        )

    def fail(self, error: BaseException) -> None:
        self._recorder.settle(self, error, Usage())


class Recorder:
    """Records the model calls of one run, from any thread.

    Frameworks wrap errors, retry them or swallow them, so what should end the run is also kept here.

    Attributes:
        fatal: A spent budget, or a cancellation.
        failure: The model's failure on the latest call, if it failed.
    """

    def __init__(self, run: Recording, names: Mapping[str, str]) -> None:
        self.turns = TurnBuilder(run, names)
        self.fatal: BaseException | None = None
        self.failure: dspy.LMError | None = None
        self._context, self._lock = contextvars.copy_context(), threading.RLock()
        self._open: set[ModelCall] = set()
        self._is_closed = False

    def begin(self, agent: str, messages: Messages, model: str = "") -> ModelCall:
        """Wait for a slot, and charge one call. The call must then `end` or `fail`."""
        messages = messages if isinstance(messages, str) else list(messages)
        quote = outside_quote(model, messages) if self._context.copy().run(gate.limits_cost) else gate.UNPRICED
        with ExitStack() as slots:
            try:
                self._context.copy().run(slots.enter_context, gate.admitted(quote))
            except (HmawError, Stopped) as refusal:
                self.fatal = self.fatal or refusal
                raise RunError(str(refusal) or "The run was stopped.") from None
            with self._lock:
                if self._is_closed:
                    raise RunError("The run has ended.")
                self._context.copy().run(gate.announce, None)
                call = ModelCall(model, self, self.turns.begin(agent, messages, model), slots.pop_all())
                self._open.add(call)
        return call

    def settle(self, call: ModelCall, reply: Any, usage: Usage) -> None:
        with self._lock:
            if call not in self._open:
                return
            self._open.remove(call)
            self._context.copy().run(gate.record, usage)
            call._slots.close()
            draft, has_failed = call._draft, isinstance(reply, BaseException)
            self.failure = model_failure(reply, call.model) if has_failed else None
            draft.usage, draft.ended = draft.usage + usage + Usage(calls=1), time.time()
            draft.error = describe_failure(self.failure or reply) if has_failed else None
            self._context.copy().run(self.turns.end, draft, None if has_failed else reply)

    @contextmanager
    def call(self, agent: str, messages: Messages, model: str = "") -> Iterator[ModelCall]:
        with _settled(self.begin(agent, messages, model)) as call:
            yield call

    @asynccontextmanager
    async def acall(self, agent: str, messages: Messages, model: str = "") -> AsyncIterator[ModelCall]:
        with _settled(await asyncio.to_thread(self.begin, agent, messages, model)) as call:
            yield call

    def close(self) -> None:
        with self._lock:
            self._is_closed, failure = True, self.failure
            for call in list(self._open):
                call.fail(RunError("The run ended before the reply came."))
            self.failure = failure
            self.turns.flush(everything=True)


@contextmanager
def _settled(call: ModelCall) -> Iterator[ModelCall]:
    try:
        yield call
    except BaseException as error:
        call.fail(error)
        raise
    call.end("")  # Unless it has ended.


@contextmanager
def model_call(agent: str, messages: Messages, model: str = "") -> Iterator[ModelCall]:
    """Within an `External` team's `run`, put this around each request to a model, and give its reply to `end`.

    The request is then counted, limited and recorded as a turn of `agent`. It blocks until a slot is free, so in async
    code, use it in a thread.
    """
    recorder = BRIDGE_RECORDER.get() or Recorder(Recording({}), {})
    with recorder.call(agent, messages, model) as call:
        yield call
