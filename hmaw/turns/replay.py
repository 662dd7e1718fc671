"""Run a program again with some of its turns overridden, and with no change to its `forward`.

The journal of the first run answers each request that is unchanged, so only what follows a change is paid for.
"""

import enum
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias

import dspy

from hmaw._context import Key
from hmaw._dspy import lineage_of
from hmaw._util.concurrency import in_thread
from hmaw._util.text import to_text
from hmaw.chat.tool_call import ToolCall
from hmaw.models.apis.failures import Refused
from hmaw.signatures import Signature
from hmaw.turns.turn import Turn


class Silence(enum.Enum):
    """The two ways to leave a turn out."""

    ABSTAIN = "It fails, as an unreadable reply does. Only some teams go on without it."
    BLANK = "Its text is empty. Its other outputs, such as a route, stay."


# The overrides of a run that is being replayed.
REPLAY = Key["Replay | None"]("hmaw_replay", None)


@dataclass(frozen=True)
class Resample:
    """Take the turn again. Each `number` is another sample."""

    number: int = 1


@dataclass(frozen=True)
class Calls:
    """Make these tool calls in place of an agent's own. It then answers from their results."""

    calls: Sequence[ToolCall]


# A mapping holds new values for some or all of the turn's outputs.
Override: TypeAlias = Mapping[str, Any] | Silence | Resample | Calls


class Abstained(Refused):
    """A replay left this turn out."""

    reason = "It was left out."


class Replay:
    """Overrides for the turns in `transcript`, each under a turn's id, or under an agent's name for all its turns."""

    def __init__(
        self, predictors: Iterable[dspy.Predict], transcript: Sequence[Turn], overrides: Mapping[str, Override]
    ) -> None:
        self._lineages = set(
            map(lineage_of, predictors)
        )  # A judge's turn, or a tool's own team's, is not the program's.
        self._overrides = overrides
        self._reached = set[str]()
        self._used_tools = {turn.id for turn in transcript if turn.tool_calls}
        self.first_ids = {_identity(turn): turn.id for turn in transcript}
        self._unmatched = list(transcript)
        self._rounds = Counter[str]()
        self._lock = threading.Lock()

    @property
    def is_complete(self) -> bool:
        """Whether the run reached all the new outputs, and a turn to leave out if there were any."""
        rewritten = {key for key, override in self._overrides.items() if isinstance(override, Mapping | Calls)}
        silenced = {key for key, override in self._overrides.items() if isinstance(override, Silence)}
        return rewritten <= self._reached and bool(silenced & self._reached or not silenced)

    def applied(self) -> AbstractContextManager[None]:
        return REPLAY.set(self)

    def take_turn(
        self, turn_id: str, predictor: dspy.Predict, call: Callable[..., dspy.Prediction], arguments: dict[str, Any]
    ) -> dspy.Prediction:
        """Make `call` of `predictor` with its keyword `arguments`, as this turn's override says."""
        override = self._override_of(turn_id) if lineage_of(predictor) in self._lineages else None
        signature = arguments.get("signature", predictor.signature)
        if override is None:
            return call(**arguments)
        if override is Silence.ABSTAIN:
            raise Abstained("replay", signature, "")
        if isinstance(override, Calls):
            arguments["lm"].dictated = override.calls
            return call(**arguments)
        if isinstance(override, Resample):
            config = predictor.config | arguments.get("config", {})
            config["rollout_id"] = f"{config.get('rollout_id')} sample {override.number}"
            return call(**arguments | {"config": config})
        values = dict.fromkeys(text_outputs(signature), "") if isinstance(override, Silence) else override
        if values.keys() >= signature.output_fields.keys() and turn_id not in self._used_tools:
            outputs = _traced(predictor, _inputs_in(arguments, signature))
        else:
            outputs = call(**arguments)  # For its other outputs, and for what its tools did to a workspace.
        for name, value in values.items():
            outputs[name] = value
        return outputs

    def id_of(self, agent: str, inputs: dict[str, Any]) -> str:
        """Identify a plain predictor's turn by its inputs, since calls that are made at once come in any order."""

        def is_same(turn: Turn) -> bool:
            return turn.agent == agent and all(to_text(turn.inputs.get(name)) == text for name, text in texts.items())

        texts = {name: to_text(value) for name, value in inputs.items()}
        with self._lock:
            self._rounds[agent] += 1
            place = next((place for place, turn in enumerate(self._unmatched) if is_same(turn)), None)
            return f"{agent}#{self._rounds[agent]}" if place is None else self._unmatched.pop(place).id

    def _override_of(self, turn_id: str) -> Override | None:
        key = turn_id if turn_id in self._overrides else turn_id.rpartition("#")[0]
        self._reached.add(key)
        return self._overrides.get(key)


def first_id_of(turn: Turn) -> str:
    """Return the id that a turn had in the first run, since parallel branches may number turns in another order."""
    replay = REPLAY.get()
    return replay.first_ids.get(_identity(turn), turn.id) if replay else turn.id


def _identity(turn: Turn) -> tuple[str, int, str]:
    return turn.agent, turn.sample, to_text(turn.inputs)


def take_turn(turn_id: str, predictor: dspy.Predict, arguments: dict[str, Any]) -> dspy.Prediction:
    """Call an agent's predictor, unless a replay overrides this turn."""
    replay = REPLAY.get()
    return replay.take_turn(turn_id, predictor, predictor, arguments) if replay else predictor(**arguments)


def make_replayable(predictor: dspy.Predict, name: str) -> None:
    """Let a replay override the turns of a plain predictor, which must be a copy of the user's."""
    predictor.__class__ = _replayable(predictor.__class__)
    predictor.agent_name = name


def text_outputs(signature: Signature) -> list[str]:
    """List the outputs that are free text, including a chain of thought."""
    return [name for name, field in signature.output_fields.items() if field.annotation in (str, dspy.Reasoning)]


@cache
def _replayable(kind: type[dspy.Predict]) -> type[dspy.Predict]:
    def forward(self: dspy.Predict, **arguments: Any) -> dspy.Prediction:
        replay = REPLAY.get()
        assert replay is not None
        turn_id = replay.id_of(self.agent_name, _inputs_in(arguments, self.signature))
        return replay.take_turn(turn_id, self, partial(kind.forward, self), arguments)

    async def aforward(self: dspy.Predict, **arguments: Any) -> dspy.Prediction:
        return await in_thread(partial(forward, self, **arguments))

    return type(kind.__name__, (kind,), {"forward": forward, "aforward": aforward})


def _inputs_in(arguments: dict[str, Any], signature: Signature) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name in signature.input_fields}


def _traced(predictor: dspy.Predict, inputs: dict[str, Any]) -> dspy.Prediction:
    """Make an empty prediction, and add it to DSPy's trace as if `predictor` had made it."""
    outputs = dspy.Prediction()
    if dspy.settings.trace is not None:
        dspy.settings.trace.append((predictor, inputs, outputs))
    return outputs
