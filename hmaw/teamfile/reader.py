"""A team from the records of its file."""

from collections.abc import Iterable, Mapping
from typing import Any

import dspy

from hmaw.agent import STRATEGIES, Agent
from hmaw.errors import InputError
from hmaw.signatures import Signature
from hmaw.team import Team
from hmaw.teamfile.fields import read_signature, read_value
from hmaw.teamfile.models import read_model, read_settings
from hmaw.teamfile.schema import AgentRecord, ModelRecord, SignatureRecord, TeamFile, TeamRecord
from hmaw.teams import KINDS


class Reader:
    """Builds a team from built-in classes and from those that the caller supplies, and from no others."""

    def __init__(self, classes: Iterable[type], models: Mapping[str, dspy.BaseLM], api_base: str | None = None) -> None:
        self._classes = {kind.__name__: kind for kind in classes}
        self._models, self._api_base = models, api_base

    def team(self, document: TeamFile) -> Team:
        team = self._structure(document.team)
        agents = team.agents
        if agents.keys() != document.agents.keys():
            raise InputError(
                f"Its agents are {', '.join(document.agents) or 'missing'}, "
                f"but {type(team).__name__} builds {', '.join(agents)} from its arguments."
            )
        for name, record in document.agents.items():
            self._restore(agents[name], record)
        return team

    def _structure(self, record: TeamRecord) -> Team:
        kind = KINDS.get(record.kind) or self._class(record.kind)
        if not issubclass(kind, Team):
            raise InputError(f"{record.kind} is not a team.")
        # A signature given as text would be parsed by DSPy, which imports the modules that it names.
        given = [*record.arguments[:1], record.options.get("signature")]
        if any(isinstance(value, str) and "->" in value for value in given):
            raise ValueError("its signature is not a record")
        team = kind(*self._argument(record.arguments), **self._argument({"dict": record.options}))
        team.default_model = self._model(record.default_model) if record.default_model else None
        return team

    def _restore(self, agent: Agent, record: AgentRecord) -> None:
        """Rebuild `agent` in place, because its team holds it."""
        Agent.__init__(
            agent,
            read_signature(record.signature, self._class),
            name=agent.name,
            instructions=record.instructions,
            role=record.role,
            model=self._model(record.model) if record.model else None,
            strategy=STRATEGIES[record.strategy],
            frozen=record.frozen,
            **read_settings(record.settings),
        )
        agent.task = record.task
        fields = agent.predict.signature.fields
        agent.demos = [
            dspy.Example({name: read_value(value, fields[name]) for name, value in demo.items()})
            for demo in record.demos
        ]

    def _argument(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._argument(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((form, content),) = value.items()
        match form:
            case "dict":
                return {key: self._argument(item) for key, item in content.items()}
            case "signature":
                return self._signature(content)
            case "team":
                return self._structure(TeamRecord.model_validate(content))
            case "agent":
                return Agent(self._signature(content["signature"]), name=content["name"])
            case "model":
                return self._model(ModelRecord.model_validate(content))
            case "strategy":
                return STRATEGIES[content]
            case "class":
                return self._class(content)
        raise ValueError(f"no argument has the form {form!r}")

    def _signature(self, content: Any) -> Signature:
        return read_signature(SignatureRecord.model_validate(content), self._class)

    def _model(self, record: ModelRecord) -> dspy.BaseLM:
        return self._models.get(record.name) or read_model(record, self._api_base)

    def _class(self, name: str) -> type:
        if name not in self._classes:
            raise InputError(f"It needs your class {name}. Load it in Python: hmaw.load(path, classes=[{name}]).")
        return self._classes[name]
