"""What agents and teams have in common, so that either can stand in a team."""

import copy
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Self

import dspy

from hmaw._dspy import is_compiled, lineage_of, set_compiled
from hmaw._util.concurrency import in_thread
from hmaw.errors import InputError
from hmaw.members.pickling import Keyless, guard_holders, keyless_settings
from hmaw.members.tree import walk
from hmaw.models.factory import from_state
from hmaw.prompting.notes import Notes
from hmaw.signatures import Signature, as_signature
from hmaw.transcript import Result
from hmaw.turns.recording import Recording, awaited, record

# In DSPy's saved state, beside the predictors.
_NOTES = "hmaw_notes"
_TOOL_DESCRIPTIONS = "hmaw_tool_descriptions"
_SEARCHED = -1  # A key in `deepcopy`'s memo: the ids of the members that have been searched for models and tools.


class Member(Keyless, dspy.Module):
    """A named module with a typed signature. Its copies share its models and tools."""

    def __init__(self, signature: str | Signature, *, name: str) -> None:
        super().__init__()
        if not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,100}", name)):
            raise InputError(f"A name holds only letters, digits, '_' and '-'; got {name!r}.")
        self.name = name
        self.signature = as_signature(signature)
        guard_holders()

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        guard_holders()

    @property
    def frozen(self) -> bool:
        """Whether optimisers, DSPy's own included, leave this member as it is."""
        return is_compiled(self)

    @frozen.setter
    def frozen(self, frozen: bool) -> None:
        set_compiled(self, bool(frozen))

    @property
    def calls_per_query(self) -> int:
        """The most model calls that one query takes, apart from tools and retries."""
        return 1

    async def aforward(self, *values: Any, **inputs: Any) -> Result:
        with awaited(self, [values, inputs]):
            return await in_thread(partial(type(self).forward, self, *values, **inputs))

    def reset_copy(self) -> Self:
        """Return a copy without demonstrations, from which DSPy's few-shot optimisers start."""
        student = super().reset_copy()
        student.frozen = False  # `dspy.BootstrapFewShot` freezes its result, and refuses a frozen student.
        for predictor in student.predictors():
            # `dspy.InferRules` edits a signature in place, and agents share theirs.
            predictor.signature = predictor.signature.with_instructions(predictor.signature.instructions)
        return student

    # DSPy skips a frozen module in these three methods too, so each thaws it first.

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        with self._thawed():
            state = super().dump_state(json_mode=json_mode)
        for predictor in state.values():
            if predictor.get("lm"):
                predictor["lm"] = keyless_settings(predictor["lm"])  # DSPy keeps headers.
        for name, agent in self._agents_within().items():
            if agent.notes:
                state.setdefault(_NOTES, {})[name] = list(agent.notes)
            if agent.tool_descriptions:
                state.setdefault(_TOOL_DESCRIPTIONS, {})[name] = dict(agent.tool_descriptions)
        return state

    def load_state(self, state: dict[str, Any], **options: Any) -> None:
        with self._thawed():
            predictors = dict(self.named_predictors())
            models = {} if options.get("allow_unsafe_lm_state") else _own_models_in(state, predictors)
            state = state | {path: state[path] | {"lm": None} for path in models}
            super().load_state(state, **options)
        for path, model in models.items():
            predictors[path].lm = model
        for name, agent in self._agents_within().items():
            agent.notes = state.get(_NOTES, {}).get(name, ())
            agent.tool_descriptions = state.get(_TOOL_DESCRIPTIONS, {}).get(name, {})

    def set_lm(self, lm: dspy.BaseLM) -> None:
        with self._thawed():
            super().set_lm(lm)

    def _agents_within(self) -> dict[str, Any]:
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
        if id(self) not in memo.setdefault(_SEARCHED, set()):  # The outermost member searches for all inside it.
            self._share_models_and_tools(memo)
        for value in vars(self).values():  # Such as an embedder, which may hold a whole model.
            is_own_method = getattr(value, "__self__", None) is self  # DSPy's tracing leaves `forward` bound here.
            if callable(value) and not (is_own_method or isinstance(value, dspy.Module)):
                memo.setdefault(id(value), value)
        clone = memo[id(self)] = type(self).__new__(type(self))
        clone.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return clone

    def _share_models_and_tools(self, memo: dict[int, Any]) -> None:
        for _, part in self.named_sub_modules((Member, dspy.BaseLM, dspy.Tool)):
            if isinstance(part, Member):
                memo[_SEARCHED].add(id(part))
            elif isinstance(part, dspy.Tool):
                memo.update({id(part): part, id(part.func): part.func})
            else:
                memo.setdefault(id(part), part)


def _own_models_in(state: dict[str, Any], paths: Iterable[str]) -> dict[str, dspy.BaseLM]:
    """Rebuild the models in a saved state that `hmaw.lm` made, by the paths of their predictors."""
    models = {path: from_state(state[path]["lm"]) for path in paths if state[path].get("lm")}
    return {path: model for path, model in models.items() if model is not None}


def named_members(program: dspy.Module) -> list[tuple[str, Member]]:
    """List every member inside `program`. One in a nested team has that team's name in front: "panel.critic"."""
    return [
        (".".join(each.name for each in place.chain if isinstance(each, Member)), place.module)
        for place in walk(program)
        if isinstance(place.module, Member)
    ]


def members_of(program: dspy.Module) -> dict[str, Member]:
    """Return the agents and teams that are directly in `program`, by name."""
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
        partial(_names_in, program),
        tuple(turn.id for result in reads for turn in result.transcript.final),
        briefing,
    )


def name_in(run: Recording, agent: Member) -> str:
    """Return the agent's full name in the outermost program of `run`, or its own name if it is no part of that."""
    return run.names.get(id(agent)) or run.names.get((agent.name, lineage_of(agent.predict)), agent.name)


def _names_in(program: dspy.Module) -> dict[Hashable, str]:
    """Map each member's identity to its full name. Map its lineage too, for the copies that `dspy.BestOfN` runs."""
    names: dict[Hashable, str] = {}
    for name, member in named_members(program):
        names[id(member)] = name
        if isinstance(predictor := getattr(member, "predict", None), dspy.Predict):
            names.setdefault((member.name, lineage_of(predictor)), name)
    return names
