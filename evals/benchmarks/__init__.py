"""The published benchmarks. Each is a module of its name, whose `load(data, **options)` returns a `Benchmark`."""

import inspect
import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import pydantic

from hmaw.errors import InputError, check_choice
from hmaw.evals.benchmark import Benchmark

NAMES = (
    "apibank",
    "apps",
    "atlas",
    "banking77",
    "bfcl",
    "ciar",
    "codenet",
    "education",
    "fed",
    "gpqa",
    "gsm8k",
    "hotpotqa",
    "livecodebench",
    "math",
    "medqa",
    "swebench",
    "toolhop",
)


def load_benchmark(name: str, data: str | os.PathLike[str] | None = None, **options: Any) -> Benchmark:
    """Load a published benchmark.

    Args:
        name: Such as "gsm8k".
        data: A file or a folder in the upstream format. The default is to fetch the public source.
        **options: That benchmark's own, such as HotpotQA's `corpus`. Text is converted to each option's type.
    """
    check_choice("The benchmark", name, NAMES)
    path = None if data is None else Path(data).expanduser()
    if path and not path.exists():
        raise InputError(f"Cannot read {path}: there is no such file or folder. Check the path.")
    load = import_module(f"{__name__}.{name}").load
    allowed = list(inspect.signature(load).parameters)[1:]
    if unknown := [option for option in options if option not in allowed]:
        raise InputError(f"{name} has no option {unknown[0]!r}. It takes {', '.join(allowed) or 'none'}.")
    try:
        benchmark = pydantic.validate_call(config={"arbitrary_types_allowed": True})(load)(path, **options)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{name} cannot take {fault['loc'][0]}={fault['input']!r}. {fault['msg']}.") from error
    return replace(benchmark, is_published=True)
