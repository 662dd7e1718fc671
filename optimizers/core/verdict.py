"""Confirm a search's winner, and write the report."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from hmaw.evals.reports.results import Comparison, Evaluation
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.confirmation import MOST_DRAWS, confirm
from hmaw.optimizers.core.evaluator import differences
from hmaw.optimizers.core.report import Attempt, Change, Optimization
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.prompts.credit import Credit
from hmaw.optimizers.prompts.search import Search, Trial
from hmaw.predictors import agents_of
from hmaw.stats import rows_to_confirm


def conclude(job: OptimizationRun, search: Search, keeps_any: bool) -> Optimization:
    """With `keeps_any`, a winner on the validation rows is kept whatever the untouched rows say."""
    seed = search.seed.on(search.team)
    best = search.best.candidate.on(search.team) if search.has_improved else None
    if best is None:
        comparison, verdict = None, "no_gain" if len(search.trials) > 1 else "never_searched"
    else:
        draws = 1 if keeps_any else MOST_DRAWS
        comparison = confirm(job, seed.program, best.program, _calls_per_pair(job, search), most_draws=draws)
        verdict = verdict_on(comparison, job.plan.significance)
        verdict = "unconfirmed" if keeps_any and verdict not in ("confirmed", "likely") else verdict
    on_validation = [trial.outcomes for trial in search.trials if trial.candidate == seed]
    return Optimization(
        **measures(job, comparison, verdict, Evaluation.of(on_validation[0]) if on_validation else None),
        changes=changes(seed, best) if best else {},
        challenger=best.program if best else None,
        candidates=(tried := attempts(search.trials)),
        credit=_credit(search, tried) if search.trials else {},
        rejected=dict(search.rejected),
    )


def verdict_on(comparison: Comparison | None, significance: float, margin: float | None = None) -> str:
    """On a challenger that was ahead in the search, or, with a `margin`, one that need only lose less than that."""
    if comparison is None:
        return "promising"
    if margin is not None and comparison.p_value <= significance:
        return "no_worse"
    if comparison.p_value <= significance and comparison.gain > 0:
        return "confirmed" if comparison.gain_ci[0] > 0 else "likely"
    return "promising" if comparison.gain + (margin or 0) > 0 else "no_gain"


def measures(
    job: OptimizationRun,
    comparison: Comparison | None,
    verdict: str,
    otherwise: Evaluation | None,
    margin: float | None = None,
) -> dict[str, Any]:
    """The parts of a report that every optimiser's has. The seed's score is `otherwise` where none was compared."""
    needed = None
    if comparison and verdict in ("promising", "fitted") and comparison.gain + (margin or 0) > 0:
        gains = differences(comparison.team.rows, comparison.against.rows)
        needed = rows_to_confirm(gains, job.plan.significance, margin or 0)
    return {
        "accepted": verdict not in ("promising", "no_gain", "never_searched"),
        "verdict": verdict,
        "gain": comparison.gain if comparison else 0.0,
        "gain_ci": comparison.gain_ci if comparison else (0.0, 0.0),
        "p_value": comparison.p_value if comparison else None,
        "rows_needed": needed,
        "before": comparison.against if comparison else otherwise,
        "after": comparison.team if comparison else None,
        "stop_reason": job.stop_reason,
        "usage": job.limits.usage,
        "seconds": job.seconds,
    }


def changes(before: Candidate, after: Candidate) -> dict[str, Change]:
    pairs = {name: (before[name], after[name]) for name in after.differences(before)}
    return {
        name: Change(old.instructions, new.instructions, len(old.demos), len(new.demos))
        for name, (old, new) in pairs.items()
    }


def attempts(trials: Sequence[Trial]) -> list[Attempt]:
    def changed(trial: Trial) -> dict[str, Change]:
        return {} if trial.parent is None else changes(trials[trial.parent].candidate, trial.candidate)

    return [
        Attempt(
            trial.number, trial.parent, changed(trial), len(trial.outcomes), trial.score, trial.improved, trial.calls
        )
        for trial in trials
    ]


def _calls_per_pair(job: OptimizationRun, search: Search) -> int:
    """The challenger repeats none of the seed's turns that its changes do not reach."""
    whole, first = job.plan.calls_per_row, search.trials[0]
    if first.candidate.team is not search.team:
        return 2 * whole
    changed = search.best.candidate.differences(search.seed)
    return whole + max(job.arena.calls_after(search.seed, outcome, changed) for outcome in first.outcomes)


def _credit(search: Search, tried: list[Attempt]) -> dict[str, Credit]:
    accounts, failures = search.accounts, search.trials[0].outcomes
    runs = [run for row in (*search.train, *search.validation) for run in search.arena.runs_on(row).values()]
    turns = Counter(turn.agent for run in runs for turn in run.transcript)
    blame, found = accounts.blame(failures), Counter(pair for run in failures for pair in accounts.findings(run))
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
