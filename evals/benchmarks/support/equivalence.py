"""Whether two mathematical expressions are equal, by math-verify, in a process of its own.

SymPy may never finish an expression such as 9^{9^{9^9}}, and math-verify's own time limit works only in a main thread.
This file is also that process's program, so it imports nothing from hmaw at its top.
"""

import atexit
import json
import subprocess
import sys
import threading
from contextlib import suppress

SECONDS = 10.0
MEMORY = 2 << 30


class _Verifier:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def ask(self, right: str, readings: list[str]) -> bool:
        with self._lock:
            process = self._process = self._process or self._start()
            timer = threading.Timer(SECONDS, process.kill)
            timer.start()
            try:
                reply = _exchange(process, right, readings)
            finally:
                timer.cancel()
            if not reply:
                self.stop()
            return reply == "True"

    def stop(self) -> None:
        if self._process:
            with suppress(OSError), self._process as process:
                process.kill()
        self._process = None

    def _start(self) -> "subprocess.Popen[str]":
        from hmaw.errors import RunError

        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
        )
        # This also keeps the imports' time out of the first real question's.
        if _exchange(process, r"$\frac{1}{2}$", ["$0.5$"]) != "True":
            raise RunError("math-verify did not start. Install it again: pip install --force-reinstall math-verify")
        atexit.register(self.stop)
        return process


def _exchange(process: "subprocess.Popen[str]", right: str, readings: list[str]) -> str:
    """The process's reply, or nothing if it has ended."""
    assert process.stdin
    assert process.stdout
    with suppress(OSError):
        print(json.dumps([right, readings]), file=process.stdin, flush=True)
    return process.stdout.readline().strip()


_verifier = _Verifier()


def is_equivalent(right: str, readings: list[str]) -> bool:
    """Whether any of an answer's `readings` equals `right`. One that cannot be decided in time does not."""
    return _verifier.ask(right, readings)


def _serve() -> None:
    from math_verify import parse, verify

    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    for line in sys.stdin:
        right, readings = json.loads(line)
        given = [value for text in readings for value in parse(text, parsing_timeout=None)]
        print(verify(parse(right, parsing_timeout=None), given, timeout_seconds=None), flush=True)


if __name__ == "__main__":
    _serve()
