"""Make a benchmark of a user's data, inferring what was not said."""

import re
from typing import Any, Literal

import dspy

from hmaw._util.text import normalise
from hmaw.answers.values import is_collection
from hmaw.errors import InputError
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.columns import field_name
from hmaw.evals.data.leaks import NEARLY_ALL
from hmaw.evals.data.loading import Names, load
from hmaw.evals.data.roles import ROWS_SAMPLED
from hmaw.evals.data.sources import SAMPLE, scored_split, splits_of
from hmaw.evals.metrics import Metric, Preference, choice, contains, exact_match, f1, json_match, number
from hmaw.evals.metrics.labelled import metric_for
from hmaw.evals.metrics.partial import fields as by_field
from hmaw.evals.metrics.partial import set_f1
from hmaw.evals.rows.attachments import media_type_of
from hmaw.evals.rows.cells import structured
from hmaw.evals.rows.examples import Row, Unordered, accepted_answers, label_names
from hmaw.evals.rows.sampling import classes_of
from hmaw.privacy.own import private_labels
from hmaw.prompting.adapter import is_plain
from hmaw.signatures import Signature, as_signature, build, instructions_of

SAMPLE_TASK = "Route a message from a bike-share customer to the right support queue."
# These would otherwise mark a right answer wrong for its form.
_FORMS = {exact_match: "no explanation", f1: "no explanation", json_match: "JSON", number: "end with the number"}
# Under the first names, a list holds answers of which any one is right. Under the second, classes that all apply.
_ANSWERS = re.compile("answer|alias|accept|target|ideal|gold|truth|reference|^expected$|response")
_CLASSES = re.compile("label|tags|categor|class|intent|topic|genre")


def benchmark_of(
    source: Any,
    *,
    inputs: Names = (),
    label: Names = None,
    group: str | None = None,
    part: str | None = None,
    encoding: str | None = None,
    task: str | None = None,
    signature: str | Signature | None = None,
    metric: Metric | None = None,
    is_taught: bool = False,
) -> Benchmark:
    """Load a user's rows as a benchmark. A data set with splits keeps its own test and training rows.

    The default `signature` comes from the columns. The default `metric` is exact match, or a judge for unlabelled rows.
    With `is_taught`, rows may lack a label, since a teacher will give them one. Typed outputs are then matched exactly.
    """
    given = None if signature is None else as_signature(signature)
    is_sample, has_training = isinstance(source, str) and source == SAMPLE, False
    if (splits := splits_of(source)) is not None:
        source, part = splits, part or scored_split(splits)
        has_training = "train" in splits and part not in (None, "train")

    def read(part: str | None) -> list[dspy.Example]:
        rows = load(
            source,
            inputs=inputs,
            label=label,
            group=group,
            part=part,
            encoding=encoding,
            signature=given,
            unlabelled=is_taught,
        )
        if isinstance(metric, Preference):  # Whatever looked like a label, it is no right answer.
            return [Row.of(row, _label=None) for row in rows]
        return _with_unordered(rows, given) if metric in (None, exact_match, f1, by_field, set_f1) else rows

    rows = read(part)
    is_labelled = bool(label_names(rows[0]))
    if not (is_labelled or is_taught) and metric in (*_FORMS, choice, contains, by_field, set_f1):
        raise InputError("This metric needs labels, and no column holds them. Name one with --label.")
    is_matched = is_labelled or (is_taught and given and not is_plain(given))
    chosen = metric or (metric_for(rows) if is_matched else None)
    inferred = given or infer_signature([row for row in rows if label_names(row)] or rows, chosen)
    task = task or instructions_of(inferred) or (SAMPLE_TASK if is_sample else "")
    return Benchmark(
        rows,
        build(inferred.fields, task),
        chosen or Preference(task=task),
        training=lambda: read("train") if has_training else [],
    )


