"""Lessons from labelled rows alone, which cost no rollout: what each label means, or how answers are written."""

import re
from collections import defaultdict
from dataclasses import dataclass
from math import ceil
from typing import Any

import dspy

from hmaw._util.text import normalise, to_text
from hmaw.evals.data.sampling import classes_of
from hmaw.evals.examples import labels_for
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.prompts.components.base import Edit
from hmaw.optimizers.prompts.components.instructions import edits_in, screened
from hmaw.optimizers.prompts.components.text_edits import TextEdit
from hmaw.optimizers.prompts.reflection import evidence
from hmaw.optimizers.prompts.reflection.reflector import Case, Request
from hmaw.optimizers.prompts.search import Search
from hmaw.signatures import choices_of

EXAMPLES_READ = 16  # For each label.
CHARACTERS_READ = 20_000  # For each label. At least one example is read, however long.
ROWS_SORTED = 5000  # Into their labels. More would add nothing.
READING_SHARE = 1 / 3  # The most of the calls that are left once the result has been paid for.

_OPENING = re.compile("Use it for|It holds")


class DescribeLabel(dspy.Signature):
    """You write part of the instructions for an agent that must choose among several labels. All of these examples have
    the label that is named. In one short sentence, say what they have in common: what they are about, or what they ask
    for. The agent must be able to tell this label from the others on new inputs. Do not quote the examples."""

    agent: str = dspy.InputField()
    current_instructions: str = dspy.InputField()
    examples: str = dspy.InputField()
    label: str = dspy.InputField()
    new_instructions: str = dspy.OutputField(desc='one sentence that begins "Use it for inputs that"')


class DescribeKey(dspy.Signature):
    """You write part of the instructions for an agent whose answer has several keys. Each example shows an input, and
    the right value of the key that is named. In one short sentence, say what belongs under this key and how it is
    written, so that the agent can fill it on new inputs. Do not quote the examples' inputs."""

    agent: str = dspy.InputField()
    current_instructions: str = dspy.InputField()
    examples: str = dspy.InputField()
    key: str = dspy.InputField()
    new_instructions: str = dspy.OutputField(desc='one sentence that begins "It holds"')


class DescribeAnswers(dspy.Signature):
    """You write part of the instructions for an agent. Each example shows an input and its right answer. Write what the
    agent must know to give such answers on new inputs: what each label means and what tells similar ones apart, or the
    conventions that the answers follow. Write one short rule to a line. Your lines are added to the current
    instructions, so do not repeat those, and do not quote the examples."""

    agent: str = dspy.InputField()
    current_instructions: str = dspy.InputField()
    examples: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


@dataclass(frozen=True)
class _Topic:
    """One label of an output, or one key of an output that is a dictionary."""

    output: str
    name: str
    is_key: bool

    @property
    def title(self) -> str:
        return f'The key "{self.name}"' if self.is_key else f'The {self.output} "{self.name}"'


def read_data(search: Search, group: Group) -> list[Edit]:
    """Additions to the instructions of a group that answers, from the training rows' labels."""
    rows = [row for row in search.train[:ROWS_SORTED] if labels_for(search.outputs, row)]
    spare = search.evaluator.calls_left - len(search.validation) * search.evaluator.calls_per_row(search.seed)
    most = int(READING_SHARE * spare)
    if not rows or most < 1:
        return []
    name, parent = group[0], search.best.candidate
    known = evidence.identity(search, parent, name)
    topics = _topics(search, name, rows)
    if 0 < len(topics) <= most:
        requests = [_describe(search, name, known, topic, each) for topic, each in topics.items()]
        lessons = []
        for topic, reply in zip(topics, search.reflector.ask(requests), strict=True):
            if said := " ".join(edit.new for edit in edits_in(search, parent, name, reply)):
                lessons.append(TextEdit(f"{topic.title}: {_without_preamble(said)}"))
    else:
        samples = _samples(search, list(topics.values()) or [rows], most)
        requests = [Request(DescribeAnswers, name, {**known, "examples": each}) for each in samples]
        lessons = [edit for reply in search.reflector.ask(requests) for edit in edits_in(search, parent, name, reply)]
    return screened(search, parent, group, [(lesson, ()) for lesson in lessons if not lesson.old])


def _without_preamble(description: str) -> str:
    """A small model may repeat part of the request before the opening that it was asked for."""
    opening = _OPENING.search(description)
    return description[opening.start() :] if opening else description


def _topics(search: Search, agent: str, rows: list[dspy.Example]) -> dict[_Topic, list[dspy.Example]]:
    """The rows that show each label or key, for the outputs whose labels or keys are a closed set."""
    topics: dict[_Topic, list[dspy.Example]] = defaultdict(list)
    for output in search.outputs:
        labels = [(row, labels_for(search.outputs, row).get(output)) for row in rows]
        parts = [(row, part, isinstance(label, dict)) for row, label in labels for part in _parts(label)]
        choices = choices_of(search.agents[agent].signature.output_fields[output])
        names = {normalise(each): to_text(each) for each in choices or classes_of([part for _, part, _ in parts])}
        for row, part, is_key in parts:
            if normalise(part) in names:
                topics[_Topic(output, names[normalise(part)], is_key)].append(row)
    return dict(sorted(topics.items(), key=lambda item: (item[0].output, item[0].name)))


def _parts(label: Any) -> list[Any]:
    """A dictionary's keys, a list's items, or a lone label."""
    if isinstance(label, dict | list):
        return list(label)
    return [] if label is None else [label]


def _describe(search: Search, agent: str, known: dict[str, str], topic: _Topic, rows: list[dspy.Example]) -> Request:
    def example(row: dspy.Example) -> Case:
        label = labels_for(search.outputs, row)[topic.output]
        return evidence.example(search, row, {topic.name: label.get(topic.name)} if topic.is_key else {})

    signature, field = (DescribeKey, "key") if topic.is_key else (DescribeLabel, "label")
    examples = _first(search, [example(row) for row in rows[:EXAMPLES_READ]])
    return Request(signature, agent, {**known, "examples": examples, field: topic.name})


def _samples(search: Search, classes: list[list[dspy.Example]], count: int) -> list[list[Case]]:
    """At most `count` sets of examples, each with a few rows of several classes."""
    width = ceil(len(classes) / count)
    depth = max(2, EXAMPLES_READ // width)
    samples = []
    for start in range(0, len(classes), width):
        rows = [each[rank] for rank in range(depth) for each in classes[start : start + width] if rank < len(each)]
        samples.append(_first(search, [evidence.example(search, row) for row in rows]))
    return samples


def _first(search: Search, examples: list[Case]) -> list[Case]:
    """As many of the examples as one request should read. Half of the reflector's room is left for the rest of it."""
    room = min(CHARACTERS_READ, search.reflector.room // 2)
    while len(examples) > 1 and sum(each.size for each in examples) > room:
        examples = examples[:-1]
    return examples
