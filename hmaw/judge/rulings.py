"""Ask an agent to choose, and read its choice with the probabilities behind it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import dspy
import json_repair

from hmaw._util.text import normalise
from hmaw.agent import Agent
from hmaw.signatures import Signature, choices_of

ALTERNATIVES = 20  # The most that OpenAI's interface lists for a token.


class Ruling(NamedTuple):
    """One reply of a judge.

    Attributes:
        weights: Each choice's probability, or else 1 for the choice that was made.
    """

    choice: Any
    reason: str
    weights: dict[Any, float]


def referee(signature: Signature, *, logprobs: bool, **options: Any) -> Agent:
    """Make a judge's agent. With `logprobs` it writes no reason, since a reason would make its choice certain."""
    if logprobs:
        signature, options = signature.delete("reason"), {"logprobs": True, "top_logprobs": ALTERNATIVES} | options
    return Agent(signature, name="judge", **options)


def rule(agent: Agent, **inputs: Any) -> Ruling | None:
    """Ask `agent` for the choice in its last output. Return None if the reply is unreadable or the prompt too long."""
    name, field = list(agent.signature.output_fields.items())[-1]
    choices = choices_of(field)
    try:
        with dspy.context(warn_on_type_mismatch=False):  # A request may be a text with its images.
            reply = dict(agent(**inputs).items())
    except dspy.ContextWindowExceededError:
        return None
    except dspy.AdapterParseError as error:  # The choice may be clear all the same.
        repaired = json_repair.loads(error.lm_response)
        reply = repaired if isinstance(repaired, dict) else {name: error.lm_response}
        reply.pop("logprobs", None)
    said = normalise(reply.get(name)).removeprefix("the ").removesuffix(" answer")
    if (choice := next((choice for choice in choices if normalise(choice) == said), None)) is None:
        return None
    weights = _probabilities(reply.get("logprobs") or (), choice, choices)
    return Ruling(choice, str(reply.get("reason") or ""), weights or {choice: 1.0})


def _probabilities(tokens: Sequence[Any], choice: Any, choices: Sequence[Any]) -> dict[Any, float]:
    """Read the probability of each of `choices`, at the token where `choice` was written."""

    def spells(token: Any, value: Any) -> bool:
        return token.token.strip(' \n":') == str(value)

    written = next((token for token in reversed(tokens) if spells(token, choice)), None)
    alternatives = written.top if written else ()
    masses = {value: sum(math.exp(top.logprob) for top in alternatives if spells(top, value)) for value in choices}
    return {value: mass / sum(masses.values()) for value, mass in masses.items() if mass}
