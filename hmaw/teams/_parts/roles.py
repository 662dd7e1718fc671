"""Fill a team's roles, with the user's own members where there are any, and with default agents elsewhere."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import dspy
from pydantic.fields import FieldInfo

from hmaw._util.text import clip
from hmaw.agent import Agent
from hmaw.errors import InputError, check_count
from hmaw.members.member import Member, members_of
from hmaw.models.apis.settings import CONNECTION, SETTINGS
from hmaw.models.factory import as_lm
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import Signature, build, describe_outputs, instructions_of, unused_name
from hmaw.team import Team

Members: TypeAlias = Sequence[Member] | Mapping[str, Member | str]

MAX_SIZE, MAX_ROUNDS = 100, 100
_FOR_WORKERS_ONLY = ("instructions", "tools", "task_tools")
AGENT_OPTIONS = (
    "frozen",
    "model",
    "role",
    "strategy",
    "task",
    "template",
    "tool_steps",
    *_FOR_WORKERS_ONLY,
    *SETTINGS,
    *CONNECTION,
)


class Deliverable(dspy.Signature):
    """The {who} must produce: {outputs}"""


@dataclass(frozen=True)
class RoleSpec:
    """A place in a team.

    Attributes:
        job: Its docstring is the default instructions.
        message: The name of the output in which it writes to teammates, if it does.
        more: Outputs that steer the team, such as whom to hand over to.
        answers: Whether it writes the team's outputs.
        works: Whether it does the task itself, and so gets the tools.
    """

    name: str
    job: Signature
    role: str = ""
    message: str | None = None
    more: Mapping[str, FieldInfo] = field(default_factory=dict)
    answers: bool = True
    works: bool = True


class MemberBuilder:
    """Makes a team's members. It copies the user's own, and never changes them.

    Args:
        agents: The user's members. One that is named like a role takes it, and the others take the open roles.
        options: For every default agent, and for the user's agents where they have not said otherwise.
    """

    def __init__(
        self,
        signature: Signature,
        agents: Members | None,
        options: Mapping[str, Any],
        protocol: str | Protocol = "freeform",
    ) -> None:
        if strays := [key for key in options if key not in AGENT_OPTIONS]:
            raise InputError(f"{strays[0]} is not an option of this team. A provider's own setting goes in extra_body.")
        self.signature, self.options, self.protocol = signature, dict(options), Protocol.of(protocol)
        if "model" in options:
            self.options["model"] = as_lm(options["model"])
        self._given = by_name(signature, agents)
        self.known = set(signature.input_fields)  # What a member may take as an input.

    @property
    def names(self) -> list[str]:
        """The user's members that have no role yet."""
        return list(self._given)

    def open_roles(
        self, size: int | None, defaults: Sequence[str], fixed: Iterable[str] = (), others: int = 0
    ) -> list[str]:
        """Name the members for the open roles: the user's that take no `fixed` role, or else `defaults`.

        `others` is the number of further members that `size` counts.
        """
        names = [name for name in self._given if name not in fixed] or list(defaults)
        if size not in (None, len(names) + others):
            raise InputError(f"size is {size}, but agents makes a team of {len(names) + others}. Leave size out.")
        check_count("The number of agents", len(names) + others, least=2, most=MAX_SIZE)
        return names

    def fill(self, spec: RoleSpec, **options: Any) -> Member:
        """Make the member for a role. A user's team takes it unchanged, and an agent gains its text and outputs."""
        given = self._given.pop(spec.name, None)
        if given and (unknown := given.signature.input_fields.keys() - self.known):
            raise InputError(f"{spec.name} reads {min(unknown)}, but is given only {', '.join(sorted(self.known))}.")
        if given is not None and type(given) is not Agent:
            return self._renamed(given, spec)
        own = given.signature if given else self.signature
        outputs, message = self._outputs(spec, own)
        agent = self._agent(spec, build(own.input_fields | outputs), given, options)
        agent.message_field, agent.protocol = message, self.protocol
        return agent

    def lone(self, spec: RoleSpec, signature: Signature, **options: Any) -> Agent:
        """Make the agent for a role whose signature is fixed, and which no team can take."""
        given = self._given.pop(spec.name, None)
        if not (given is None or type(given) is Agent):
            raise InputError(f"agents may give an Agent as the {spec.name}, but not a {type(given).__name__}.")
        return self._agent(spec, signature, given, options)

    def is_team(self, name: str) -> bool:
        """Whether the user's member of this name has its own `forward`, as a team does."""
        return name in self._given and type(self._given[name]) is not Agent

    def roster(self, jobs: Mapping[str, Signature]) -> str:
        """Write a line on what each member is for, so that a manager or a peer can choose among them."""
        lines = []
        for name, job in jobs.items():
            given = self._given.get(name)
            if isinstance(given, Team):
                about = instructions_of(given.signature) or f"a team of {', '.join(members_of(given))}"
            else:
                about = getattr(given, "role", "") or getattr(given, "instructions", "") or job.instructions
            lines.append(f"- {name}: {clip(' '.join(about.split()), 200)}")
        return "\n".join(lines)

    def _agent(self, spec: RoleSpec, signature: Signature, given: Agent | None, options: Mapping[str, Any]) -> Agent:
        """Make an agent with exactly this signature. Take all else from the user's agent `given`, if there is one."""
        shared = {key: value for key, value in self.options.items() if spec.works or key not in _FOR_WORKERS_ONLY}
        task = instructions_of(self.signature)
        if not spec.answers and (outputs := describe_outputs(self.signature)):
            task = "\n".join(filter(None, [task, Deliverable.instructions.format(who="team", outputs=outputs)]))
        defaults = {"instructions": spec.job.instructions, "role": spec.role, "task": task, "task_tools": spec.works}
        chosen = defaults | shared | dict(options) | (self._own_options(given, spec) if given else {})
        agent = Agent(signature, name=spec.name, **chosen)
        if given:
            agent.demos, agent.notes = given.demos, given.notes
        return agent

    def finish(self, team: Team) -> None:
        """Refuse a member for whom there was no role."""
        if self._given:
            raise InputError(f"agents may name {', '.join(members_of(team))}; got {next(iter(self._given))!r}.")

    def _outputs(self, spec: RoleSpec, own: Signature) -> tuple[dict[str, FieldInfo], str | None]:
        wanted, outputs = self.signature.output_fields, own.output_fields
        if spec.answers and not outputs.keys() >= wanted.keys():
            outputs = dict(wanted) if len(outputs) == 1 else outputs | wanted
        elif not spec.answers:
            outputs = {name: output for name, output in outputs.items() if name not in wanted}
        more = {unused_name(name, own, self.signature): output for name, output in spec.more.items()}
        # In prose, an agent's own outputs say what it has to say.
        if spec.message is None or (outputs and not spec.answers and self.protocol.name == "freeform"):
            return more | outputs, None
        message = unused_name(spec.message, own, self.signature)
        return {message: self.protocol.output()} | more | outputs, message

    def _own_options(self, given: Agent, spec: RoleSpec) -> dict[str, Any]:
        blank = vars(Agent(self.signature))
        options = {
            key: vars(given)[key] for key in ("tools", "tool_steps", "task_tools") if vars(given)[key] != blank[key]
        }
        instructions = "" if given.instructions == instructions_of(self.signature) else given.instructions
        said = {
            "instructions": instructions,
            "role": given.role and f"{given.role} {spec.role}".strip(),
            "task": given.task,
            "model": given.own_model,
            "strategy": given.strategy is not dspy.Predict and given.strategy,
            "frozen": given.frozen,
            "template": given.template,
        }
        return options | {key: value for key, value in said.items() if value} | given.settings

    def _renamed(self, given: Member, spec: RoleSpec) -> Member:
        if spec.answers and (missing := self.signature.output_fields.keys() - given.signature.output_fields.keys()):
            raise InputError(f"{spec.name} must write {', '.join(sorted(missing))}. Give it the team's signature.")
        member = copy.deepcopy(given)
        member.name = spec.name
        return member


