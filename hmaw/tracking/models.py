"""Log a team as an MLflow model: its team file and a few lines of code. A pickle would hold the API key."""

import ast
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr
from importlib import metadata
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from typing import Any

import dspy
from pydantic.fields import FieldInfo

from hmaw import teamfile
from hmaw._util import mlflow_store
from hmaw.chat.conversation import conversation_input
from hmaw.errors import InputError
from hmaw.programs.program import as_team, needs_no_arguments
from hmaw.signatures import choices_of, is_required
from hmaw.team import Team
from hmaw.teamfile.download import TEAM_FILE
from hmaw.teamfile.writer import Writer
from hmaw.tracking.wheel import write_wheel

_CODE = """import mlflow

from hmaw.tracking.pyfunc import TeamModel

mlflow.models.set_model(TeamModel())
"""
_COLUMNS = {str: "string", int: "long", float: "double", bool: "boolean"}
_CHAT_OPTIONS = (
    *("temperature", "top_p", "frequency_penalty", "presence_penalty", "seed", "max_tokens", "stop", "n", "stream"),
    *("tools", "tool_choice", "metadata", "custom_inputs"),
)


def log_model(
    team: Team | dspy.Module,
    register: str | None = None,
    *,
    run_id: str | None = None,
    requirements: Sequence[str] | None = None,
) -> str:
    """Log a team or a DSPy program with its signature and requirements, and return the model's address.

    The modules that define its own classes and tools go with it. Keys stay behind: it reads them from the environment.

    Args:
        register: A name in the model registry, under which it becomes the next version.
        run_id: The run to log to. The default is the active run, else the team's optimisation, else a new run.
        requirements: For pip. The default is a wheel of this hmaw, which is logged too, and the installed versions of
            DSPy, MLflow and those modules' packages.
    """
    import mlflow

    if register is not None:
        mlflow_store.check_name(register)
    team = as_team(team)
    text = teamfile.dumps(team)
    needs = needs_of(team)
    with mlflow_store.asking("log the model"), tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="mlflow")
        folder, (client, experiment) = Path(scratch), mlflow_store.open_experiment()
        (folder / TEAM_FILE).write_text(text, encoding="utf-8")
        (folder / "hmaw_model.py").write_text(_CODE)
        code, packages = _gather(needs["supplied"], folder / "code")
        artifacts = {"team": str(folder / TEAM_FILE)}
        if not requirements:
            wheel = write_wheel(folder)
            artifacts["hmaw"] = str(wheel)
            requirements = [f"artifacts/{wheel.name}", *(f"{name}=={metadata.version(name)}" for name in packages)]
        if not mlflow.active_run():
            run_id = run_id or getattr(team.report, "run_id", None)
        with _within_run(client, experiment, run_id), redirect_stderr(StringIO()):  # The registry prints what it did.
            logged = mlflow.pyfunc.log_model(
                name="team",
                python_model=str(folder / "hmaw_model.py"),
                artifacts=artifacts,
                code_paths=code or None,
                model_config={"model": "", "concurrency": 8, "chats": _can_chat(team), **needs},
                signature=mlflow.models.ModelSignature(_input_schema(team), _schema(team.signature.output_fields)),
                pip_requirements=list(requirements),
                registered_model_name=register,
            )
    return f"models:/{register}/{logged.registered_model_version}" if register else logged.model_uri


@contextmanager
def _within_run(client: Any, experiment: str, run_id: str | None) -> Iterator[None]:
    """Activate `run_id`, else keep the active run, else start one. An existing run keeps its status and end time."""
    import mlflow

    if run_id is None:
        with nullcontext() if mlflow.active_run() else mlflow.start_run(None, experiment, "log_model"):
            yield
        return
    before = client.get_run(run_id).info
    try:
        with mlflow.start_run(run_id, before.experiment_id, nested=bool(mlflow.active_run())):
            yield
    finally:
        client.set_terminated(run_id, before.status, before.end_time)


