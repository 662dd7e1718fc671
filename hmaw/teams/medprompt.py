"""Medprompt (Nori et al.): reasoning that proved right, the nearest examples, and a vote over shuffled options."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self

import dspy

from hmaw._util.concurrency import fan_out
from hmaw._util.text import normalise, to_text
from hmaw.agent import Agent
from hmaw.answers.voting import same_answer
from hmaw.errors import InputError, RunError, check_count
from hmaw.members.member import Member, record_run
from hmaw.models.vectors.embedding_requests import beside
from hmaw.models.vectors.embeddings import Embedder, check_embedder, nearest
from hmaw.privacy.own import stand_ins_for
from hmaw.privacy.stand_ins import pattern_for
from hmaw.programs.predictors import prompt_texts
from hmaw.signatures import Signature
from hmaw.teams._parts.calling import FailedResult, attempt, only, shuffled
from hmaw.teams._parts.choices import Choices
from hmaw.teams._parts.roles import MAX_SIZE, RoleSpec, numbered
from hmaw.teams._parts.voting_team import VotingTeam, warn_if_identical
from hmaw.teams.single import Solve
from hmaw.transcript import Result


class Reordered(dspy.Signature):
    """Those above saw the options in another order: {options}. Answer by the order that you are shown."""


class Medprompt(VotingTeam):
    """Solvers reason from the most similar solved examples, each with the options in its own order, and vote.

    `compile` makes the pool of examples. It is the solvers' demonstrations, so it is saved with the team.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        size: The number of solvers, who share one instruction. The default is 5.
        examples: How many of the pool to show, nearest last.
        embedder: "local" or "local/multilingual" for a small model in this process, "provider/model", or a function
            from texts to vectors.
        name: The team's name inside another team.
        **options: Those of `VotingTeam`, and any for the agents: `model`, `tools`, `temperature` and so on.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        size: int | None = None,
        examples: int = 5,
        embedder: Embedder = "local",
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        check_count("examples", examples, most=MAX_SIZE)
        check_embedder(embedder)
        self.examples, self.embedder = examples, embedder
        builder = self._builder(
            None, {"strategy": dspy.ChainOfThought, "free_text": "first", **options, "shared": True}
        )
        self.solvers = self._replicas(builder, RoleSpec("solver", Solve), numbered("solver", size, 5))
        self._prepare_vote(builder, self.solvers)

    @property
    def pool(self) -> list[dspy.Example]:
        """The solved examples."""
        return self._solver.demos

    @pool.setter
    def pool(self, examples: Iterable[dspy.Example]) -> None:
        self._solver.demos = examples

    @property
    def _solver(self) -> Agent:
        return self.agents[self.solvers[0].name]

    def compile(
        self,
        trainset: Iterable[Mapping[str, Any]],
        metric: Callable[[dspy.Example, Result], Any] | None = None,
        *,
        concurrency: int = 8,
        keep_identifiers: bool = False,
    ) -> Self:
        """Return a copy whose pool holds its own reasoning on each row where that reached the right answer.

        It makes one call a row, and the model never sees a label.

        Args:
            trainset: Examples with the signature's inputs and labels.
            metric: Whether an answer is right: true, or a score of 1. The default compares it with the label.
            concurrency: The most rows to work on at once.
            keep_identifiers: For public data: give e-mail addresses, card numbers and the like no stand-ins.
        """
        check_count("concurrency", concurrency)
        team, rows = self.deepcopy(), [row if isinstance(row, dspy.Example) else dspy.Example(row) for row in trainset]
        needed = [*self.signature.input_fields, *(() if metric else self.vote_on)]
        if not rows or any(name not in row for row in rows for name in needed):
            raise InputError(f"trainset must hold rows that have {', '.join(needed)}. Make the names agree.")
        solved = fan_out([partial(team._solve, row, metric or team._is_right) for row in rows], concurrency)
        team.pool = [demo for demo in solved if isinstance(demo, dspy.Example) and not isinstance(demo, FailedResult)]
        if not team.pool:
            failed = [demo.failure for demo in solved if isinstance(demo, FailedResult)]
            raise (
                failed[0] if len(failed) == len(rows) else RunError("No row was answered rightly, so there is no pool.")
            )
        if not keep_identifiers:
            stand_ins = stand_ins_for(prompt_texts(self), rows, list(self.signature.output_fields))
            team.pool = [stand_ins.replace(demo) for demo in team.pool]
        return team

    def forward(self, **query: Any) -> dspy.Prediction:
        demos, choices = self._nearest(query), Choices.find(query)
        if choices is None:
            warn_if_identical(self.solvers)
        return self._decide(query, self._poll(self.solvers, partial(self._sample, query, demos, choices)))

    def _sample(
        self, query: dict[str, Any], demos: list[dspy.Example], choices: Choices | None, solver: Member
    ) -> Result:
        """Ask a solver. All but the first see shuffled options, so their reasoning, which cites those, is dropped."""
        if choices is None or solver is self.solvers[0]:
            return solver(**query, demos=demos)
        order = shuffled(range(len(choices.texts)), solver.name, query)
        with record_run(self) as run:
            note = Reordered.instructions.format(options=choices) if run.briefing else ""
            result = only(solver(**choices.shown(order), demos=demos, briefing=note), self.signature.output_fields)
        for name in self.vote_on:
            result[name] = choices.original(result[name], order)
        return result

    def _nearest(self, query: Mapping[str, Any]) -> list[dspy.Example]:
        if not self.pool:
            warnings.warn(
                "This Medprompt has no pool of examples. Make one with its compile method, or hmaw compile.",
                stacklevel=2,
            )
        is_same = pattern_for(normalise(self._question(query))).fullmatch
        others = [demo for demo in self.pool if not is_same(normalise(self._question(demo)))]
        if len(others) <= 1:
            return others
        with beside([self._solver.own_model]):
            order = nearest(self._question(query), [self._question(demo) for demo in self.pool], self.embedder)
        allowed = set(map(id, others))
        return [self.pool[place] for place in order if id(self.pool[place]) in allowed][: self.examples][::-1]

    def _question(self, values: Mapping[str, Any]) -> str:
        """Join the inputs that state the question. Leave out the options, since the same question may have others."""
        names = [name for name in self.signature.input_fields if name in values]
        return "\n".join(
            to_text(values[name]) for name in [n for n in names if n not in ("options", "choices")] or names
        )

    def _solve(self, row: dspy.Example, metric: Callable[..., Any]) -> dspy.Example | None:
        inputs = {name: row[name] for name in self.signature.input_fields}
        with self._running():
            result = attempt(self, lambda: self._solver(**inputs, demos=()))
        if isinstance(result, FailedResult):
            return result
        return dspy.Example(inputs | dict(result.items())) if float(metric(row, result)) >= 1 else None

    def _is_right(self, row: dspy.Example, result: Result) -> bool:
        return all((self.equivalent or same_answer)(result[name], row[name]) for name in self.vote_on)

    def links(self) -> list[tuple[Member, Member]]:
        return self._to_selector(self.solvers)
