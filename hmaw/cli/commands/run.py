"""`hmaw run`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from hmaw.cli import options
from hmaw.cli.failures import FAILED
from hmaw.cli.flags import LimitFlags, ModelFlags, TeamFlags
from hmaw.errors import InputError


def run_rows(
    *,
    data: Annotated[str, typer.Argument(metavar="DATA", help="A data file, a hub id, or 'sample'.")],
    out: Annotated[Path, typer.Option("--out", help="The .csv or .jsonl file for the rows and their answers.")],
    team: options.Team = "hierarchy",
    inputs: options.Input = None,
    part: options.Part = None,
    encoding: options.Encoding = None,
    shape: TeamFlags,
    model: ModelFlags,
    limits: LimitFlags,
    dry_run: Annotated[bool, options.flag("--dry-run", "Show the first request, and send nothing.")] = False,
    as_json: options.Json = False,
) -> None:
    """Answer every row of a file, in order, and add the team's outputs as further columns.

    Rows are written as they end. After a kill, an outage or a spent budget, the same command goes on from there,
    and asks again for the rows that failed.
    """
    from hmaw._util.progress import counter, say
    from hmaw.cli import display, outputs, preview
    from hmaw.cli.builders.data import Data
    from hmaw.cli.builders.teams import Teams
    from hmaw.evals.batch.job import Job
    from hmaw.evals.batch.output import Output
    from hmaw.evals.batch.source import Source
    from hmaw.evals.benchmarks.from_data import infer_signature
    from hmaw.evals.fingerprints import fingerprint
    from hmaw.models.limits.gate import Gate
    from hmaw.programs.warmup import warm_up
    from hmaw.signatures import build, instructions_of
    from hmaw.teams.assistant import Assistant
    from hmaw.tools.ledger import kept_in

    Data(data).check_out(out := out.expanduser(), team)
    teams = Teams.of(shape, model)
    (opened,) = teams.open([team])
    given = teams.typed_signature if isinstance(opened, str) else opened.signature
    assistant = opened if isinstance(opened, Assistant) else None
    source = Source(data, part=part, encoding=encoding, inputs=inputs or [], signature=given, assistant=assistant)
    signature = given or infer_signature(source.first, None)
    program = teams.prompted(teams.build(opened, build(signature.fields, teams.task or instructions_of(signature))))
    job, gate = Job(program, source), Gate(**vars(limits), plans=False)
    first = next((row for row in source.first if not job.fault_in(row)), source.first[0])
    say(preview.inputs_text(program, first))
    say(f"{source.count} rows of {program.signature.signature}: about {source.count * program.calls_per_query} calls.")
    if dry_run:
        preview.print_dry_run(program, first, {"n": source.count}, as_json)
        return

    # The record of tool calls outlives the run, so that repeating the command repeats none.
    with _alone(out), kept_in(out.with_name(f".{out.name}.calls")):
        key = fingerprint(program, program.default_model, source.digest, inputs)
        output = Output(out, key, source, job.added_columns)
        if 0 < output.progress.rows < source.count:
            say(f"Going on from row {output.progress.rows + 1} of {output.path}.")
        if output.progress.failed:
            say(f"Asking again for the {output.progress.failed} row(s) of {output.path} that failed.")
        left = source.count - output.progress.rows + output.progress.failed
        warm_up(program, announce=True)
        try:
            with counter("Answering", left, True) as advance, display.running():
                job.run(output, gate, advance)
        except BaseException:
            if output.progress.rows:
                say(f"{output.path} has the first {output.progress.rows} rows. Repeat the command to go on.")
            raise
        shortfall = outputs.shortfall_from_losses(output.progress.failed, source.count)
        output.finish(may_replace=not shortfall)
    if shortfall and output.path != out:
        say(f"Left {out} as it was, because {shortfall.reason}.")
    failed = output.progress.failed
    if as_json:
        display.print_json({"n": source.count, "failed": failed, "usage": gate.usage, "out": str(output.path)})
    else:
        marked = f", of which {failed} failed and say why in the column {job.added_columns[-1]}" if failed else ""
        display.print_text(f"Wrote {source.count} rows to {output.path}{marked}.\nSpent {gate.usage}.")
    if shortfall:
        raise typer.Exit(FAILED)


@contextmanager
def _alone(out: Path) -> Iterator[None]:
    """Refuse a second run that would write to the same file."""
    import filelock

    from hmaw._util.files import cache_dir
    from hmaw.evals.fingerprints import fingerprint

    lock = filelock.FileLock(cache_dir() / "locks" / fingerprint(out.resolve()))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another run is writing {out}. Wait for it, or name another file.") from None
    except OSError as error:
        remedy = "Set HMAW_HOME to a folder that can be written."
        warnings.warn(f"Nothing keeps a second run from writing {out} too ({error}). {remedy}", stacklevel=1)
    try:
        yield
    finally:
        lock.release()
