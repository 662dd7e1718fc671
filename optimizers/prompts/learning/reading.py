"""Lessons from labelled rows alone, which cost no rollout: what each label means, or how answers are written."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import dspy

from hmaw._util.text import normalise, sentences, to_text
from hmaw.evals.data.sampling import classes_of
from hmaw.evals.examples import inputs_for, labels_for
from hmaw.media import without_media
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.core.splits import group_key
from hmaw.optimizers.prompts.components.base import Edit
from hmaw.optimizers.prompts.components.instructions import edits_in, screened
from hmaw.optimizers.prompts.components.text_edits import HINT_OPENING, TextEdit
from hmaw.optimizers.prompts.learning.counting import Phrases, common_values, conventions, shapes
from hmaw.optimizers.prompts.reflection import evidence
from hmaw.optimizers.prompts.reflection.reflector import Case, Reply, Request
from hmaw.optimizers.prompts.search import Search
from hmaw.signatures import choices_of

EXAMPLES_READ = 16  # For each label.
CHARACTERS_READ = 20_000  # For each label. At least one example is read, however long.
ROWS_SORTED = 5000  # Into their labels. More would add nothing.
READING_SHARE = 1 / 3  # The most of the calls that are left once the result has been paid for.

LABEL_OPENING, KEY_OPENING = "Use it for ", "It holds "
_OPENING = re.compile(f"{LABEL_OPENING}|{KEY_OPENING}")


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

    def lesson(self, description: str, found: Sequence[object]) -> str:
        """Its line of the instructions, with the phrases or values that counting `found`.

        A label's line gives the condition first and the label last, which a small model follows more often.
        """
        quoted = ", ".join(json.dumps(each, ensure_ascii=False) for each in found)
        if self.is_key:
            subject = f'The key "{self.name}"' + (f" (such as {quoted})" if found else "")
            return f"{subject}: {description}" if description else f'The key "{self.name}" has values such as {quoted}.'
        answer = f'the {self.output} is "{self.name}"'
        if not description:
            return f"For inputs with words such as {quoted}, {answer}."
        hint = f" ({HINT_OPENING}{quoted})" if found else ""
        if not description.startswith(LABEL_OPENING):
            return f'The {self.output} "{self.name}"{hint}: {description}'
        condition, *others = sentences(description.removeprefix(LABEL_OPENING))
        return " ".join([f"For {condition.rstrip('.')}{hint}, {answer}.", *others])


def read_data(search: Search, group: Group) -> Iterator[list[Edit]]:
    """Sets of additions to the instructions of a group that answers, from the training rows' labels. Try them in turn.

    The first has what counting shows, beside what the reflector wrote. That may mislead, so the second leaves it out.
    """
    rows = [row for row in search.train[:ROWS_SORTED] if labels_for(search.outputs, row)]
    spare = search.evaluator.calls_left - len(search.validation) * search.evaluator.calls_per_row(search.seed)
    most = int(READING_SHARE * spare)
    if not rows or most < 1:
        return
    name, parent = group[0], search.best.candidate
    known = evidence.identity(search, parent, name)
    topics = _topics(search, name, rows)
    written: list[TextEdit] = []
    described: dict[_Topic, str] = {}
    if 0 < len(topics) <= most:
        requests = [_describe(search, name, known, topic, each) for topic, each in topics.items()]
        for topic, reply in zip(topics, search.reflector.ask(requests), strict=True):
            edits = edits_in(search, parent, name, reply and _without_preamble(reply))
            described[topic] = " ".join(edit.new for edit in edits)
    else:
        samples = _samples(search, list(topics.values()) or [rows], most)
        requests = [Request(DescribeAnswers, name, {**known, "examples": each}) for each in samples]
        written = [edit for reply in search.reflector.ask(requests) for edit in edits_in(search, parent, name, reply)]

    def additions(counted: Mapping[_Topic, Sequence[object]], rules: list[str]) -> list[Edit]:
        said = {topic: (described.get(topic, ""), counted.get(topic, ())) for topic in topics}
        lines = [topic.lesson(*parts) for topic, parts in said.items() if any(parts)]
        lessons = [*written, *(TextEdit(line) for line in (*lines, *rules) if line not in parent[name].instructions)]
        return screened(search, parent, group, [(lesson, ()) for lesson in lessons if not lesson.old])

    counted: dict[_Topic, Sequence[object]] = {
        **_marking_phrases(search, rows, topics),
        **_common_values(search, topics),
    }
    rules = _conventions(search, rows) + _shapes(search, rows, topics)
    if counted or rules:
        yield additions(counted, rules)
    yield additions({}, [])


def _marking_phrases(
    search: Search, rows: list[dspy.Example], topics: dict[_Topic, list[dspy.Example]]
) -> dict[_Topic, list[str]]:
    """Those of each label that has any."""
    labels = [topic for topic in topics if not topic.is_key]
    if not labels:
        return {}
    places = {id(row): place for place, row in enumerate(rows)}
    phrases = Phrases([_text_of(search, row) for row in rows], [group_key(row) for row in rows])
    return {topic: found for topic in labels if (found := phrases.marking({places[id(row)] for row in topics[topic]}))}


def _common_values(search: Search, topics: dict[_Topic, list[dspy.Example]]) -> dict[_Topic, list[object]]:
    """Those of each key that has any."""

    def values_of(key: _Topic) -> list[object]:
        values = [labels_for(search.outputs, row)[key.output].get(key.name) for row in topics[key]]
        return common_values(values, [group_key(row) for row in topics[key]])

    return {topic: found for topic in topics if topic.is_key and (found := values_of(topic))}


def _shapes(search: Search, rows: list[dspy.Example], topics: Iterable[_Topic]) -> list[str]:
    lines = []
    for output in search.outputs:
        keys = [topic.name for topic in topics if topic.is_key and topic.output == output]
        labels = [labels_for(search.outputs, row).get(output) for row in rows]
        lines += shapes([label for label in labels if isinstance(label, dict)], keys)
    return lines


def _conventions(search: Search, rows: list[dspy.Example]) -> list[str]:
    labels = [(row, label) for row in rows for label in labels_for(search.outputs, row).values()]
    return conventions([(_text_of(search, row), label) for row, label in labels if isinstance(label, dict)])


def _text_of(search: Search, row: dspy.Example) -> str:
    return "\n".join(to_text(without_media(value, {})) for value in inputs_for(search.team, row).values())


def _without_preamble(reply: Reply) -> Reply:
    """A small model may repeat part of the request before the opening that it was asked for."""
    opening = _OPENING.search(reply.text)
    return reply._replace(text=reply.text[opening.start() :]) if opening else reply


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
    cue = f'Write one sentence that begins "{KEY_OPENING if topic.is_key else LABEL_OPENING}...".'
    return Request(signature, agent, {**known, "examples": examples, field: topic.name}, cue)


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
