"""Automatic Prompt Engineer: infer instructions from input-output pairs, and resample around the best."""

from dataclasses import dataclass, replace

from hmaw.errors import check_count
from hmaw.optimizers.base import TeamOptimizer
from hmaw.optimizers.candidate import Candidate
from hmaw.optimizers.demos import answering_agents
from hmaw.optimizers.proposals import Proposer
from hmaw.optimizers.search import Search, gain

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
        agents = answering_agents(search) or list(search.seed)[-1:]
        # A small budget scores on fewer rows, so that there are still several instructions to choose from.
        affordable = search.calls_left // (8 * search.budget.calls_per_row)
        cut = max(1, min(self.scoring_rows, affordable, len(search.train) // 2))
        rows, pairs = search.train[:cut], search.train[cut:] or search.train
        gains: dict[str, float] = {}

        def candidate(text: str) -> Candidate:
            return search.seed.changed({name: replace(search.seed[name], instructions=text) for name in agents})

        baseline, is_short = search.run(search.seed, rows, "Scoring the seed on training rows"), False
        unseen = candidate(f"{search.seed[agents[-1]].instructions}!")
        each, check = 1 + search.cost(unseen, rows), search.cost(unseen, search.validation)
        for number in range(self.rounds):
            # An equal share of what is left, unless that would buy nothing.
            spare = search.calls_left - check
            count = min(self.candidates, spare // each, max(2, spare // (each * (self.rounds - number))))
            is_short = is_short or count < self.candidates
            best = sorted(gains, key=lambda text: -gains[text])[:RESAMPLED]
            for attempt in range(count):
                if best:
                    text = proposer.reword(candidate(best[attempt % len(best)]), agents[-1])
                else:
                    shown = search.rng.sample(pairs, min(self.examples, len(pairs)))
                    text = proposer.infer(search.seed, agents[-1], shown)
                if text:
                    gains[text] = gain(search.run(candidate(text), rows, "Scoring an instruction"), baseline)
                    search.note(f"round {number + 1}: {100 * gains[text]:+.0f} points on {len(rows)} training rows")
            leader = max(gains, key=gains.__getitem__, default=None)
            # A tie with the seed is worth the validation rows only once there is nothing else to spend on.
            is_worthy = leader and (gains[leader] > 0 or (gains[leader] == 0 and number == self.rounds - 1))
            if leader and is_worthy and all(trial.candidate != candidate(leader) for trial in search.trials):
                search.validate(candidate(leader), f"round {number + 1}'s best", (0,))
            if search.is_perfect:
                return "perfect"
        return "budget" if is_short else "finished"
