"""Multi-agent GEPA: reflective evolution of the agents' instructions."""

from dataclasses import dataclass

from hmaw.errors import check_choice, check_count
from hmaw.evals.outcome import Outcome
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.optimizer import TeamOptimizer
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.prompts.paper import PRESETS, PUBLISHED_PATIENCE, published_gepa
from hmaw.optimizers.prompts.proposer import ProposalRequest, Proposer
from hmaw.optimizers.prompts.search import PATIENCE, Search


@dataclass(eq=False, kw_only=True)
class MASGEPA(TeamOptimizer):
    """Rewrites the agents that cause failures, from their own turns in those. See also `TeamOptimizer`'s options.

    Each round finds some of the best team's mistakes, asks for several rewrites at once, and races them against it.

    Args:
        preset: "paper" follows MAS-PromptBench's procedure instead.
        minibatch: The cases that each reflection reads.
        candidates: The rewrites in each round. The paper has no rounds.
        patience: The rounds running that may bring no new best before the search stops: 4. For the paper, the
            validations: 3.
    """

    preset: str = "default"
    minibatch: int = 3
    candidates: int = 4
    patience: int | None = None

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, PRESETS)
        super().__post_init__()
        for option in ("minibatch", "candidates", *(() if self.patience is None else ["patience"])):
            check_count(option, getattr(self, option))

    @property
    def _is_published(self) -> bool:
        return self.preset == "paper"

    def _search(self, search: Search, proposer: Proposer) -> str:
        if self._is_published:
            return published_gepa(search, proposer, self.minibatch, self.patience or PUBLISHED_PATIENCE)

        def step(count: int, mistakes: list[Outcome]) -> bool:
            def brief(parent: Candidate, group: Group) -> ProposalRequest:
                return proposer.reflect(parent, group, search.accounts.cases(group, mistakes, self.minibatch))

            return search.race(proposer.draft(count, mistakes, brief), mistakes)

        return search.climb(step, self.candidates, self.patience or PATIENCE)
