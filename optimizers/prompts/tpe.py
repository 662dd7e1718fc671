"""Optuna's suggestions for combining the agents' instructions and demonstrations."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import mean_score
from hmaw.optimizers.search.state import SearchState, Trial

ASKS = 5  # For each suggestion wanted, since the sampler may repeat itself.


def suggest(search: SearchState, count: int, offers: Sequence[Candidate] = ()) -> list[Candidate]:
    """Suggest up to `count` untried combinations of the parts of earlier trials and of the `offers`.

    They come from a TPE sampler that is told how each trial fared.
    """
    import optuna

    best = search.best.candidate
    trials = [trial for trial in search.trials if trial.candidate.team is best.team]
    tried = [trial.candidate for trial in trials]
    axes = {f"{group[0]} {kind.name}": (group, kind) for group in search.groups for kind in best.kinds.values()}
    options: dict[str, list[Any]] = {}  # The distinct values on each axis.
    choices: list[dict[str, int]] = [{} for _ in tried]  # Each trial's place among them.
    for axis, (group, kind) in axes.items():
        values = [getattr(each[group[0]], kind.name) for each in (*tried, *offers)]
        keys = [kind.key(value) for value in values]
        distinct = dict(zip(keys, values, strict=True))
        if len(distinct) > 1:
            options[axis] = list(distinct.values())
            for choice, key in zip(choices, keys, strict=False):
                choice[axis] = list(distinct).index(key)
    spaces: Any = {axis: optuna.distributions.CategoricalDistribution(range(len(options[axis]))) for axis in options}
    found: list[Candidate] = []
    with _study(search.rng.getrandbits(32)) as study:
        for choice, trial in zip(choices, trials, strict=True):
            study.add_trial(optuna.trial.create_trial(params=choice, distributions=spaces, value=_value(trial)))
        for _ in range(ASKS * count):
            candidate = best
            for axis, place in study.ask(spaces).params.items():
                group, kind = axes[axis]
                candidate = candidate.changed(group, **{kind.name: options[axis][place]})
            if candidate not in tried and candidate not in found:
                found.append(candidate)
            if len(found) == count:
                break
    return found


def _value(trial: Trial) -> float:
    """The sampler reads only ranks. One that was dropped ranks below all that finished, by how long it lasted."""
    if trial.score is None and not trial.improved:
        return len(trial.outcomes) - 1e6
    return mean_score(trial.outcomes)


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
