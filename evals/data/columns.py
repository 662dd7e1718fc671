"""Tell what each column is for."""

import keyword
import re
from collections.abc import Callable, Sequence

import dspy

from hmaw.errors import InputError
from hmaw.signatures import RESERVED_INPUTS, RESERVED_OUTPUTS

INPUTS = ("question", "query", "input", "prompt", "text", "message", "problem", "instruction", "sentence", "ticket")
CHATS = ("messages", "conversations", "conversation")
CONTEXT = ("context", "passage", "options", "choices")
LABELS = ("label", "answer", "category", "intent", "class", "target", "expected", "gold", "output", "response")
# These count only where none of the above is there.
FURTHER_LABELS: tuple[str, ...] = (
    "answers",
    "labels",
    "ideal",
    "completion",
    "reference",
    "ground_truth",
    "answerkey",
    "answer_key",
)
FURTHER_LABELS += ("expected_output", "expected_answer", "expected_response", "correct_answer", "answer_index")
REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "source")
IDS = ("id", "idx", "index", "unnamed_0")

_MARKED_LABEL = re.compile(r"(?:expected|gold|label|true)_\w+|\w+_label")


def field_name(column: str) -> str:
    """A column's name as a field that DSPy accepts and that hides none of its methods."""
    name = "_".join(re.findall(r"[^\W_]+", column.lower()))
    name = name if name.isidentifier() else f"column_{name}".rstrip("_")
    taken = name in RESERVED_INPUTS + RESERVED_OUTPUTS or hasattr(dspy.Example, name) or hasattr(dspy.Signature, name)
    return f"{name}_" if taken or keyword.iskeyword(name) else name


def choose(
    columns: list[str], inputs: list[str], labels: list[str], media: list[str], origin: str
) -> tuple[list[str], list[str]]:
    """Fill in whichever of `inputs` and `labels` was not named, by the usual names. `media` are columns of files."""
    if both := [label for label in labels if label in inputs]:
        raise InputError(f"{both[0]!r} cannot be both an input and the label: the team would see the answer.")
    free = [name for name in columns if name not in (*IDS, *inputs, *labels)]

    def among(known: Sequence[str]) -> list[str]:
        return [name for name in free if name.rstrip("_") in known]

    if not labels:
        labels = among(LABELS) or among(FURTHER_LABELS)
        if len(labels) > 1:
            raise InputError(f"The label of {origin} could be {' or '.join(labels)}. Name it with --label, or label=.")
        free = [name for name in free if name not in labels]
    if inputs:
        return inputs, labels
    if among(INPUTS) or among(media):
        return among([*INPUTS, *CONTEXT, *media]), labels
    if len(free) == 1 or (len(free) == 2 and not labels):
        return free[:1], labels
    raise InputError(
        f"Cannot tell which column of {origin} the team should read: {', '.join(columns)}. "
        "Name it with --input, or inputs=."
    )


def guess_labels(columns: list[str], has_classes: Callable[[str], bool]) -> list[str]:
    """Of the unread `columns`: those named like expected_city; else the only one; else all, if all are classes."""
    rest = [name for name in columns if name not in (*IDS, *REMARKS)]
    marked = [name for name in rest if _MARKED_LABEL.fullmatch(name)]
    return marked or (rest if len(rest) == 1 or all(map(has_classes, rest)) else [])
