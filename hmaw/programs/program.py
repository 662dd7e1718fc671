"""A plain DSPy program as a team, so that it can be saved, served, logged and used from the command line."""

import ast
import copy
import inspect
import textwrap
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import dspy

from hmaw._util.copying import shared_tools
from hmaw.agent import Agent, configured_model
from hmaw.errors import InputError
from hmaw.members.tree import modules_in
from hmaw.models.gated import GatedLM, with_gated_models
from hmaw.models.limits.gate import Gate
from hmaw.programs.predictors import (
    agents_of,
    calls_per_query,
    modules_by_path,
    plain_predictors,
    tracing,
    transcript_of,
)
from hmaw.signatures import Signature, as_signature, build
from hmaw.team import Team
from hmaw.transcript import Turn
from hmaw.turns.recording import RECORDING
from hmaw.usage import Usage

_COPIED = (dspy.Module, dict, list, set, tuple)


class Program(Team):
    """A team whose agents are the predictors of `program`, under DSPy's names for them.

    Args:
        signature: The program's inputs and outputs. The default is what `signature_of` finds.
    """

    counts_predictors = True  # In `calls_per_query`, where another team counts only its agents.

    def __init__(self, program: dspy.Module, signature: Signature | None = None) -> None:
        super().__init__(signature or signature_of(program), name="program")
        self.program = program
        self.default_model = getattr(program, "default_model", None)
        self.report = getattr(program, "report", None)

    @property
    def agents(self) -> dict[str, Agent]:
        return agents_of(self.program)

    @property
    def calls_per_query(self) -> int:
        return calls_per_query(self.program)

    def named_predictors(self) -> list[tuple[str, dspy.Predict]]:
        return self.program.named_predictors()

    def forward(self, **inputs: Any) -> dspy.Prediction:
        run = RECORDING.get()
        assert run is not None
        program = with_gated_models(self)._briefed(run.briefing)
        outer = dspy.settings.trace
        with Gate().applied() as meter, dspy.context(lm=dspy.settings.lm and GatedLM(configured_model())):
            trace = _MeteredTrace(meter)
            try:
                with tracing(trace):
                    prediction = program(**inputs)
            finally:
                if outer is not None:
                    outer.extend(trace)
                for turn in trace.turns_of(program):
                    run.add(turn)
        if not isinstance(prediction, dspy.Prediction):
            raise InputError(f"{type(program).__name__} must return a dspy.Prediction; got {prediction!r:.80}.")
        if missing := [name for name in self.signature.output_fields if name not in prediction]:
            raise InputError(
                f"{type(program).__name__} returned {', '.join(prediction.keys())}, but no {missing[0]}. "
                "Give its class a `signature` attribute that names its inputs and outputs."
            )
        return prediction

    def _briefed(self, briefing: str) -> dspy.Module:
        """Return the program, or with a briefing, a copy whose plain predictors' instructions end with it."""
        if not briefing:
            return self.program
        program = copy_sharing(self.program)
        for predictor in plain_predictors(program).values():
            text = f"{predictor.signature.instructions}\n\n{briefing}"
            predictor.signature = predictor.signature.with_instructions(text)
        return program

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        for key, value in shared_by_copies(self.program).items():
            memo.setdefault(key, value)
        return super().__deepcopy__(memo)


class _MeteredTrace(list[Any]):
    """DSPy's trace, which notes the time and the usage as each call ends.

    A turn is given what was spent since the one before it. Where calls overlap, only the sum is exact.
    """

    def __init__(self, meter: Gate) -> None:
        super().__init__()
        self._meter = meter
        self._marks: list[tuple[float, Usage]] = [(time.time(), Usage())]

    def append(self, entry: Any) -> None:
        super().append(entry)
        self._marks.append((time.time(), self._meter.usage))

    def turns_of(self, program: dspy.Module) -> Iterator[Turn]:
        """Yield the turns of the program's plain predictors. Its agents record their own."""
        plain = plain_predictors(program)
        turns = transcript_of(program, self, None)
        for turn, (started, before), (ended, after) in zip(turns, self._marks, self._marks[1:], strict=False):
            if turn.agent in plain:
                yield replace(turn, usage=after - before, started=started, seconds=ended - started)


