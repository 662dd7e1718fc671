"""A team that is optimised for other models than its own is compared with how it did on its own."""

import dspy

from hmaw.errors import BudgetExceeded, RunError
from hmaw.evals.reports.comparison import Comparison
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.evals.reports.scores import score_text
from hmaw.evals.running.runner import Runner
from hmaw.models.apis.settings import SETTINGS
from hmaw.models.stores.freshness import fresh_replies
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.reports.optimization import Optimization
from hmaw.programs.predictors import agents_of
from hmaw.turns.turn import describe_failure


def change_of_model(given: dspy.Module, team: dspy.Module) -> str:
    """Say how the models of `team` differ from those of `given`, if they do. Their addresses do not count."""
    ours = _models_of(team)
    pairs = [(old, new) for name, old in _models_of(given).items() if old and (new := ours.get(name))]
    if moves := dict.fromkeys(f"from {old.model} to {new.model}" for old, new in pairs if old.model != new.model):
        return f"The model was changed {' and '.join(moves)}, on which both before and after are scored."
    if changed := [old.model for old, new in pairs if _settings_of(old) != _settings_of(new)]:
        return f"The settings of {changed[0]} were changed, and both before and after are scored with the new ones."
    return ""


def _models_of(team: dspy.Module) -> dict[str, dspy.BaseLM | None]:
    default = getattr(team, "default_model", None)
    return {name: agent.own_model or default for name, agent in agents_of(team).items()}


def _settings_of(lm: dspy.BaseLM) -> list[object]:
    return [getattr(lm.engine, "thinking", True), *(lm.kwargs.get(name) for name in SETTINGS)]


def compare_with_incumbent(run: OptimizationRun, incumbent: dspy.Module, report: Optimization) -> None:
    """Run `incumbent` on its own models and the report's rows, and note whether the returned team beats it."""
    report.beats_incumbent = False
    if (ours := report.kept) is None:
        return
    with run.afterwards("the team as it was given"), dspy.context(lm=None), fresh_replies():
        runner = Runner(run.evaluator.metric, run.limits, proven=True)
        try:
            (theirs,) = runner.run([incumbent], [each.example for each in ours.rows])
        except BudgetExceeded:
            raise
        except (dspy.LMError, RunError) as error:
            _note_failure(report, describe_failure(error))
            return
        if runner.exhausted:
            raise runner.exhausted
        lost = [each for each in theirs if each.is_lost]
        if len(lost) == len(theirs):
            _note_failure(report, "every request failed")
            return
        comparison = None if lost else Comparison.of(ours.rows, theirs)
        if comparison is None:
            report.notes += (
                f"The team as it was given has no score, because its own model failed on {len(lost)} rows.",
            )
            return
        report.incumbent = Evaluation.of(theirs)
        report.beats_incumbent = comparison.gain > 0 and comparison.p_value <= run.plan.significance
        outcome = "beats" if report.beats_incumbent else "does not beat"
        report.notes += (
            f"On its own model the team as it was given scores {score_text(comparison.against)}, "
            f"which the new team {outcome}.",
        )


def _note_failure(report: Optimization, cause: str) -> None:
    report.incumbent_failed = True
    report.notes += (f"The old model no longer answers, so it has no score: {cause.rstrip('.')}.",)
