"""Multi-agent MIPRO: a joint Bayesian search over every agent's instructions and demonstrations."""

from dataclasses import dataclass
from functools import partial

from hmaw.errors import check_choice, check_count
from hmaw.evals.outcome import Outcome
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.optimizer import TeamOptimizer
from hmaw.optimizers.core.replicas import Group, title_of
from hmaw.optimizers.prompts.demos import answering_groups, bootstrapped_sets, labelled_sets
from hmaw.optimizers.prompts.paper import PRESETS
from hmaw.optimizers.prompts.proposer import ProposalRequest, Proposer
from hmaw.optimizers.prompts.search import PATIENCE, Search
from hmaw.optimizers.prompts.tpe import suggest

EXAMPLES_SHOWN = 6  # To the model that proposes instructions.
PUBLISHED_TRIALS = 3


@dataclass(eq=False, kw_only=True)
class MASMIPRO(TeamOptimizer):
    """Searches all agents' instructions and demonstrations jointly. It also takes `TeamOptimizer`'s options.

    Labelled demonstrations on the answering agent are tried first: they cost the least, and on a small model they
    are where the gain is. Then each round races new options for the agents that cause failures, and Optuna's
    combinations of all the options so far, against the best team.

    Args:
        preset: "paper" follows MAS-PromptBench's procedure instead, which has no labelled demonstrations.
        candidates: The labelled sets, and the new instructions in a round. For the paper, each agent's
            instructions, the seed's among them, and its bootstrapped sets.
        patience: The rounds running that may bring no new best before the search stops.
        max_bootstrapped_demos: The most demonstrations in a set made from successful runs.
        max_labeled_demos: The most in a set made from labelled rows. With both at 0, only instructions change.
    """

    preset: str = "default"
    candidates: int = 3
    patience: int = PATIENCE
    max_bootstrapped_demos: int = 4
    max_labeled_demos: int = 24

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, PRESETS)
        super().__post_init__()
        check_count("candidates", self.candidates)
        check_count("patience", self.patience)
        check_count("max_bootstrapped_demos", self.max_bootstrapped_demos, 0)
        check_count("max_labeled_demos", self.max_labeled_demos, 0)

    @property
    def _is_published(self) -> bool:
        return self.preset == "paper"

    def _search(self, search: Search, proposer: Proposer) -> str:
        if self._is_published:
            search.groups = [(name,) for name in search.seed]
            return self._as_published(search, proposer)
        if not search.is_perfect:
            self._try_labelled(search)
        return search.climb(partial(self._round, search, proposer), self.candidates + 2, self.patience)

    def _try_labelled(self, search: Search) -> None:
        if agents := [name for group in answering_groups(search) for name in group]:
            sets = labelled_sets(search, agents[-1], self.candidates, self.max_labeled_demos)
            search.race(search.seed.changed(agents, demos=demos) for demos in sets)

    def _round(self, search: Search, proposer: Proposer, count: int, mistakes: list[Outcome]) -> bool:
        def brief(parent: Candidate, group: Group) -> ProposalRequest:
            cases = search.accounts.cases(group, mistakes, EXAMPLES_SHOWN)
            return proposer.propose(parent, group, [run.example for run in cases])

        others = self._bootstrap(search, mistakes) if count > 1 else []
        others += suggest(search, 1) if count > self.candidates else []
        return search.race(
            proposer.draft(min(self.candidates, count - len(others)) or 1, mistakes, brief) + others, mistakes
        )

    def _bootstrap(self, search: Search, mistakes: list[Outcome]) -> list[Candidate]:
        """The best team, with a set from its own successful runs for one agent. Agents take turns, suspects first."""
        best = search.best.candidate
        runs = [run for row in search.train if (run := search.arena.runs_on(row).get(best))]
        sets = bootstrapped_sets(search, runs, 1, self.max_bootstrapped_demos)
        groups = [*search.accounts.suspects(search.groups, mistakes, search.standing, 1), *search.groups]

        def sets_tried(group: Group) -> int:
            return len({id(trial.candidate[group[0]].demos) for trial in search.trials})

        group = min(filter(sets.get, groups), key=sets_tried, default=None)
        return [best.changed(group, demos=sets[group][0])] if group else []

    def _as_published(self, search: Search, proposer: Proposer) -> str:
        offers: list[Candidate] = []
        if self.max_bootstrapped_demos:
            runs = search.run(search.seed, search.train, "Bootstrapping demonstrations")
            for group, sets in bootstrapped_sets(search, runs, self.candidates, self.max_bootstrapped_demos).items():
                offers += [search.seed.changed(group, demos=demos) for demos in sets]
        shown = partial(search.rng.sample, search.train, min(EXAMPLES_SHOWN, len(search.train)))
        groups = search.groups * (self.candidates - 1)
        offers += proposer.write([proposer.propose(search.seed, group, shown()) for group in groups])
        for number in range(1, PUBLISHED_TRIALS + 1):
            for candidate in suggest(search, 1, offers):
                changed = title_of(candidate.differences(search.seed))
                search.validate(candidate, f"trial {number}, changing {changed}", search.trials[0])
        return "finished"
