"""SWE-bench Verified (Jimenez et al., 2024; OpenAI, 2024): resolve a real issue, as the repository's tests judge."""

import json
import re
import warnings
from pathlib import Path

import dspy

from hmaw.evals.benchmark import Benchmark
from hmaw.evals.benchmarks.support.harness import read_report, write_predictions
from hmaw.evals.benchmarks.support.instances import Instances
from hmaw.evals.data.download import Upstream, hub_records
from hmaw.evals.data.readers import Record
from hmaw.evals.rows.examples import make_row
from hmaw.evals.sandbox import Sandbox

__all__ = ["read_report", "write_predictions"]

TEST = Upstream("test*.*", lambda: hub_records("princeton-nlp/SWE-bench_Verified", None, "test"))


class Resolve(dspy.Signature):
    """Resolve an issue in a code repository. Use the tools to find the cause, and to edit the source files."""

    issue: str = dspy.InputField()
    patch: str = dspy.OutputField(desc="a unified diff, or the word 'done' if the files have been edited")


def load(
    data: Path | None,
    *,
    repositories: Path | None = None,
    environments: Path | None = None,
    seconds: float = 1800,
    tests: bool = True,
) -> Benchmark:
    """The instances. A repository is fetched when one of its rows is first used.

    Args:
        repositories: A folder of clones, each named OWNER__NAME. The default is to fetch them from GitHub.
        environments: A folder of virtual environments that have the tests' dependencies, each named
            OWNER__NAME-VERSION or OWNER__NAME. The default is hmaw's own.
        seconds: The time limit for each run of tests.
        tests: False runs none, and leaves that to the official harness. The score is then the share that apply.
    """
    if not tests:
        warnings.warn("With tests=false, the score is only the share of patches that apply.", stacklevel=2)
    instances = Instances(repositories, environments, Sandbox(seconds=seconds, memory_mb=8192, processes=256), tests)
    return Benchmark(TEST.rows(data, _row), Resolve, instances.grade, tools=instances.workspace)


def _row(record: Record) -> dspy.Example:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", record["repo"]):
        raise ValueError("its repo is not OWNER/NAME")
    if not re.fullmatch(r"[0-9a-f]{7,64}", record["base_commit"]):
        raise ValueError("its base_commit is not a commit's hash")
    fail_to_pass, pass_to_pass = (
        list(json.loads(tests) if isinstance(tests, str) else tests)
        for tests in (record["FAIL_TO_PASS"], record["PASS_TO_PASS"])
    )
    if not fail_to_pass:
        raise ValueError("its FAIL_TO_PASS is empty")
    return make_row(
        {"issue": record["problem_statement"]},
        id=record["instance_id"],
        repo=record["repo"],
        version=record.get("version", ""),
        base_commit=record["base_commit"],
        reference_patch=record["patch"],
        test_patch=record["test_patch"],
        fail_to_pass=fail_to_pass,
        pass_to_pass=pass_to_pass,
    )
