"""Multi-agent MIPRO: a joint Bayesian search over every agent's instructions and demonstrations."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from hmaw.errors import check_count
from hmaw.optimizers.base import TeamOptimizer
from hmaw.optimizers.candidate import Candidate, Prompt
from hmaw.optimizers.demos import Demos, answering_agents, bootstrapped_sets, labelled_sets
from hmaw.optimizers.proposals import Proposer
from hmaw.optimizers.search import Search, gain

EXAMPLES_SHOWN = 6  # To the model that proposes instructions.
SCREENING_ROWS = 10  # A trial goes on to the other validation rows only if it keeps up with the best on these.


class Space:
    """The options for each agent. A choice numbers one of each kind, and 0 is always the seed's."""

    def __init__(self, seed: Candidate) -> None:
        self.instructions = {name: [prompt.instructions] for name, prompt in seed.items()}
        self.demos: dict[str, list[Demos]] = {name: [prompt.demos] for name, prompt in seed.items()}

    @property
    def sizes(self) -> dict[str, int]:
        sizes = {f"{name} instructions": len(options) for name, options in self.instructions.items()}
        return sizes | {f"{name} demos": len(options) for name, options in self.demos.items()}

    def candidate(self, choice: dict[str, int]) -> Candidate:
        return Candidate(
            {
                name: Prompt(texts[choice[f"{name} instructions"]], self.demos[name][choice[f"{name} demos"]])
                for name, texts in self.instructions.items()
            }
        )

    def choice(self, candidate: Candidate) -> dict[str, int]:
        choice = {}
        for name, prompt in candidate.items():
            choice[f"{name} instructions"] = self.instructions[name].index(prompt.instructions)
            choice[f"{name} demos"] = [replace(prompt, demos=demos) for demos in self.demos[name]].index(prompt)
        return choice


@dataclass(eq=False, kw_only=True)
class MASMIPRO(TeamOptimizer):
    """Searches all agents' instructions and demonstrations jointly. It also takes `TeamOptimizer`'s options.

    Labelled demonstrations on the answering agent are tried first: they cost the least, and on a small model they
    are where the gain is. Optuna's TPE sampler starts from those results.

    Args:
        candidates: The options of each kind for each agent: instructions (the seed's among them), bootstrapped sets
            and labelled sets.
        trials: The most combinations that Optuna tries.
        max_bootstrapped_demos: The most demonstrations in a set made from successful runs.
        max_labeled_demos: The most in a set made from labelled rows. With both at 0, only instructions change.
    """

    candidates: int = 3
    trials: int = 20
    max_bootstrapped_demos: int = 4
    max_labeled_demos: int = 24

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("candidates", self.candidates)
        check_count("trials", self.trials)
        check_count("max_bootstrapped_demos", self.max_bootstrapped_demos, 0)
        check_count("max_labeled_demos", self.max_labeled_demos, 0)

    def _search(self, search: Search, proposer: Proposer) -> str:
        space = Space(search.seed)
        self._try_labelled(search, space)
        if search.is_perfect:
            return "perfect"
        search.require(len(search.validation))  # Further options are worth making only if one can be scored.
        self._bootstrap(search, space)
        self._propose(search, proposer, space)
        with _study(self.seed) as study:
            return self._run_trials(search, space, study)

    def _try_labelled(self, search: Search, space: Space) -> None:
        if not (agents := answering_agents(search)):
            return
        for demos in labelled_sets(search, self.candidates, self.max_labeled_demos):
            for name in agents:
                space.demos[name].append(demos)
            candidate = search.seed.changed({name: replace(search.seed[name], demos=demos) for name in agents})
            # Leave the joint search at least as much as this trial costs.
            if search.is_perfect or (
                search.has_tried and 2 * search.cost(candidate, search.validation) > search.calls_left
            ):
                continue
            search.validate(candidate, f"{', '.join(agents)} with {len(demos)} labelled demonstrations", (0,))

    def _bootstrap(self, search: Search, space: Space) -> None:
        affordable = search.calls_left // (4 * search.budget.calls_per_row)
        rows = search.train[: min(affordable, self.candidates * self.max_bootstrapped_demos * 2)]
        outcomes = search.run(search.seed, rows, "Bootstrapping demonstrations")
        for name, sets in bootstrapped_sets(search, outcomes, self.candidates, self.max_bootstrapped_demos).items():
            space.demos[name] += sets

    def _propose(self, search: Search, proposer: Proposer, space: Space) -> None:
        for _ in range(self.candidates - 1):
            for name in reversed(list(search.seed)):
                rows = search.rng.sample(search.train, min(EXAMPLES_SHOWN, len(search.train)))
                # A proposal is worth its call only if there would be enough left to score it.
                altered = search.best.candidate.changed({name: Prompt(f"{search.seed[name].instructions}!")})
                affordable = search.cost(altered, search.validation) < search.calls_left
                if affordable and (text := proposer.propose(search.seed, name, rows)):
                    space.instructions[name].append(text)
        search.note(f"options: {', '.join(f'{size} {kind}' for kind, size in space.sizes.items())}")

    def _run_trials(self, search: Search, space: Space, study: Any) -> str:
        import optuna

        kinds: dict[str, Any] = {
            kind: optuna.distributions.CategoricalDistribution(range(size)) for kind, size in space.sizes.items()
        }
        values = {trial.candidate: trial.score for trial in search.trials}
        for candidate, value in values.items():
            study.add_trial(optuna.trial.create_trial(params=space.choice(candidate), distributions=kinds, value=value))
        # Each new instruction is first tried alone on the best team so far, which tells the sampler what it is worth.
        for name in reversed(list(search.seed)):
            for option in range(1, len(space.instructions[name])):
                study.enqueue_trial(space.choice(search.best.candidate) | {f"{name} instructions": option})

        ran, too_dear = 0, False
        for _ in range(10 * self.trials):  # The sampler may repeat itself, or ask for more than is left.
            trial = study.ask(kinds)
            candidate = space.candidate(trial.params)
            if candidate not in values:
                if search.cost(candidate, search.validation) > search.calls_left:
                    too_dear = True
                    study.tell(trial, state=optuna.trial.TrialState.FAIL)
                    continue
                ran += 1
                values[candidate] = _score(search, candidate, f"trial {ran}")
            study.tell(trial, values[candidate])
            if search.is_perfect or ran == self.trials:
                return "perfect" if search.is_perfect else "finished"
        return "budget" if too_dear else "finished"


def _score(search: Search, candidate: Candidate, label: str) -> float:
    """The validation score, or an estimate of it for a candidate that falls behind on the first rows."""
    best, rows = search.best, search.validation[:SCREENING_ROWS]
    label += f", changing {', '.join(candidate.differences(best.candidate))}"
    behind = gain(search.run(candidate, rows, f"Screening {label}"), best.outcomes[: len(rows)])
    if behind < 0:
        search.note(f"{label}: behind after {len(rows)} rows")
        return best.score + behind
    return search.validate(candidate, label).score


@contextmanager
def _study(seed: int) -> Iterator[Any]:
    """A study that logs nothing, with Optuna's settings put back afterwards."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            sampler = optuna.samplers.TPESampler(seed=seed % 2**32, multivariate=True, n_startup_trials=4)
        yield optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
