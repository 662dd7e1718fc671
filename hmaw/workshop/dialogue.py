"""One conversation, held under several system prompts at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import dspy
from dspy import lm15

from hmaw._dspy import Prompt, build_request
from hmaw._util.concurrency import fan_out
from hmaw.agent import configured_model
from hmaw.answers import without_thoughts
from hmaw.errors import InputError, check_count
from hmaw.models.apis.failures import is_bad_reply, is_row_level
from hmaw.models.factory import as_lm
from hmaw.models.gated import GatedLM
from hmaw.models.limits.gate import Gate
from hmaw.turns.turn import describe_failure
from hmaw.usage import Usage

Prompts: TypeAlias = Sequence[str] | Mapping[str, str]

MAX_PROMPTS = 26


@dataclass(frozen=True)
class Reply:
    """What the model said under one prompt. `text` is None where it failed, and `error` then says why."""

    text: str | None
    usage: Usage
    truncated: bool = False
    error: str | None = None
    failure: Exception | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, object]:
        return {"text": self.text, "error": self.error, "truncated": self.truncated, "usage": self.usage.to_dict()}

    def __str__(self) -> str:
        return f"[failed: {self.error}]" if self.text is None else self.text + (" [cut off]" if self.truncated else "")


class Dialogue:
    """Each prompt is the system message, unaltered, of a conversation that sees no other prompt's replies.

    Args:
        prompts: By name, or a list, which is named A, B and so on. An empty one sends no system message.
        model: The model, or its name. The default is DSPy's configured model.

    Attributes:
        histories: Each prompt's chat messages so far. An exchange that failed is left out.
        usage: The cost so far.
    """

    def __init__(self, prompts: Prompts, *, model: str | dspy.BaseLM | None = None) -> None:
        self.prompts, self._model, self.usage = named(prompts), as_lm(model), Usage()
        self.histories: dict[str, list[dict[str, str]]] = {name: [] for name in self.prompts}

    def say(self, text: str) -> dict[str, Reply]:
        """Send `text` under every prompt at once. A rejected key or a spent budget is raised."""
        check_query(text)
        calls = [partial(answer, self.prompts[name], self.histories[name], text, self._model) for name in self.prompts]
        replies = dict(zip(self.prompts, fan_out(calls), strict=True))
        for name, reply in replies.items():
            self.usage += reply.usage
            if reply.text is not None:
                self.histories[name] += [
                    {"role": "user", "content": text},
                    {"role": "assistant", "content": reply.text},
                ]
        return replies


def answer(prompt: str, history: Sequence[Mapping[str, str]], text: str, model: dspy.BaseLM | None) -> Reply:
    """Send `text` under a system prompt. It uses no agent, because DSPy would re-indent the prompt."""
    lm = GatedLM(model or configured_model())
    messages = [*(getattr(lm15.Message, said["role"])(said["content"]) for said in history), lm15.Message.user(text)]
    with Gate().applied() as meter:
        try:
            response = lm(build_request(lm.lm, Prompt(system=prompt or None, messages=tuple(messages))))
        except dspy.LMError as failure:
            if not (is_row_level(failure) or is_bad_reply(failure)):
                raise
            return Reply(None, meter.usage, error=describe_failure(failure), failure=failure)
    said = without_thoughts(response.text or "")
    return Reply(said or None, meter.usage, lm.truncated, None if said else "The reply was empty.")


def named(prompts: Prompts) -> dict[str, str]:
    if isinstance(prompts, list | tuple):
        prompts = {chr(ord("A") + place): prompt for place, prompt in enumerate(prompts)}
    if not (isinstance(prompts, Mapping) and all(isinstance(text, str) for item in prompts.items() for text in item)):
        raise InputError("prompts must be a list of texts, or map names to texts.")
    check_count("The number of prompts", len(prompts), most=MAX_PROMPTS)
    return dict(prompts)


def check_query(text: object) -> None:
    if not (isinstance(text, str) and text.strip()):
        raise InputError(f"A query must be text, and not empty; got {text!r}.")
