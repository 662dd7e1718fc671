"""Run a command, and stop it and all that it started when together they pass a limit."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import psutil

HELPERS = 2  # Bubblewrap's own processes.
_INTERVAL = 0.05
# Programs wait for a processor here, not against their clocks.
_processors = threading.BoundedSemaphore(os.cpu_count() or 1)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits that `Sandbox` describes."""

    seconds: float = 10
    memory_mb: int = 2048
    processes: int = 32
    output_mb: float = 16


class Ending(NamedTuple):
    status: int
    stdout: bytes
    stderr: bytes
    limit: str | None


def supervise(words: Sequence[str], stdin: Path, environment: Mapping[str, str], limits: Limits) -> Ending:
    """Run `words` in the folder of `stdin`."""
    import psutil

    most = int(limits.output_mb * 2**20)
    with _processors, stdin.open("rb") as source:
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            words, 0, stdin=source, stdout=pipe, stderr=pipe, cwd=stdin.parent, env=environment, start_new_session=True
        )
        # Time is processor time, so that a busy machine fails no program. The clock stops those that only wait.
        deadline, limit, ended = time.monotonic() + 3 * limits.seconds + 1, None, threading.Event()
        outputs = bytearray(), bytearray()
        try:
            root = psutil.Process(process.pid)
            readers = [
                threading.Thread(target=_read, args=(stream, output, most, ended), daemon=True)
                for stream, output in zip((process.stdout, process.stderr), outputs, strict=True)
            ]
            for thread in [*readers, threading.Thread(target=_wait, args=(process, ended), daemon=True)]:
                thread.start()
            while not limit and not ended.wait(_INTERVAL):
                limit = _passed(root, limits, deadline)
        finally:
            _kill(process)
    for reader in readers:
        reader.join(10)  # Only a process that ran with no sandbox can still hold a pipe open.
    if max(map(len, outputs)) > most:
        limit = f"{limits.output_mb:g} MB of output"
    return Ending(process.returncode, bytes(outputs[0][:most]), bytes(outputs[1][:most]), limit)


def _wait(process: subprocess.Popen[bytes], ended: threading.Event) -> None:
    process.wait()
    ended.set()


def _read(stream: IO[bytes], output: bytearray, most: int, overflowed: threading.Event) -> None:
    with stream:
        while len(output) <= most and (chunk := stream.read(1 << 16)):
            output += chunk
    if len(output) > most:
        overflowed.set()


def _passed(root: "psutil.Process", limits: Limits, deadline: float) -> str | None:
    """Name the limit that `root` and its descendants have exceeded, if any."""
    import psutil

    family, seconds, memory = [], 0.0, 0
    with suppress(psutil.Error):
        family = [root, *root.children(recursive=True)]
    for member in family:
        with suppress(psutil.Error):
            seconds += sum(member.cpu_times()[:4])  # Its own, and that of its children that have ended.
            memory += member.memory_info().rss
    passed = {
        f"{limits.seconds:g} s": seconds > limits.seconds or time.monotonic() > deadline,
        f"{limits.memory_mb} MB of memory": memory > limits.memory_mb << 20,
        f"{limits.processes} processes": len(family) > limits.processes + HELPERS,
    }
    return next((limit for limit, is_passed in passed.items() if is_passed), None)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """End the process's group. A sandbox ends with it, whatever its programs have done to outlive their parents."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()
