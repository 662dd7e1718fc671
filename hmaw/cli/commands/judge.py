"""`hmaw judge`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hmaw.cli import options
from hmaw.cli.flags import DataFlags, LimitFlags, ModelFlags, TeamFlags

if TYPE_CHECKING:
    import dspy

    from hmaw.cli.builders.data import Data
    from hmaw.cli.builders.teams import Teams

RUBRIC = "The answer keeps to any instructions that were given, is correct, and gives the person what they need."


def judge(
    *,
    data: DataFlags,
    out: Annotated[Path, typer.Option("--out", help="Where to write the judge's file, for --judge.")],
    team: Annotated[
        str, options.flag("--team", "The team whose replies were rated. The judge is told its instructions.")
    ] = "assistant",
    rubric: Annotated[str, options.flag("--rubric", "What a good answer does.", "a general one")] = RUBRIC,
    logprobs: options.JudgeLogprobs = None,
    reflection_model: options.ReflectionModel = None,
    reflection_api_base: options.ReflectionApiBase = None,
    shape: TeamFlags,
    model: ModelFlags,
    limits: LimitFlags,
    no_track: options.NoTrack = False,
    keep_identifiers: options.KeepIdentifiers = False,
    as_json: options.Json = False,
) -> None:
    """Tune a judge on people's ratings, and measure how far it agrees with them.

    DATA holds rated conversations or traces, or the columns request, answer and rating. With a column baseline too, the
    judge compares two answers, and a rating of 1 prefers the answer. --model is the judge's.
    """
    from hmaw import teamfile
    from hmaw._util.progress import say
    from hmaw.cli import display, outputs
    from hmaw.cli.builders.data import Data
    from hmaw.cli.builders.teams import Teams
    from hmaw.judge import Judge, RubricJudge
    from hmaw.optimizers import tune_judge

    teams, source = Teams.of(shape, model), Data(**vars(data))
    source.check_team_out(out := out.expanduser())
    rows, task, like = _rated_rows(source, teams, team)
    settings = teams.models.judge_options(None, None, logprobs, like)
    seed = Judge(**settings) if "baseline" in rows[0].inputs() else RubricJudge(rubric, **settings)
    reflector = teams.models.for_role("reflection", reflection_model, reflection_api_base, like)
    tracking = {"track": not no_track, "keep_identifiers": keep_identifiers}
    with display.running():
        result = tune_judge(
            seed, rows, task=task, reflection_model=reflector, progress=True, **tracking, **vars(limits)
        )
    display.print_result(result, as_json)
    shortfall = None if result.report.accepted else outputs.Shortfall("this run kept nothing", "not-kept")
    path = outputs.write(lambda path: teamfile.save(result.judge, path), out, shortfall)
    say(f"Score or optimise with it: --judge {path}")


def _rated_rows(source: "Data", teams: "Teams", team: str) -> tuple[list["dspy.Example"], str, "dspy.Module | None"]:
    """Return the rated rows, the task to tell the judge, and the team whose model is the default."""
    from hmaw.cli.builders.metrics import Metrics
    from hmaw.evals.data.rated import load_rated

    if rows := load_rated(source.source, source.group, source.part, source.encoding):
        return rows, "", None
    (program,), benchmark = source.with_teams(teams, [team], Metrics(rubric=RUBRIC))
    return benchmark.rows, getattr(benchmark.metric, "task", ""), program
