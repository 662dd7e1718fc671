"""MAS-GEPA as MAS-PromptBench publishes it."""

from collections.abc import Iterator
from itertools import cycle

from hmaw.optimizers.core.evaluator import Rows, gain, is_failure
from hmaw.optimizers.core.plan import PUBLISHED_ROLLOUTS
from hmaw.optimizers.prompts.proposer import Proposer
from hmaw.optimizers.prompts.search import Search, Trial

PRESETS = ("default", "paper")
PUBLISHED_PATIENCE = 3


def published_gepa(search: Search, proposer: Proposer, minibatch: int, patience: int) -> str:
    """Each agent in turn draws a parent from its own pool, and is rewritten while the others keep their best."""
    pools = {name: [search.best] for name in search.seed}
    agents, batches = cycle(pools), _batches(search, minibatch)
    rollouts, stale = len(search.validation), 0
    while rollouts < PUBLISHED_ROLLOUTS and stale < patience:
        if search.is_perfect:
            return "perfect"
        agent, rows = next(agents), next(batches)
        origin = _draw_parent(search, pools[agent])
        parent = search.best.candidate.changed([agent], instructions=origin.candidate[agent].instructions)
        before, members = search.run(parent, rows), search.accounts.members((agent,))
        rollouts += len(rows)
        cases = [run for run in before if run.score is not None and any(map(run.transcript.by, members))]
        if not any(map(is_failure, cases)):
            continue
        for child in proposer.write([proposer.reflect(parent, (agent,), cases)]):
            rollouts += len(rows)
            if gain(search.run(child, rows), before) <= 0:
                search.add(child, origin)
                search.note(f"{agent}: new instructions did no better on {len(rows)} rows")
                continue
            pools[agent].append(trial := search.validate(child, f"{agent} with new instructions", origin))
            rollouts, stale = rollouts + len(search.validation), 0 if trial.improved else stale + 1
    return "stagnation" if stale >= patience else "finished"


def _batches(search: Search, size: int) -> Iterator[Rows]:
    while True:
        rows = search.rng.sample(search.train, len(search.train))
        yield from (rows[start : start + size] for start in range(0, max(1, len(rows) - size + 1), size))


def _draw_parent(search: Search, pool: list[Trial]) -> Trial:
    """From those that do best on some validation row, the more often the more such rows they have."""
    from gepa.gepa_utils import select_program_candidate_from_pareto_front as draw

    fronts = {}
    for row in range(len(search.validation)):
        scores = {index: trial.outcomes[row].score for index, trial in enumerate(pool)}
        if known := [score for score in scores.values() if score is not None]:
            fronts[row] = {index for index, score in scores.items() if score == max(known)}
    return pool[draw(fronts, [trial.score for trial in pool], search.rng)]
