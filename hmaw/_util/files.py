"""Where hmaw keeps its files, and how it writes them."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

from hmaw.errors import InputError


def data_dir() -> Path:
    """Return the folder for what should be kept, such as the MLflow store."""
    return _home() or platformdirs.user_data_path("hmaw", appauthor=False)


def cache_dir() -> Path:
    """Return the folder for what can be fetched again, such as models' replies."""
    return _home() or platformdirs.user_cache_path("hmaw", appauthor=False)


def models_dir() -> Path:
    """Return the folder for converted models. They are large, so every `HMAW_HOME` shares it."""
    return platformdirs.user_cache_path("hmaw", appauthor=False) / "models"


def _home() -> Path | None:
    home = os.environ.get("HMAW_HOME")
    return Path(home).expanduser().resolve() if home else None


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a user's file of at most `limit` bytes."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            content = b"" if size > limit else file.read(-1 if size else limit + 1)  # A pipe has no size.
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    check_size(path, max(size, len(content)), limit)
    return content


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{path} is larger than the limit of {limit >> 20} MB.")


def check_writable(path: Path) -> None:
    """Refuse a destination that cannot be written, before any work is paid for."""
    folder = path.resolve().parent
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: its folder does not exist. Create {folder} first.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is read-only. Choose another folder.")


def write_atomically(path: Path, text: str) -> None:
    """Replace `path` whole, or leave it as it was."""
    with replacing(path) as file:
        file.write(text.encode())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a draft that replaces `path` if the block ends well. The file keeps its mode, and a link its target."""
    check_writable(path)
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
