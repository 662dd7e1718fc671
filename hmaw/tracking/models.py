"""A team as an MLflow model. It is a team file and a few lines of code, because a pickle would hold the key."""

import ast
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, redirect_stderr
from importlib import metadata
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from hmaw import teamfile
from hmaw.errors import InputError
from hmaw.signatures import choices_of, is_required
from hmaw.team import Team
from hmaw.teamfile.writer import Writer
from hmaw.tracking import store
from hmaw.tracking.download import TEAM_FILE

_CODE = """import mlflow

from hmaw.tracking.pyfunc import TeamModel

mlflow.models.set_model(TeamModel())
"""
_COLUMNS = {str: "string", int: "long", float: "double", bool: "boolean"}


def log_model(
    team: Team, register: str | None = None, *, run_id: str | None = None, requirements: Sequence[str] | None = None
) -> str:
    """Log `team` with its signature and requirements, and return the model's address. No model is called.

    The modules that define its own classes and tools go with it. Keys stay behind: it reads them from the environment.

    Args:
        register: A name in the model registry, under which it becomes the next version.
        run_id: The run to log to. The default is the active run, else the team's optimisation, else a new run.
        requirements: For pip. The default is the installed versions of hmaw, DSPy, MLflow and those modules' packages.
    """
    import mlflow

    if register is not None:
        store.check_name(register)
    text, (supplied, server) = teamfile.dumps(team), needs_of(team)
    with store.asking("log the model"), tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="mlflow")
        folder, (client, experiment) = Path(scratch), store.open_experiment()
        (folder / TEAM_FILE).write_text(text, encoding="utf-8")
        (folder / "hmaw_model.py").write_text(_CODE)
        code, packages = _gather(supplied, folder / "code")
        if mlflow.active_run() and not run_id:
            run: Any = nullcontext()
        else:
            run_id = run_id or getattr(team.report, "run_id", None)
            experiment = client.get_run(run_id).info.experiment_id if run_id else experiment
            run = mlflow.start_run(run_id, experiment, None if run_id else "log_model", bool(mlflow.active_run()))
        with run, redirect_stderr(StringIO()):  # The registry prints what it did.
            logged = mlflow.pyfunc.log_model(
                name="team",
                python_model=str(folder / "hmaw_model.py"),
                artifacts={"team": str(folder / TEAM_FILE)},
                code_paths=code or None,
                model_config={"model": "", "api_base": server, "concurrency": 8, "supplied": supplied},
                signature=mlflow.models.ModelSignature(
                    _schema(team.signature.input_fields), _schema(team.signature.output_fields)
                ),
                pip_requirements=list(requirements or (f"{name}=={metadata.version(name)}" for name in packages)),
                registered_model_name=register,
            )
    return f"models:/{register}/{logged.registered_model_version}" if register else logged.model_uri


def needs_of(team: Team) -> tuple[list[str], str]:
    """Its own classes and tools as "module:name", and its default model's server. Refuses what could not be loaded."""
    writer = Writer()
    document = writer.document(team)
    default = document.team.default_model
    if any(
        (agent.model or default) is None or (agent.model and agent.model.api == "custom")
        for agent in document.agents.values()
    ):
        raise InputError("An MLflow model must be able to name its models. Use hmaw.lm or dspy.LM for each.")
    supplied = []
    for thing in (*writer.classes.values(), *writer.functions.values()):
        plain = getattr(thing, "func", thing)
        module, name = getattr(plain, "__module__", ""), getattr(plain, "__name__", repr(plain))
        if module == "__main__" or getattr(sys.modules.get(module), name, None) not in (thing, plain):
            raise InputError(f"Another process could not import {name}. Define it at the top level of a module.")
        supplied.append(f"{module}:{name}")
    return supplied, (default and default.api_base) or ""


def _gather(supplied: Iterable[str], folder: Path) -> tuple[list[str], list[str]]:
    """Copy the user's own modules, and those that they import, to `folder`. Return them, and what to install."""
    packages, seen = ["hmaw", "dspy", "mlflow"], {"hmaw", "__main__", *sys.stdlib_module_names}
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


def _schema(fields: Mapping[str, FieldInfo]) -> Any:
    """MLflow has no name for most types. The model checks those itself."""
    from mlflow.types.schema import AnyType, ColSpec, Schema

    def column(field: FieldInfo) -> Any:
        kinds: set[Any] = {type(choice) for choice in choices_of(field)} or {field.annotation}
        return _COLUMNS.get(kinds.pop(), AnyType()) if len(kinds) == 1 else AnyType()

    return Schema([ColSpec(column(field), name, is_required(field)) for name, field in fields.items()])
