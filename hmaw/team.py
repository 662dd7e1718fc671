"""The base of every team."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar

import dspy

from hmaw._dspy import ProgramMeta
from hmaw._util.concurrency import fan_out, wait_for
from hmaw.agent import Agent
from hmaw.errors import InputError
from hmaw.members.member import Member, members_of, named_members, record_run
from hmaw.members.provenance import Provenance
from hmaw.signatures import Signature, bind
from hmaw.tools.lending import reserved_for
from hmaw.transcript import Result, Transcript
from hmaw.turns.recording import Recording, TeamCall, observed, renumbered

T = TypeVar("T")

MAX_AGENTS, MAX_NESTING = 1000, 10  # In all, and teams within teams.


@dataclass(frozen=True)
class Recipe:
    """The arguments that a team was built from. A team file keeps them, to build it again."""

    values: tuple[Any, ...]
    options: dict[str, Any]


class _TeamMeta(ProgramMeta):
    def __call__(cls, *values: Any, **options: Any) -> Any:
        team = super().__call__(*values, **options)
        _check_structure(team)

        def parsed(value: Any) -> Any:
            return team.signature if value is team._given_signature else value

        team._recipe = Recipe(tuple(map(parsed, values)), {key: parsed(value) for key, value in options.items()})
        return team


class Team(Member, metaclass=_TeamMeta):
    """A module of agents, generic over the user's signature.

    A subclass keeps its agents, or other teams, in attributes or in flat lists and dictionaries, and writes either
    `forward` or `aforward`. The other is derived. Both return a prediction with `transcript` and `usage`.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        name: The team's name inside another team. The default is its class's name in lower case.

    Attributes:
        report: What the optimiser that returned this team found. None for any other team.
        provenance: The rows that optimisers have used on it, as hashes. Its file keeps them.
    """

    report: Any = None
    provenance = Provenance()

    def __init__(self, signature: str | Signature, *, name: str | None = None) -> None:
        super().__init__(signature, name=type(self).__name__.lower() if name is None else name)
        self._given_signature = signature

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        forward, aforward = vars(cls).get("forward"), vars(cls).get("aforward")
        if inspect.iscoroutinefunction(forward):
            raise InputError(f"{cls.__name__}.forward is async. Name it aforward.")
        if forward or aforward:
            cls.aforward = _recorded_async(aforward) if aforward else Member.aforward  # type: ignore[method-assign]
            cls.forward = _recorded(forward) if forward else _blocking(cls.aforward)

    @property
    def default_model(self) -> dspy.BaseLM | None:
        """The model to use where DSPy has none configured. Optimising and loading set it."""
        return vars(self).get("default_model")

    @default_model.setter
    def default_model(self, model: dspy.BaseLM | None) -> None:
        for agent in self.agents.values():
            if model is not None or agent._team_model is self.default_model:  # Else a nested team's stands.
                agent._team_model = model
        self.__dict__["default_model"] = model

    @property
    def agents(self) -> dict[str, Agent]:
        """Every agent by name. Those of a nested team are named "team.agent"."""
        return {name: member for name, member in named_members(self) if isinstance(member, Agent)}

    @property
    def calls_per_query(self) -> int:
        """The most model calls that one query takes, apart from tools and retries. By default, one call a member."""
        return sum(member.calls_per_query for member in members_of(self).values())

    @property
    def runs_here(self) -> bool:
        """Whether hmaw sends any of its requests, and so uses its default model. A bridged framework sends its own."""
        return any(agent.runs_here for agent in self.agents.values())

    @property
    def speaker(self) -> Member | None:
        """The member whose one reply is always the team's answer, if there is one. A server can stream that reply."""
        return None

    def links(self) -> list[tuple[Member, Member]]:
        """List who may speak to whom, as pairs of a speaker and a reader. `hmaw show` draws them."""
        return []

    def _thin(self) -> None:
        """Drop replicas, which add cost but no new kind of turn, to make this copy cheaper to run during a search."""

    def parallel(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        """Within `forward`, make `calls` at once. Their results, and their turns, come in the order given."""

        def run_branch(branch: Recording, call: Callable[[], T]) -> T:
            with branch.applied():
                return call()

        with record_run(self) as run:
            calls = list(calls)
            callees = [id(self._callee_of(call)) for call in calls]
            forks = [run.fork(callees[:place].count(each), callees.count(each)) for place, each in enumerate(callees)]
            try:
                return fan_out([partial(run_branch, *pair) for pair in zip(forks, calls, strict=True)])
            finally:
                run.join(forks)

    def _callee_of(self, call: object) -> Member | None:
        """Find the member that `call` is, or that it holds as a `partial`."""
        if isinstance(call, partial):
            callees = map(self._callee_of, (call.func, *call.args))
            return next((callee for callee in callees if callee is not None), None)
        return call if isinstance(call, Member) and call is not self else None

    @contextmanager
    def _running(self, reads: Iterable[Result] = (), briefing: str = "") -> Iterator[Recording]:
        with (
            dspy.context(lm=dspy.settings.lm or self.default_model),
            reserved_for(lambda: self.agents),
            record_run(self, reads, briefing) as run,
        ):
            yield run

    def _repr_html_(self) -> str:
        from hmaw.roster import sections_of
        from hmaw.views.notebook import sections_to_html

        return sections_to_html(sections_of(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.signature.signature!r}, agents={list(self.agents)})"


def prompt_owners(agents: dict[str, Agent]) -> dict[int, str]:
    """Map each predictor's identity to the first agent that has it. Any later agents share that prompt."""
    return {id(agent.predict): name for name, agent in reversed(agents.items())}


class Headcount:
    """Counts agents while a file's teams are built, to refuse too many before all are built."""

    def __init__(self) -> None:
        self._agents = 0

    def add(self, team: Team) -> None:
        self._agents += sum(isinstance(member, Agent) for member in members_of(team).values())
        _check_agents(self._agents)


def _check_agents(count: int) -> None:
    if count > MAX_AGENTS:
        raise InputError(f"A team may have at most {MAX_AGENTS:,} agents, those of nested teams included.")


# The body is wrapped, not `__call__`, because `dspy.GEPA` swaps in a `forward` of its own that returns a tuple.
# A pickle of a user's own team may hold these wrappers' code, so the functions that they call must keep their names.


def _recorded(body: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(body)
    def forward(self: Team, *values: Any, reads: Iterable[Result] = (), briefing: str = "", **inputs: Any) -> Result:
        inputs = bind(self.signature, values, inputs)
        with observed(self.name, inputs) as call, self._running(reads, briefing) as run:
            call.turns = run.turns
            return _result(self, body(self, **inputs), call)

    return forward


def _recorded_async(body: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(body)
    async def aforward(
        self: Team, *values: Any, reads: Iterable[Result] = (), briefing: str = "", **inputs: Any
    ) -> Result:
        inputs = bind(self.signature, values, inputs)
        with observed(self.name, inputs) as call, self._running(reads, briefing) as run:
            call.turns = run.turns
            return _result(self, await body(self, **inputs), call)

    return aforward


def _blocking(aforward: Callable[..., Any]) -> Callable[..., Any]:
    def forward(self: Team, *values: Any, **inputs: Any) -> Result:
        return wait_for(partial(aforward, self, *values, **inputs))

    return forward


def _result(team: Team, outputs: Any, call: TeamCall) -> Result:
    if not isinstance(outputs, dspy.Prediction):
        raise InputError(f"{type(team).__name__} must return a dspy.Prediction; got {type(outputs).__name__}.")
    call.outputs = dict(outputs.items())
    result = Result.of(outputs, call.turns)
    result.__dict__["transcript"] = Transcript(renumbered(result.transcript))
    call.turns[:] = renumbered(call.turns)
    return result


def _check_structure(team: Team) -> None:
    kind = type(team).__name__
    if "signature" not in vars(team):
        raise InputError(f"{kind}.__init__ must call super().__init__(signature).")
    if not hasattr(type(team), "forward"):
        raise InputError(f"{kind} has no body. Subclass it, and write forward or aforward.")
    names = [name for name, _ in named_members(team)]
    agents = team.agents
    _check_agents(len(agents))
    if max((name.count(".") for name in names), default=0) >= MAX_NESTING:
        raise InputError(f"Teams may be nested at most {MAX_NESTING} deep.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two members of {kind} are named {repeated[0]!r}. Give each its own name.")
    with team._thawed():
        visible = {id(predictor) for predictor in team.predictors()}
    if hidden := [name for name, agent in agents.items() if id(agent.predict) not in visible]:
        raise InputError(
            f"DSPy cannot find the agent {hidden[0]!r} in a nested container. Use an attribute, or a flat list or dict."
        )
