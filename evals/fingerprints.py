"""Short texts that tell one job from another, for checkpoints and for a study's finished cells."""

import hashlib
import inspect
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import dspy

from hmaw.evals.examples import inputs_key
from hmaw.keys import without_secrets
from hmaw.models.cache import server_of
from hmaw.predictors import agents_of, calls_per_query
from hmaw.protocols import Protocol
from hmaw.signatures import describe_outputs
from hmaw.tools.toolbox import as_tools

_HOW_NOT_WHAT = ("checkpoint", "concurrency", "num_threads", "progress", "track", "timeout")


def fingerprint(*parts: Any) -> str:
    """The same in any process, for teams, rows, models, metrics and optimisers that would give the same results."""
    return hashlib.sha256(json.dumps(_plain(parts), sort_keys=True).encode()).hexdigest()[:32]


def _plain(value: Any, depth: int = 0) -> Any:
    def each(items: Iterable[Any]) -> list[Any]:
        return [_plain(item, depth + 1) for item in items]

    if value is None or isinstance(value, bool | int | float | str):
        return value
    if depth > 12:
        return None
    if isinstance(value, list | tuple):
        return each(value)
    if isinstance(value, Mapping):
        return sorted(each((str(key), item) for key, item in value.items() if key not in _HOW_NOT_WHAT), key=str)
    if isinstance(value, dspy.Example):
        return (
            each(value.items())
            if value._input_keys is None
            else [inputs_key(value.inputs().toDict()), each(value.labels().items())]
        )
    if isinstance(value, dspy.BaseLM):
        return each([server_of(value), without_secrets(value.kwargs)])
    if isinstance(value, dspy.Module):
        return each(_parts_of(value))
    if isinstance(value, partial):
        return each([value.func, value.args, value.keywords])
    if inspect.isfunction(value):
        with suppress(OSError):
            return inspect.getsource(value)
    is_open = is_dataclass(value) or isinstance(value, Protocol | dspy.teleprompt.Teleprompter)
    settings = vars(value) if is_open and not isinstance(value, type) and hasattr(value, "__dict__") else {}
    return each([getattr(value, "__qualname__", type(value).__qualname__), settings])


def _parts_of(team: dspy.Module) -> list[Any]:
    agents = [
        [
            [name, agent.signature.signature, describe_outputs(agent.predict.signature), agent.frozen],
            [agent.role, agent.task, agent.instructions, list(agent.notes), [demo.items() for demo in agent.demos]],
            [without_secrets(agent.settings), agent.own_model, [tool.name for tool in as_tools(agent.tools)]],
        ]
        for name, agent in agents_of(team).items()
    ]
    options = getattr(getattr(team, "_recipe", None), "options", {})
    return [type(team).__name__, calls_per_query(team), without_secrets(options), agents]
