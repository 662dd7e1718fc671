"""Keep the edits that were made to a class's code after its file was saved.

A file holds a hash of each value as the code built it. On loading, a value that the code now builds differently is an
edit, and is kept. If the file has changed that value too, and the two cannot be merged, the file is refused.
"""

import inspect
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import dspy

from hmaw._util.text import clip, to_json
from hmaw.agent import Agent
from hmaw.errors import InputError
from hmaw.members.member import named_members
from hmaw.members.provenance import line_hash, provenance_of
from hmaw.models.apis.settings import SETTINGS
from hmaw.programs.predictors import modules_by_path, plain_predictors
from hmaw.programs.program import Program, needs_no_arguments
from hmaw.signatures import instructions_of
from hmaw.teamfile.fields import write_demos, write_signature
from hmaw.teamfile.programs import numbers_of
from hmaw.teamfile.resolver import name_of
from hmaw.teamfile.schema import TEXT_KEYS
from hmaw.teamfile.undoing import undo

Hashes = dict[str, dict[str, str]]  # By agent, predictor or module, and then by the name of a value.


class Value(NamedTuple):
    """Something that both code and a file can set.

    Attributes:
        held: The value itself.
        data: The same as JSON data, for comparing.
        put: Sets it.
    """

    held: Any
    data: Any
    put: Callable[[Any], None]

    @property
    def hash(self) -> str:
        return _hash(self.data)


Values = dict[tuple[str, str], Value]


def values_of(program: dspy.Module) -> Values:
    """Read the values that the user's own classes set. Wording from hmaw or DSPy always stays as in the file."""
    if not _is_users(program):
        return {}
    values: Values = {}
    for name, agent, keys in _agents_in(program):
        values |= {(name, key): value for key, value in _of_agent(agent).items() if key not in keys}
    for path, predictor in plain_predictors(program).items():
        values |= {(path, key): value for key, value in _of_predictor(predictor).items()}
    for path, module in modules_by_path(program).items() if not hasattr(program, "_recipe") else ():
        values |= {(path or "self", key): _attribute(module, key) for key in numbers_of(module)}
    return values


def hashes_of(values: Values) -> Hashes:
    hashes: Hashes = {}
    for (owner, key), value in values.items():
        hashes.setdefault(owner, {})[key] = value.hash
    return hashes


def as_built(team: Program) -> Hashes:
    """Hash a plain program's values as its code builds them. Of a class that needs arguments, only some are known."""
    program = team.program
    if (loaded := getattr(program, "_code", None)) is not None:
        return loaded
    if not _is_users(program):
        return {}
    kind: type = type(program)
    if fresh := _built_afresh(kind):
        return fresh
    holder = team if "provenance" in vars(team) else program
    source, was_tuned = _words_of_module(kind), provenance_of(holder).origin is not None
    untuned = undo(holder)
    known = {}
    for place, value in values_of(untuned.program if holder is team else untuned).items():
        if place[1] == "instructions" and (was_tuned or " ".join(value.data.split()) in source):
            known[place] = value
        elif place[0] == "self" and (default := _default_of(program, place[1])) is not None:
            known[place] = value._replace(data=default)
    return hashes_of(known)


def keep_edits(program: dspy.Module, built: Values, saved: Hashes, is_supplied: bool) -> None:
    """Restore the code's edits, from the values that it `built`, now that `program` has the file's values.

    Args:
        saved: The file's hashes of what the code built then.
        is_supplied: Whether the caller built the program, and so chose its arguments.
    """
    for (owner, key), filed in values_of(program).items():
        code, then = built.get((owner, key)), saved.get(owner, {}).get(key)
        if code is None or code.data == filed.data:
            continue
        name = key if owner == "self" else f"{owner}'s {key}"
        is_number = isinstance(code.data, int | float)
        if then is None:  # Nothing says what the code built then.
            is_chosen = is_supplied and is_number and code.data != _default_of(program, key)
            is_edit = is_chosen or bool(key in ("model", "settings") and code.data and not filed.data)
        else:
            is_edit = code.hash != then
        if is_edit:
            filed.put(code.held if then in (None, filed.hash) else _merged(name, key, code, filed, then))
            warnings.warn(f"Your code has changed {name} since this file was saved. That edit stands.", stacklevel=2)
        elif (then is None or (is_supplied and is_number)) and (lost := _lost(code.data, filed.data)):
            warnings.warn(f"The file's value of {name} is used, and not your code's, which has {lost}.", stacklevel=2)
    if built:
        program._code = hashes_of(built)


