"""Fetch a benchmark's rows from its public source, or read a copy in the same format."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import dspy

from hmaw._util.decoding import read_text
from hmaw._util.files import cache_dir, replacing
from hmaw.errors import InputError
from hmaw.evals.data.readers import Record, read_records
from hmaw.evals.data.readers.frames import dataset_records
from hmaw.evals.rows.examples import Row
from hmaw.evals.rows.odd_rows import leave_out

GITHUB = "https://raw.githubusercontent.com"
_REMEDY = "Give a copy with --data, or set HF_TOKEN if the data set is gated."

Convert = Callable[[Record], dspy.Example | None]


@dataclass(frozen=True)
class Upstream:
    """One split of a benchmark, as its authors publish it.

    Attributes:
        file: Its file within an upstream folder, as a glob.
        fetch: Reads its records from the public source.
    """

    file: str
    fetch: Callable[[], Iterable[Record]]

    def rows(self, data: Path | None, convert: Convert) -> list[dspy.Example]:
        """Read the rows of `data`, a file or a folder, or else fetch the public ones."""
        if data is None:
            return converted(self.fetch(), convert, "the public data")
        path = find(data, self.file)
        return converted(read_records(path), convert, path)

    def rows_if_present(self, data: Path | None, convert: Convert) -> list[dspy.Example]:
        """Like `rows`, for an optional split. Returns none if `data` is a file, or a folder without it."""
        return self.rows(data, convert) if data is None or (data.is_dir() and any(data.rglob(self.file))) else []


def find(data: Path, pattern: str) -> Path:
    """Return `data` if it is a file, or else the least deeply nested file in it that matches `pattern`."""
    if not data.is_dir():
        return data
    if not (found := sorted(data.rglob(pattern), key=lambda path: (len(path.parts), path))):
        raise InputError(f"{data} holds no {pattern}. Name the file itself, or the folder that has it.")
    return found[0]


def converted(records: Iterable[Record], convert: Convert, origin: object) -> list[dspy.Example]:
    """Convert records to rows. Skip those for which `convert` returns None, and warn of malformed ones."""
    rows: list[dspy.Example] = []
    faults = []
    for number, record in enumerate(records, 1):
        try:
            row = convert(record)
        except InputError as error:
            faults.append(str(error))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            fault = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            faults.append(f"Row {number} of {origin} is not in the benchmark's upstream format: {fault}.")
        else:
            if row is not None:  # A row that is known by its place keeps the one that it has in a sound file.
                rows.append(Row.of(row, _id=str(len(rows) + len(faults))) if faults else row)
    leave_out(faults, len(rows))
    return rows


def hub_records(repo: str, config: str | None, split: str) -> Iterable[Record]:
    """Fetch one split of a data set on the Hugging Face hub, with class names in place of numbers."""
    import datasets

    with fetching(repo):
        return dataset_records(datasets.load_dataset(repo, config, split=split))


def hub_file(repo: str, name: str) -> Path:
    """Fetch one file of a data set on the Hugging Face hub."""
    from huggingface_hub import hf_hub_download

    with fetching(f"{name} of {repo}"):
        return Path(hf_hub_download(repo, name, repo_type="dataset"))


def github_file(repo: str, revision: str, name: str) -> Path:
    return web_file(f"{GITHUB}/{repo}/{revision}/{name}")


def web_file(url: str) -> Path:
    """Fetch a file from the web, unless it is cached."""
    import httpx

    path = cache_dir() / "data" / hashlib.sha256(url.encode()).hexdigest()[:16] / url.rpartition("/")[2]
    if not path.exists():
        with fetching(url, "Give a copy with --data."):
            content = httpx.get(url, follow_redirects=True, timeout=60).raise_for_status().content
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(content)
    return path


@contextmanager
def fetching(what: str, remedy: str = _REMEDY) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The clients raise a dozen unrelated classes.
        reason = f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot fetch {what} ({reason}).\n{remedy}") from error


def hashed_id(prefix: str, question: str) -> str:
    """Return MAS-PromptBench's id for a row whose source gives it none."""
    return f"{prefix}_{hashlib.md5(question.strip().encode(), usedforsecurity=False).hexdigest()[:10]}"


def read_ids(file: str | os.PathLike[str]) -> list[str]:
    """Read ids from a file: a JSON list, an object with such a list under "ids", or one id on each line."""
    text = read_text(Path(file).expanduser(), 64 << 20).strip()
    try:
        listed = json.loads(text) if text.startswith(("[", "{")) else text.splitlines()
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}. Mend it there.") from error
    ids = listed.get("ids") if isinstance(listed, dict) else listed
    if not (isinstance(ids, list) and ids and all(isinstance(name, str | int) for name in ids)):
        raise InputError(f'{file} must list ids: one a line, or as JSON, such as {{"ids": ["a", "b"]}}.')
    return [str(name).strip() for name in ids if str(name).strip()]
