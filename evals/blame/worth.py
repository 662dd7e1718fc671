"""What a team would lose without each of its agents."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from hmaw import stats
from hmaw._util.progress import counter
from hmaw.evals.blame.choices import choices_for
from hmaw.evals.blame.experiments import Experiments
from hmaw.evals.rows.identity import group_hash
from hmaw.evals.running.outcome import Outcome
from hmaw.turns.replay import Silence, text_outputs

MOST_ROWS = 200  # That are replayed. Leaving out a voter takes no call, so the budget alone would set no limit.
MOST_UNCLEAR = 0.1  # The share of an agent's rows that may be lost, before it counts as one that the team needs.


class Worth(NamedTuple):
    """The score lost without an agent, over some `rows`. It is None if untested, or if the team `needs` the agent."""

    loss: float | None = None
    ci: stats.Interval | None = None
    rows: int = 0
    needs: bool = False


class Ablation:
    """Replays `outcomes`, which are in a random order, without one agent at a time."""

    def __init__(self, experiments: Experiments, outcomes: Sequence[Outcome]) -> None:
        self._experiments, self._outcomes = experiments, outcomes[:MOST_ROWS]
        self._losses: list[dict[str, float | None]] = []

    def advance(self) -> None:
        """Replay further rows, as far as the budget goes."""
        rest, runs = self._outcomes[len(self._losses) :], len(self._experiments.agents)
        with counter("Leaving each agent out", len(rest), self._experiments.shown) as advance:
            self._losses += self._experiments.each(self._losses_in, rest, runs, advance)

    def worth_of(self, agent: str) -> Worth:
        own = [losses[agent] for losses in self._losses if agent in losses]
        if not own or own.count(None) > MOST_UNCLEAR * len(own):
            return Worth(needs=bool(own))
        pairs = [(losses.get(agent, 0.0), row) for losses, row in zip(self._losses, self._outcomes, strict=False)]
        losses = [loss for loss, _ in pairs if loss is not None]
        groups = [group_hash(row.example) for loss, row in pairs if loss is not None]
        return Worth(fmean(losses), stats.gain_interval(losses, groups), len(losses))

    def _losses_in(self, outcome: Outcome) -> dict[str, float | None]:
        """Measure the score that one run loses without each of its agents."""
        agents = dict.fromkeys(turn.agent for turn in outcome.transcript if turn.agent in self._experiments.agents)
        runs = {agent: self._without(agent, outcome) for agent in agents}
        return {agent: (outcome.score or 0) - (run.score or 0) if run else None for agent, run in runs.items()}

    def _without(self, name: str, outcome: Outcome) -> Outcome | None:
        """Replay with the agent abstaining. If the team cannot run so, blank its text, unless it answers or chooses."""
        if run := self._experiments.replay(outcome, {name: Silence.ABSTAIN}):
            return run
        agent, turns = self._experiments.agents[name], outcome.transcript.by(name)
        answers = outcome.transcript.final.by(name) if outcome.prediction else turns.failures
        chooses = any(choices_for(agent, turn, outcome) for turn in turns)
        if answers or chooses or not set(text_outputs(agent.signature)) - {"reasoning"}:
            return None
        return self._experiments.replay(outcome, {name: Silence.BLANK})