def checked_size(size: int | None, default: int, option: str = "size") -> int:
    if size is not None:
        check_count(option, size, 2, MAX_SIZE)
    return size or default


def numbered(name: str, size: int | None, default: int, option: str = "size") -> list[str]:
    return [f"{name}_{number}" for number in range(1, checked_size(size, default, option) + 1)]


def by_role(names: Sequence[str], **options: Mapping[str, Any] | None) -> dict[str, dict[str, Any]]:
    """Turn `model={"ceo": lm}`, which the user gave as `models`, into `{"ceo": {"model": lm}}`."""
    own: dict[str, dict[str, Any]] = {name: {} for name in names}
    for option, given in options.items():
        if not (given is None or isinstance(given, Mapping)):
            raise InputError(f"{option}s must be a dictionary by name, such as {{{names[0]!r}: ...}}; got {given!r}.")
        for name, value in (given or {}).items():
            if name not in own:
                raise InputError(f"{option}s may name {', '.join(names)}; got {name!r}.")
            own[name][option] = value
    return own


def by_name(signature: Signature, agents: Members | None) -> dict[str, Member]:
    """Name the user's members. A mapping may give only their instructions. Repeated names in a list are numbered."""
    if isinstance(agents, Mapping):
        named = {
            name: Agent(signature, name=name, instructions=given) if isinstance(given, str) else given
            for name, given in agents.items()
        }
        names, members = list(named), list(named.values())
    else:
        members = list(agents) if isinstance(agents, list | tuple) else [] if agents is None else [None]  # type: ignore[list-item]
        names = [getattr(member, "name", "") for member in members]
    if not all(isinstance(member, Member) for member in members) or (agents is not None and not members):
        raise InputError(f"agents must be a list of agents or teams, or map names to instructions; got {agents!r}.")
    totals = Counter(names)
    names = [f"{name}_{names[: at + 1].count(name)}" if totals[name] > 1 else name for at, name in enumerate(names)]
    if len(set(names)) < len(names):
        raise InputError(f"agents must have different names; got {', '.join(names)}.")
    return dict(zip(names, members, strict=True))