def as_team(program: dspy.Module) -> Team:
    """Wrap a plain DSPy module in a `Program`, and return a team as it is."""
    if isinstance(program, Agent) or not isinstance(program, dspy.Module):
        raise InputError(f"This takes a team or another DSPy program; got {type(program).__name__}.")
    return program if isinstance(program, Team) else Program(program)


def unwrapped(team: Team) -> dspy.Module:
    """Return the plain program inside a `Program`, and any other team as it is."""
    return team.program if isinstance(team, Program) else team


def copy_sharing(program: dspy.Module) -> dspy.Module:
    """Copy a program's modules and containers. Share all else, such as models, retrievers and connections."""
    return copy.deepcopy(program, shared_by_copies(program))


def shared_by_copies(program: dspy.Module) -> dict[int, Any]:
    """Make a memo for `copy.deepcopy` that shares everything in `program` but modules and containers."""
    shared = shared_tools(program)
    for module in modules_by_path(program).values():
        for value in vars(module).values():
            if not isinstance(getattr(value, "__self__", value), _COPIED):
                shared[id(value)] = value
    return shared


def needs_no_arguments(source: Any) -> bool:
    """Whether `source` is a function or a class that can be called with none."""
    if not (inspect.isfunction(source) or inspect.ismethod(source) or inspect.isclass(source)):
        return False
    is_module = inspect.isclass(source) and issubclass(source, dspy.Module)  # Its metaclass takes any arguments.
    try:
        inspect.signature(partial(inspect.getattr_static(source, "__init__"), None) if is_module else source).bind()
    except TypeError:
        return False
    return True


def signature_of(program: dspy.Module) -> Signature:
    """Return a program's `signature`, or infer one from the parameters and return statements of its `forward`."""
    if isinstance(program, dspy.ChainOfThought):
        return program.predict.signature.delete("reasoning")
    if stated := getattr(program, "signature", None):
        return as_signature(stated)
    kind = type(program)
    forward = getattr(kind, "forward", None) or getattr(kind, "aforward", None)
    parts = [signature_of(part) for _, part in modules_in(program) if _has_signature(part)]
    parts = parts or [predictor.signature for predictor in program.predictors()]
    if forward is None or not parts:
        raise InputError(f"{kind.__name__} needs a forward method and a predictor.")
    known = {name: field for part in parts for name, field in part.fields.items()}
    parameters = list(inspect.signature(forward).parameters.values())[1:]
    inputs = {each.name: _input_for(each, known) for each in parameters if each.kind.name[:3] != "VAR"}
    outputs = {}
    for name in _returned_by(forward) or parts[-1].output_fields:
        outputs[name] = (known[name].annotation if name in known else Any, dspy.OutputField())
    if not inputs:
        inputs = {name: (field.annotation, field) for name, field in parts[0].input_fields.items()}
    outputs = {name: field for name, field in outputs.items() if name not in inputs}
    return as_signature(build(dspy.Signature(inputs | outputs).fields))


def _has_signature(module: dspy.Module) -> bool:
    return isinstance(module, dspy.ChainOfThought) or hasattr(module, "signature")


def _input_for(parameter: inspect.Parameter, known: dict[str, Any]) -> tuple[Any, Any]:
    kind = parameter.annotation
    if kind is parameter.empty or isinstance(kind, str):
        has_default = parameter.default is not parameter.empty
        kind = known[parameter.name].annotation if parameter.name in known else Any if has_default else str
    default = {} if parameter.default is parameter.empty else {"default": parameter.default}
    return kind, dspy.InputField(**default)


def _returned_by(forward: Any) -> list[str]:
    """Find the fields that every `return dspy.Prediction(...)` in the source of `forward` has."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(forward)))
    except (OSError, SyntaxError, TypeError):
        return []
    calls = [node.value for node in ast.walk(tree) if isinstance(node, ast.Return) and isinstance(node.value, ast.Call)]
    fields = [[word.arg for word in call.keywords] for call in calls if ast.unparse(call.func).endswith("Prediction")]
    return [name for name in (fields[0] if fields else ()) if name and all(name in each for each in fields)]
