"""A team from the records of its file."""

from typing import Any

from hmaw.agent import STRATEGIES, TOOL_STEPS, Agent
from hmaw.errors import InputError
from hmaw.members.provenance import Addition, JudgeCheck, OpenTest, Origin, Pair, Provenance, Rated
from hmaw.programs.predictors import agents_within
from hmaw.programs.program import Program, unwrapped
from hmaw.prompting import notes
from hmaw.prompting.pool import Pool
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import Signature
from hmaw.team import Headcount, Team
from hmaw.teamfile import code_edits
from hmaw.teamfile.fields import read_demos, read_signature
from hmaw.teamfile.models import read_settings
from hmaw.teamfile.programs import STOCK, read_predictors, read_program
from hmaw.teamfile.resolver import Resolver, teams_without_signature
from hmaw.teamfile.schema import (
    AgentRecord,
    ModelRecord,
    ProgramRecord,
    RowsRecord,
    SignatureRecord,
    TeamFile,
    TeamRecord,
)
from hmaw.teams import KINDS


class Reader:
    """Builds a team from built-in classes and from the caller's `resolver`, and from nothing else.

    Attributes:
        built: The values that the user's own classes set in the latest team, before the file's values replaced them.
    """

    def __init__(self, resolver: Resolver) -> None:
        self._class, self._function, self._model = resolver.kind, resolver.function, resolver.model
        self._program, self._is_supplied = resolver.program, resolver.is_supplied
        self.built: code_edits.Values = {}
        self._headcount = Headcount()

    def team(self, document: TeamFile) -> Team:
        """Build the team, with any edits that its code has had since."""
        team = self.as_filed(document)
        code_edits.keep_edits(unwrapped(team), self.built, document.code or {}, self._is_supplied(document.team.kind))
        return team

    def as_filed(self, document: TeamFile) -> Team:
        """Build the team exactly as the file has it."""
        team = self._wrapped(document.team, document.program) if document.program else self._structure(document.team)
        subject = unwrapped(team)
        self.built = code_edits.values_of(subject)
        if document.program:
            read_program(subject, document.program)
        agents = agents_within(subject)
        if agents.keys() != document.agents.keys():
            raise InputError(
                f"Its agents are {', '.join(document.agents) or 'missing'}, "
                f"but {type(subject).__name__} builds {', '.join(agents)} from its arguments."
            )
        for name, record in document.agents.items():
            self._restore(agents[name], record)
            if record.shares:
                agents[name].predict = agents[record.shares].predict
        read_predictors(subject, document.predictors or {}, self._model)
        if document.rows or document.origin or document.additions:
            subject.provenance = _provenance(document, document.rows or RowsRecord(learned="", tested=""))
            team.provenance = subject.provenance
        return team

    def _wrapped(self, structure: TeamRecord, record: ProgramRecord) -> Program:
        if structure.kind in STOCK:
            signature, *others = self._argument(structure.arguments)
            if not isinstance(signature, type):  # DSPy would parse a text, and import the modules that it names.
                raise ValueError("its signature is not a record")
            program = STOCK[structure.kind](signature, *others)
        else:
            program = self._program(structure.kind)
        if structure.default_model:
            program.default_model = self._model(structure.default_model)
        return Program(program, read_signature(record.signature, self._class))

    def _structure(self, record: TeamRecord) -> Team:
        kind = KINDS.get(record.kind) or self._class(record.kind)
        if not issubclass(kind, Team):
            raise InputError(f"{record.kind} is not a team.")
        # A signature given as text would be parsed by DSPy, which imports the modules that it names.
        given = [*record.arguments[:1], record.options.get("signature")]
        has_arrow = any(isinstance(value, str) and "->" in value for value in given)
        if has_arrow and kind not in teams_without_signature().values():
            raise ValueError("its signature is not a record")
        team = kind(*self._argument(record.arguments), **self._argument({"dict": record.options}))
        self._headcount.add(team)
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
            tools=[self._function(name) for name in record.tools or ()],
            tool_descriptions=record.tool_descriptions,
            tool_steps=record.tool_steps or TOOL_STEPS,
            task_tools=agent.task_tools if record.task_tools is None else record.task_tools,
            template=bool(record.template),
            frozen=record.frozen,
            **read_settings(record.settings),
        )
        agent.task = record.task
        agent.notes = notes.Notes(record.notes or (), limit=record.note_limit or notes.LIMIT)
        if record.pool:
            agent.pool = Pool(vars(record.pool)).showing(record.pool.count, record.pool.shortlist)
        agent.demos = read_demos(record.demos, agent.demo_fields)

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
            case "protocol":
                return Protocol(content["name"], **content["fields"])
            case "function":
                return self._function(content)
            case "class":
                return self._class(content)
        raise ValueError(f"no argument has the form {form!r}")

    def _signature(self, content: Any) -> Signature:
        return read_signature(SignatureRecord.model_validate(content), self._class)


def _provenance(document: TeamFile, record: RowsRecord) -> Provenance:
    test = None
    if saved := record.open_test:
        test = OpenTest(
            saved.subject, saved.significance, saved.margin, saved.looks, tuple(map(Pair._make, saved.pairs))
        )
    learned, tested = _by_run(record.learned), _by_run(record.tested)
    return Provenance(
        learned=frozenset[str]().union(*learned),
        tested=frozenset[str]().union(*tested),
        open_test=test,
        check=JudgeCheck(record.check.subject, tuple(map(Rated._make, record.check.rated))) if record.check else None,
        lessons=frozenset((record.lessons or "").split()),
        additions=tuple(
            Addition(agent, each.kind, each.start, tuple(each.added.split()), tuple(each.removed or ()))
            for agent, additions in (document.additions or {}).items()
            for each in additions
        ),
        deleted=frozenset((record.deleted or "").split()),
        origin=Origin(**vars(document.origin)) if document.origin else None,
        learned_before=learned,
        tested_before=tested,
    )


def _by_run(lines: str | list[str]) -> tuple[frozenset[str], ...]:
    return tuple(frozenset(line.split()) for line in ([lines] if isinstance(lines, str) else reversed(lines)))
