"""`Sandbox`, and what a run in it returns."""

import json
import marshal
import math
import os
import sys
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from hmaw.errors import InputError, check_count
from hmaw.evals.sandbox import bubblewrap
from hmaw.evals.sandbox.process import HELPERS, Limits, supervise

_INSIDE = Path(__file__).with_name("inside.py")
_GREETING = b"started\n"
# One thread for numeric libraries, whose pools would otherwise use up the limits on processes and memory.
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Run:
    """The result of running a program.

    Attributes:
        failure: None if it finished. Otherwise the rest of a sentence that begins "The program".
        value: What the function returned, for `Sandbox.call`.
    """

    stdout: str
    stderr: str
    failure: str | None = None
    value: Any = None


@dataclass(frozen=True, kw_only=True)
class Sandbox(Limits):
    """Runs Python with no network, none of the user's environment or files, and limits. Each run starts afresh.

    Args:
        seconds: Processor time. A program that waits is stopped after about three times as long.
        memory_mb: Memory for all of its processes together. Its scratch folder holds as much again.
        processes: Processes and threads at once.
        output_mb: What it may write to standard output, and again to standard error.
        readable: Further files and folders that it may read, at their own paths.
    """

    readable: Sequence[str | os.PathLike[str]] = ()

    def __post_init__(self) -> None:
        check_count("memory_mb", self.memory_mb, least=64)
        check_count("processes", self.processes)
        for name, value in (("seconds", self.seconds), ("output_mb", self.output_mb)):
            if not (isinstance(value, int | float) and 0 < value < math.inf):
                raise InputError(f"{name} must be a number above 0; got {value!r}.")
        if isinstance(self.readable, str | os.PathLike) or not all(map(os.path.exists, self.readable)):
            raise InputError(f"readable must be a list of files and folders that exist; got {self.readable!r}.")

    def check(self) -> None:
        """Raise now what a run would raise on a machine with no sandbox, before any model is paid."""
        self.run("")

    def run(
        self, code: str, stdin: str = "", *, prelude: str = "", folder: str | os.PathLike[str] | None = None
    ) -> Run:
        """Run `code` as a script, after `prelude`. With a `folder`, it starts in a copy of that."""
        if folder is not None and not os.path.isdir(folder):
            raise InputError(f"folder must be a folder that exists; got {os.fspath(folder)!r}.")
        return self._start({"code": code, "prelude": prelude, "function": None}, stdin, folder)

    def call(
        self,
        code: str,
        function: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        prelude: str = "",
    ) -> Run:
        """Call a `function` or a "Class.method" that `code` defines. Its result comes back as JSON data."""
        job = {"code": code, "prelude": prelude, "function": function, "args": list(args), "kwargs": dict(kwargs or {})}
        run = self._start(job)
        try:
            # Python refuses to convert very long integers, but a Decimal compares equal to one.
            (value,) = json.loads(run.stdout, parse_int=lambda text: int(text) if len(text) < 4000 else Decimal(text))
        except (ValueError, TypeError, RecursionError):
            return Run("", run.stderr, run.failure or "exited before the function returned")
        return replace(run, stdout="", value=None if run.failure else value)

    def _start(self, job: dict[str, Any], stdin: str = "", folder: str | os.PathLike[str] | None = None) -> Run:
        with tempfile.TemporaryDirectory(prefix="hmaw-", ignore_cleanup_errors=True) as scratch:
            job_file, input_file = Path(scratch, "job"), Path(scratch, "input")
            words, environment, settings = self._launcher(job_file, None if folder is None else Path(folder).resolve())
            try:
                job_file.write_bytes(marshal.dumps(job | settings | {"greeting": _GREETING}))
            except ValueError as error:
                raise InputError("Only plain data, such as text, numbers and lists, can enter a sandbox.") from error
            input_file.write_bytes(stdin.encode(errors="replace"))
            status, stdout, stderr, limit = supervise(words, input_file, _ENVIRONMENT | environment, self)
        before, started, after = stderr.partition(_GREETING)
        if not (started or limit):
            reason = before.decode(errors="replace").strip().rpartition("\n")[2].rstrip(".") or f"status {status}"
            raise InputError(f"The sandbox cannot start: {reason}.\n{bubblewrap.REMEDY}")
        failure = f"passed the limit of {limit}" if limit else f"exited with status {status}" if status else None
        return Run(stdout.decode(errors="replace"), after.decode(errors="replace"), failure)

    def _launcher(self, job_file: Path, folder: Path | None) -> tuple[list[str], dict[str, str], dict[str, Any]]:
        """Return the command, its environment, and the settings that `inside.py` applies."""
        python = [sys.executable, "-s", "-c", _INSIDE.read_text(encoding="utf-8")]
        if bubblewrap.is_switched_off():
            warnings.warn("Untrusted programs are running with no sandbox.", stacklevel=1)
            needed = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
            return [*python, str(job_file)], needed, {"confined": False, "folder": folder and str(folder)}
        readable = {os.path.abspath(path): Path(path).resolve() for path in self.readable}
        readable |= {"/job": job_file} | ({"/folder": folder} if folder else {})
        words = [*bubblewrap.command(readable, self.memory_mb << 20), *python, "/job"]
        user = bubblewrap.spare_user()
        # Bubblewrap's process inside the sandbox counts against the program's user, unless that is a spare one.
        limits = {"memory": self.memory_mb << 20, "processes": self.processes + (0 if user else HELPERS - 1)}
        environment = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8"}
        return words, environment, {"confined": True, "user": user, "folder": folder and "/folder", **limits}
