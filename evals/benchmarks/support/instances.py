"""Work on a SWE-bench instance, and grade a patch for it, on this machine."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dspy

from hmaw._util.text import clip
from hmaw.errors import InputError
from hmaw.evals.benchmarks.support.checkout import Checkout, checked_out
from hmaw.evals.benchmarks.support.git import GitError, cloned
from hmaw.evals.benchmarks.support.harness import patch_of
from hmaw.evals.benchmarks.support.suite import Results, run_suite
from hmaw.evals.metrics import verdict
from hmaw.evals.rows.workspace import Workspace
from hmaw.evals.sandbox import Sandbox

# Files that decide how tests are run and reported. What a patch does to them is ignored.
_RUNNER_FILES = ("conftest.py", "runtests.py", "*pytest.ini", "*pytest.toml", "tox.ini", "setup.cfg", "pyproject.toml")


@dataclass(frozen=True, eq=False)
class Instances:
    """The arguments are those of `swebench.load`."""

    repositories: Path | None
    environments: Path | None
    sandbox: Sandbox
    tests: bool
    _references: dict[str, dict[str, str]] = field(default_factory=dict)

    @contextmanager
    def workspace(self, row: dspy.Example) -> Iterator[Workspace]:
        def run_tests(path: str) -> str:
            """Run the repository's tests in one file or folder, with the edits so far."""
            return clip(run_suite(self.sandbox, self._python(row), checkout.root, [path]).log.strip(), 4000)

        if self.tests:
            self._reference(row)  # Before any model is paid.
        with self._checkout(row) as checkout:
            tools: list[Callable[..., str]] = [checkout.read_file, checkout.search, checkout.edit_file]
            yield Workspace(
                [*tools, run_tests] if self.tests else tools,
                outputs=lambda: {"patch": patch} if (patch := checkout.diff()) else {},
            )

    def grade(self, example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
        if not (patch := patch_of(prediction)):
            return verdict(0, "There is no patch. Edit the files with the tools, or answer with a unified diff.")
        reference = self._reference(example) if self.tests else {}
        try:
            results = self._results(example, patch)
        except GitError as error:
            return verdict(0, f"The patch does not apply: {clip(str(error), 400)}")
        if not self.tests:
            return verdict(1, "The patch applies. No test was run.")
        # A test may be skipped, or fail as expected, only if it does so under the reference patch too.
        unfixed, broken = (
            sum(results.outcomes.get(test) not in ("passed", reference[test]) for test in tests)
            for tests in (example.fail_to_pass, example.pass_to_pass)
        )
        if not (unfixed or broken):
            return verdict(1, "Resolved.")
        return verdict(
            0,
            f"{unfixed} of the {len(example.fail_to_pass)} hidden tests of the issue fail, "
            f"and {broken} of the {len(example.pass_to_pass)} that passed before.",
        )

    def _reference(self, row: dspy.Example) -> dict[str, str]:
        """The tests' outcomes under the data's own patch. If they fail, the fault is this machine's, not a team's."""
        if row.id not in self._references:
            try:
                outcomes, log = self._results(row, row.reference_patch)
            except GitError as error:
                raise InputError(f"The patches of {row.id} do not apply to its commit. Check the data.") from error
            failing = [test for test in row.fail_to_pass if outcomes.get(test) not in ("passed", "xfailed")]
            failing += [test for test in row.pass_to_pass if outcomes.get(test, "failed") == "failed"]
            if failing:
                ending = clip(log.strip().rpartition("\n")[2], 200)
                raise InputError(
                    f"{row.id} cannot be scored with {self._python(row)}: {failing[0]} does not pass under the data's "
                    f"own patch ({ending}).\nGive the option environments, or tests=false for the official harness."
                )
            self._references[row.id] = outcomes
        return self._references[row.id]

    def _results(self, row: dspy.Example, patch: str) -> Results:
        with self._checkout(row) as checkout:
            changed = checkout.paths_in(row.test_patch)
            spared = [*(folder + name for name in _RUNNER_FILES for folder in ("", "*/")), *changed]
            checkout.apply(patch, sparing=spared)
            if not self.tests:
                return Results({}, "")
            checkout.apply(row.test_patch)
            named = [test.partition("::")[0] for test in row.fail_to_pass + row.pass_to_pass if ".py::" in test]
            paths = [path for path in dict.fromkeys(named or changed) if re.fullmatch(r".*test.*\.py", path)]
            paths = [path for path in paths if (checkout.root / path).exists()]
            return run_suite(self.sandbox, self._python(row), checkout.root, paths)

    def _checkout(self, row: dspy.Example) -> AbstractContextManager[Checkout]:
        if self.repositories is None:
            repository = cloned(row.repo, "Name a folder of clones with the option repositories.")
        else:
            repository = _first(self.repositories, [row.repo.replace("/", "__"), row.repo])
        return checked_out(repository, row.base_commit)

    def _python(self, row: dspy.Example) -> Path:
        if self.environments is None:
            return Path(sys.executable)
        name = row.repo.replace("/", "__")
        return _first(self.environments, [f"{name}-{row.version}/bin/python", f"{name}/bin/python"])


def _first(folder: Path, names: list[str]) -> Path:
    for name in names:
        if (folder / name).exists():
            return (folder / name).absolute()
    raise InputError(f"{folder} holds neither {' nor '.join(names)}. Put one of them there.")
