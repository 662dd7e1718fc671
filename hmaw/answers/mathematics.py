"""The value of an expression, and whether two are equal, by math-verify, in a process of its own.

SymPy may never finish an expression such as 9^{9^{9^9}}, and math-verify's own time limit works only in a main thread.
This file is also that process's program, so it imports nothing from hmaw at its top.
"""

import atexit
import json
import subprocess
import sys
import threading
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import Any

SECONDS = 10.0
MEMORY = 2 << 30
LARGEST = 10**100


class _Verifier:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def ask(self, expression: str, readings: list[str] | None) -> str:
        with self._lock:
            process = self._process = self._process or self._start()
            timer = threading.Timer(SECONDS, process.kill)
            timer.start()
            try:
                reply = _exchange(process, expression, readings)
            finally:
                timer.cancel()
            if not reply:
                self.stop()
            return reply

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


def _exchange(process: "subprocess.Popen[str]", expression: str, readings: list[str] | None) -> str:
    """Send a question to the process, and return its reply. That is empty if the process has ended."""
    assert process.stdin
    assert process.stdout
    with suppress(OSError):
        print(json.dumps([expression, readings]), file=process.stdin, flush=True)
    return process.stdout.readline().strip()


_verifier = _Verifier()


def is_equivalent(right: str, readings: list[str]) -> bool:
    """Whether any of an answer's `readings` equals `right`. One that cannot be decided in time does not."""
    return _verifier.ask(right, readings) == "True"


@lru_cache(maxsize=1024)
def rational_value(expression: str) -> Fraction | None:
    """Evaluate LaTeX or plain text. Return None unless the value is rational and is found in time."""
    try:
        return Fraction(_verifier.ask(rf"\boxed{{{expression}}}", None))
    except ValueError:
        return None


def _rational(parsed: list[Any]) -> str | None:
    import sympy

    with suppress(Exception):  # SymPy raises whatever the parts of an expression do.
        value = sympy.nsimplify(parsed[0], rational=True).doit()
        return str(value) if value.is_Rational and abs(value.p) + value.q < LARGEST else None
    return None


def _serve() -> None:
    from math_verify import parse, verify

    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    for line in sys.stdin:
        expression, readings = json.loads(line)
        parsed = parse(expression, parsing_timeout=None)
        if readings is None:
            print(_rational(parsed), flush=True)
        else:
            given = [value for text in readings for value in parse(text, parsing_timeout=None)]
            print(verify(parsed, given, timeout_seconds=None), flush=True)


if __name__ == "__main__":
    _serve()
