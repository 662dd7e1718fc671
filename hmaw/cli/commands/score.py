"""`hmaw score`."""

from pathlib import Path
from typing import Annotated

import typer

from hmaw.cli import options
from hmaw.cli.flags import DataFlags, LimitFlags, MetricFlags, ModelFlags, TeamFlags


def score(
    *,
    data: DataFlags,
    predictions: Annotated[
        Path, typer.Option("--predictions", help="JSON Lines with a `prediction` for each row, in row order.")
    ],
    out: options.RowsOut = None,
    metric: MetricFlags,
    task: options.Task = None,
    model: ModelFlags,
    limits: LimitFlags,
    as_json: options.Json = False,
) -> None:
    """Score recorded outputs. Only a judge and its baseline use a model."""
    from dataclasses import replace

    from hmaw import evals
    from hmaw.cli import display, outputs
    from hmaw.cli.builders.data import Data
    from hmaw.cli.builders.metrics import Metrics
    from hmaw.cli.builders.teams import Teams

    source, metrics = Data(**vars(data)), Metrics(**vars(metric))
    source.check_out(out, predictions)
    benchmark = metrics.equip(source.read(metrics, task), Teams.of(TeamFlags(), model))
    if data.test_ids:
        benchmark = replace(benchmark, rows=benchmark.select(data.test_ids))
    report = evals.score(benchmark, predictions, **vars(limits))
    if as_json:
        display.print_json(report.to_dict() | {"scores": [row.score for row in report.rows]})
    else:
        display.print_report(report, [predictions.name])
    if out:
        outputs.write(report.save, out, outputs.shortfall_of(report))
