"""Optuna's suggestions for combining the agents' instructions and demonstrations."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from hmaw.optimizers.core.candidate import Candidate, Prompt
from hmaw.optimizers.prompts.search import Search, Trial

ASKS = 5  # For each suggestion wanted, since the sampler may repeat itself.


def suggest(search: Search, count: int, offers: Sequence[Candidate] = ()) -> list[Candidate]:
    """Up to `count` untried combinations of the parts of the trials so far, and of any further `offers`.

    They come from a TPE sampler that is told how each trial fared.
    """
    import optuna

    best = search.best.candidate
    trials = [trial for trial in search.trials if trial.candidate.team is best.team]
    tried, found = [trial.candidate for trial in trials], list[Candidate]()
    axes = {f"{group[0]} {part}": (group, part) for group in search.groups for part in ("instructions", "demos")}
    values = {key: [_part(each[group[0]], part) for each in (*tried, *offers)] for key, (group, part) in axes.items()}
    options = {key: list(dict.fromkeys(parts)) for key, parts in values.items()}
    kinds: Any = {key: optuna.distributions.CategoricalDistribution(range(len(options[key]))) for key in axes}
    with _study(search.rng.getrandbits(32)) as study:
        for place, trial in enumerate(trials):
            choice = {key: options[key].index(values[key][place]) for key in axes}
            study.add_trial(optuna.trial.create_trial(params=choice, distributions=kinds, value=_value(trial)))
        for _ in range(ASKS * count):
            candidate = best
            for key, place in study.ask(kinds).params.items():
                group, part = axes[key]
                candidate = candidate.changed(group, **{part: getattr(options[key][place], part)})
            found += [] if candidate in tried or candidate in found else [candidate]
            if len(found) == count:
                break
    return found


def _part(prompt: Prompt, part: str) -> Prompt:
    return replace(prompt, instructions="") if part == "demos" else Prompt(prompt.instructions)


def _value(trial: Trial) -> float:
    """The sampler reads only ranks. One that was dropped ranks below all that finished, by how long it lasted."""
    return len(trial.outcomes) - 1e6 if trial.score is None else trial.score


@contextmanager
def _study(seed: int) -> Iterator[Any]:
    """A study that logs nothing, with Optuna's settings put back afterwards."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, n_startup_trials=4)
        yield optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
