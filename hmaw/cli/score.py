"""`hmaw score`."""

from pathlib import Path
from typing import Annotated

import typer

from hmaw.cli import options


def score(
    data: options.Data,
    predictions: Annotated[
        Path, typer.Option("--predictions", help="JSON Lines with a `prediction` for each row, in row order.")
    ],
    out: options.RowsOut = None,
    path: options.DataPath = None,
    option: options.Option = None,
    test_ids: options.TestIds = None,
    inputs: options.Input = None,
    label: options.Label = None,
    part: options.Part = None,
    metric: options.Metric = None,
    rubric: options.Rubric = None,
    baseline: options.Baseline = None,
    task: options.Task = None,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    judge_model: options.JudgeModel = None,
    judge_api_base: options.JudgeApiBase = None,
    judge_logprobs: options.JudgeLogprobs = None,
    no_cache: options.NoCache = False,
    concurrency: options.Concurrency = options.CONCURRENCY,
    max_calls: options.MaxCalls = None,
    max_cost: options.MaxCost = None,
    unsafe_no_sandbox: options.UnsafeNoSandbox = False,
    as_json: options.Json = False,
) -> None:
    """Score recorded outputs. Only a judge and its baseline use a model."""
    from dataclasses import replace

    from hmaw import evals
    from hmaw.cli import display
    from hmaw.cli.data import Data
    from hmaw.cli.metrics import Metrics
    from hmaw.cli.models import Models
    from hmaw.cli.teams import Teams

    source = Data(data, path, option, inputs, label, part, test_ids)
    metrics = Metrics(metric, rubric, baseline, judge_model, judge_api_base, judge_logprobs)
    source.check_out(out, predictions)
    benchmark = metrics.equip(source.read(metrics, task), Teams(Models(model, api_base, no_cache=no_cache)))
    if test_ids:
        benchmark = replace(benchmark, rows=benchmark.select(test_ids))
    report = evals.score(benchmark, predictions, concurrency=concurrency, max_calls=max_calls, max_cost=max_cost)
    if out:
        report.save(out)
    if as_json:
        display.print_json(report.to_dict() | {"scores": [row.score for row in report.rows]})
    else:
        display.print_report(report, [predictions.name])
