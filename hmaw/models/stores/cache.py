"""The cache of models' replies.

Its keys differ from DSPy's in two ways. They include the server's address, so that two servers with one model name do
not share replies. And a sync call has the same key as an async one.
"""

import hashlib
import json
import sqlite3
import warnings
from collections.abc import Callable
from contextlib import closing
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import dspy
from dspy import lm15

from hmaw._context import Key
from hmaw._dspy import Cache, caches_responses, serde
from hmaw._util.files import cache_dir
from hmaw._util.thread_pool import OneThread
from hmaw.models.apis.addresses import server_of
from hmaw.models.stores import freshness

Reply = dict[str, Any]  # A response and its price, as plain data.

# Each thread that touches the cache holds 32 open files, and macOS allows a process 256. So only this one does.
_thread = OneThread("hmaw-cache")

DISK_LIMIT = 4 << 30

# Whether replies may be kept on disk. A server's may not, unless it was told to.
MAY_CACHE = Key[bool]("hmaw_cache", True)
# Numbers the requests of one run that have the same key, from 1. None outside a run.
NUMBER_REQUEST = Key[Callable[[str], int] | None]("hmaw_number_request", None)


def is_enabled(lm: dspy.BaseLM) -> bool:
    """Whether `lm` lets its replies be reused."""
    return caches_responses(lm) and MAY_CACHE.get()


def key_for(lm: dspy.BaseLM, request: lm15.Request, options: dict[str, Any]) -> str:
    """Hash a request's content, its server and its sample number."""
    identity = [server_of(lm, options), (lm.kwargs | options).get("rollout_id"), serde.request_to_dict(request)]
    return hashlib.sha256(json.dumps(identity, default=str).encode()).hexdigest()


def get(key: str) -> Reply | None:
    """Return the reply under `key`, or None if it is missing, damaged, or too old for this run."""
    reply = read({"hmaw": key})
    try:
        replies = freshness.current()
        is_usable = reply and (replies is None or replies.admits(reply.get("stamp")))
        return reply if is_usable and unpack(reply) else None
    except (AttributeError, KeyError, TypeError, ValueError):
        _warn_of_damage(cache_dir() / "replies")
        return None


def read(identity: dict[str, Any]) -> Any:
    """Return the value that is kept for `identity`, or None if there is none or the database is damaged."""
    try:
        return _thread.run(lambda: _store().get(identity))
    except Exception:  # SQLite's errors, and whatever unpickling garbage raises.
        _warn_of_damage(cache_dir() / "replies")
        return None


def put(key: str, reply: Reply) -> None:
    replies = freshness.current()
    write({"hmaw": key}, reply | {"stamp": replies.next_stamp()} if reply and replies else reply)


def write(identity: dict[str, Any], value: Any) -> None:
    _thread.run(lambda: _store().put(identity, value))


def pack(response: lm15.Response, cost: float | None) -> Reply:
    return {"response": serde.response_to_dict(response), "cost": cost}


def unpack(reply: Reply) -> tuple[lm15.Response, float | None]:
    return serde.response_from_dict(reply["response"]), reply["cost"]


def _store() -> Cache:
    configured = vars(dspy).get("cache")
    if configured is not None and not configured.enable_disk_cache:
        return configured  # The user has told DSPy to keep replies off the disk.
    return _open(cache_dir() / "replies")


@lru_cache(maxsize=1)
def _open(folder: Path) -> Cache:
    """Open the cache in `folder`. Only the latest stays open, because each holds dozens of files."""
    try:
        return Cache(True, False, str(folder), DISK_LIMIT)
    except Exception as error:
        culprit = _damaged_files(folder)
        warnings.warn(f"Replies are cached in memory only, because {culprit} cannot be used: {error}", stacklevel=2)
        return Cache(False, True, None, memory_max_entries=10_000)


@cache
def _warn_of_damage(folder: Path) -> None:
    culprit = _damaged_files(folder)
    warnings.warn(f"The reply cache is damaged, so some requests are sent again. Delete {culprit}.", stacklevel=2)


def _damaged_files(folder: Path) -> str:
    """Name the damaged databases, or else their folder. This reads them all, so call it only after a failure."""
    return ", ".join(str(path) for path in sorted(folder.glob("*/cache.db")) if not _is_sound(path)) or str(folder)


def _is_sound(database: Path) -> bool:
    try:
        with closing(sqlite3.connect(database)) as connection:
            return connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
    except sqlite3.Error:
        return False
