import gc
import threading
from pathlib import Path

import pytest

from hmaw._util.concurrency import fan_out
from hmaw.models.stores import cache

OPEN_FILES = Path("/proc/self/fd")

pytestmark = pytest.mark.skipif(not OPEN_FILES.exists(), reason="Open files are listed only on Linux.")


def files_open_in(folder):
    return [link for link in OPEN_FILES.iterdir() if link.resolve().is_relative_to(folder)]


def test_many_threads_hold_no_more_files_than_one(tmp_path):
    def fill():
        for number in range(100):
            cache.put(str(number), {"text": "kept"})

    fill()
    alone = len(files_open_in(tmp_path))
    together = threading.Barrier(8)
    fan_out([lambda: (fill(), together.wait(60))] * 8)
    assert 0 < len(files_open_in(tmp_path)) == alone < 64


def test_a_former_home_s_cache_is_closed_and_keeps_its_replies(monkeypatch, tmp_path):
    def move_to(name):
        monkeypatch.setenv("HMAW_HOME", str(tmp_path / name))

    move_to("first")
    cache.put("key", {"text": "kept"})
    assert files_open_in(tmp_path / "first")

    move_to("second")
    assert cache.read({"hmaw": "key"}) is None
    gc.collect()  # An SQLite connection is in a cycle with its statements.
    assert not files_open_in(tmp_path / "first")

    move_to("first")
    assert cache.read({"hmaw": "key"}) == {"text": "kept"}
