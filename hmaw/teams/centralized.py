"""A manager and its workers."""

from functools import partial
from typing import Any, Literal

import dspy

from hmaw.errors import check_count
from hmaw.members.member import Member
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import Signature, typed
from hmaw.team import Team
from hmaw.teams._parts.calling import all_but, ask, attempt, gather, is_plain_agent, only, output_named, successes
from hmaw.teams._parts.roles import MAX_ROUNDS, MemberBuilder, Members, RoleSpec, checked_size
from hmaw.teams._parts.specialists import Solver, specialists
from hmaw.transcript import Result


class Manage(dspy.Signature):
    """Give each worker that you need a specific task. Check their reports, and base the answer on what holds up."""


class Manager(dspy.Signature):
    """You are the manager of these workers, who report only to you:
    {roster}"""


class Worker(dspy.Signature):
    """You are the {name}, and report only to your manager. Do what it asks of you."""


class Delegate(dspy.Signature):
    """Write your workers' next tasks, and name those who should do them. If you can answer now, name no one."""


class DelegateOrConclude(dspy.Signature):
    """If you need more from your workers, write their next tasks, and name those who should do them. Otherwise name no
    one. Either way, write your best answer for the user, in which you do not mention your workers."""


class Conclude(dspy.Signature):
    """Now answer the user. Do not mention your workers."""


class Centralized(Team):
    """A manager gives tasks to workers, who work at once and report only to it. It answers when it has enough.

    A worker may be another `Centralized`, which makes a tree of supervisors.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        size: The manager and its workers together. The default is 4.
        rounds: The most times that the manager may hand out tasks.
        answers_early: Whether the manager writes its answer in the turn in which it decides to stop. That saves a call
            and its wait, but the manager also writes an answer whenever it goes on.
        protocol: The form of the tasks and the reports.
        agents: Your own workers. One named "manager" takes that role.
        name: The team's name inside another team.
        **options: For the agents: `model`, `strategy`, `tools`, `temperature` and so on.
    """

    answers_early = False  # For a team that was pickled without it.

    def __init__(
        self,
        signature: str | Signature,
        *,
        size: int | None = None,
        rounds: int = 3,
        answers_early: bool = False,
        protocol: str | Protocol = "freeform",
        agents: Members | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        check_count("rounds", rounds, most=MAX_ROUNDS)
        self.rounds = rounds
        self.answers_early = answers_early
        builder, jobs = MemberBuilder(self.signature, agents, options, protocol), specialists(checked_size(size, 4) - 1)
        names = builder.open_roles(size, list(jobs), fixed=["manager"], others=1)
        jobs = {name: jobs.get(name, Solver) for name in names}
        chosen = typed(list[Literal[tuple(names)]], dspy.OutputField(default=[]))  # type: ignore[misc]
        role = Manager.instructions.format(roster=builder.roster(jobs))
        self.manager = builder.fill(RoleSpec("manager", Manage, role, "tasks", {"workers": chosen}, works=False))
        self.workers = [
            builder.fill(RoleSpec(name, job, Worker.instructions.format(name=name), "report", answers=False))
            for name, job in jobs.items()
        ]

    def forward(self, **query: Any) -> dspy.Prediction:
        log: list[tuple[str, Result]] = []
        for number in range(self.rounds):
            may_answer = self.answers_early and number > 0
            decision, workers = self._delegate(query, log, may_answer)
            if not workers and number > 0:
                if may_answer and decision:
                    return only(decision[0], self.signature.output_fields)
                break
            tasks = [self._without_answer(each) for each in decision] if may_answer else decision
            # A manager that names no one at the start has not been helped yet, so everyone is asked.
            reports = gather(self, workers or self.workers, partial(self._work, query, log, tasks))
            log += [*(("You", given) for given in tasks), *successes(reports)]
        return ask(self.manager, query, log, Conclude.instructions, self.signature.output_fields)

    def _delegate(
        self, query: dict[str, Any], log: list[tuple[str, Result]], may_answer: bool
    ) -> tuple[list[Result], list[Member]]:
        """Ask the manager for tasks. Return its result, if it gave one, and the workers that it named."""
        if not is_plain_agent(self.manager):
            return [], []
        writes = None if may_answer else all_but(self.manager, self.signature.output_fields)
        cue = DelegateOrConclude if may_answer else Delegate
        tasks = attempt(self, partial(ask, self.manager, query, log, cue.instructions, writes))
        named = tasks.get(output_named(self.manager, "workers")) or ()
        return [tasks] if tasks.keys() else [], [worker for worker in self.workers if worker.name in named]

    def _without_answer(self, decision: Result) -> Result:
        """Hide the manager's answer so far from the workers, who would tend to repeat it."""
        return only(decision, all_but(self.manager, self.signature.output_fields))

    def _work(
        self, query: dict[str, Any], log: list[tuple[str, Result]], tasks: list[Result], worker: Member
    ) -> Result:
        own = [("You, before", report) for name, report in log if name == worker.name]
        return ask(worker, query, [*own, *(("Your manager", given) for given in tasks)])

    @property
    def calls_per_query(self) -> int:
        return self.rounds * super().calls_per_query + self.manager.calls_per_query

    def links(self) -> list[tuple[Member, Member]]:
        return [link for worker in self.workers for link in ((self.manager, worker), (worker, self.manager))]
