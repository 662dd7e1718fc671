"""Tell what each column is for."""

import keyword
import re
from collections.abc import Sequence

import dspy

from hmaw.errors import InputError
from hmaw.signatures import RESERVED_INPUTS, RESERVED_OUTPUTS

INPUTS = ("question", "query", "input", "prompt", "text", "message", "problem", "instruction", "sentence", "ticket")
_CONTEXT = ("context", "passage", "options", "choices")
LABELS = ("label", "answer", "category", "intent", "class", "target", "expected", "gold", "output", "response")
REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "source")
IDS = ("id", "idx", "index", "unnamed_0")


def field_name(column: str) -> str:
    """A column's name as a field that DSPy accepts and that hides none of its methods."""
    name = "_".join(re.findall(r"[^\W_]+", column.lower()))
    name = name if name.isidentifier() else f"column_{name}".rstrip("_")
    taken = name in RESERVED_INPUTS + RESERVED_OUTPUTS or hasattr(dspy.Example, name) or hasattr(dspy.Signature, name)
    return f"{name}_" if taken or keyword.iskeyword(name) else name


def choose(columns: list[str], inputs: list[str], label: str | None, origin: str) -> tuple[list[str], str | None]:
    """Fill in whichever of `inputs` and `label` was not named, where only one reading is plausible."""
    if label in inputs:
        raise InputError(f"{label!r} cannot be both an input and the label: the team would see the answer.")
    free = [name for name in columns if name not in (*IDS, *inputs, label)]

    def among(known: Sequence[str]) -> list[str]:
        return [name for name in free if name.rstrip("_") in known]

    if not label and len(labels := among(LABELS)) == 1:
        label = free.pop(free.index(labels[0]))
    elif not label and labels:
        raise InputError(f"The label of {origin} could be {' or '.join(labels)}. Name it with --label, or label=.")
    if not inputs:
        if among(INPUTS):
            inputs = among(INPUTS + _CONTEXT)
        elif len(free) == 1 or (len(free) == 2 and not label):
            inputs = free[:1]
        else:
            raise InputError(
                f"Cannot tell which column of {origin} the team should read: {', '.join(columns)}. "
                "Name it with --input, or inputs=."
            )
    rest = [name for name in free if name not in (*inputs, *REMARKS)]
    return inputs, label or (rest[0] if len(rest) == 1 else None)
