"""A study from its YAML file."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from hmaw.cli.builders.data import Data, names_benchmark
from hmaw.cli.builders.imports import import_module, with_types
from hmaw.cli.builders.metrics import Metrics, with_judge
from hmaw.cli.builders.models import Models
from hmaw.cli.builders.optimizers import optimizer_named
from hmaw.cli.builders.teams import Teams, factory_named, own_team
from hmaw.errors import InputError, check_choice
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.benchmarks import NAMES
from hmaw.evals.studies.grid import Maker
from hmaw.evals.studies.study import Study
from hmaw.signatures import Signature, as_signature
from hmaw.team import Team
from hmaw.teamfile import yaml_nodes
from hmaw.teamfile.resolver import Resolver
from hmaw.teamfile.yaml_nodes import Node
from hmaw.teamfile.yaml_reader import YamlTeamReader, placed
from hmaw.teams import kind_named
from hmaw.teams.factory import Factory

SHIPPED = Path(str(files("hmaw.evals.studies") / "files"))
_PLAIN = ("protocols", "sizes", "seeds", "options", "test_rows", "train_rows", "keep_identifiers")
_FOR_MODELS = ("temperature", "max_tokens", "no_cache", "no_thinking")
_KEYS = ("title", "benchmarks", "teams", "optimizers", "models", "baseline", *_PLAIN, *_FOR_MODELS)
_OWN_DATA = ("input", "label", "group", "part", "encoding", "task", "signature", "metric", "rubric")


class StudyFile:
    """Reads a study's file. `others` maps "reflection" and "judge" to the model name and address given for each."""

    def __init__(
        self,
        source: str,
        is_small: bool,
        models: Models,
        others: Mapping[str, tuple[str | None, str | None]],
        data: Path | None,
        modules: list[str],
    ) -> None:
        self._root = yaml_nodes.read(_path_of(source))
        self._entries = self._root.entries([*_KEYS, "small"])
        small = self._entries.pop("small", None)
        if is_small and not small:
            raise InputError(f"{source} has no small form. Leave --small out.")
        self._entries |= small.entries(_KEYS) if is_small and small else {}
        if missing := [key for key in ("benchmarks", "teams") if key not in self._entries]:
            raise self._root.mistake(f"a study needs {missing[0]}.")
        unset = [key for key in _FOR_MODELS if key in self._entries and _is_unset(getattr(models, key))]
        self._models = replace(models, **{key: self._entries[key].data() for key in unset})
        self._others, self._data, self._modules = others, data and data.expanduser(), modules
        if self._data and not self._data.is_dir():
            raise InputError(f"--data must be a folder, with a folder for each benchmark; got {self._data}.")

    def study(self, only: list[str] | None) -> Study:
        entries = self._entries
        settings: dict[str, Any] = {key: entries[key].data() for key in _PLAIN if key in entries}
        settings |= {key: entries[key].text() for key in ("title", "baseline") if key in entries}
        for key, read in (("benchmarks", self._benchmark), ("teams", self._team), ("optimizers", self._optimizer)):
            settings[key] = _labelled(entries[key], read) if key in entries else {}
        for name in only or ():
            check_choice("--benchmark", name, settings["benchmarks"])
        settings["benchmarks"] = {key: each for key, each in settings["benchmarks"].items() if key in (only or [key])}
        names = [item.text() for item in entries["models"].items()] if "models" in entries else [None]
        names = [name.strip() for name in self._models.name.split(",")] if self._models.name else names
        with placed(self._root, entries):
            return Study(models=[replace(self._models, name=name).default(None) for name in names], **settings)

    def _benchmark(self, label: str, value: Node) -> Callable[[], Benchmark]:
        """Read a benchmark: a name, module:attribute, a published one with options, or a data file with its columns."""
        given = {key: entry.data() for key, entry in value.entries().items()} if not value.is_text else {}
        name = given.pop("kind", label if given else value.text() or label)
        path = self._root.path.parent / Path(str(given.pop("data"))).expanduser() if "data" in given else None
        if name in NAMES:
            path = path or (self._data / name if self._data and (self._data / name).exists() else None)
            return partial(
                self._read, Data(name, path, [f"{key}={each}" for key, each in given.items()]), Metrics(), {}
            )
        if value.is_text and names_benchmark(name):
            return partial(self._read, Data(name), Metrics(), {})
        if path is None and name != "sample" and not (path := self._root.path.parent / name).is_file():
            raise InputError(f"{name!r} is neither a benchmark nor a file. {yaml_nodes.suggestion(name, NAMES)}")
        if not value.is_text:
            value.entries(["kind", "data", *_OWN_DATA])
        columns = [given["input"]] if isinstance(given.get("input"), str) else given.get("input")
        data = Data(
            str(path or name), inputs=columns, **{key: given.get(key) for key in ("label", "group", "part", "encoding")}
        )
        wording = {key: given.get(key) for key in ("task", "signature")}
        if isinstance(wording["signature"], str):
            wording["signature"] = with_types(wording["signature"], self._modules)
        return partial(self._read, data, Metrics(given.get("metric"), given.get("rubric")), wording)

    def _read(self, data: Data, metrics: Metrics, wording: dict[str, Any]) -> Benchmark:
        named = self._others["judge"]
        options = self._models.judge_options(*named) if any(named) else None
        return with_judge(data.read(metrics, **wording), options)

    def _team(self, label: str, value: Node) -> Maker:
        """Read a team: a name, a team file, module:attribute, or the keys of a YAML team file."""
        if value.is_text and kind_named(value.text() or label):
            return Maker.of(value.text() or label)
        named = value if value.is_text else value.entries().get("kind")
        if named and not kind_named(named.text()) and (factory := factory_named(named.text())):
            return self._own_team(named.text(), factory, value)
        if value.is_text:
            beside = self._root.path.parent / value.text()
            teams = Teams(models=self._models, modules=self._modules)
            opened = teams.open([str(beside) if beside.is_file() else value.text()])[0]
            return Maker(lambda signature: self._equipped(teams.without_model(opened, signature)))
        resolver = Resolver(api_base=self._models.api_base, modules=[import_module(name) for name in self._modules])
        entries = value.entries()

        def make(signature: Signature | str, **options: Any) -> Team:
            return self._equipped(YamlTeamReader(resolver).team(value, as_signature(signature), more=options))

        return Maker(make, Factory(type(make("question -> answer"))), frozenset(entries))

    def _own_team(self, source: str, factory: Factory, value: Node) -> Maker:
        """The user's class or function, with any of its options beside its `kind`."""
        entries = {} if value.is_text else value.entries(["kind", *factory.options])
        given = {key: entry.data() for key, entry in entries.items() if key != "kind"}

        def make(signature: Signature, **options: Any) -> Team:
            return self._equipped(own_team(source, signature, given | options))

        return Maker(make, factory, frozenset([*given, *factory.pinned]))

    def _equipped(self, team: Team) -> Team:
        self._models.equip(self._models.move(team))
        return team

    def _optimizer(self, label: str, value: Node) -> Any:
        given = {} if value.is_text else value.data()
        name = value.text() or label if value.is_text else given.pop("kind", label)
        if name == "none":
            return None
        kind = optimizer_named(name)
        allowed = set(kind.__dataclass_fields__) - {"metric", "reflection_model", "checkpoint", "seed", "proposer"}
        if not value.is_text:
            value.entries(["kind", *sorted(allowed)])
        reflector = self._models.reflector(*self._others["reflection"])
        settings: dict[str, Any] = {"progress": False} | given
        if isinstance(names := given.get("models"), list):
            settings["models"] = [replace(self._models, name=str(each)).default(None) for each in names]
        return kind(**settings, reflection_model=reflector)


def _is_unset(flag: object) -> bool:
    return flag is None or flag is False  # A temperature of 0 is set.


def _path_of(source: str) -> Path:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    if source in shipped or (path := Path(source).expanduser()).exists():
        return shipped.get(source) or path
    raise InputError(f"{source!r} is neither a study nor a file. {yaml_nodes.suggestion(source, shipped)}")


def _labelled(value: Node, read: Callable[[str, Node], Any]) -> dict[str, Any]:
    """Read a list of names, or a mapping from labels to a name or to settings."""
    entries = {item.text(): item for item in value.items()} if value.is_list else value.entries()
    found = {}
    for label, entry in entries.items():
        with placed(entry):
            found[label] = read(label, entry)
    return found
