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
ALL_LABELS: tuple[str, ...] = LABELS  # With the rarer names, which are not used to find a table's header.
ALL_LABELS += ("answers", "labels", "ideal", "completion", "reference", "ground_truth", "answerkey", "answer_key")
ALL_LABELS += ("expected_output", "expected_answer", "expected_response", "correct_answer", "answer_index")
ALL_LABELS += ("truth", "groundtruth", "golden", "golden_answer", "reference_answer", "ideal_answer")
REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "source")
IDS = ("id", "idx", "index", "unnamed_0")

_MARKED_LABEL = re.compile(r"(?:expected|gold|label|true|correct|ground_truth)_\w+|\w+_label")
# Columns that repeat the label in another form, as data sets on the hub often have.
_TWINS = ("answer_index", "label_text", "label_name", "label_id")
# What describes a row, or what a model said of it, and is never taken for its right answer.
_METADATA = re.compile(
    r"(?:\w+_)?(?:source|origin|language|lang|locale|country|region|timezone|channel|platform"
    r"|device|browser|os|date|datetime|time|timestamp|ts|at|created|updated|id|uuid|url|uri|link|path|file|filename"
    r"|user|username|author|annotator|customer|email|ip|model|provider|version|split|subset|dataset|fold|batch|env"
    r"|environment|license|licence|tokens|latency|ms|duration|cost|length|difficulty|meta|metadata)(?:_code|_name)?"
    r"|(?:predicted|prediction|pred|model|llm)(?:_\w+)?"
)


def field_name(column: str) -> str:
    """Turn a column's name into a field name that DSPy accepts, and that hides none of its methods."""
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
        usual = among(ALL_LABELS)
        likely = [name for name in free if name in usual or (usual and _is_marked(name))]
        labels = [name for name in likely if name not in _TWINS] or usual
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
    """Guess the labels: columns named like expected_city, or the only one left, or all if they hold classes."""
    rest = [name for name in columns if name not in IDS and (_is_marked(name) or not is_metadata(name))]
    marked = list(filter(_is_marked, rest))
    return marked or (rest if len(rest) == 1 or all(map(has_classes, rest)) else [])


def is_metadata(name: str) -> bool:
    return name in REMARKS or bool(_METADATA.fullmatch(name.rstrip("_")))


def _is_marked(name: str) -> bool:
    """Whether a column is named like expected_city or human_label, and not like predicted_label."""
    return bool(_MARKED_LABEL.fullmatch(name)) and not (name.endswith("_label") and is_metadata(name))
