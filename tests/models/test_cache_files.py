import gc
from pathlib import Path

import pytest

from hmaw.models import cache

OPEN_FILES = Path("/proc/self/fd")


@pytest.mark.skipif(not OPEN_FILES.exists(), reason="Open files are listed only on Linux.")
def test_a_former_home_s_cache_is_closed_and_keeps_its_replies(monkeypatch, tmp_path):
    def move_to(name):
        monkeypatch.setenv("HMAW_HOME", str(tmp_path / name))

    def files_open_in(name):
        return [link for link in OPEN_FILES.iterdir() if link.resolve().is_relative_to(tmp_path / name)]

    move_to("first")
    cache.put("key", {"text": "kept"})
    assert files_open_in("first")

    move_to("second")
    assert cache.read({"hmaw": "key"}) is None
    gc.collect()  # An SQLite connection is in a cycle with its statements.
    assert not files_open_in("first")

    move_to("first")
    assert cache.read({"hmaw": "key"}) == {"text": "kept"}
