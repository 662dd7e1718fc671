"""Find the design that does the job best for its cost, or find that one agent is enough."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dspy

from hmaw.errors import InputError, check_choice, check_count, check_positive
from hmaw.evals.reports.scores import gain_text
from hmaw.models.factory import as_lm
from hmaw.optimizers.confirmation.confirm import Confirmation
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.prompts.mas_gepa import MASGEPA
from hmaw.optimizers.prompts.mas_mipro import MASMIPRO
from hmaw.optimizers.reports.verdict import verdict_on
from hmaw.optimizers.structure.base import StructureOptimizer, compared, has_run, selection
from hmaw.optimizers.structure.leaderboard import Leaderboard
from hmaw.optimizers.structure.report import Selection
from hmaw.optimizers.structure.search_space import Space, is_same
from hmaw.optimizers.structure.stages import Tournament
from hmaw.team import Team
from hmaw.teams import Single

TUNERS = {"mipro": MASMIPRO, "gepa": MASGEPA}
AXES = ("teams", "sizes", "depths", "rounds", "protocols", "settings", "agreements", "models")
KEPT = ("confirmed", "likely", "no_worse")


@dataclass(eq=False, kw_only=True)
class TeamSearch(StructureOptimizer):
    """Races designs on your data, and returns the one that it recommends. See also `TeamOptimizer`'s options.

    The student gives the signature and the agents' options, and runs in the race, as do a single agent and
    self-consistency at each design's cost. A team is recommended only if it beats the single agent on untouched rows.

    Args:
        teams: The topologies, by name.
        sizes: Their numbers of agents.
        depths: A hierarchy's.
        rounds: Every design starts with the first value of this and of the next three. Finalists try the others.
        protocols: The forms of the agents' messages.
        settings: A hierarchy's titles.
        agreements: How often debaters are told to agree. None tells them nothing.
        models: Each design is tried on each, and each role of a finalist too. The default is the configured model.
        margin: It recommends the cheapest design whose score is within this of the best.
        max_calls_per_query: It recommends no team that takes more on average.
        max_cost_per_query: The same, in US dollars.
        finalists: How many designs, beside the single agent, are varied and have their prompts optimised.
        tuner: "mipro" or "gepa", for their prompts, or None to leave those alone.
    """

    teams: Sequence[str] = ("hierarchy", "independent", "sequential", "centralized", "decentralized", "debate")
    sizes: Sequence[int] = (2, 4)
    depths: Sequence[int] = (2, 3)
    rounds: Sequence[int] = (2, 3)
    protocols: Sequence[str] = ("freeform", "structured")
    settings: Sequence[str] = ("company", "government")
    agreements: Sequence[int | None] = (None, 90)
    models: Sequence[str | dspy.BaseLM] = ()
    max_calls_per_query: float | None = None
    max_cost_per_query: float | None = None
    finalists: int = 2
    tuner: str | None = "mipro"

    def __post_init__(self) -> None:
        super().__post_init__()
        for axis in AXES:
            if not isinstance(values := getattr(self, axis), list | tuple) or not (values or axis == "models"):
                raise InputError(f"{axis} must be a list of the values to try; got {values!r}.")
        for name in ("max_calls_per_query", "max_cost_per_query"):
            check_positive(name, getattr(self, name))
        check_count("finalists", self.finalists)
        if self.tuner is not None:
            check_choice("tuner", self.tuner, TUNERS)
        self.models = [as_lm(model) for model in self.models]
        if len(set(self._settings["models"])) < len(self.models):
            raise InputError("models must have different names, by which the report tells them apart.")

    @property
    def _settings(self) -> dict[str, Any]:
        return super()._settings | {"models": [getattr(model, "model", model) for model in self.models]}

    @property
    def _space(self) -> Space:
        variations = {"rounds": self.rounds, "protocol": self.protocols, "setting": self.settings}
        return Space(self.teams, self.sizes, self.depths, variations | {"agreement": self.agreements}, self.models)

    def _check(self, team: dspy.Module) -> None:
        if not isinstance(team, Team):
            raise InputError("TeamSearch needs an hmaw team, for its signature. Try hmaw.Single(signature).")
        for design in {design.kind: design for design in self._space.starts()}.values():
            for neighbour in self._space.neighbours(design, design.build(team)):
                neighbour.build(team)  # Refuse a wrong value now, not once a design has reached the final.

    def _entrants(self, team: dspy.Module) -> dict[str, dspy.Module]:
        designs = {design.name: design.build(team) for design in self._space.starts()}
        if any(is_same(team, design) for design in designs.values()):
            return designs
        own = {f"your {type(team).__name__.lower()}": team}
        return own | designs if type(team) is Single else designs | own

    def _calls_for_all(self, calls: list[int]) -> int:
        return sum(calls) + max(calls)  # Self-consistency's smaller sizes are part of its largest.

    def _choose(self, team: dspy.Module, board: Leaderboard, run: OptimizationRun) -> tuple[Candidate, Selection]:
        tuner = TUNERS[self.tuner](reflection_model=self.reflection_model) if self.tuner else None
        if isinstance(tuner, MASMIPRO):
            tuner.embedder = None  # A finalist's share of the budget is too small to tune a pool.
        ceilings = self.max_calls_per_query, self.max_cost_per_query
        tournament = Tournament(board, team, self._space, run.rng, self.margin, *ceilings)
        run.search(lambda: tournament.play(self.finalists, tuner))
        plain, (single, best) = board.baseline, tournament.winners()

        # A team must beat the best single agent. Failing that, the best single agent must beat the plain one.
        doubtful: tuple[Candidate, Confirmation | None] | None = None
        for baseline, challenger in ((single, best), (plain, single)):
            if challenger == baseline:
                continue
            costs = board.costs([baseline, challenger])
            margin = self.margin if costs[challenger] < costs[baseline] else None  # A cheaper one need only keep up.
            # The calls that the second comparison would need.
            reserve = 0 if baseline == plain else 2 * run.evaluator.calls_per_row(plain) * run.plan.confirmation_rows
            is_skipped = doubtful and run.stop_reason == "interrupted"
            comparison = None if is_skipped else compared(run, baseline, challenger, margin, reserve=reserve)
            verdict = verdict_on(comparison, self.significance, margin)
            keeps_up = margin is not None and comparison is not None and comparison.gain >= -margin
            keeps_up = keeps_up and verdict not in ("held", "undecided")
            if verdict in KEPT or keeps_up or not tournament.is_allowed(baseline):
                verdict, use = verdict if verdict in KEPT else "fitted", _use(board, challenger, baseline, comparison)
                return challenger, selection(run, board, comparison, verdict, challenger, challenger, use)
            doubtful = doubtful or (challenger, comparison)
        runner_up, comparison = doubtful or (None, None)
        verdict = (
            verdict_on(comparison, self.significance) if doubtful else "no_gain" if has_run(board) else "never_searched"
        )
        words = {
            "no_gain": "One agent is enough: no design that was allowed did better.",
            "never_searched": "There is no recommendation, because the search ended before any design had run.",
            "promising": f"Use one agent for now: {board.names[runner_up or plain]} leads, on too few rows to tell.",
            "held": f"Use one agent for now: {board.names[runner_up or plain]} leads, but may hide a loss.",
            "undecided": f"Use one agent for now: there is no verdict on {board.names[runner_up or plain]}.",
        }
        if run.stop_reason != "finished":
            words["no_gain"] = "Use one agent for now: the search ended early, before any design did better."
        advice = words[verdict] if tournament.is_allowed(plain) else "No design keeps the ceiling, not even one agent."
        return plain, selection(run, board, comparison, verdict, plain, runner_up, advice)


def _use(board: Leaderboard, chosen: Candidate, baseline: Candidate, comparison: Confirmation | None) -> str:
    if comparison is None:
        return f"Use {board.names[chosen]}, which keeps the ceiling. It was not measured on untouched rows."
    gain = f"{gain_text(comparison.gain, comparison.gain_ci)} over {board.names[baseline]} on untouched rows"
    if type(chosen.team) is Single:
        return f"One agent is enough: use {board.names[chosen]}, which gains {gain}."
    return f"Use {board.names[chosen]}: for {board.calls_text(chosen)}, it gains {gain}."
