"""The arguments and flags that commands take one at a time. `flags` has those that they take as sets."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

CONCURRENCY = 8
BENCHMARKS = (
    "apibank, apps, atlas, banking77, bfcl, ciar, codenet, education, fed, gpqa, gsm8k, hotpotqa, livecodebench, "
    "math, medqa, swebench, toolhop"
)
TEAMS = (
    "A team file, an MLflow address, module:attribute, assistant, or one of: single, hierarchy, independent, "
    "sequential, centralized, decentralized, network, handoff, debate, selfconsistency, refinement, council, "
    "medprompt, editorial, cascade, reflective, no-prompting, zero-shot-cot, rephrase-and-respond, meta-prompting, "
    "static-expert, dynamic-expert, multi-persona."
)
STUDIES = (
    "debate-agreement, debate-strategies, hmaw-ablations, hmaw-ape, hmaw-depths, hmaw-methods, hmaw-overhead, "
    "hmaw-reversed, hmaw-settings, promptbench-optimizers, promptbench-protocols, promptbench-sizes, "
    "promptbench-tasks, promptbench-topologies"
)
TEXT = "text, a file, or - for standard input."


def flag(name: str, text: str, default: str | bool = True, **more: Any) -> Any:
    """Declare a flag. `default` describes a default that is not a plain value."""
    return typer.Option(name, help=text, show_default=default, **more)


def parse_score(text: str) -> float:
    """Read a score such as "0.8" or "80%"."""
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def _allow_unsandboxed(allowed: bool) -> None:
    if allowed:
        os.environ["HMAW_UNSAFE_NO_SANDBOX"] = "1"


Part = Annotated[
    str | None, flag("--part", "Which sheet of a workbook, list in a JSON file, or hub split to read.", "inferred")
]
Encoding = Annotated[
    str | None, flag("--encoding", "The encoding of your data file, such as cp1250.", "Unicode, else detected")
]
Input = Annotated[
    list[str] | None, flag("--input", "A column that the team reads, or a dotted path. Repeat for more.", "inferred")
]
JudgeModel = Annotated[str | None, flag("--judge-model", "The model that judges.", "--model")]
JudgeApiBase = Annotated[
    str | None, flag("--judge-api-base", "That model's server, or 'provider' to use its provider's.", "--api-base")
]
JudgeLogprobs = Annotated[
    bool | None,
    flag("--judge-logprobs/--no-judge-logprobs", "Judge by log-probabilities.", "only on a local model"),
]
UnsafeNoSandbox = Annotated[
    bool,
    flag(
        "--unsafe-no-sandbox",
        "Run programs from models and data sets with all your rights, without bubblewrap.",
        callback=_allow_unsandboxed,
    ),
]
RowsOut = Annotated[Path | None, flag("--out", "Write each row's result to a .jsonl or .csv file.", "none")]
TeamOut = Annotated[Path, typer.Option("--out", help="Where to write the team file.")]
TrainingSplit = Annotated[
    Literal["all", "train"] | None,
    flag(
        "--split",
        "train leaves out the rows of `hmaw eval --split test`.",
        "all for your own file, unless --test-ids is given; else train",
    ),
]
Limit = Annotated[int | None, flag("--limit", "Use this many rows, drawn at random.", "all", min=1)]
Seed = Annotated[int, flag("--seed", "The random seed, for drawing rows and for searching.")]

Team = Annotated[str, flag("--team", TEAMS)]
TeamArgument = Annotated[str, typer.Argument(metavar="TEAM", help=TEAMS)]
Task = Annotated[str | None, flag("--task", "The job, in words.", "none")]
Tool = Annotated[
    list[str] | None, flag("--tool", "A function for the agents to call, as module:function. Repeat for more.", "none")
]
Module = Annotated[
    list[str] | None,
    flag("--module", "A module with the classes and tools that a team file or --signature names.", "none"),
]
DraftRoles = Annotated[bool, flag("--draft-roles", "Have the model draft each agent's instructions for the task.")]

ReplaceModel = Annotated[
    list[str] | None, flag("--replace-model", "OLD=NEW: use NEW wherever a team names OLD. Repeat for more.", "none")
]

Concurrency = Annotated[int, flag("--concurrency", "The most requests in flight.", min=1)]
MaxCost = Annotated[float | None, flag("--max-cost", "The most US dollars to spend.", "no limit")]

Checkpoint = Annotated[
    Path | None, flag("--checkpoint", "The file from which a killed run resumes.", "one for this job in HMAW_HOME")
]
ReflectionModel = Annotated[str | None, flag("--reflection-model", "The model that writes instructions.", "--model")]
ReflectionApiBase = Annotated[
    str | None, flag("--reflection-api-base", "That model's server, or 'provider' to use its provider's.", "--api-base")
]
Report = Annotated[
    list[Path] | None, flag("--report", "Write a .html, .md, .tex or .csv report. Repeat for more.", "none")
]
DryRun = Annotated[bool, flag("--dry-run", "Show the first request and what the budget buys, and send nothing.")]


NoTrack = Annotated[bool, flag("--no-track", "Record no MLflow run.")]
KeepIdentifiers = Annotated[
    bool, flag("--keep-identifiers", "For public data: keep e-mail addresses, card numbers and the like as they are.")
]
Trace = Annotated[bool, flag("--trace", "Record each call of the team as an MLflow trace.")]
Json = Annotated[bool, flag("--json", "Print the result as JSON.")]
