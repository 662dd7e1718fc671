"""Multi-agent GEPA: learn each agent's instructions by reflecting on the team's failures."""

from dataclasses import dataclass

from hmaw.errors import check_count
from hmaw.optimizers.prompts.learning.optimizer import LearningOptimizer
from hmaw.optimizers.prompts.paper import published_gepa
from hmaw.optimizers.prompts.search import Search


@dataclass(eq=False, kw_only=True)
class MASGEPA(LearningOptimizer):
    """Edits instructions and tool descriptions. It also takes the options of `LearningOptimizer` and its bases.

    It first reads the labelled rows. Then each round finds the best team's mistakes, reflects on all of them with the
    agents that caused them, tests the edits together, and drops those that do nothing or do harm.

    Args:
        minibatch: The cases that each reflection reads.
        candidates: The most agents that one round reflects on. Replicas count as one. The paper has no rounds.
    """

    minibatch: int = 3
    candidates: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("minibatch", self.minibatch)
        check_count("candidates", self.candidates)

    def search(self, search: Search) -> str:
        if self.preset == "paper":
            return published_gepa(search, self.minibatch, self.patience)
        learner = self._learner(search, self.minibatch, self.candidates)
        learner.read_data()
        return learner.learn(self.patience)
