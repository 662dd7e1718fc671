"""`hmaw eval`."""

from typing import Annotated, Any

import typer

from hmaw.cli import options


def evaluate(
    data: options.Data,
    team: options.Team = "hierarchy",
    against: Annotated[
        str | None, typer.Option("--against", help="A team to compare with, row by row.", show_default="none")
    ] = None,
    inputs: options.Input = None,
    label: options.Label = None,
    metric: options.Metric = "exact",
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
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    no_thinking: options.NoThinking = False,
    no_cache: options.NoCache = False,
    concurrency: options.Concurrency = options.CONCURRENCY,
    max_calls: options.MaxCalls = None,
    max_cost: options.MaxCost = None,
    no_track: options.NoTrack = False,
    as_json: options.Json = False,
) -> None:
    """Score a team on data, or compare two."""
    import dspy

    from hmaw import evals
    from hmaw.cli import display
    from hmaw.cli.data import with_benchmark
    from hmaw.cli.models import Models
    from hmaw.cli.teams import Teams
    from hmaw.evals.reports import rows_text
    from hmaw.progress import duration, say

    models = Models(model, api_base, temperature, max_tokens, no_thinking, no_cache)
    teams = Teams(models, task, signature, size, setting, guidance_tokens, rounds, protocol)
    programs, benchmark = with_benchmark(teams, [team, *filter(None, [against])], data, inputs, label, metric)
    rows = benchmark.sample(limit, seed)
    calls = len(rows) * sum(len(program.agents) for program in programs)
    on = " against ".join(dict.fromkeys(program.default_model.model for program in programs if program.default_model))
    say(f"{len(rows)} rows of {benchmark.signature.signature}, on {on}: about {min(calls, max_calls or calls)} calls.")

    settings: dict[str, Any] = {"concurrency": concurrency, "max_calls": max_calls, "max_cost": max_cost}
    settings |= {"progress": True, "track": not no_track}
    report: evals.Evaluation | evals.Comparison
    with dspy.context(hmaw_params={"data": data, "limit": limit, "seed": seed}):
        if against:
            report = evals.compare(programs[0], programs[1], rows, benchmark.metric, **settings)
            table = [
                display.score_row(team, report.team.score, report.team.ci),
                display.score_row(against, report.against.score, report.against.ci),
                display.gain_row(report.gain, report.gain_ci),
            ]
        else:
            report = evals.evaluate(programs[0], rows, benchmark.metric, **settings)
            table = [display.score_row(team, report.score, report.ci)]
    display.say_where_tracked(report.run_id)
    if as_json:
        display.print_json(report.to_dict())
    else:
        display.print_scores(table)
        print(f"On {rows_text(report)}.\nSpent {report.usage}, in {duration(report.seconds)}.")
