"""`hmaw optimize`."""

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hmaw.cli import options
from hmaw.cli.failures import INTERRUPTED
from hmaw.cli.flags import DataFlags, MetricFlags, ModelFlags, OptimizerFlags, TeacherFlags, TeamFlags
from hmaw.errors import InputError, RunError

if TYPE_CHECKING:
    from hmaw import Team
    from hmaw.optimizers import Optimization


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
        options.flag("--challenger", "Go on testing this promising challenger of --team, with no search.", "none"),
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
    A file that it replaces is kept beside it. Ctrl-C ends the search and tests the best so far.
    """

    from hmaw import teamfile
    from hmaw._util.mlflow_store import check_name
    from hmaw._util.progress import say
    from hmaw.cli import display, outputs, preview
    from hmaw.cli.builders.data import Data
    from hmaw.cli.builders.metrics import Metrics
    from hmaw.cli.builders.optimizers import optimizer_for
    from hmaw.cli.builders.teachers import Teachers
    from hmaw.cli.builders.teams import Teams
    from hmaw.members.provenance import SEED_FILE
    from hmaw.optimizers.base.incumbent import change_of_model
    from hmaw.optimizers.reports.verdict import FOR_REVIEW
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
    _file_of(student)  # Find out now, not after the search, if this team cannot be saved.
    if register is not None:
        check_name(register)
        needs_of(student)

    teleprompter = optimizer_for(optimizer, teams.models, student, seed=seed, progress=True, track=not no_track)
    rows = preview.checked(student, source.training_rows(benchmark, split, limit, seed))
    say(f"{len(rows)} rows of {student.signature.signature}.")
    if dry_run:
        plan = teleprompter.plan(student, trainset=rows, **others)
        request = preview.request_for(student, rows[0])
        if as_json:
            return display.print_json(plan.to_dict() | {"request": request})
        preview.print_request(request)
        return display.print_text(str(plan))
    assert out is not None
    is_move = bool(model.replacements)
    given = teams.unmoved(team, student.signature) if is_move else teams.as_saved(team)
    change = change_of_model(given, student) if given else ""
    is_at_stake = (
        bool(change) and out.exists() and Path(team).expanduser().exists() and out.samefile(Path(team).expanduser())
    )
    if is_at_stake:
        condition = "does as well as it does" if is_move else "also beats it"
        say(f"{out} is replaced only if the new team {condition} on its own model, which will be run for that.")
    if is_at_stake or is_move:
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
    is_outdone = is_at_stake and not (report.matches_incumbent if is_move else report.beats_incumbent)
    is_wanted = report.accepted or (is_move and is_at_stake)
    is_written = (is_wanted and not is_outdone) or not outputs.is_taken(out)
    if is_written:
        _write(result, out, report)
    runner_up = report.challenger if report.verdict in FOR_REVIEW else result if is_wanted and is_outdone else None
    spare = _write_challenger(runner_up, report, out, Path(team).expanduser())

    shortfall = (
        None
        if report.accepted or (is_wanted and is_written)
        else outputs.Shortfall("this run kept nothing", "not-kept")
    )
    outputs.write_reports(report, pages, shortfall)
    display.say_where_tracked(report.run_id)
    address = _register(result, register) if register and is_written else None
    reason = (
        f"the new team was not shown to {'match' if is_move else 'beat'} it" if is_wanted else "this run kept nothing"
    )
    left = f"Left {out} as it was{', and registered nothing' if register else ''}, because {reason}."
    if as_json:
        if not is_written:
            say(left)
        paths = {"out": str(out), "written": is_written, "challenger": spare and str(spare), "model_uri": address}
        display.print_json(report.to_dict() | paths)
    else:
        _print_report(report)
        wrote = f"Wrote {_name_of_result(report)}. Try: {teams.command_to_ask(team, result, out)}"
        display.print_text(wrote if is_written else left)
        if spare:
            display.print_text(f"The challenger is in {spare}.")
    if report.stop_reason == "interrupted":
        raise typer.Exit(INTERRUPTED)
    return None


def _write_challenger(challenger: "Team | None", report: "Optimization", out: Path, seed: Path) -> Path | None:
    """Write a challenger that may yet win beside `out`. An earlier one is set aside, unless it is this run's `seed`."""
    from hmaw._util.progress import say
    from hmaw.cli import outputs

    path = out.with_stem(f"{out.stem}.challenger")
    if outputs.is_taken(path):
        if challenger is not None and path.read_bytes() == _file_of(challenger).encode():
            return path
        if challenger is None and seed.exists() and path.samefile(seed):
            say(f"{path} is this run's seed. It found no new challenger.")
            return None
        outputs.set_aside(path, f"{out.stem}.earlier")
    if challenger is None:
        return None
    _write(challenger, path, report)
    return path


def _write(team: "Team", path: Path, report: "Optimization") -> None:
    from hmaw._util.files import write_atomically
    from hmaw._util.progress import say
    from hmaw.cli import outputs

    text = _file_of(team)
    try:
        if outputs.is_taken(path) and path.read_bytes() != text.encode():
            outputs.keep_copy(path)
        write_atomically(path, text)
    except OSError as error:
        say(str(report))
        print(text, end="")
        raise RunError(f"Cannot write {path}: {error.strerror}. Its text is on standard output instead.") from error


def _file_of(team: "Team") -> str:
    """A team file, or the prompts alone for another framework's team."""
    from hmaw import teamfile
    from hmaw.bridges import External

    if isinstance(team, External):
        return json.dumps(team.prompts, indent=2, ensure_ascii=False) + "\n"
    return teamfile.dumps(team)


def _register(team: "Team", name: str) -> str | None:
    from hmaw._util.mlflow_store import cause_of
    from hmaw._util.progress import say
    from hmaw.tracking import log_model

    try:
        address = log_model(team, name)
    except Exception as error:
        warnings.warn(f"The team was saved, but not registered: {cause_of(error)}", stacklevel=2)
        return None
    say(f"Registered as {address}.")
    return address


def _print_report(report: "Optimization") -> None:
    from hmaw._util.progress import duration
    from hmaw.cli import display
    from hmaw.optimizers import Selection
    from hmaw.views.terminal import print_section

    print()
    if isinstance(report, Selection):
        display.print_text(f"On the rows that chose among them:\n{report.table}\n")
    for name, change in report.changes.items():
        print_section(name, change.diff, str(change) + ("" if report.accepted else ", not kept"))
    before, after = report.before, report.after
    if before:
        is_share = before.is_share and (after is None or after.is_share)
        table = [display.score_row("Before", before.score, before.ci, is_share)]
        if after:
            table.append(display.score_row("After", after.score, after.ci, is_share))
            table.append(display.gain_row(report.gain, report.gain_ci, is_share))
        else:
            table.append(("After", "not measured" if report.accepted else "unchanged", ""))
        if report.beats_incumbent is None:
            display.print_scores(table)
        else:
            print(report.table)
        kept = after if after and report.accepted else before
        display.print_unreadable(kept)
        display.print_failures(kept)
    display.print_text(report.conclusion)
    print(f"Spent {report.usage}, in {duration(report.seconds)}.")
    if isinstance(report, Selection):
        display.print_text(f"\n{report.recommendation}")


def _name_of_result(report: "Optimization") -> str:
    from hmaw.optimizers import Selection

    if isinstance(report, Selection):
        return "that team"
    if not report.accepted:
        return "the seed team"
    if report.verdict == "no_worse":
        return "the shorter team"
    return "the new team" if report.verdict == "unconfirmed" else "the better team"
