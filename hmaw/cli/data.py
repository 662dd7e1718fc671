"""The data and the metric that the flags ask for."""

import importlib
import sys
from pathlib import Path

from hmaw.cli.teams import Teams
from hmaw.errors import InputError
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.inference import benchmark_of
from hmaw.evals.metrics import Metric
from hmaw.team import Team


def with_benchmark(
    teams: Teams, sources: list[str], data: str, inputs: list[str] | None, label: str | None, metric: str
) -> tuple[list[Team], Benchmark]:
    """The teams in `sources`, and `data` read for them. A team file lends its signature and model."""
    opened = teams.open(sources)
    saved = next((team for team in opened if isinstance(team, Team)), None)
    benchmark = benchmark_of(
        data,
        inputs=inputs or (),
        label=label,
        task=teams.task,
        signature=teams.signature or (saved.signature if saved else None),
        metric=None if metric == "exact" else _import_metric(metric),
    )
    return [teams.build(team, benchmark.signature, saved) for team in opened], benchmark


def _import_metric(name: str) -> Metric:
    module, _, function = name.partition(":")
    if not (module and function):
        raise InputError(f"--metric must be 'exact' or module:function; got {name!r}.")
    sys.path.insert(0, str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), function)
    except (AttributeError, ImportError, SyntaxError) as error:
        raise InputError(f"Cannot load the metric {name}: {error}. Run hmaw from that module's folder.") from error
