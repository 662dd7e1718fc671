"""Ask the reflector, the model that writes instructions, within its context and the search's budget."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import dspy

from hmaw._util.concurrency import fan_out
from hmaw._util.text import clip
from hmaw.agent import Agent
from hmaw.errors import RunError
from hmaw.evals.running.runner import OUTAGE_AT_START
from hmaw.models.apis.failures import is_bad_reply, is_row_level
from hmaw.models.embedded.weights import EMBEDDED_MODELS
from hmaw.models.fitting.context_window import context_tokens
from hmaw.optimizers.core.evaluator import CandidateEvaluator
from hmaw.optimizers.search.edits import unwrapped
from hmaw.signatures import Signature
from hmaw.transcript import Result

CHARACTERS_PER_TOKEN = 3  # Fewer than English has, to leave room for code and numbers.
REPLY_TOKENS = 2048  # Of the context, kept for the reply.
SHORTEST_CASE = 300  # Characters. A case that must be cut further would teach nothing.
ATTACHMENT_CHARACTERS = 3000  # The room that an image or a file is taken to need.
CUT_NOTE = "Some evidence was cut to fit the context of the model that writes instructions."
TEXT_ONLY_NOTE = "The model that writes instructions refused images or files, and was shown text alone."


@dataclass(frozen=True)
class Case:
    """One piece of evidence, with the images and files that its text names as attachments."""

    text: str
    attachments: Mapping[str, dspy.Type] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return len(self.text) + ATTACHMENT_CHARACTERS * len(self.attachments)


@dataclass(frozen=True)
class Request:
    """A question for the reflector. Its signature has one output, in text.

    Attributes:
        agent: The agent that it is about.
        inputs: A value for each input of the signature. Texts are sent whole, and cases are cut if they must be.
        briefing: Text to read after the inputs.
    """

    signature: Signature
    agent: str
    inputs: Mapping[str, str | Sequence[Case]]
    briefing: str = ""

    @property
    def cases(self) -> list[Case]:
        return [case for value in self.inputs.values() if not isinstance(value, str) for case in value]


class Reply(NamedTuple):
    text: str
    is_cut_off: bool = False

    @property
    def whole_lines(self) -> str:
        """Its text, without a last line that the token limit cut."""
        return self.text.rpartition("\n")[0] if self.is_cut_off else self.text


class ReflectorDown(Exception):
    """Several requests in a row were lost, the last of them to `failure`."""

    def __init__(self, failure: Exception) -> None:
        super().__init__(failure)
        self.failure = failure


class Reflector:
    """Sends requests to `model`. Each is told the user's `guidance`.

    Attributes:
        room: The characters that one request may hold. It is halved whenever a request overflows.
        is_small: Whether it is an embedded model, which can describe a label but not write a block from many rows.
        notes: What had to be left out of the evidence.
    """

    def __init__(self, model: dspy.BaseLM, evaluator: CandidateEvaluator, guidance: str = "") -> None:
        tokens = context_tokens(model)
        self.room = (tokens - min(REPLY_TOKENS, tokens // 4)) * CHARACTERS_PER_TOKEN
        self.is_small = model.model in EMBEDDED_MODELS
        self.notes: set[str] = set()
        self._model = model
        self._evaluator = evaluator
        self._guidance = guidance
        self._sent = 0
        self._lost_running = 0

    def ask(self, requests: Sequence[Request]) -> list[Reply | None]:
        """A reply to each request, or None where it was lost. They are all sent at once."""
        results = self._send_all(requests)
        while again := self._adapt(requests, results):
            for place, result in zip(again, self._send_all([requests[place] for place in again]), strict=True):
                results[place] = result
        return [self._read(request, result) for request, result in zip(requests, results, strict=True)]

    def room_for_cases(self, request: Request) -> int:
        texts = [value for value in request.inputs.values() if isinstance(value, str)]
        return self.room - sum(map(len, [request.signature.instructions, self._guidance, request.briefing, *texts]))

    def _send_all(self, requests: Sequence[Request]) -> list[Result | Exception]:
        gate = self._evaluator.gate
        self._evaluator.require(len(requests))
        calls = [
            partial(self._send, self._fitted(each), number) for number, each in enumerate(requests, self._sent + 1)
        ]
        self._sent += len(requests)
        with gate.applied(), dspy.context(adapter=None):  # The user's adapter is for the team, not for free text.
            return fan_out(calls, gate.concurrency, gate.seconds_left)

    def _send(self, request: Request, number: int) -> Result | Exception:
        signature = request.signature
        inputs: dict[str, Any] = {
            name: value if isinstance(value, str) else "\n\n".join(case.text for case in value)
            for name, value in request.inputs.items()
        }
        attachments = {name: value for case in request.cases for name, value in case.attachments.items()}
        for name, attachment in attachments.items():
            signature = signature.append(name, dspy.InputField(), type(attachment))
        # A greedy model would propose the same text every time.
        settings: dict[str, Any] = {"temperature": 0.7} if self._model.kwargs.get("temperature") == 0 else {}
        writer = Agent(signature, name="proposer", model=self._model, rollout_id=number, **settings)
        if self._guidance:
            writer.instructions += f"\n\nThe team's owner adds: {self._guidance}"
        try:
            return writer(**inputs, **attachments, briefing=request.briefing)
        except dspy.AdapterParseError as failure:
            return failure
        except dspy.LMError as failure:
            if is_row_level(failure) or is_bad_reply(failure) or _is_refusal_of_attachments(request, failure):
                return failure
            raise

    def _fitted(self, request: Request) -> Request:
        limit = _longest_that_fits(request.cases, self.room_for_cases(request))
        if any(len(case.text) > limit for case in request.cases):
            if limit < SHORTEST_CASE:
                raise self._too_small(request)
            self.notes.add(CUT_NOTE)

        def fitted(case: Case) -> Case:
            return Case(clip(case.text, limit), {} if TEXT_ONLY_NOTE in self.notes else case.attachments)

        cases = {name: list(map(fitted, value)) for name, value in request.inputs.items() if not isinstance(value, str)}
        return replace(request, inputs={**request.inputs, **cases})

    def _adapt(self, requests: Sequence[Request], results: Sequence[Result | Exception]) -> list[int]:
        """Learn the model's limits from its refusals, and return the places of the requests to send again."""
        overflowed = [place for place, each in enumerate(results) if isinstance(each, dspy.ContextWindowExceededError)]
        for request in (requests[place] for place in overflowed):
            if not request.cases:
                raise self._too_small(request)
        if overflowed:
            self.room = min(self._halved_room(requests[place]) for place in overflowed)
        refused = [place for place, each in enumerate(results) if _is_refusal_of_attachments(requests[place], each)]
        if not refused or TEXT_ONLY_NOTE in self.notes:
            return overflowed
        self.notes.add(TEXT_ONLY_NOTE)
        return overflowed + refused

    def _halved_room(self, request: Request) -> int:
        """The room that leaves half as much for the cases as `request` gave them."""
        for_cases = self.room_for_cases(request)
        return self.room - for_cases + min(for_cases, sum(case.size for case in request.cases)) // 2

    def _too_small(self, request: Request) -> RunError:
        return RunError(
            f"The context of {self._model.model} is too small for {request.agent}'s instructions and their evidence. "
            "Name a reflection model with a larger one."
        )

    def _read(self, request: Request, result: Result | Exception) -> Reply | None:
        if isinstance(result, Exception) and not is_bad_reply(result):
            self._lost_running += 1
            if self._lost_running >= OUTAGE_AT_START:
                raise ReflectorDown(result)
            warnings.warn(f"A proposal for {request.agent} was lost to {type(result).__name__}.", stacklevel=2)
            return None
        self._lost_running = 0
        if isinstance(result, Exception):
            return Reply("")
        return Reply(unwrapped(result.values()[-1]), result.transcript[-1].truncated)


def _longest_that_fits(cases: Sequence[Case], room: int) -> int:
    """The length to which the texts of the longest cases must be cut, so that all of them fit in `room`."""
    room -= sum(case.size - len(case.text) for case in cases)
    lengths = sorted(len(case.text) for case in cases)
    for place, length in enumerate(lengths):
        share = room // (len(lengths) - place)
        if length > share:
            return share
        room -= length
    return max(lengths, default=0)


def _is_refusal_of_attachments(request: Request, result: Result | Exception) -> bool:
    is_refusal = isinstance(result, dspy.LMInvalidRequestError | dspy.LMUnsupportedFeatureError)
    return is_refusal and not is_bad_reply(result) and any(case.attachments for case in request.cases)
