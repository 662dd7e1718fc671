"""Walk the modules inside a DSPy program.

Unlike DSPy's own walks, this one enters containers of any depth, and skips the candidates that optimisers attach.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import dspy

from hmaw._dspy import is_compiled

_HOLDERS = (dspy.Module, dict, list, tuple)
_SEARCH_LOGS = ("candidate_programs", "mb_candidate_programs", "trial_logs")


class Place(NamedTuple):
    """Where a module is in a program.

    Attributes:
        path: As DSPy writes it: "stages[0].predict".
        chain: The modules from the program's own child down to this one.
    """

    path: str
    module: dspy.Module
    chain: tuple[dspy.Module, ...]


def walk(program: dspy.Module, *, skip_frozen: bool = False) -> Iterator[Place]:
    """Yield each module inside `program` once, depth first."""
    seen = {id(program)}

    def visit(holder: dspy.Module, prefix: str, chain: tuple[dspy.Module, ...]) -> Iterator[Place]:
        for path, module in modules_in(holder):
            if id(module) in seen or (skip_frozen and is_compiled(module)):
                continue
            seen.add(id(module))
            place = Place(prefix + path, module, (*chain, module))
            yield place
            yield from visit(module, f"{place.path}.", place.chain)

    return visit(program, "", ())


def modules_in(holder: dspy.Module) -> Iterator[tuple[str, dspy.Module]]:
    """Yield the path and module of each direct child of `holder`, in attributes or containers of any depth."""
    if isinstance(holder, dspy.Predict):
        return
    for name, value in holder.__getstate__().items():
        if isinstance(value, _HOLDERS) and not _is_search_log(name, value):
            yield from _modules_under(name, value)


def _modules_under(path: str, value: Any) -> Iterator[tuple[str, dspy.Module]]:
    if isinstance(value, dspy.Module):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, _HOLDERS):
            yield from _modules_under(f"{path}[{key!r}]", item)


def _is_search_log(name: str, value: Any) -> bool:
    """Whether an attribute is what a stock optimiser attaches to its result: a record for each candidate it tried."""
    if name not in _SEARCH_LOGS or isinstance(value, dspy.Module):
        return False
    records = value.values() if isinstance(value, dict) else value
    return not any(isinstance(record, dspy.Module) for record in records)
