"""`hmaw eval`."""

from typing import Annotated, Any, Literal

import typer

from hmaw.cli import options


def evaluate(
    data: options.Data,
    team: options.Team = "hierarchy",
    against: Annotated[
        str | None, typer.Option("--against", help="A team to compare with, row by row.", show_default="none")
    ] = None,
    out: options.RowsOut = None,
    split: Annotated[
        Literal["all", "train", "test"], typer.Option("--split", help="test has no row that `hmaw optimize` uses.")
    ] = "all",
    path: options.DataPath = None,
    option: options.Option = None,
    test_ids: options.TestIds = None,
    inputs: options.Input = None,
    label: options.Label = None,
    part: options.Part = None,
    metric: options.Metric = None,
    rubric: options.Rubric = None,
    baseline: options.Baseline = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    task: options.Task = None,
    signature: options.Signature = None,
    size: options.Size = None,
    rounds: options.Rounds = None,
    protocol: options.Protocol = None,
    setting: options.Setting = None,
    guidance_tokens: options.GuidanceTokens = None,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    judge_model: options.JudgeModel = None,
    judge_api_base: options.JudgeApiBase = None,
    judge_logprobs: options.JudgeLogprobs = None,
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    no_thinking: options.NoThinking = False,
    no_cache: options.NoCache = False,
    concurrency: options.Concurrency = options.CONCURRENCY,
    max_calls: options.MaxCalls = None,
    max_cost: options.MaxCost = None,
    unsafe_no_sandbox: options.UnsafeNoSandbox = False,
    no_track: options.NoTrack = False,
    as_json: options.Json = False,
) -> None:
    """Score a team on data, or compare two."""
    import dspy

    from hmaw import evals
    from hmaw.cli import display
    from hmaw.cli.data import Data
    from hmaw.cli.metrics import Metrics
    from hmaw.cli.models import Models
    from hmaw.cli.teams import Teams
    from hmaw.evals.metrics.grading import calls_of
    from hmaw.progress import say

    models = Models(model, api_base, temperature, max_tokens, no_thinking, no_cache)
    teams = Teams(models, task, signature, size, setting, guidance_tokens, rounds, protocol)
    source = Data(data, path, option, inputs, label, part, test_ids)
    metrics = Metrics(metric, rubric, baseline, judge_model, judge_api_base, judge_logprobs)
    names = [team, *filter(None, [against])]
    source.check_out(out, *names)
    programs, benchmark = source.with_teams(teams, names, metrics)
    rows = source.rows(benchmark, split, limit, seed)
    source.warn_if_seen(benchmark, split, names)
    calls = len(rows) * sum(len(program.agents) + calls_of(benchmark.metric) for program in programs)
    on = " against ".join(dict.fromkeys(program.default_model.model for program in programs if program.default_model))
    say(f"{len(rows)} rows of {benchmark.signature.signature}, on {on}: about {min(calls, max_calls or calls)} calls.")

    settings: dict[str, Any] = {"concurrency": concurrency, "max_calls": max_calls, "max_cost": max_cost}
    settings |= {"progress": True, "track": not no_track}
    report: evals.Evaluation | evals.Comparison
    with dspy.context(hmaw_params={"data": data, "split": split, "limit": limit, "seed": seed}):
        if against:
            report = evals.compare(programs[0], programs[1], rows, **settings)
        else:
            report = evals.evaluate(programs[0], rows, **settings)
    if out:
        report.save(out)
    display.say_where_tracked(report.run_id)
    if as_json:
        display.print_json(report.to_dict())
    else:
        display.print_report(report, names)
