"""`hmaw optimize`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hmaw.cli import options
from hmaw.cli.failures import INTERRUPTED
from hmaw.cli.flags import DataFlags, MetricFlags, ModelFlags, OptimizerFlags, TeacherFlags, TeamFlags
from hmaw.errors import InputError


def optimize(
    *,
    data: DataFlags,
    out: Annotated[
        Path | None, options.flag("--out", "Where to write the team file.", "needed, except for --dry-run")
    ] = None,
    pages: options.Report = None,
    optimizer: OptimizerFlags,
    team: options.Team = "hierarchy",
    challenger: Annotated[
        str | None,
        options.flag("--challenger", "Skip the search, and go on testing this earlier challenger of --team.", "none"),
    ] = None,
    teacher: TeacherFlags,
    split: options.TrainingSplit = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    metric: MetricFlags,
    shape: TeamFlags,
    model: ModelFlags,
    register: Annotated[
        str | None, options.flag("--register", "Log the result as an MLflow model, under this name.", "none")
    ] = None,
    dry_run: options.DryRun = False,
    no_track: options.NoTrack = False,
    as_json: options.Json = False,
) -> None:
    """Optimise a team's prompts, and test the gain.

    Writes the better team. If no gain is confirmed, it writes the seed, but never over an existing file.
    A replaced file is kept beside the new one. Ctrl-C ends the search and tests the best so far.
    """

    from hmaw import teamfile
    from hmaw._util.mlflow_store import check_name
    from hmaw._util.progress import say
    from hmaw.cli import display, preview
    from hmaw.cli.builders.data import Data
    from hmaw.cli.builders.metrics import Metrics
    from hmaw.cli.builders.optimizers import optimizer_for
    from hmaw.cli.builders.teachers import Teachers
    from hmaw.cli.builders.teams import Teams
    from hmaw.cli.results import Destination, file_text
    from hmaw.members.provenance import SEED_FILE
    from hmaw.optimizers.base.incumbent import change_of_model
    from hmaw.tracking.models import needs_of
    from hmaw.tracking.runs import TRACKED_PARAMS

    teams, source, metrics = Teams.of(shape, model), Data(**vars(data)), Metrics(**vars(metric))
    source.check_reports(pages)
    if out is not None:
        source.check_team_out(out := out.expanduser())
    elif not dry_run:
        raise InputError("Missing option '--out': where to write the team file.")
    teachers = Teachers(teams=teams, **vars(teacher))
    (student, *rivals), benchmark = source.with_teams(teams, [team, *filter(None, [challenger])], metrics, teachers)
    others: dict[str, Any] = {"challenger": rivals[0]} if rivals else {}
    if teachers.is_given:
        others["teacher"] = teachers.build(student)
    elif optimizer.margin is not None and optimizer.name in ("mipro", "gepa", "ape"):
        raise InputError(f"--margin does not apply to --optimizer {optimizer.name} with no teacher. Leave it out.")
    file_text(student)  # Find out now, not after the search, if this team cannot be saved.
    if register is not None:
        check_name(register)
        needs_of(student)

    teleprompter = optimizer_for(optimizer, teams.models, student, seed=seed, progress=True, track=not no_track)
    rows = preview.checked(student, source.training_rows(benchmark, split, limit, seed))
    say(f"{len(rows)} rows of {student.signature.signature}.")
    if dry_run:
        plan = teleprompter.plan(student, trainset=rows, **others)
        preview.print_dry_run(student, rows[0], plan.to_dict(), as_json)
        if not as_json:
            display.print_text(str(plan))
        return

    assert out is not None
    is_move = bool(model.replacements)
    given = teams.unmoved(team, student.signature) if is_move else teams.as_saved(team)
    change = change_of_model(given, student) if given else ""
    destination = Destination(out, Path(team).expanduser(), changes_model=bool(change), is_move=is_move)
    if destination.holds_incumbent:
        condition = "does as well as it does" if is_move else "also beats it"
        say(f"{out} is replaced only if the new team {condition} on its own model, which will be run for that.")
    if destination.holds_incumbent or is_move:
        others["incumbent"] = given
    with (
        TRACKED_PARAMS.set({"data": data.source, "limit": limit}),
        SEED_FILE.set(teamfile.text_at(team) if given else None),
        display.running(),
    ):
        result = teleprompter.compile(student, trainset=rows, **others)
    report = result.report
    if report.stop_reason == "interrupted" and report.challenger is None:
        raise KeyboardInterrupt  # It has found nothing.
    if change and change not in report.notes:
        report.notes += (change,)
    written = destination.write(result, pages, register)
    written.print(report, teams.command_to_ask(team, result, out), as_json)
    if report.stop_reason == "interrupted":
        raise typer.Exit(INTERRUPTED)
