"""Run a row again with some of its turns overridden."""

from collections.abc import Mapping
from functools import lru_cache

import dspy

from hmaw.errors import BudgetExceeded, HmawError, RunError
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.runner import Prepared, Runner
from hmaw.models.stores import journal
from hmaw.programs.predictors import agents_of, has_plain_predictors, is_replayable, plain_predictors
from hmaw.programs.program import copy_sharing
from hmaw.turns.replay import Abstained, Override, Replay, make_replayable


class Replayer:
    """Replays rows within a runner's budget. A program must not change between its replays."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._prepare = lru_cache(maxsize=4)(_prepare)

    def replay(self, program: dspy.Module, outcome: Outcome, overrides: Mapping[str, Override]) -> Outcome | None:
        """Run `outcome`'s row again. The journal of its first run must be applied, to answer the unchanged turns.

        Returns None if the replay shows nothing: the team is bridged, missed an override, crashed, or needs a turn
        that abstained; or the row was lost; or the runner's budget is `exhausted`.
        """
        if journal.current() is None:
            raise RunError("A replay needs the journal of the first run, or it would pay for every turn again.")
        prepared, predictors = self._prepare(program)
        if prepared is None or self._runner.exhausted:
            return None
        replay = Replay(predictors, outcome.transcript, overrides)
        try:
            with replay.applied():
                replayed = self._runner.attempt(prepared, outcome.example)
        except BudgetExceeded as error:
            self._runner.exhausted = error
            return None
        except HmawError:
            return None
        is_clear = replay.is_complete and replayed.score is not None and replayed.error != Abstained.reason
        return replayed if is_clear else None


def _prepare(program: dspy.Module) -> tuple[Prepared | None, list[dspy.Predict]]:
    """Return the program ready to replay, or None if it cannot be, and its agents' predictors."""
    predictors = [agent.predict for agent in agents_of(program).values()]
    return Prepared(replayable(program)) if is_replayable(program) else None, predictors


def replayable(program: dspy.Module) -> dspy.Module:
    """Return `program`, or a copy of it whose plain predictors a replay can override."""
    if not has_plain_predictors(program):
        return program
    program = copy_sharing(program)
    plain = {id(predictor) for predictor in plain_predictors(program).values()}
    for name, agent in agents_of(program).items():
        if id(agent.predict) in plain:
            make_replayable(agent.predict, name)
    return program
