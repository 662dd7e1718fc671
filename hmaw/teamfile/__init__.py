"""Team files: versioned JSON that holds no code and no key. docs/team-files.md describes the format."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import dspy
import pydantic

from hmaw._util.files import check_writable, read_bytes, write_atomically
from hmaw.errors import InputError
from hmaw.models import factory
from hmaw.programs.program import Program, as_team, unwrapped
from hmaw.signatures import Signature, as_signature
from hmaw.team import Team
from hmaw.teamfile import code_edits, layout
from hmaw.teamfile.download import local_file
from hmaw.teamfile.reader import Reader
from hmaw.teamfile.resolver import Resolver
from hmaw.teamfile.schema import FORMAT, VERSION, TeamFile
from hmaw.teamfile.undoing import undo
from hmaw.teamfile.writer import Writer

__all__ = ["load", "save", "undo"]

SIZE_LIMIT = 256 << 20


def save(team: Team | dspy.Module, path: str | os.PathLike[str]) -> None:
    """Write `team`, or any other DSPy program, to a JSON file. An existing file is replaced whole, or not at all."""
    check_destination(path)
    write_atomically(Path(path).expanduser(), dumps(team))


def check_destination(path: str | os.PathLike[str]) -> None:
    check_writable(Path(path).expanduser())
    if is_yaml(path):
        raise InputError(
            f"Cannot write {path}: a saved team is JSON, and YAML is yours to write. End the name in .json."
        )


def dumps(team: Team | dspy.Module) -> str:
    """Return the text of `team`'s file, after checking that it loads."""
    team = as_team(team)
    writer = Writer()
    document = writer.document(team)
    reader = Reader(writer.resolver)
    try:
        reader.as_filed(TeamFile.model_validate(layout.gathered(json.loads(_text_of(document)))))
    except InputError as error:
        raise InputError(f"This team cannot be saved, because its file would not load: {error}") from error
    document.code = (
        code_edits.as_built(team) if isinstance(team, Program) else code_edits.hashes_of(reader.built)
    ) or None
    return _text_of(document)


def _text_of(document: TeamFile) -> str:
    text = layout.laid_out(document.model_dump(exclude_none=True))
    if len(text.encode()) > SIZE_LIMIT:
        raise InputError(
            f"This team's file would be over the limit of {SIZE_LIMIT >> 20} MB. Use fewer demonstrations."
        )
    return text


def load(
    path: str | os.PathLike[str],
    *,
    classes: Iterable[type] = (),
    tools: Iterable[Callable[..., Any]] = (),
    modules: Iterable[ModuleType] = (),
    model: str | dspy.BaseLM | None = None,
    models: Mapping[str, str | dspy.BaseLM] | None = None,
    api_base: str | None = None,
    program: dspy.Module | None = None,
) -> Team | Any:
    """Read a team file, and return the team or the plain DSPy program in it. Nothing that it names is imported or run.

    Args:
        path: A file that `save` wrote, or one of your own whose name ends in .yaml or .yml, or an MLflow address:
            "runs:/ID", "runs:/ID/seed.json", "models:/NAME/1" or "models:/NAME@ALIAS".
        classes: Your own classes that the file names: teams, DSPy programs, Pydantic models and enums.
        tools: The tools that it names, and any other function, such as a vote's `equivalent`.
        modules: Modules of yours, in which to find those classes and tools.
        model: The model, or its name, for every agent that has none of its own.
        models: Models to use in place of those that the file names, by name.
        api_base: A server that you trust with your key. Any other server that the file names is sent no key, unless
            it is on this machine.
        program: An instance that you have built, where a DSPy program's class needs arguments. It is left unchanged.
    """
    resolver = Resolver(classes, tools, models, api_base, modules, program)
    return unwrapped(load_team(path, resolver, model, api_base))


def load_team(
    path: str | os.PathLike[str], resolver: Resolver, model: str | dspy.BaseLM | None, api_base: str | None
) -> Team:
    """Do as `load` does, but leave a plain DSPy program inside its `Program`."""
    with local_file(path) as file:
        team = _read(file, resolver)
    if model is not None:
        team.default_model = factory.lm_on(model, api_base) if isinstance(model, str) else factory.as_lm(model)
        for agent in team.agents.values():
            agent.model = agent.own_model or team.default_model
    return team


def text_at(source: str) -> str | None:
    """Return a saved team's exact text, or None if `source` is not a JSON file in UTF-8."""
    with local_file(source) as path, suppress(UnicodeError):
        if path.is_file() and not is_yaml(path):
            return read_bytes(path, SIZE_LIMIT).decode()
    return None


def _read(path: Path, resolver: Resolver) -> Team:
    if is_yaml(path):
        return from_yaml(path, resolver, as_signature("question -> answer"))
    document = _parse(path)
    try:
        return Reader(resolver).team(document)
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from error
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError, dspy.LMError) as error:
        raise _damaged(path, str(error).partition("\n")[0]) from error


def is_yaml(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".yaml", ".yml")


def from_yaml(path: Path, resolver: Resolver, signature: Signature) -> Team:
    """Build the team in a YAML file. `signature` is used if the file gives none."""
    from hmaw.teamfile import yaml_nodes, yaml_reader

    return yaml_reader.YamlTeamReader(resolver).team(yaml_nodes.read(path), signature)


def _parse(path: Path) -> TeamFile:
    content = read_bytes(path, SIZE_LIMIT)
    if not content.strip():
        raise _damaged(path, "it is empty")
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not valid JSON ({error})") from error
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise InputError(f"{path} is not a team file. Use one written by hmaw.save or by hmaw optimize.")
    if isinstance(version := data.get("version"), int) and version > VERSION:
        raise InputError(f"{path} is a newer team file (version {version}; this hmaw reads {VERSION}). Upgrade hmaw.")
    try:
        return TeamFile.model_validate(layout.gathered(data))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise _damaged(path, f"at {'.'.join(map(str, problem['loc']))}, {problem['msg'].lower()}") from error


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"The team file {path} is damaged: {cause}. Restore it, or save the team again.")
