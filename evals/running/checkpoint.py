"""The file from which an optimisation or an explanation resumes.

Such a run is decided by its random seed and its replies. It resumes by starting again, while the journal supplies
every earlier reply. The file is JSON Lines: a header that says whose it is, then the journal.
"""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import dspy
from filelock import FileLock, Timeout

from hmaw._util.files import check_writable, data_dir
from hmaw.errors import InputError
from hmaw.evals.fingerprints import fingerprint
from hmaw.models.stores.journal import Journal
from hmaw.tools.call_log import history_path
from hmaw.tools.ledger import kept_in

FORMAT, VERSION = "hmaw-checkpoint", 1
LONGEST_HEADER = 1000  # Bytes.


@dataclass
class Checkpoint:
    """An open checkpoint. Its `name` is the same for every run that would resume from it."""

    journal: Journal
    name: str = ""
    is_finished: bool = False


@contextmanager
def opened(
    path: Path | None, team: dspy.Module, rows: Sequence[dspy.Example], settings: dict[str, Any]
) -> Iterator[Checkpoint]:
    """Open the checkpoint at `path`, or else this job's own in hmaw's folder. It is deleted once the job finishes.

    The record of tool calls is kept for longer: beside `path`, or else in the file that all searches share.
    """
    # Edited code may resume: a reply is reused only for the very request that it answered.
    owners = {"team": fingerprint(team, with_code=False), "data": fingerprint(rows)}
    header = {"format": FORMAT, "version": VERSION, **owners}
    own = path or data_dir() / "checkpoints" / f"{fingerprint(header, settings, dspy.settings.lm)}.jsonl"
    name = fingerprint(header, str(own.resolve()))
    with ExitStack() as stack:
        try:
            file = _lock_and_open(own, stack, is_named=path is not None)
            checkpoint = Checkpoint(_read(own, file, header, is_named=path is not None), name)
        except (OSError, Timeout) as error:
            cause = "another run is using it" if isinstance(error, Timeout) else error.strerror
            if path:
                raise InputError(f"Cannot use the checkpoint {path}: {cause}. Name another.") from error
            warnings.warn(f"This run cannot be resumed, because its checkpoint failed: {cause}.", stacklevel=2)
            file, checkpoint = None, Checkpoint(Journal(), name)
        stack.enter_context(kept_in(path.with_name(f"{path.name}.calls") if path else history_path(), is_shared=True))
        try:
            with checkpoint.journal.applied():
                yield checkpoint
        except BaseException as error:
            checkpoint.is_finished = False  # The caller has no result.
            if isinstance(error, Exception):
                checkpoint.journal.erase_faulty()
            raise
        finally:
            checkpoint.journal.close()
            if file and (checkpoint.is_finished or not (len(checkpoint.journal) or checkpoint.journal.spent.calls)):
                file.close()
                own.unlink(missing_ok=True)


def _lock_and_open(path: Path, stack: ExitStack, is_named: bool) -> BinaryIO:
    folder = data_dir() / "checkpoints"
    if is_named:
        check_writable(path)
    folder.mkdir(parents=True, exist_ok=True)
    stack.enter_context(FileLock(folder / f"{fingerprint(str(path.resolve()))}.lock", blocking=False))
    return stack.enter_context(path.open("ab", buffering=0))


def _read(path: Path, file: BinaryIO, header: dict[str, Any], is_named: bool) -> Journal:
    with path.open("rb") as earlier:
        first = earlier.readline(LONGEST_HEADER)
        if _is_header(first):
            _check_header(path, json.loads(first), header)
            journal = Journal(file, earlier)
            if journal.damaged:
                message = f"The checkpoint {path} is damaged. The run goes on without {journal.damaged} of its entries."
                warnings.warn(message, stacklevel=2)
            return journal
    if first:
        if is_named and first.strip(b"\0"):  # It may be some other file of the user's.
            raise InputError(f"{path} is not a checkpoint. Name another file.")
        warnings.warn(f"The checkpoint {path} is damaged. The run starts again without it.", stacklevel=2)
        file.truncate(0)
    file.write(json.dumps(header).encode())
    return Journal(file)


def _is_header(line: bytes) -> bool:
    try:
        return json.loads(line)["format"] == FORMAT
    except (KeyError, TypeError, ValueError):
        return False


def _check_header(path: Path, found: dict[str, Any], header: dict[str, Any]) -> None:
    if found.get("version") != VERSION:
        raise InputError(f"The checkpoint {path} is from a newer hmaw. Upgrade, or delete it.")
    if other := [name for key, name in (("team", "team"), ("data", "data set")) if found.get(key) != header[key]]:
        raise InputError(f"The checkpoint {path} is from another {' and '.join(other)}. Name another, or delete it.")
