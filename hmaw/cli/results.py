"""Write and print the result of `hmaw optimize`."""

import json
import warnings
from pathlib import Path
from typing import NamedTuple

from hmaw import teamfile
from hmaw._util.mlflow_store import cause_of
from hmaw._util.progress import duration, say
from hmaw.bridges import External
from hmaw.cli import display, outputs
from hmaw.errors import RunError
from hmaw.optimizers import Optimization, Selection
from hmaw.optimizers.reports.verdict import FOR_REVIEW
from hmaw.team import Team
from hmaw.tracking import log_model
from hmaw.views.terminal import print_section

KEPT_NOTHING = "this run kept nothing"


class Written(NamedTuple):
    """What became of a result. `refusal` says why `out` was left as it was, and is empty if it was written."""

    out: Path
    refusal: str
    challenger: Path | None
    model_uri: str | None

    def print(self, report: Optimization, command_to_try: str, as_json: bool) -> None:
        if as_json:
            if self.refusal:
                say(self.refusal)
            paths = {
                "out": str(self.out),
                "written": not self.refusal,
                "challenger": self.challenger and str(self.challenger),
            }
            display.print_json(report.to_dict() | paths | {"model_uri": self.model_uri})
            return
        _print_report(report)
        display.print_text(self.refusal or f"Wrote {_name_of_result(report)}. Try: {command_to_try}")
        if self.challenger:
            display.print_text(f"The challenger is in {self.challenger}.")


class Destination:
    """The file at --out, which only a better team may replace.

    Attributes:
        holds_incumbent: Whether it is the seed's own file, and the seed now runs on another model. The result must
            then beat that file on its own model, or after --replace-model (`is_move`), match it.
    """

    def __init__(self, out: Path, seed: Path, *, changes_model: bool, is_move: bool) -> None:
        self._out, self._seed, self._is_move = out, seed, is_move
        self.holds_incumbent = changes_model and self._is_seed(out)

    def write(self, result: Team, pages: list[Path] | None, register: str | None) -> Written:
        """Write the team, any challenger and the reports, and register the team if it was written."""
        report = result.report
        is_wanted = report.accepted or (self._is_move and self.holds_incumbent)
        has_passed = report.matches_incumbent if self._is_move else report.beats_incumbent
        is_outdone = is_wanted and self.holds_incumbent and not has_passed
        is_written = (is_wanted and not is_outdone) or not outputs.is_taken(self._out)
        if is_written:
            _write(result, self._out, report)
        runner_up = report.challenger if report.verdict in FOR_REVIEW else result if is_outdone else None
        challenger = self._write_challenger(runner_up, report)
        is_kept = report.accepted or (is_wanted and is_written)
        outputs.write_reports(report, pages, None if is_kept else outputs.Shortfall(KEPT_NOTHING, "not-kept"))
        display.say_where_tracked(report.run_id)
        if is_written:
            return Written(self._out, "", challenger, _register(result, register) if register else None)
        unproven = f"the new team was not shown to {'match' if self._is_move else 'beat'} it"
        left = f"Left {self._out} as it was{', and registered nothing' if register else ''}"
        return Written(self._out, f"{left}, because {unproven if is_wanted else KEPT_NOTHING}.", challenger, None)

    def _write_challenger(self, challenger: Team | None, report: Optimization) -> Path | None:
        """Write a challenger that may yet win. An earlier one is set aside, unless it is this run's seed."""
        path = self._out.with_stem(f"{self._out.stem}.challenger")
        if outputs.is_taken(path):
            if challenger is not None and path.read_bytes() == file_text(challenger).encode():
                return path
            if challenger is None and self._is_seed(path):
                say(f"{path} is this run's seed. It found no new challenger.")
                return None
            outputs.set_aside(path, f"{self._out.stem}.earlier")
        if challenger is None:
            return None
        _write(challenger, path, report)
        return path

    def _is_seed(self, path: Path) -> bool:
        return path.exists() and self._seed.exists() and path.samefile(self._seed)


def file_text(team: Team) -> str:
    """Return the text of its team file, or for another framework's team, its prompts alone."""
    if isinstance(team, External):
        return json.dumps(team.prompts, indent=2, ensure_ascii=False) + "\n"
    return teamfile.dumps(team)


def _write(team: Team, path: Path, report: Optimization) -> None:
    text = file_text(team)
    try:
        outputs.replace_keeping_copy(path, text)
    except OSError as error:
        say(str(report))
        print(text, end="")
        raise RunError(f"Cannot write {path}: {error.strerror}. Its text is on standard output instead.") from error


def _register(team: Team, name: str) -> str | None:
    try:
        address = log_model(team, name)
    except Exception as error:
        warnings.warn(f"The team was saved, but not registered: {cause_of(error)}", stacklevel=2)
        return None
    say(f"Registered as {address}.")
    return address


def _print_report(report: Optimization) -> None:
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


def _name_of_result(report: Optimization) -> str:
    if isinstance(report, Selection):
        return "that team"
    if not report.accepted:
        return "the seed team"
    return {"no_worse": "the cheaper team", "unconfirmed": "the new team"}.get(report.verdict, "the better team")
