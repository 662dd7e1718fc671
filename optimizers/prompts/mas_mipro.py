"""Multi-agent MIPRO: a joint search over every agent's instructions and demonstrations."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from hmaw.errors import InputError, check_count
from hmaw.evals.outcome import Outcome
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import Rows
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.prompts.components.base import edited
from hmaw.optimizers.prompts.components.demonstrations import USUAL_LABELLED, Demonstrations, labelled_sets
from hmaw.optimizers.prompts.components.pools import PoolSearch
from hmaw.optimizers.prompts.learning.optimizer import LearningOptimizer
from hmaw.optimizers.prompts.paper import published_mipro
from hmaw.optimizers.prompts.search import Search
from hmaw.optimizers.prompts.tpe import suggest

MINIBATCH = 3  # The cases that each reflection reads.
CHECKPOINT_PATIENCE = 4  # What an unset `patience` counts as in a checkpoint's name, so that older ones are found.


@dataclass(eq=False, kw_only=True)
class MASMIPRO(LearningOptimizer):
    """Searches instructions and demonstrations. It also takes the options of `LearningOptimizer` and its bases.

    Labelled demonstrations on the answering agent are tried first, because they cost the least. Then it learns edits
    as `MASGEPA` does. Each round also races a set of an agent's own successful turns, and Optuna's combination of all
    the options so far, against the best team.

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

    @property
    def _checkpoint_settings(self) -> dict[str, Any]:
        """As stored checkpoints are named."""
        labelled = USUAL_LABELLED if self.max_labeled_demos is None else self.max_labeled_demos
        settings = super()._checkpoint_settings | {"patience": self.patience or CHECKPOINT_PATIENCE}
        del settings["embedder"]
        return settings | {"max_labeled_demos": labelled}

    def search(self, search: Search) -> str:
        if self.preset == "paper":
            return published_mipro(search, self.candidates, self.max_bootstrapped_demos)
        pools = PoolSearch(search, self.embedder)
        search.yardstick = partial(_neighbour_sentence, pools)
        if not search.is_perfect():
            self._race_labelled(search, pools)
        learner = self._learner(search, MINIBATCH, self.candidates)
        learner.read_data()
        return learner.learn(self.patience, also=partial(self._race_others, search, pools))

    def _race_labelled(self, search: Search, pools: PoolSearch) -> None:
        if agents := [name for group in search.answering_groups for name in group]:
            sets = labelled_sets(search, agents[-1], self.candidates, self.max_labeled_demos)
            pooled = pools.labelled_candidates() if self.max_labeled_demos != 0 else []
            search.race([*pooled, *(search.seed.changed(agents, demos=demos) for demos in sets)])
            pools.tune(sets)

    def _race_others(self, search: Search, pools: PoolSearch, failures: list[Outcome]) -> bool:
        if search.is_perfect():
            return False
        with search.evaluator.keeping(0):
            own = self._bootstrapped(search, failures)
            own += pools.bootstrapped_candidates() if self.max_bootstrapped_demos else []
            return search.race([*own, *self._losers_together(search), *suggest(search, 1)])
        return False  # The budget does not pay for a race.

    def _losers_together(self, search: Search) -> list[Candidate]:
        """The latest edits that lost, with the first demonstrations that lost. Each may have needed the other."""
        best = search.best.candidate
        edits = search.trials[-1].candidate
        agents = [name for group in search.answering_groups for name in group]
        if edits == best or not agents or best[agents[-1]].demos:
            return []
        sets = [demos for trial in search.trials if (demos := trial.candidate[agents[-1]].demos)][:1]
        if sets and search.gives_away(best.changed(agents, demos=sets[0])):
            sets = labelled_sets(search, agents[-1], 1, self.max_labeled_demos)
        return [edits.changed(agents, demos=demos) for demos in sets]

    def _bootstrapped(self, search: Search, failures: list[Outcome]) -> list[Candidate]:
        """The best team, with a set of one agent's own successful turns. Agents take turns, those to blame first."""
        best = search.best.candidate
        kind = Demonstrations(self.max_bootstrapped_demos)

        def sets_tried(group: Group) -> int:
            return len({kind.key(trial.candidate[group[0]].demos) for trial in search.trials})

        groups = [*search.credit.sample_agents(search.groups, failures, 1), *search.groups]
        for group in sorted(groups, key=sets_tried):
            if edits := kind.propose(search, best, group, [failures]):
                return [edited(best, edits)]
        return []


def _neighbour_sentence(pools: PoolSearch, rows: Rows) -> str | None:
    score = pools.neighbour_score(rows)
    if score is None:
        return None
    return f"With no language model, the nearest training row's label is right on {score:.1%} of those rows."