def needs_of(team: Team) -> dict[str, Any]:
    """Return what another process needs to load the team, or raise if it could not.

    That is the user's classes, tools and program instance, each as "module:name", and the default model's server.
    """
    writer = Writer()
    document = writer.document(team)
    default = document.team.default_model
    records: list[Any] = [*document.agents.values(), *(document.predictors or {}).values()]
    if any((agent.model or default) is None or (agent.model and agent.model.api == "custom") for agent in records):
        raise InputError("An MLflow model must be able to name its models. Use hmaw.lm or dspy.LM for each.")
    if any(model and model.withheld for model in (default, *(agent.model for agent in records))):
        raise InputError("An MLflow model cannot hold an extra_body that has text, which may be a secret. Remove it.")
    supplied = []
    for thing in (*writer.classes.values(), *writer.functions.values()):
        plain = getattr(thing, "func", thing)
        module, name = getattr(plain, "__module__", ""), getattr(plain, "__name__", repr(plain))
        if module == "__main__" or getattr(sys.modules.get(module), name, None) not in (thing, plain):
            raise InputError(f"Another process could not import {name}. Define it at the top level of a module.")
        supplied.append(f"{module}:{name}")
    program = "" if writer.program is None or needs_no_arguments(type(writer.program)) else _built(type(writer.program))
    return {"supplied": supplied, "program": program, "api_base": (default and default.api_base) or ""}


def _built(kind: type) -> str:
    """Find an instance of `kind` at the top level of its module, and return it as "module:name"."""
    for name, thing in vars(sys.modules[kind.__module__]).items():
        if type(thing) is kind:
            return f"{kind.__module__}:{name}"
    raise InputError(f"Another process could not build {kind.__name__}. Build one at the top level of its module.")


def _gather(supplied: Iterable[str], folder: Path) -> tuple[list[str], list[str]]:
    """Copy the user's own modules, and those that they import, to `folder`. Return them, and what to install."""
    packages, seen = ["dspy", "mlflow"], {"hmaw", "__main__", *sys.stdlib_module_names}
    waiting, owners = (
        [name.partition(":")[0] for name in supplied],
        metadata.packages_distributions() if supplied else {},
    )
    for top in (name.partition(".")[0] for name in waiting):
        if top in seen or (spec := find_spec(top)) is None:
            continue
        seen.add(top)
        source = Path(next(iter(spec.submodule_search_locations or ()), None) or spec.origin or "")
        if {"site-packages", "dist-packages"} & set(source.parts):
            packages += owners.get(top, [])
            continue
        for file in source.rglob("*.py") if source.is_dir() else [source]:
            (target := folder / file.relative_to(source.parent)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
            waiting += _imported_by(file)
    return sorted(map(str, folder.glob("*"))), list(dict.fromkeys(packages))


def _imported_by(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def _can_chat(team: Team) -> bool:
    """Whether the model can take chats: the team has no input named `messages`, other than a conversation."""
    return "messages" not in team.signature.input_fields or conversation_input(team.signature) == "messages"


def _input_schema(team: Team) -> Any:
    """Describe the team's inputs and a chat's. Either set will do, so all are optional, and the model checks."""
    from mlflow.types.schema import AnyType, Array, ColSpec, Schema

    own = _schema(team.signature.input_fields)
    if not _can_chat(team):
        return own
    kinds = {column.name: column.type for column in own.inputs} | {"messages": Array(AnyType())}
    kinds |= {name: AnyType() for name in _CHAT_OPTIONS if name not in kinds}
    return Schema([ColSpec(kind, name, required=False) for name, kind in kinds.items()])


def _schema(fields: Mapping[str, FieldInfo]) -> Any:
    """Describe fields to MLflow. A type that it has no name for becomes `AnyType`, which the model checks itself."""
    from mlflow.types.schema import AnyType, ColSpec, Schema

    def column(field: FieldInfo) -> Any:
        kinds: set[Any] = {type(choice) for choice in choices_of(field)} or {field.annotation}
        return _COLUMNS.get(kinds.pop(), AnyType()) if len(kinds) == 1 else AnyType()

    return Schema([ColSpec(column(field), name, is_required(field)) for name, field in fields.items()])
