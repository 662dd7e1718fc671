"""Multi-agent MIPRO: a joint search over every agent's instructions and demonstrations."""

from dataclasses import dataclass

from hmaw.errors import InputError, check_count
from hmaw.optimizers.prompts.learning import LearningOptimizer
from hmaw.optimizers.prompts.loop import Loop
from hmaw.optimizers.prompts.paper import published_mipro
from hmaw.optimizers.proposers.demonstrator import DemoOptions
from hmaw.optimizers.search.interface import Search, state_of


@dataclass(eq=False, kw_only=True)
class MASMIPRO(LearningOptimizer):
    """Searches instructions and demonstrations. It also takes the options of `LearningOptimizer` and its bases.

    It searches as `MASGEPA` does, and races demonstrations beside the blocks. An agent with many solved examples is
    offered a pool of them, and any other a fixed set, or a set of its own turns in runs that succeeded.

    Args:
        candidates: The labelled sets, and the most agents that one round reflects on. For the paper, each agent's
            instructions, the seed's among them, and its bootstrapped sets.
        max_bootstrapped_demos: The most demonstrations in a set made from successful runs.
        max_labeled_demos: The most in a set made from labelled rows. With both at 0, it adds no demonstration. The
            default is 24, or one of each class if that is more. The paper has no labelled ones.
        embedder: For a pool, from which each query is shown its nearest rows: "local", "local/multilingual" or
            "provider/model". "auto" picks one of the first two. None, or either number above at 0, tries no such pool.
    """

    candidates: int = 3
    max_bootstrapped_demos: int = 4
    max_labeled_demos: int | None = None
    embedder: str | None = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("candidates", self.candidates)
        check_count("max_bootstrapped_demos", self.max_bootstrapped_demos, 0)
        if self.max_labeled_demos is not None:
            check_count("max_labeled_demos", self.max_labeled_demos, 0)
        if not (self.embedder is None or (isinstance(self.embedder, str) and self.embedder.strip())):
            raise InputError(f"embedder must be a model's name, 'auto' or None; got {self.embedder!r}.")

    def search(self, search: Search) -> str:
        if self.preset == "paper":
            return published_mipro(state_of(search), self.candidates, self.max_bootstrapped_demos)
        demos = DemoOptions(self.candidates, self.max_labeled_demos, self.max_bootstrapped_demos, self.embedder)
        return Loop(state_of(search), self.candidates, None, self.proposer, demos).run(self.patience)
