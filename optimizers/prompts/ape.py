"""Automatic Prompt Engineer: infer instructions from input-output pairs, and resample around the best."""

from dataclasses import dataclass

from hmaw.errors import check_count
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import gain
from hmaw.optimizers.core.optimizer import TeamOptimizer
from hmaw.optimizers.prompts.demos import answering_groups
from hmaw.optimizers.prompts.proposer import Proposer
from hmaw.optimizers.prompts.search import Search

RESAMPLED = 2  # The best instructions so far, which a round takes turns to reword.


@dataclass(eq=False, kw_only=True)
class APE(TeamOptimizer):
    """Searches for one instruction, for the agents that answer. It also takes `TeamOptimizer`'s options.

    The first round infers instructions from labelled rows, and each later one rewords the best. All are scored on the
    same training rows, and each round's leader on the validation rows.

    Args:
        candidates: The most instructions to write in a round.
        rounds: The first included.
        examples: The rows shown for each inference.
        scoring_rows: The training rows that each instruction is scored on. None of them is shown.
    """

    candidates: int = 8
    rounds: int = 3
    examples: int = 6
    scoring_rows: int = 12

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("candidates", "rounds", "examples", "scoring_rows"):
            check_count(option, getattr(self, option))

    def _search(self, search: Search, proposer: Proposer) -> str:
        if search.is_perfect:
            return "perfect"
        arena, seed = search.arena, search.seed
        agents = tuple(name for group in answering_groups(search) or search.groups[-1:] for name in group)
        # A small budget scores on fewer rows, so that there are still several instructions to choose from.
        affordable = arena.calls_left // (8 * arena.calls_per_row(seed))
        cut = max(1, min(self.scoring_rows, affordable, len(search.train) // 2))
        rows, pairs = search.train[:cut], search.train[cut:] or search.train
        gains: dict[Candidate, float] = {}

        baseline, is_short = search.run(seed, rows, "Scoring the seed on training rows"), False
        unseen = seed.changed(agents, instructions=f"{seed[agents[-1]].instructions}!")
        each, check = 1 + arena.cost(unseen, rows), arena.cost(unseen, search.validation)
        for number in range(self.rounds):
            # An equal share of what is left, unless that would buy nothing.
            spare = arena.calls_left - check
            count = min(self.candidates, spare // each, max(2, spare // (each * (self.rounds - number))))
            is_short = is_short or count < self.candidates
            if best := sorted(gains, key=lambda candidate: -gains[candidate])[:RESAMPLED]:
                briefs = [proposer.reword(best[attempt % len(best)], agents) for attempt in range(count)]
            else:
                shown = min(self.examples, len(pairs))
                briefs = [proposer.infer(seed, agents, search.rng.sample(pairs, shown)) for _ in range(count)]
            for candidate, runs in arena.run(proposer.write(briefs), rows, "Scoring instructions").items():
                gains[candidate] = gain(runs, baseline)
                search.add(candidate, search.trials[0])
                search.note(f"round {number + 1}: {100 * gains[candidate]:+.0f} points on {len(rows)} training rows")
            leader = max(gains, key=gains.__getitem__, default=None)
            # A tie with the seed is worth the validation rows only once there is nothing else to spend on.
            is_worthy = leader and (gains[leader] > 0 or (gains[leader] == 0 and number == self.rounds - 1))
            if leader and is_worthy and arena.cost(leader, search.validation):
                search.validate(leader, f"round {number + 1}'s best", search.trials[0])
            if search.is_perfect:
                return "perfect"
        return "budget" if is_short else "finished"
