"""MAS-GEPA and MAS-MIPRO as MAS-PromptBench publishes them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle

import dspy

from hmaw.optimizers.confirmation.confirm import Confirmation
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import Rows, gain, is_failure
from hmaw.optimizers.core.plan import Plan, least_search_calls
from hmaw.optimizers.core.replicas import title_of
from hmaw.optimizers.core.splits import MIN_HOLDOUT, AvailableRows
from hmaw.optimizers.prompts.procedure import Procedure
from hmaw.optimizers.prompts.tpe import suggest
from hmaw.optimizers.proposers.demonstrations import bootstrapped_set
from hmaw.optimizers.proposers.rewriting import Rewriter
from hmaw.optimizers.search.state import SearchState, Trial

PUBLISHED_ROWS = 25  # To learn from, and as many to choose by.
PUBLISHED_ROLLOUTS = 250
PUBLISHED_PATIENCE = 3
PUBLISHED_MINIBATCH = 3
PUBLISHED_TRIALS = 3
REPORTED_ROWS = 100  # Kept back by default. They measure the gain, and decide nothing.
EXAMPLES_SHOWN = 6  # To the model that proposes instructions.


class PublishedProcedure(Procedure):
    """The paper's rows, its whole team, and its rule that the winner on the validation rows is kept."""

    fewest_confirm_rows = 0
    most_draws = 1
    refuses_copies = False

    def proxy_team(self, team: dspy.Module) -> dspy.Module:
        return team

    def allocate_budget(self, blank: Plan, available: AvailableRows, confirm_rows: int | None, scale: int) -> Plan:
        rows, given = len(available.rows), len(available.given)
        validation = min(PUBLISHED_ROWS, given or rows // 2)
        left = rows if given else rows - validation
        spare = left - PUBLISHED_ROWS
        most = REPORTED_ROWS if confirm_rows is None else confirm_rows
        holdout = available.whole_groups(min(most, spare if spare >= MIN_HOLDOUT else 0))
        default = (PUBLISHED_ROLLOUTS + 2 * PUBLISHED_ROWS + 2 * holdout) * blank.calls_per_row + PUBLISHED_ROLLOUTS
        plan = replace(
            blank,
            max_calls=blank.max_calls or scale * default,
            train_rows=min(left - holdout, PUBLISHED_ROWS),
            validation_rows=validation,
            holdout_rows=holdout,
        )
        plan.check(least_search_calls(plan, validation), default)
        return plan

    def verdict(self, comparison: Confirmation | None, significance: float) -> str:
        verdict = super().verdict(comparison, significance)
        return verdict if verdict in ("confirmed", "likely", "guarded", "held", "undecided") else "unconfirmed"


def published_mipro(search: SearchState, candidates: int, most_demos: int) -> str:
    """Every agent gets `candidates` instructions and sets of demonstrations, and a few trials combine them."""
    search.groups = [(name,) for name in search.seed]
    rewriter = Rewriter(search)
    offers: list[Candidate] = []
    if most_demos:
        runs = search.run(search.seed, search.train, "Bootstrapping demonstrations")
        for group in search.groups * candidates:
            if demos := bootstrapped_set(search, group, runs, most_demos):
                offers.append(search.seed.changed(group, demos=demos))
    shown = min(EXAMPLES_SHOWN, len(search.train))
    groups = search.groups * (candidates - 1)
    offers += rewriter.write(
        [rewriter.propose(search.seed, each, search.rng.sample(search.train, shown)) for each in groups]
    )
    for number in range(1, PUBLISHED_TRIALS + 1):
        for candidate in suggest(search, 1, offers):
            changed = title_of(candidate.differences(search.seed))
            search.validate(candidate, f"trial {number}, changing {changed}", search.trials[0])
    return "finished"


def published_gepa(search: SearchState, minibatch: int | None, patience: int | None) -> str:
    """Each agent in turn draws a parent from its own pool, and is rewritten while the others keep their best."""
    rewriter = Rewriter(search)
    patience = patience or PUBLISHED_PATIENCE
    pools = {name: [search.best] for name in search.seed}
    agents, batches = cycle(pools), _batches(search, minibatch or PUBLISHED_MINIBATCH)
    rollouts, stale = len(search.validation), 0
    while rollouts < PUBLISHED_ROLLOUTS and stale < patience:
        if search.is_perfect:
            return "perfect"
        agent, rows = next(agents), next(batches)
        origin = _draw_parent(search, pools[agent])
        parent = search.best.candidate.changed([agent], instructions=origin.candidate[agent].instructions)
        before, members = search.run(parent, rows), search.credit.members((agent,))
        rollouts += len(rows)
        cases = [run for run in before if run.score is not None and any(map(run.transcript.by, members))]
        if not any(map(is_failure, cases)):
            continue
        for child in rewriter.write([rewriter.reflect(parent, (agent,), cases)]):
            rollouts += len(rows)
            if gain(search.run(child, rows), before) <= 0:
                search.record(child, origin)
                search.note(f"{agent}: new instructions did no better on {len(rows)} rows")
                continue
            pools[agent].append(trial := search.validate(child, f"{agent} with new instructions", origin))
            rollouts, stale = rollouts + len(search.validation), 0 if trial.improved else stale + 1
    return "stagnation" if stale >= patience else "finished"


def _batches(search: SearchState, size: int) -> Iterator[Rows]:
    while True:
        rows = search.rng.sample(search.train, len(search.train))
        yield from (rows[start : start + size] for start in range(0, max(1, len(rows) - size + 1), size))


def _draw_parent(search: SearchState, pool: list[Trial]) -> Trial:
    """Draw a trial from the Pareto front, weighted by the validation rows on which it does best."""
    from gepa.gepa_utils import select_program_candidate_from_pareto_front as draw

    fronts = {}
    for row in range(len(search.validation)):
        scores = {index: trial.outcomes[row].score for index, trial in enumerate(pool)}
        if known := [score for score in scores.values() if score is not None]:
            fronts[row] = {index for index, score in scores.items() if score == max(known)}
    return pool[draw(fronts, [trial.score for trial in pool], search.rng)]
