"""Automatic Prompt Engineer: infer instructions from input-output pairs, and resample around the best."""

from dataclasses import dataclass

from hmaw.errors import check_count
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import gain
from hmaw.optimizers.prompts.base import PromptOptimizer
from hmaw.optimizers.proposers.rewriting import Rewriter
from hmaw.optimizers.search.interface import Search, state_of
from hmaw.optimizers.search.state import SearchState
from hmaw.prompting.templates import ANY_PLACEHOLDER

RESAMPLED = 2  # The best instructions so far, which a round takes turns to reword.
LONGEST_REPLACED = 60  # Words. Longer instructions are the user's own work, and what is inferred follows them.
FEWEST_SCORINGS = 8  # The budget must pay to run the scoring rows so many times.


@dataclass(eq=False, kw_only=True)
class APE(PromptOptimizer):
    """Searches for one instruction, for the agents that answer. It also takes `PromptOptimizer`'s options.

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

    def search(self, search: Search) -> str:
        return self._infer_and_reword(state_of(search))

    def _infer_and_reword(self, search: SearchState) -> str:
        if search.is_perfect:
            return "perfect"
        evaluator, seed = search.evaluator, search.seed
        agents = tuple(name for group in search.answering_groups or search.groups[-1:] for name in group)
        own = seed[agents[-1]].instructions
        is_kept = len(own.split()) > LONGEST_REPLACED or ANY_PLACEHOLDER.search(own) or self.locked
        rewriter = Rewriter(search, kept=own if is_kept else "", is_told_flaws=True)
        # A small budget scores on fewer rows, so that there are still several instructions to choose from.
        size = max(1, min(self.scoring_rows, search.runs_left // FEWEST_SCORINGS, len(search.train) // 2))
        rows = search.train[:size]
        pairs = search.train[size:] or search.train
        baseline = search.run(seed, rows, "Scoring the seed on training rows")

        unseen = seed.changed(agents, instructions=f"{own}!")
        calls_for_each = 1 + evaluator.cost(unseen, rows)
        calls_to_validate = evaluator.cost(unseen, search.validation)
        gains: dict[Candidate, float] = {}
        is_short = False
        for number in range(self.rounds):
            # An equal share of what is left, unless that would buy nothing.
            affordable = (evaluator.calls_left - calls_to_validate) // calls_for_each
            count = min(self.candidates, affordable, max(2, affordable // (self.rounds - number)))
            is_short = is_short or count < self.candidates
            if best := sorted(gains, key=lambda candidate: -gains[candidate])[:RESAMPLED]:
                requests = [rewriter.reword(best[attempt % len(best)], agents) for attempt in range(count)]
            else:
                shown = min(self.examples, len(pairs))
                requests = [rewriter.infer(seed, agents, search.rng.sample(pairs, shown)) for _ in range(count)]
            for candidate, runs in evaluator.run(rewriter.write(requests), rows, "Scoring instructions").items():
                gains[candidate] = gain(runs, baseline)
                search.record(candidate, search.trials[0])
                search.note(f"round {number + 1}: {100 * gains[candidate]:+.0f} points on {len(rows)} training rows")
            leader = max(gains, key=gains.__getitem__, default=None)
            # A tie with the seed is worth the validation rows only once there is nothing else to spend on.
            is_worthy = leader and (gains[leader] > 0 or (gains[leader] == 0 and number == self.rounds - 1))
            if leader and is_worthy and evaluator.cost(leader, search.validation):
                search.validate(leader, f"round {number + 1}'s best", search.trials[0])
            if search.is_perfect:
                return "perfect"
        return "budget" if is_short else "finished"
