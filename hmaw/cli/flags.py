"""Flags that go together. A command names a group as one parameter, and `expanded` shows Typer each flag in it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from hmaw.cli import options


class Group:
    """Its fields are flags. A subclass that acts on them is imported only once a command runs."""


@dataclass(frozen=True)
class ModelFlags(Group):
    name: options.Model = None
    api_base: options.ApiBase = None
    temperature: options.Temperature = None
    max_tokens: options.MaxTokens = None
    no_thinking: options.NoThinking = False
    no_cache: options.NoCache = False
    requests_per_minute: options.RequestsPerMinute = None
    tokens_per_minute: options.TokensPerMinute = None
    request_timeout: options.RequestTimeout = None
    max_outage: options.MaxOutage = None
    prices: options.Price = None
    replacements: options.ReplaceModel = None


@dataclass(frozen=True)
class TeamFlags(Group):
    task: options.Task = None
    signature: options.Signature = None
    size: options.Size = None
    rounds: options.Rounds = None
    protocol: options.Protocol = None
    setting: options.Setting = None
    guidance_tokens: options.GuidanceTokens = None
    tools: options.Tool = None
    modules: options.Module = None
    prompts: options.Prompts = None
    system_prompt: options.SystemPrompt = None
    template: options.Template = False


@dataclass(frozen=True)
class DataFlags(Group):
    source: options.Data
    path: options.DataPath = None
    settings: options.Option = None
    test_ids: options.TestIds = None
    inputs: options.Input = None
    label: options.Label = None
    part: options.Part = None
    encoding: options.Encoding = None
    group: options.GroupColumn = None
    turns: options.Turns = None


@dataclass(frozen=True)
class MetricFlags(Group):
    name: options.Metric = None
    rubric: options.Rubric = None
    baseline: options.Baseline = None
    judge: options.JudgeFile = None
    judge_model: options.JudgeModel = None
    judge_api_base: options.JudgeApiBase = None
    judge_logprobs: options.JudgeLogprobs = None
    unsafe_no_sandbox: options.UnsafeNoSandbox = False


@dataclass(frozen=True)
class LimitFlags(Group):
    concurrency: options.Concurrency = options.CONCURRENCY
    max_calls: options.MaxCalls = None
    max_cost: options.MaxCost = None


@dataclass(frozen=True)
class AcceptanceFlags(Group):
    fail_under: options.FailUnder = None
    fail_if_worse: options.FailIfWorse = False


@dataclass(frozen=True)
class TeacherFlags(Group):
    team: options.Teacher = None
    model: options.TeacherModel = None
    api_base: options.TeacherApiBase = None


@dataclass(frozen=True)
class OptimizerFlags(Group):
    name: options.Optimizer = "mipro"
    preset: options.Preset = None
    no_demos: options.NoDemos = False
    embedder: options.Embedder = None
    space: options.Space = None
    margin: options.Margin = None
    max_calls_per_query: options.CallsPerQuery = None
    max_cost_per_query: options.CostPerQuery = None
    tuner: options.Tuner = None
    guidance: options.Guidance = None
    max_words: options.MaxWords = None
    locked: options.Lock = None
    own_text: options.OwnText = False
    keep_identifiers: options.KeepIdentifiers = False
    objective: options.Objective = None
    guard: options.Guard = None
    auto: options.Auto = None
    max_calls: options.SearchCalls = None
    max_cost: options.MaxCost = None
    max_seconds: options.MaxSeconds = None
    concurrency: options.Concurrency = options.CONCURRENCY
    confirm_rows: options.ConfirmRows = None
    significance: options.Significance = 0.1
    checkpoint: options.Checkpoint = None
    reflection_model: options.ReflectionModel = None
    reflection_api_base: options.ReflectionApiBase = None


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """`command` with a parameter for each flag of each group that it takes."""
    parameters, groups = [], {}
    for name, parameter in inspect.signature(command).parameters.items():
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, Group):
            flags = inspect.signature(parameter.annotation).parameters
            groups[name] = parameter.annotation, list(flags)
            parameters += [flag.replace(name=f"{name}__{flag.name}") for flag in flags.values()]
        else:
            parameters.append(parameter)

    @wraps(command)
    def run(**values: Any) -> None:
        for name, (group, flags) in groups.items():
            values[name] = group(*(values.pop(f"{name}__{flag}") for flag in flags))
        command(**values)

    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
