"""What a release made public must stay: names, parameters, attributes, flags and routes. More may be added."""

import dataclasses
import inspect
import json
import pkgutil
import re
from functools import cache
from importlib import import_module
from pathlib import Path

import dspy
import pytest
import typer

import hmaw
from hmaw import cli, serving
from hmaw.testing import ScriptedLM

HERE = Path(__file__).parent
PACKAGES = ("bridges", "evals", "evals.metrics", "evals.sandbox", "judge", "optimizers", "serving", "testing", "tools")
MODULES = ["hmaw", *(f"hmaw.{name}" for name in (*PACKAGES, "tracking", "workshop"))]
DOCUMENTED = {"hmaw.evals.benchmarks.swebench": ["read_report", "write_predictions"]}
# `Search` was cut to what its guide shows, with an upgrade step in the changelog. Users never made one.
SEARCH_KEEPS = ("best", "groups", "race", "rng", "seed", "train", "validate", "validation")


def ours(kind):
    return [parent for parent in kind.__mro__ if parent.__module__.startswith("hmaw")]


def parameters_of(function):
    """Such as "rows", "metric=", "*", "seed=", "**": an equals sign marks a default."""
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            words.append("**")
        elif parameter.kind is parameter.VAR_POSITIONAL:
            words += ["...", "*"]
        elif parameter.name != "self":
            if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
                words.append("*")
            words.append(parameter.name + ("" if parameter.default is parameter.empty else "="))
    return words


def attributes_of(kind):
    """What the class and its parents in hmaw define, declare or assign to `self`."""
    names = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for parent in ours(kind):
        names |= {*vars(parent), *vars(parent).get("__annotations__", ())}
        if inspect.isfunction(init := vars(parent).get("__init__")) and not dataclasses.is_dataclass(parent):
            for targets in re.findall(r"^ +(self\..*?) = ", inspect.getsource(init), re.MULTILINE):
                names |= set(re.findall(r"self\.(\w+)", targets))
    return sorted(name for name in names if not name.startswith("_"))


@cache
def public_names():
    """Each public name, with its parameters if it can be called."""
    found = {}
    for module, names in ({name: import_module(name).__all__ for name in MODULES} | DOCUMENTED).items():
        for name in names:
            value, path = getattr(import_module(module), name), f"{module}.{name}"
            found[path] = parameters_of(value) if inspect.isfunction(value) else []
            if not inspect.isclass(value) or not ours(value):
                continue
            if inspect.isfunction(value.__init__):
                found[path] = parameters_of(value.__init__)
            for attribute in attributes_of(value):
                member = getattr(value, attribute, None)
                is_method = inspect.isfunction(member) or inspect.ismethod(member)
                found[f"{path}.{attribute}"] = parameters_of(member) if is_method else []
    return found


def flags_of(command, path="hmaw"):
    flags = [flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)]
    found = {path: [flag for flag in flags if flag.startswith("-")]}
    for name, inner in getattr(command, "commands", {}).items():
        found |= flags_of(inner, f"{path} {name}")
    return found


def routes():
    app = serving.create_app(hmaw.Single("question -> answer", model=ScriptedLM("So.")))
    return sorted(f"{method} {route.path}" for route in app.routes for method in route.methods)


@pytest.fixture(params=sorted(path.name for path in HERE.glob("public_names_*.json")))
def released(request):
    return json.loads((HERE / request.param).read_text())


def accepts(now, then):
    """Whether every call that the parameters `then` took is still a valid call."""

    def positional(words):
        return [word.rstrip("=") for word in words[: [*words, "*"].index("*")] if word != "**"]

    is_kept = all(word in now or f"{word}=" in now for word in then if word != "*")
    needs_more = any(word.isidentifier() and word not in then for word in now)
    return is_kept and not needs_more and positional(now)[: len(positional(then))] == positional(then)


def is_dspy_s_save(name):
    """Whether it names a module's `save`, which once passed its arguments on to DSPy's and now is DSPy's."""
    return name.endswith(".save") and pkgutil.resolve_name(name) is dspy.Module.save


def was_withdrawn(name, released):
    """Whether it is `Search`, or a member that it lost, in the release where it still had `add`."""
    member = name.removeprefix("hmaw.optimizers.Search")
    is_lost = member != name and member.lstrip(".") not in SEARCH_KEEPS
    return is_lost and "hmaw.optimizers.Search.add" in released["names"]


def test_the_check_of_parameters_allows_only_additions():
    then = ["a", "b=", "*", "c="]
    assert accepts(["a=", "b=", "d=", "*", "c=", "e="], then)
    for now in (["a", "b="], ["a", "b", "*", "c="], ["a", "*", "b=", "c="], ["a", "d=", "b=", "c="], [*then, "e"]):
        assert not accepts(now, then)


def test_every_public_name_and_parameter_still_exists(released):
    now = public_names()
    names = [name for name in released["names"] if not is_dspy_s_save(name) and not was_withdrawn(name, released)]
    then = {name: released["names"][name].split() for name in names}
    assert [name for name in then if name not in now] == []
    assert {name: now[name] for name, words in then.items() if not accepts(now[name], words)} == {}


def test_every_flag_still_exists(released):
    now = flags_of(typer.main.get_command(cli.app))
    for command, flags in released["flags"].items():
        assert set(flags.split()) <= set(now[command]), command


def test_every_route_still_exists(released):
    assert set(released["routes"]) <= set(routes())


def listing():
    return {
        "names": {name: " ".join(words) for name, words in public_names().items()},
        "flags": {name: " ".join(flags) for name, flags in flags_of(typer.main.get_command(cli.app)).items()},
        "routes": routes(),
    }
