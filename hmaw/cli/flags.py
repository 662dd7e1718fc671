"""Sets of flags that go together. A command takes a set as one parameter, and `expanded` shows Typer its flags."""

# ruff: noqa: RUF009 (`_flag` returns a `field`)

import inspect
from collections.abc import Callable
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from hmaw.cli import options


def _flag(*words: str, default: Any = None, **more: Any) -> Any:
    """Declare a field and its flag. The other arguments are those of `options.flag`."""
    return field(default=default, metadata={"flag": options.flag(*words, **more)})


@dataclass(frozen=True)
class FlagSet:
    """A dataclass whose fields are flags. The subclass in `builders` that acts on them is imported only to run."""


@dataclass(frozen=True)
class ModelFlags(FlagSet):
    name: str | None = _flag(
        "--model", "local, provider/model, or a name that --api-base knows.", "the team file's, else local"
    )
    api_base: str | None = _flag(
        "--api-base", "An OpenAI-compatible server. Its key is HMAW_API_KEY or OPENAI_API_KEY.", "none"
    )
    temperature: float | None = _flag(
        "--temperature", "The sampling temperature of --model.", "the provider's; 0 for local", min=0
    )
    max_tokens: int | None = _flag(
        "--max-tokens", "The longest reply from --model.", "the provider's; 256 for local", min=1
    )
    no_thinking: bool = _flag("--no-thinking", "Turn a reasoning model's thinking off.", default=False)
    no_cache: bool = _flag("--no-cache", "Neither reuse replies nor keep them.", default=False)
    requests_per_minute: float | None = _flag(
        "--requests-per-minute", "The most requests to send each model in a minute.", "no limit"
    )
    tokens_per_minute: float | None = _flag(
        "--tokens-per-minute", "The most tokens to send each model in a minute.", "no limit"
    )
    request_timeout: float | None = _flag(
        "--request-timeout", "Seconds to wait for a model's server, before a retry.", "600"
    )
    max_outage: float | None = _flag(
        "--max-outage", "Seconds to wait for a failing server, once the retries are spent.", "none"
    )
    prices: list[str] | None = _flag(
        "--price", "Dollars for a million tokens: IN,OUT for --model, or MODEL=IN,OUT.", "the list price"
    )
    replacements: options.ReplaceModel = None


@dataclass(frozen=True)
class TeamFlags(FlagSet):
    task: options.Task = None
    signature: str | None = _flag("--signature", "Typed inputs and outputs, such as 'text -> stars: int'.", "inferred")
    size: int | None = _flag(
        "--size", "The number of agents.", "4; 3 for hierarchy, refinement, council and cascade; 5 for medprompt"
    )
    rounds: int | None = _flag(
        "--rounds",
        "The most rounds, hand-offs or revisions.",
        "2 for decentralized; 3 for centralized, debate and editorial; 6 for network; 4 for handoff; 1 for reflective",
    )
    protocol: str | None = _flag(
        "--protocol", "How agents write to each other: freeform, semi-structured or structured.", "freeform"
    )
    setting: str | None = _flag(
        "--setting", "Where a hierarchy's job titles come from: company, government, university or temple.", "company"
    )
    guidance_tokens: int | None = _flag(
        "--guidance-tokens",
        "The most tokens that each guiding layer of a hierarchy may write.",
        "no limit; on a local model 64, or 16 where the answer is a label",
        min=1,
    )
    tools: options.Tool = None
    modules: options.Module = None
    prompts: Path | None = _flag("--prompts", "A JSON file of prompts for another framework's --team.", "its own")
    system_prompt: Path | None = _flag(
        "--system-prompt", "A file with the prompt of the team named assistant.", "the logged one"
    )
    template: bool = _flag(
        "--template", "Fill each {name} in --system-prompt from the input of that name.", default=False
    )


@dataclass(frozen=True)
class DataFlags(FlagSet):
    source: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help=f"A CSV, TSV, JSON, JSON Lines, Parquet or Excel file, a hub id, traces:/EXPERIMENT, 'sample', "
            f"your own Benchmark as module:attribute, or one of: {options.BENCHMARKS}.",
        ),
    ]
    path: Path | None = _flag("--data", "A benchmark's file or folder, in its upstream format.", "its public source")
    settings: list[str] | None = _flag(
        "--option", "One of a benchmark's own options, as NAME=VALUE. Repeat for more.", "none"
    )
    test_ids: Path | None = _flag("--test-ids", "A file that lists the ids of the test rows.", "none")
    inputs: options.Input = None
    label: list[str] | None = _flag(
        "--label", "A column with a right answer, or a dotted path. Repeat for more.", "inferred"
    )
    part: options.Part = None
    encoding: options.Encoding = None
    group: str | None = _flag(
        "--group", "A column whose rows must stay together in a split, or 'none'.", "one like chat_id"
    )
    turns: Literal["each", "last"] | None = _flag(
        "--turns", "Replay logged conversations, with a row for each reply or for the last.", "each, for an assistant"
    )


@dataclass(frozen=True)
class MetricFlags(FlagSet):
    name: str | None = _flag(
        "--metric",
        "exact, contains, f1, number, choice, json, fields, set-f1, judge, or your own as module:function.",
        "the benchmark's; else exact where there are labels; else judge",
    )
    rubric: str | None = _flag("--rubric", "What a good answer does, for the judge to grade by.", "none")
    baseline: str | None = _flag(
        "--baseline", "A team or a column, for the judge to compare answers with.", "the bare model"
    )
    judge: Path | None = _flag("--judge", "A judge that `hmaw judge` has tuned and checked.", "none")
    judge_model: options.JudgeModel = None
    judge_api_base: options.JudgeApiBase = None
    judge_logprobs: options.JudgeLogprobs = None
    unsafe_no_sandbox: options.UnsafeNoSandbox = False


