"""Single-prompt methods, which a team has to beat to be worth its calls."""

from functools import partial
from typing import Any, ClassVar

import dspy

from hmaw.agent import Agent
from hmaw.members.member import Member
from hmaw.signatures import Signature, build, unused_name
from hmaw.team import Team
from hmaw.teams._parts.calling import ask, attempt, only, successes
from hmaw.teams._parts.roles import MemberBuilder, Members, RoleSpec
from hmaw.teams.single import Single


class StepByStep(dspy.Signature):
    """Think it through one step at a time, and write the steps down. Then give the answer that they lead to."""


class Rephrase(dspy.Signature):
    """First restate the request in your own words, and spell out what it leaves unsaid. Then answer it."""


class Personas(dspy.Signature):
    """First name two or three participants whose knowledge suits the request. Play out their collaboration in a few \
short turns, in which they propose, criticise and correct. Then give the final answer, without mentioning them."""


class Expert(dspy.Signature):
    """You are a leading expert, with broad knowledge and long practice in explaining it. Answer as that expert \
would: precisely, and with what the person asking most needs."""


class DescribeExpert(dspy.Signature):
    """Describe, in two sentences that begin "You are", the expert who would best answer the request. Do not answer \
it."""


class AsExpert(dspy.Signature):
    """Answer the request as the expert described after it would. Do not talk about yourself."""


class WritePrompts(dspy.Signature):
    """Write three short, numbered prompts, each of which would lead a model to a better answer to the request. Do \
not answer it."""


class WithPrompts(dspy.Signature):
    """Answer the request, following the prompts after it where they help. Do not mention them."""


_EXPERTS = {
    "Why has my sourdough stopped rising?": (
        "You are a baker who has kept starters alive for twenty years and teaches home bakers. You can tell from a few "
        "details whether the flour, the temperature or the timing is at fault."
    ),
    "Can my landlord keep the deposit for worn carpets?": (
        "You are a housing lawyer who has handled hundreds of deposit disputes. You know where fair wear ends and "
        "damage begins, and you explain it without jargon."
    ),
    "Find the bug: my binary search never ends.": (
        "You are a software engineer who reviews algorithms for a living. You check loop invariants and boundaries "
        "first, and you show the smallest fix."
    ),
}


class _WithWorkings(Single):
    """One call, in which the solver writes its `workings` before the answer. Only the transcript has them."""

    def forward(self, **query: Any) -> dspy.Prediction:
        result = ask(self.solver, query)
        return only(result, [name for name in result if name != getattr(self.solver, "message_field", None)])


class NoPrompting(Single):
    """The bare query, with nothing around it: no task, no instructions, and no word on the form of one output."""

    def __init__(self, signature: str | Signature, **options: Any) -> None:
        super().__init__(signature, **{"instructions": "", "task": "", **options})
        if isinstance(self.solver, Agent):
            self.solver.states_contract = False


class ZeroShotCoT(_WithWorkings):
    """One agent thinks step by step, and then answers."""

    job, workings = StepByStep, "steps"


class RephraseAndRespond(_WithWorkings):
    """One agent restates and expands the request, and answers it in the same call."""

    job, workings = Rephrase, "restatement"


class MultiPersona(_WithWorkings):
    """One agent names participants, plays their collaboration, and answers, all in one call."""

    job, workings = Personas, "collaboration"


class StaticExpert(Single):
    """One agent answers as a fixed expert. `instructions` names another."""

    job = Expert


class _Prepared(Team):
    """A "prompter" writes something for the "solver" to answer with. It makes two calls a query.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        agents: Your own prompter or solver, by those names.
        name: The team's name inside another team.
        **options: For the agents: `model`, `temperature` and so on. Only the solver gets `instructions` and `tools`.
    """

    jobs: ClassVar[tuple[Signature, Signature]]
    preparation: ClassVar[str]
    shown: ClassVar[dict[str, str]] = {}  # Requests, and what the prompter should write for them.

    def __init__(
        self, signature: str | Signature, *, agents: Members | None = None, name: str | None = None, **options: Any
    ) -> None:
        super().__init__(signature, name=name)
        builder, inputs = MemberBuilder(self.signature, agents, options), self.signature.input_fields
        output = unused_name(self.preparation, self.signature)
        spec = RoleSpec("prompter", self.jobs[0], answers=False, works=False)
        prepares = build(inputs | {output: builder.protocol.output()})
        self.prompter = builder.fill(spec) if builder.is_team(spec.name) else builder.lone(spec, prepares)
        if isinstance(self.prompter, Agent) and not self.prompter.demos:
            first = next(iter(inputs))
            self.prompter.demos = [dspy.Example({first: asked, output: text}) for asked, text in self.shown.items()]
        self.solver = builder.fill(RoleSpec("solver", self.jobs[1]))
        builder.finish(self)

    def forward(self, **query: Any) -> dspy.Prediction:
        prepared = attempt(self, partial(ask, self.prompter, query))
        return ask(self.solver, query, successes([(self.preparation.capitalize(), prepared)]))

    @property
    def speaker(self) -> Member:
        return self.solver

    def links(self) -> list[tuple[Member, Member]]:
        return [(self.prompter, self.solver)]


class DynamicExpert(_Prepared):
    """One call describes the ideal expert, guided by three examples. A second answers as that expert."""

    jobs, preparation, shown = (DescribeExpert, AsExpert), "expert", _EXPERTS


class MetaPrompting(_Prepared):
    """One call writes prompts that would improve the answer. A second answers with them."""

    jobs, preparation = (WritePrompts, WithPrompts), "prompts"
