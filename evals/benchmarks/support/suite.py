"""Run some of a repository's tests in the sandbox."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hmaw.evals.sandbox import Sandbox
from hmaw.evals.sandbox.bubblewrap import installation

_DRIVER = Path(__file__).with_name("suite_driver.py")


class Results(NamedTuple):
    """`outcomes` maps each test that ran to "passed", "xfailed", "skipped" or "failed"."""

    outcomes: dict[str, str]
    log: str


def run_suite(sandbox: Sandbox, python: Path, root: Path, paths: Sequence[str]) -> Results:
    """Run the tests at `paths` on a copy of `root`, with pytest or with Django's own runner."""
    # With -I, the repository's files cannot stand in for the driver's imports.
    command = [str(python), "-I", "-u", "-c", _DRIVER.read_text(encoding="utf-8")]
    seal = secrets.token_hex()  # A report counts only under this key, so one that is merely printed does not.
    launch, job = f"import os; os.execv({command[0]!r}, {command!r})", json.dumps({"seal": seal, "paths": list(paths)})
    run = replace(sandbox, readable=list(installation(python))).run(launch, job, folder=root)
    try:
        return Results(dict(json.loads(run.stdout)[seal]), run.stderr)
    except (LookupError, RecursionError, TypeError, ValueError):
        return Results({}, f"{run.stderr}\nThe test run {run.failure or 'exited before it had finished'}.")
