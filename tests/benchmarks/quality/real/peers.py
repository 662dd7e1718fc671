"""DSPy's own optimisers, held to a number of calls."""

import dspy

from hmaw.models.gated import GatedLM

VALIDATION_ROWS = 25  # For one agent. A team of two gets half as many, so that it can try as many candidates.


def stock_gepa(
    task, reflector, gate, calls, seed, concurrency, selection="current_best", minibatch=3, components="round_robin"
):
    """It checks its budget between iterations, so it may finish the one that passes it."""
    rows = VALIDATION_ROWS // task.seed.calls_per_query
    gepa = dspy.GEPA(
        task.metric,
        max_metric_calls=10 * calls,
        reflection_lm=GatedLM(reflector),
        reflection_minibatch_size=minibatch,
        candidate_selection_strategy=selection,
        component_selector=components,
        add_format_failure_as_feedback=True,
        num_threads=concurrency,
        seed=seed,
        gepa_kwargs={"stop_callbacks": [lambda _: gate.nominal_calls >= calls]},
    )
    return gepa.compile(task.seed, trainset=task.train[rows:], valset=task.train[:rows])


def simba(task, reflector, gate, calls, seed, concurrency):
    """It has no budget, and ends by running its winners on every row that it is given. These sizes come near 240."""
    optimizer = dspy.SIMBA(
        metric=task.metric, bsize=8, num_candidates=2, max_steps=2, prompt_model=reflector, num_threads=concurrency
    )
    return optimizer.compile(task.seed, trainset=task.train[:20], seed=seed)
