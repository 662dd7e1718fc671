"""Confirm a search's winner, and write the report."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from hmaw.errors import BudgetExceeded
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.members.provenance import provenance_of
from hmaw.models.gated import through
from hmaw.optimizers.base.teacher import is_taught
from hmaw.optimizers.confirmation.confirm import confirm
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.prompts.procedure import Procedure
from hmaw.optimizers.reports.attempts import Attempt, Change, Credit
from hmaw.optimizers.reports.optimization import Optimization
from hmaw.optimizers.reports.verdict import changes, measures
from hmaw.optimizers.search.state import SearchState, Trial
from hmaw.programs.predictors import agents_of


def conclude(run: OptimizationRun, search: SearchState, procedure: Procedure) -> Optimization:
    seed = search.seed.on(search.team)
    best = search.winner() if search.has_improved else None
    if best is None:
        comparison = None
        verdict = "no_gain" if len(search.trials) > 1 else "never_searched"
    else:
        calls = _calls_per_pair(run, search)
        comparison = confirm(
            run, seed.program, best.program, calls, margin=procedure.margin, most_draws=procedure.most_draws
        )
        verdict = procedure.verdict(comparison, run.plan.significance)
    on_validation = next((Evaluation.of(trial.outcomes) for trial in search.trials if trial.candidate == seed), None)
    if best:
        _remember_blocks(search, best)
    tried = _attempts(search.trials)
    notes = sorted(search.reflector.notes)
    scored = comparison.against if comparison else on_validation
    if scored and not any(is_taught(outcome.example) for outcome in scored.rows):
        with suppress(BudgetExceeded), through(run.limits):
            notes += filter(None, [search.yardstick([outcome.example for outcome in scored.rows])])
    return Optimization(
        **measures(run, comparison, verdict, on_validation, notes),
        changes=changes(seed, best) if best else {},
        challenger=best.program if best else None,
        candidates=tried,
        credit=_credit(search, tried) if search.trials else {},
        rejected=dict(+search.screen.rejected),
    )


def _remember_blocks(search: SearchState, best: Candidate) -> None:
    """Note in the challenger's provenance which lines hmaw wrote, so that a later search can write them again."""
    hashes = [search.ownership.hashes_in(agent.instructions) for agent in agents_of(best.program).values()]
    best.program.provenance = replace(provenance_of(best.program), lessons=frozenset[str]().union(*hashes))


def _attempts(trials: Sequence[Trial]) -> list[Attempt]:
    def changed(trial: Trial) -> dict[str, Change]:
        return {} if trial.parent is None else changes(trials[trial.parent].candidate, trial.candidate)

    return [
        Attempt(
            trial.number,
            trial.parent,
            changed(trial),
            len(trial.outcomes),
            trial.score,
            trial.improved,
            trial.calls,
            trial.lessons,
        )
        for trial in trials
    ]


def _calls_per_pair(run: OptimizationRun, search: SearchState) -> int:
    """The challenger repeats none of the seed's turns that its changes do not reach."""
    whole = run.plan.calls_per_row
    first = search.trials[0]
    if first.candidate.team is not search.team:
        return 2 * whole
    changed = search.best.candidate.differences(search.seed)
    return whole + max(run.evaluator.calls_after(search.seed, outcome, changed) for outcome in first.outcomes)


def _credit(search: SearchState, tried: list[Attempt]) -> dict[str, Credit]:
    turns = Counter(turn.agent for outcome in search.evaluator.outcomes for turn in outcome.transcript)
    seed_outcomes = search.trials[0].outcomes
    blame = search.credit.blame(seed_outcomes)
    found = Counter(pair for outcome in seed_outcomes for pair in search.credit.findings(outcome))
    total = sum(blame.values()) or 1
    return {
        name: Credit(
            turns=turns[name],
            blame=blame[name] / total,
            findings={finding: count for (agent, finding), count in found.items() if agent == name},
            tried=sum(name in each.changes for each in tried),
            improved=sum(name in each.changes and each.improved for each in tried),
        )
        for name in agents_of(search.best.candidate.team)
    }
