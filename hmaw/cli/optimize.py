"""`hmaw optimize`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hmaw.cli import options

if TYPE_CHECKING:
    from hmaw.optimizers import Optimization


def optimize(
    data: options.Data,
    out: Annotated[Path, typer.Option("--out", help="Where to write the team file.")],
    optimizer: Annotated[
        Literal["mipro", "gepa"],
        typer.Option("--optimizer", help="mipro searches instructions and demonstrations; gepa reflects on mistakes."),
    ] = "mipro",
    max_calls: Annotated[
        int, typer.Option("--max-calls", help="The most requests to send, confirmation included.", min=1)
    ] = 600,
    team: options.Team = "hierarchy",
    split: Annotated[
        Literal["all", "train"] | None,
        typer.Option(
            "--split",
            help="train leaves out the rows of `hmaw eval --split test`.",
            show_default="all for your own file, unless --test-ids is given; else train",
        ),
    ] = None,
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
    reflection_model: Annotated[
        str | None,
        typer.Option("--reflection-model", help="The model that writes instructions.", show_default="--model"),
    ] = None,
    reflection_api_base: Annotated[
        str | None,
        typer.Option(
            "--reflection-api-base", help="Its server, or 'provider' for its provider's.", show_default="--api-base"
        ),
    ] = None,
    judge_model: options.JudgeModel = None,
    judge_api_base: options.JudgeApiBase = None,
    judge_logprobs: options.JudgeLogprobs = None,
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    no_thinking: options.NoThinking = False,
    no_cache: options.NoCache = False,
    concurrency: options.Concurrency = options.CONCURRENCY,
    max_cost: options.MaxCost = None,
    unsafe_no_sandbox: options.UnsafeNoSandbox = False,
    no_track: options.NoTrack = False,
    as_json: options.Json = False,
) -> None:
    """Optimise a team's prompts, and test the gain.

    Writes the better team, or the seed if no gain is confirmed.
    """
    import dspy

    from hmaw import teamfile
    from hmaw.cli import display
    from hmaw.cli.data import Data
    from hmaw.cli.metrics import Metrics, other_model
    from hmaw.cli.models import Models
    from hmaw.cli.teams import Teams
    from hmaw.files import check_writable
    from hmaw.optimizers import MASGEPA, MASMIPRO
    from hmaw.progress import say

    out = out.expanduser()
    check_writable(out)
    source = Data(data, path, option, inputs, label, part, test_ids)
    metrics = Metrics(metric, rubric, baseline, judge_model, judge_api_base, judge_logprobs)
    source.protect(out)
    models = Models(model, api_base, temperature, max_tokens, no_thinking, no_cache)
    teams = Teams(models, task, signature, size, setting, guidance_tokens, rounds, protocol)
    (student,), benchmark = source.with_teams(teams, [team], metrics)
    teamfile.dumps(student)  # Find out now, not after the search, if this team cannot be saved.

    reflector = None
    if reflection_model or reflection_api_base:
        reflector = other_model(models, "reflection", reflection_model, reflection_api_base, student)
    teleprompter = {"mipro": MASMIPRO, "gepa": MASGEPA}[optimizer](
        max_calls=max_calls,
        max_cost=max_cost,
        reflection_model=reflector,
        concurrency=concurrency,
        seed=seed,
        progress=True,
        track=not no_track,
    )
    rows = source.training_rows(benchmark, split, limit, seed)
    say(f"{len(rows)} rows of {student.signature.signature}.")
    with dspy.context(hmaw_params={"data": data, "limit": limit}):
        result = teleprompter.compile(student, trainset=rows)
    teamfile.save(result, out)

    display.say_where_tracked(result.report.run_id)
    if as_json:
        display.print_json(result.report.to_dict() | {"out": str(out)})
    else:
        _print_report(result.report, out)


def _print_report(report: "Optimization", out: Path) -> None:
    from hmaw.cli import display
    from hmaw.progress import duration

    print()
    for name, change in report.changes.items():
        rewritten = change.instructions_after != change.instructions_before
        text = f"Before: {change.instructions_before}\nAfter: {change.instructions_after}" if rewritten else ""
        display.print_section(name, text, str(change) + ("" if report.accepted else ", not kept"))
    before, after = report.before, report.after
    table = [display.score_row("Before", before.score, before.ci)]
    if after:
        table += [display.score_row("After", after.score, after.ci), display.gain_row(report.gain, report.gain_ci)]
    else:
        table += [("After", "unchanged", "")]
    display.print_scores(table)
    print(report.conclusion)
    print(f"Spent {report.usage}, in {duration(report.seconds)}.")
    written = "the better team" if report.accepted else "the seed team"
    display.print_text(f'Wrote {written}. Try: hmaw ask --team {shlex.quote(str(out))} "..."')
