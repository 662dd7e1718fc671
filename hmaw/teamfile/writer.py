"""A team as the records of its file."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import dspy

from hmaw._util.text import to_json
from hmaw.agent import STRATEGIES, Agent
from hmaw.errors import InputError
from hmaw.members.provenance import Provenance, provenance_of
from hmaw.programs.predictors import agents_within, is_replayable
from hmaw.programs.program import Program, unwrapped
from hmaw.prompting import notes
from hmaw.prompting.protocols import Protocol
from hmaw.team import Recipe, Team, prompt_owners
from hmaw.teamfile.fields import write_demos, write_signature
from hmaw.teamfile.models import may_be_secret, write_model, write_settings
from hmaw.teamfile.programs import STOCK, stock_arguments, write_predictors, write_program
from hmaw.teamfile.resolver import Resolver, name_of
from hmaw.teamfile.schema import (
    FORMAT,
    VERSION,
    AdditionRecord,
    AgentRecord,
    JudgeCheckRecord,
    ModelRecord,
    OpenTestRecord,
    OriginRecord,
    PoolRecord,
    RowsRecord,
    TeamFile,
    TeamRecord,
)
from hmaw.teams import KINDS
from hmaw.tools.lending import as_tools

_STRATEGY_NAMES = {strategy: name for name, strategy in STRATEGIES.items()}


class Writer:
    """Describes one team as records, and collects in `resolver` what a reader will need to be given."""

    def __init__(self) -> None:
        self.classes: dict[str, type] = {}
        self.functions: dict[str, Callable[..., Any]] = {}
        self.own_models: dict[str, dspy.BaseLM] = {}
        self.program: dspy.Module | None = None

    @property
    def resolver(self) -> Resolver:
        return Resolver(self.classes.values(), self.functions.values(), self.own_models, program=self.program)

    def document(self, team: Team) -> TeamFile:
        subject = unwrapped(team)
        agents = agents_within(subject)
        if not is_replayable(subject):
            raise InputError("A team of another framework has no team file. Keep its prompts, or its export().")
        if getattr(vars(subject).get("forward"), "__name__", "forward") != "forward":
            raise InputError(
                "This team's forward was replaced, as dspy.KNNFewShot does, and a team file holds no code. "
                "Save the team that it was made from, or use hmaw.Medprompt."
            )
        owners = prompt_owners(agents)
        tuned = {id(predictor) for predictor in team.predictors()}
        records = {name: self._agent(agent, id(agent.predict) not in tuned) for name, agent in agents.items()}
        for name, agent in agents.items():
            if (owner := owners[id(agent.predict)]) != name:
                records[name].shares, records[name].demos, records[name].pool = owner, [], None
        provenance = provenance_of(team if "provenance" in vars(team) else subject)
        is_program = isinstance(team, Program)
        return TeamFile(
            format=FORMAT,
            version=VERSION,
            origin=OriginRecord(**vars(provenance.origin)) if provenance.origin else None,
            team=self._team(team, dspy.settings.lm),
            agents=records,
            predictors=write_predictors(subject, self._model) or None,
            program=write_program(subject, write_signature(team.signature, self._class)) if is_program else None,
            additions=_additions(provenance) or None,
            rows=_rows(provenance),
        )

    def _team(self, team: Team, configured: dspy.BaseLM | None = None) -> TeamRecord:
        lm = team.default_model or configured
        default = self._model(lm) if isinstance(lm, dspy.BaseLM) else None
        kind, recipe = self._program_recipe(team.program) if isinstance(team, Program) else self._recipe(team)
        return TeamRecord(
            kind=kind,
            arguments=[self._argument(value) for value in recipe.values],
            options=self._options(recipe.options),
            default_model=default if default and default.api != "custom" else None,
        )

    def _recipe(self, team: Team) -> tuple[str, Recipe]:
        built_in = [kind for kind, team_class in KINDS.items() if team_class is type(team)]
        return built_in[0] if built_in else self._class(type(team)), team._recipe

    def _program_recipe(self, program: dspy.Module) -> tuple[str, Recipe]:
        if stock := [kind for kind, module_class in STOCK.items() if module_class is type(program)]:
            return stock[0], Recipe(tuple(stock_arguments(program)), {})
        self.program = program
        return self._class(type(program)), Recipe((), {})

    def _agent(self, agent: Agent, frozen: bool) -> AgentRecord:
        if type(agent) is not Agent:
            raise InputError(
                f"A team file cannot hold {type(agent).__name__}, a subclass of Agent. Use a team instead."
            )
        fields = agent.demo_fields
        return AgentRecord(
            instructions=agent.instructions,
            role=agent.role,
            task=agent.task,
            signature=write_signature(agent.signature, self._class),
            strategy=_STRATEGY_NAMES[agent.strategy],
            model=self._model(agent.own_model) if agent.own_model else None,
            settings=write_settings(agent.settings),
            frozen=frozen,
            demos=write_demos(agent.demos, fields),
            pool=PoolRecord(**agent.pool) if agent.pool else None,
            notes=list(agent.notes) or None,
            note_limit=None if agent.notes.limit == notes.LIMIT else agent.notes.limit,
            tools=[self._function(tool) for tool in as_tools(agent.tools)] or None,
            tool_descriptions=agent.tool_descriptions or None,
            tool_steps=agent.tool_steps,
            task_tools=agent.task_tools,
            template=agent.template or None,
        )

    def _options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        private = [key for key, value in options.items() if may_be_secret(key, value)]
        if private:
            warnings.warn(f"A team file does not keep {', '.join(private)}, which may hold a secret.", stacklevel=2)
        return {key: self._argument(value) for key, value in options.items() if key not in private}

    def _argument(self, value: Any) -> Any:
        """Encode an argument. Plain JSON stays as it is, and anything else becomes {its form: its content}."""
        if value is None or isinstance(value, bool | float | int | str):
            return value
        if isinstance(value, list | tuple | set | frozenset):
            return [self._argument(item) for item in value]
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {"dict": self._options(value)}
        if isinstance(value, Team):
            return {"team": self._team(value).model_dump(exclude_none=True)}
        if isinstance(value, Agent):
            signature = write_signature(value.signature, self._class).model_dump(exclude_none=True)
            return {"agent": {"name": value.name, "signature": signature}}
        if isinstance(value, dspy.BaseLM):
            return {"model": self._model(value).model_dump(exclude_none=True)}
        if isinstance(value, type) and issubclass(value, dspy.Signature):
            return {"signature": write_signature(value, self._class).model_dump(exclude_none=True)}
        if isinstance(value, type):
            return {"strategy": _STRATEGY_NAMES[value]} if value in _STRATEGY_NAMES else {"class": self._class(value)}
        if isinstance(value, Protocol):
            return {"protocol": {"name": value.name, "fields": to_json(value.fields)}}
        if callable(value):
            return {"function": self._function(value)}
        raise InputError(f"A team file cannot hold the argument {value!r}. Build the team from plain values.")

    def _model(self, lm: dspy.BaseLM) -> ModelRecord:
        self.own_models[lm.model] = lm
        return write_model(lm)

    def _function(self, function: Callable[..., Any]) -> str:
        name = name_of(function)
        if name == "<lambda>":
            raise InputError("A team file names each function, and a lambda has no name. Use a def.")
        known = self.functions.setdefault(name, function)
        if getattr(known, "func", known) != getattr(function, "func", function):
            raise InputError(f"This team uses two functions named {name}. Rename one.")
        return name

    def _class(self, kind: type) -> str:
        if self.classes.setdefault(kind.__name__, kind) is not kind:
            raise InputError(f"This team uses two classes named {kind.__name__}. Rename one.")
        return kind.__name__


def _rows(provenance: Provenance) -> RowsRecord | None:
    if provenance == Provenance():
        return None
    test = provenance.open_test
    return RowsRecord(
        learned=_by_run(provenance.learned, provenance.learned_before),
        tested=_by_run(provenance.tested, provenance.tested_before),
        open_test=OpenTestRecord(**vars(test)) if test else None,
        check=JudgeCheckRecord(**vars(provenance.check)) if provenance.check else None,
        lessons=" ".join(sorted(provenance.lessons)) or None,
        deleted=" ".join(sorted(provenance.deleted)) or None,
    )


def _by_run(hashes: frozenset[str], earlier: tuple[frozenset[str], ...]) -> list[str]:
    """Give each run's new rows a line, the latest first, so that a later run changes none of the lines."""
    lines = []
    for run in (*earlier, hashes):
        lines.append(" ".join(sorted(hashes & run)))
        hashes -= run
    return list(filter(None, reversed(lines)))


def _additions(provenance: Provenance) -> dict[str, list[AdditionRecord]]:
    records: dict[str, list[AdditionRecord]] = {}
    for agent, kind, start, added, removed in provenance.additions:
        record = {"kind": kind, "start": start, "added": " ".join(added), "removed": to_json(removed) or None}
        records.setdefault(agent, []).append(AdditionRecord.model_validate(record))
    return records