@dataclass(frozen=True)
class LimitFlags(FlagSet):
    concurrency: options.Concurrency = options.CONCURRENCY
    max_calls: int | None = _flag("--max-calls", "The most requests to send.", "no limit", min=1)
    max_cost: options.MaxCost = None


@dataclass(frozen=True)
class AcceptanceFlags(FlagSet):
    fail_under: str | None = _flag(
        "--fail-under", "Exit with 3 if the score is below this, such as 0.8 or 80%.", "none", metavar="SCORE"
    )
    fail_if_worse: bool = _flag(
        "--fail-if-worse", "Exit with 3 if the team is worse than --against, beyond noise.", default=False
    )


@dataclass(frozen=True)
class TeacherFlags(FlagSet):
    team: str | None = _flag(
        "--teacher", "A stronger team, to learn from and to label the rows that have no label.", "none"
    )
    model: str | None = _flag(
        "--teacher-model", "The teacher's model. With no --teacher, the teacher is --team on this model.", "none"
    )
    api_base: str | None = _flag(
        "--teacher-api-base", "That model's server, or 'provider' to use its provider's.", "--api-base"
    )


@dataclass(frozen=True)
class OptimizerFlags(FlagSet):
    name: str = _flag(
        "--optimizer",
        "mipro searches instructions and demonstrations; gepa reflects on mistakes; "
        "ape infers one instruction from labelled rows; search races designs of team; "
        "shorten cuts what a prompt can do without; prune drops agents and rounds; "
        "cascade fits a cascade's threshold; module:Class is your own.",
        default="mipro",
    )
    preset: Literal["default", "paper"] | None = _flag(
        "--preset", "paper follows MAS-PromptBench's gepa or mipro.", "default"
    )
    no_demos: bool = _flag("--no-demos", "Change only instructions.", default=False)
    embedder: str | None = _flag(
        "--embedder",
        "For mipro's nearest demonstrations: local, local/multilingual, provider/model, or none.",
        "a local one for the rows' language",
    )
    space: list[str] | None = _flag(
        "--space",
        "For search: the teams, sizes, depths, rounds, protocols, settings, agreements or models to try, "
        "such as sizes=2,4. Repeat for more.",
        "6 topologies, at 2 sizes",
    )
    margin: float | None = _flag(
        "--margin",
        "How much score, from 0 to 1, a cheaper team may lose.",
        "0.01; 0.03 for shorten; 0.05 for prune or a teacher",
    )
    max_calls_per_query: float | None = _flag(
        "--max-calls-per-query", "For search: the most calls that a team may make for a query.", "none"
    )
    max_cost_per_query: float | None = _flag(
        "--max-cost-per-query", "For search: the most US dollars that a query may cost.", "none"
    )
    tuner: Literal["mipro", "gepa", "none"] | None = _flag(
        "--tuner", "For search: what optimises the finalists.", "mipro"
    )
    guidance: str | None = _flag("--guidance", "Rules for the model that writes instructions.", "none")
    max_words: int | None = _flag(
        "--max-words", "The most words that an agent's instructions may grow to.", "no limit", min=1
    )
    locked: list[str] | None = _flag(
        "--lock", "A passage of the instructions that no edit may change. Repeat for more.", "none"
    )
    own_text: bool = _flag("--own-text", "For shorten: also allow cutting the lines that you wrote.", default=False)
    keep_identifiers: options.KeepIdentifiers = False
    objective: str | None = _flag(
        "--objective",
        "What to maximise over all rows: macro-f1, recall:CLASS, precision:CLASS, f1:CLASS, or module:function.",
        "the metric's mean",
    )
    guard: list[str] | None = _flag(
        "--guard", "A figure to keep above a floor, as in precision:fraud=0.5 or score=0.8.", "none"
    )
    auto: Literal["light", "medium", "heavy"] | None = _flag(
        "--auto", "A budget by name, in place of --max-calls: 1, 3 or 10 times the default.", "light"
    )
    max_calls: int | None = _flag(
        "--max-calls",
        "The most requests to send, confirmation included.",
        "enough to run the team 200 times, and at least 600; see --dry-run",
        min=1,
    )
    max_cost: options.MaxCost = None
    max_seconds: float | None = _flag("--max-seconds", "The most seconds to run for.", "no limit")
    concurrency: options.Concurrency = options.CONCURRENCY
    confirm_rows: int | None = _flag(
        "--confirm-rows", "The most rows to hold out for confirming the gain.", "about half of them"
    )
    significance: float = _flag(
        "--significance", "The significance level of the one-sided test that the winner must pass.", default=0.1
    )
    checkpoint: options.Checkpoint = None
    reflection_model: options.ReflectionModel = None
    reflection_api_base: options.ReflectionApiBase = None


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that it has a parameter for each flag of each set that it takes."""
    parameters: list[inspect.Parameter] = []
    sets = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, FlagSet):
            sets[name] = parameter.annotation
            parameters += [_parameter(name, each) for each in fields(sets[name])]
        else:
            parameters.append(parameter)

    @wraps(command)
    def run(**values: Any) -> None:
        for name, kind in sets.items():
            values[name] = kind(*(values.pop(f"{name}__{each.name}") for each in fields(kind)))
        command(**values)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _parameter(flag_set: str, flag: Field[Any]) -> inspect.Parameter:
    return inspect.Parameter(
        f"{flag_set}__{flag.name}",
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if flag.default is MISSING else flag.default,
        annotation=Annotated[flag.type, flag.metadata["flag"]] if flag.metadata else flag.type,
    )
