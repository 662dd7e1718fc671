"""What agents and teams have in common, so that either can stand in a team."""

import copy
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Self

import dspy

from hmaw._util.concurrency import in_thread
from hmaw.errors import InputError
from hmaw.notes import Notes
from hmaw.pickling import keyless
from hmaw.recording import Recording, record
from hmaw.signatures import Signature, as_signature
from hmaw.transcript import Result

_NOTES = "hmaw_notes"  # In DSPy's saved state, beside the predictors.
_HOLDERS = (dspy.Module, dict, list, tuple)
_SEARCHED = -1  # In `deepcopy`'s memo, whose other keys are ids.


class Member(dspy.Module):
    """A named module with a typed signature. Its copies share its models and tools."""

    def __init__(self, signature: str | Signature, *, name: str) -> None:
        super().__init__()
        if not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,100}", name)):
            raise InputError(f"A name holds only letters, digits, '_' and '-'; got {name!r}.")
        self.name = name
        self.signature = as_signature(signature)

    @property
    def frozen(self) -> bool:
        """Whether optimisers, DSPy's own included, leave this member as it is."""
        return self._compiled

    @frozen.setter
    def frozen(self, frozen: bool) -> None:
        self._compiled = bool(frozen)

    @property
    def calls_per_query(self) -> int:
        """The most model calls that one query takes, apart from tools and retries."""
        return 1

    async def aforward(self, *values: Any, **inputs: Any) -> Result:
        return await in_thread(partial(type(self).forward, self, *values, **inputs))

    # DSPy overlooks a frozen module everywhere, not only in its optimisers.

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        with self._thawed():
            state = super().dump_state(json_mode=json_mode)
        notes = {name: list(agent.notes) for name, agent in self._note_holders().items() if agent.notes}
        return state | ({_NOTES: notes} if notes else {})

    def load_state(self, state: dict[str, Any], **options: Any) -> None:
        with self._thawed():
            super().load_state(state, **options)
        for name, agent in self._note_holders().items():
            agent.notes = state.get(_NOTES, {}).get(name, ())

    def save(self, *arguments: Any, **options: Any) -> None:
        """DSPy's own formats, without the keys and past prompts that DSPy would put in them."""
        dspy.Module.save(keyless(self), *arguments, **options)

    def set_lm(self, lm: dspy.BaseLM) -> None:
        with self._thawed():
            super().set_lm(lm)

    def _note_holders(self) -> dict[str, Any]:
        members = [("", self), *named_members(self)]
        return {name: member for name, member in members if isinstance(getattr(member, "notes", None), Notes)}

    @contextmanager
    def _thawed(self) -> Iterator[None]:
        frozen = [module for _, module in self.named_sub_modules(Member) if module.frozen]
        for module in frozen:
            module.frozen = False
        try:
            yield
        finally:
            for module in frozen:
                module.frozen = True

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Copying a model would copy its history and split its connections and counters.
        searched = memo.setdefault(_SEARCHED, set())  # The outermost member searches for all those inside it.
        for _, part in () if id(self) in searched else self.named_sub_modules((Member, dspy.BaseLM, dspy.Tool)):
            if isinstance(part, Member):
                searched.add(id(part))
            elif isinstance(part, dspy.Tool):
                memo.update({id(part): part, id(part.func): part.func})
            else:
                memo.setdefault(id(part), part)
        for value in vars(self).values():  # Such as an embedder, which may hold a whole model.
            if callable(value) and not isinstance(value, dspy.Module):
                memo.setdefault(id(value), value)
        clone = memo[id(self)] = type(self).__new__(type(self))
        clone.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return clone


def named_members(program: dspy.Module) -> list[tuple[str, Member]]:
    """Every member inside `program`. One within a nested team has that team's name in front: "panel.critic"."""
    found: list[tuple[str, Member]] = []
    seen = {id(program)}

    def visit(value: Any, prefix: str) -> None:
        if isinstance(value, dspy.Module):
            if id(value) in seen:
                return
            seen.add(id(value))
            if isinstance(value, Member):
                found.append((prefix + value.name, value))
                prefix += f"{value.name}."
            value = {} if isinstance(value, dspy.Predict) else value.__getstate__()
        if isinstance(value, _HOLDERS):
            for item in value.values() if isinstance(value, dict) else value:
                if isinstance(item, _HOLDERS):
                    visit(item, prefix)

    visit(program.__getstate__(), "")
    return found


def members_of(program: dspy.Module) -> dict[str, Member]:
    """The agents and teams that stand directly in `program`, by name."""
    return {name: member for name, member in named_members(program) if "." not in name}


def record_run(
    program: dspy.Module, reads: Iterable[Result] = (), briefing: str = ""
) -> AbstractContextManager[Recording]:
    """Record a call of `program` that was handed the results in `reads`, and a `briefing`."""
    reads = [reads] if isinstance(reads, dspy.Prediction) else list(reads)
    if reads and not all(isinstance(result, Result) for result in reads):
        raise InputError("reads takes a list of what other agents or teams returned.")
    if not isinstance(briefing, str):
        raise InputError(f"briefing must be text; got {type(briefing).__name__}.")
    return record(
        lambda: {id(member): name for name, member in named_members(program)},
        tuple(turn.id for result in reads for turn in result.transcript.final),
        briefing,
    )
