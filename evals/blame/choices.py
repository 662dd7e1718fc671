"""The values that a turn's typed choices could have taken."""

import enum
import re
import types
from typing import Any, Literal, Union, get_args, get_origin

import dspy

from hmaw._util.text import to_text
from hmaw.agent import Agent
from hmaw.evals.rows.examples import offered_inputs
from hmaw.evals.running.outcome import Outcome
from hmaw.transcript import Turn

_WORD = re.compile(r"[^\W_]+")


def choices_for(agent: Agent, turn: Turn, outcome: Outcome) -> dict[str, list[Any]]:
    """List the values of each output of `turn` that is a choice, the likeliest for `outcome`'s row first.

    A value is likelier the more of its words are in the row's label, then the feedback, then the turn's inputs.
    """
    sources = labels_of(outcome.example), outcome.feedback, list(turn.inputs.values())
    known_words = [words_in(source) for source in sources]

    def likelihood(value: Any) -> list[float]:
        words = words_in(value)
        return [len(words & known) / (len(words) or 1) for known in known_words]

    fields = agent.signature.output_fields
    values = {name: values_of(fields[name].annotation) for name in turn.outputs if name in fields}
    return {name: sorted(each, key=likelihood, reverse=True) for name, each in values.items() if len(each) > 1}


def values_of(kind: Any) -> list[Any]:
    """List the values of a Literal, an Enum, a bool or a union of those. A list type gives lists of one value."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Literal:
        return list(parts)
    if isinstance(kind, enum.EnumMeta):
        return list(kind)
    if origin is list and parts:
        return [[value] for value in values_of(parts[0])]
    if origin in (Union, types.UnionType) and all(map(values_of, parts)):
        return [value for part in parts for value in values_of(part)]
    return [True, False] if kind is bool else [None] if kind is type(None) else []


def labels_of(row: dspy.Example) -> list[Any]:
    """List the values of a row that its team is not shown. A row that marks no inputs has none."""
    inputs = offered_inputs(row)
    return [row[name] for name in row if name not in inputs]


def words_in(value: Any) -> set[str]:
    return set(phrase_of(value).split())


def phrase_of(value: Any) -> str:
    """Write a value as lower-case words, each between spaces. An underscore separates words too."""
    return f" {' '.join(_WORD.findall(to_text(value).casefold()))} "