def _with_unordered(rows: list[dspy.Example], signature: Signature | None) -> list[dspy.Example]:
    """Mark each label that lists classes as `Unordered`.

    Lists with repeats are sequences, such as a tag for each word.
    """
    if signature and not any(is_collection(field.annotation) for field in signature.output_fields.values()):
        return rows
    for name in label_names(rows[0]):
        if _CLASSES.search(name) and _item_type([row.get(name) for row in rows]) is str:
            lists = [(row, listed) for row in rows if isinstance(listed := structured(row.get(name)), list)]
            if all(len(set(listed)) == len(listed) for _, listed in lists):
                for row, listed in lists:
                    row[name] = Unordered(listed)
    return rows


def infer_signature(rows: list[dspy.Example], metric: Metric | None) -> Signature:
    fields: dict[str, Any] = {}
    for name in rows[0].inputs():
        media = media_type_of([row[name] for row in rows[:ROWS_SAMPLED]], vars(rows[0]).get("_folder"))
        fields[name] = (media, dspy.InputField()) if media else (str, dspy.InputField(IS_TYPE_UNDEFINED=True))
    form = next((words for known, words in _FORMS.items() if known is metric), None)
    for name in label_names(rows[0]):
        kind = _label_type(rows, name, metric)
        described = {"desc": form} if form and kind is str else {}
        if metric is by_field and (objects := _objects([row[name] for row in rows])):
            kind, described = _object_type(objects)
        fields[name] = (kind, dspy.OutputField(**described))
    if not label_names(rows[0]):
        fields["answer" if "answer" not in fields else field_name("team answer")] = (str, dspy.OutputField())
    return dspy.Signature(fields)


def _objects(labels: list[Any]) -> list[dict[str, Any]]:
    """Return the labels if they are all JSON objects, or else an empty list."""
    filled = [structured(label) for label in labels if label is not None]
    return filled if all(isinstance(label, dict) for label in filled) else []


def _object_type(objects: list[dict[str, Any]]) -> tuple[Any, dict[str, str]]:
    """Return the output's type and description. The description lists the keys, if they are a closed set."""
    is_flat = all(isinstance(value, str) for each in objects for value in each.values())
    keys = classes_of([key for each in objects for key in each] or [None])
    listed = f"with those of these keys that apply: {', '.join(keys)}" if keys else ""
    if is_flat:
        return dict[str, str], {"desc": listed} if listed else {}
    return str, {"desc": f"JSON, {listed}" if listed else "JSON"}


def _label_type(rows: list[dspy.Example], name: str, metric: Metric | None) -> Any:
    labels = [row[name] for row in rows if row[name] is not None]
    # Repeated numbers and objects are no closed set, and to list them would give the answers away.
    if metric in (number, json_match) or not labels:
        return str
    if metric is choice and (keys := _option_keys(rows, name)):
        return Literal[tuple(keys)]
    if item := _item_type(labels):
        if item is str and not isinstance(labels[0], Unordered) and (_ANSWERS.search(name) or metric is contains):
            return str
        classes = classes_of([each for label in labels if isinstance(label, Unordered) for each in label] or [None])
        return list[Literal[tuple(classes)] if classes else item]  # type: ignore[misc]
    classes = classes_of(labels) if all(len(accepted_answers(label)) == 1 for label in labels) else []
    return Literal[tuple(classes)] if classes and not private_labels(rows, name) else str


def _option_keys(rows: list[dspy.Example], name: str) -> list[str]:
    """Return the keys of the rows' options, if most labels are such keys."""
    options = (row.get("options", row.get("choices")) for row in rows)
    keys = list(dict.fromkeys(str(key) for each in options if isinstance(each, dict) for key in each))
    known = set(map(normalise, keys))
    return keys if sum(normalise(row[name]) in known for row in rows) > len(rows) / 2 else []


def _item_type(labels: list[Any]) -> type | None:
    """Return the type of the labels' items, if nearly all labels are lists of texts or of numbers."""
    filled = [structured(label) for label in labels if label is not None]
    lists = [label for label in filled if isinstance(label, list)]
    kinds = {type(item) for label in lists for item in label}
    if len(lists) < NEARLY_ALL * len(filled) or not kinds:
        return None
    return str if kinds == {str} else int if kinds == {int} else float if kinds <= {int, float} else None