def _merged(name: str, key: str, code: Value, filed: Value, then: str | None) -> Any:
    """Merge a value that both the code and the file have changed. Lines that the file only appended are kept."""
    if key == "settings":
        return filed.held | code.held
    if key not in (*TEXT_KEYS, "demos", "signature"):
        return code.held
    if key in TEXT_KEYS:
        if f"{filed.data}\n".startswith(f"{code.data}\n") and code.data:
            return filed.held
        lines = filed.data.split("\n")
        for end in range(len(lines)):
            if _hash("\n".join(lines[:end])) == then:
                return "\n".join([code.data, *([] if end else [""]), *lines[end:]])
    raise InputError(
        f"Your code has changed {name} since it was saved, and so has the file. The code has "
        f"{_lost(code.data, filed.data) or 'less'}. Optimise the new code again, or make the same edit in the file "
        'and delete its entry under "code".'
    )


def _lost(code: Any, filed: Any) -> str:
    """Show the first part of the code's value that the file's lacks."""
    if isinstance(code, str):
        code = next((line for line in code.split("\n") if line.strip() not in filed), "")
    return "" if code in ("", None, [], {}) else clip(json.dumps(code, ensure_ascii=False), 120)


def _agents_in(program: dspy.Module) -> Iterator[tuple[str, Agent, tuple[str, ...]]]:
    """Yield each agent's name, the agent, and the keys of its values that a built-in team wrote."""
    members = dict(named_members(program))
    for name, member in members.items():
        if isinstance(member, Agent):
            team = members.get(name.rpartition(".")[0], program)
            options = getattr(getattr(team, "_recipe", None), "options", {})
            is_told = bool(options.keys() & {"instructions", "agents"})
            yield name, member, () if _is_users(team) else ("role", "signature", *["instructions"] * (not is_told))


def _of_agent(agent: Agent) -> dict[str, Value]:
    def refuse(_: Any) -> None:
        raise InputError(f"Your code has changed the fields of {agent.name} since it was saved. Optimise it again.")

    fields = write_signature(agent.signature, lambda kind: kind.__name__).model_dump(exclude={"task"})
    return {
        **_of_predictor(agent.predict),
        **{key: _attribute(agent, key) for key in TEXT_KEYS},
        "model": Value(agent.own_model, _model_data(agent.own_model), partial(setattr, agent, "model")),
        "strategy": _attribute(agent, "strategy")._replace(data=agent.strategy.__name__),
        "tools": _attribute(agent, "tools")._replace(data=list(map(name_of, agent.tools))),
        "signature": Value(agent.signature, fields, refuse),
    }


def _of_predictor(predictor: dspy.Predict) -> dict[str, Value]:
    def instruct(text: str) -> None:
        predictor.signature = predictor.signature.with_instructions(text)

    text, config = instructions_of(predictor.signature), dict(predictor.config)
    return {
        "instructions": Value(predictor.signature.instructions, text, instruct),
        "demos": _attribute(predictor, "demos")._replace(data=write_demos(predictor.demos, predictor.signature.fields)),
        "settings": Value(config, _settings_data(config), partial(setattr, predictor, "config")),
        "model": _attribute(predictor, "lm")._replace(data=_model_data(predictor.lm)),
    }


def _attribute(holder: object, name: str) -> Value:
    held = getattr(holder, name)
    return Value(held, held, partial(setattr, holder, name))


def _model_data(lm: dspy.BaseLM | None) -> list[Any] | None:
    return lm and [lm.model, _settings_data(lm.kwargs)]


def _settings_data(settings: dict[str, Any]) -> dict[str, Any]:
    return to_json({name: value for name, value in settings.items() if name in SETTINGS and value is not None})


def _hash(data: Any) -> str:
    return line_hash(json.dumps(data, sort_keys=True))[:8]


def _is_users(module: dspy.Module) -> bool:
    return type(module).__module__.partition(".")[0] not in ("hmaw", "dspy")


@lru_cache(maxsize=32)
def _built_afresh(kind: type) -> Hashes | None:
    """Build the class once, since it may load an index. One that cannot be built here can still be saved."""
    with suppress(Exception):
        return hashes_of(values_of(kind())) if needs_no_arguments(kind) else None
    return None


def _default_of(program: dspy.Module, name: str) -> Any:
    """Return the default of the class's argument `name`, if that is a number."""
    parameter = inspect.signature(inspect.getattr_static(type(program), "__init__")).parameters.get(name)
    return parameter.default if parameter and isinstance(parameter.default, int | float) else None


def _words_of_module(kind: type) -> str:
    try:
        return " ".join(inspect.getsource(sys.modules[kind.__module__]).split())
    except (KeyError, OSError, TypeError):
        return ""
