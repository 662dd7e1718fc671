"""A block that describes each label, or each key of a dictionary, in one line.

A small reflector cannot write a useful block at one go. It can say what a few rows of one label have in common.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dspy

from hmaw._util.text import normalise, sentences, to_text
from hmaw.chat.media import without_media
from hmaw.evals.rows.identity import row_key
from hmaw.evals.rows.sampling import classes_of
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.core.splits import group_key
from hmaw.optimizers.proposers.blocks import block_proposal
from hmaw.optimizers.proposers.counting import Phrases, common_values, conventions, shapes
from hmaw.optimizers.proposers.examples import Solved
from hmaw.optimizers.proposers.proposal import Proposal
from hmaw.optimizers.search import evidence
from hmaw.optimizers.search.reflector import Case, Reply, Request
from hmaw.optimizers.search.state import SearchState
from hmaw.signatures import choices_of

EXAMPLES_READ = 16  # For each label.
MOST_COUNTED = 5000  # Examples. More would add nothing.
READING_SHARE = 1 / 3  # The most of the calls that are left once the result's validation has been paid for.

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


@dataclass(frozen=True)
class _Topic:
    """One label of an output, or one key of an output that is a dictionary."""

    output: str
    name: str
    is_key: bool

    def lesson(self, description: str, found: Sequence[object]) -> str:
        """Write the topic's line of the instructions, with the phrases or values that were `found` by counting.

        A label's line gives the condition first and the label last, which a small model follows more often.
        """
        quoted = ", ".join(json.dumps(each, ensure_ascii=False) for each in found)
        if self.is_key:
            subject = f'The key "{self.name}"' + (f" (such as {quoted})" if found else "")
            return f"{subject}: {description}" if description else f'The key "{self.name}" has values such as {quoted}.'
        answer = f'the {self.output} is "{self.name}"'
        if not description:
            return f"For inputs with words such as {quoted}, {answer}."
        hint = f" (typical words: {quoted})" if found else ""
        if not description.startswith(LABEL_OPENING):
            return f'The {self.output} "{self.name}"{hint}: {description}'
        condition, *others = sentences(description.removeprefix(LABEL_OPENING))
        return " ".join([f"For {condition.rstrip('.')}{hint}, {answer}.", *others])


def described(search: SearchState, group: Group, examples: Sequence[Solved]) -> Iterator[Proposal | None]:
    """Yield two blocks, to try in turn. The first adds what counting shows. It may mislead, so the second lacks it."""
    training = set(map(row_key, search.train))
    examples = [example for example in examples if row_key(example.row) in training][:MOST_COUNTED]
    topics = _topics(search, group[0], examples)
    own, block = search.ownership.split(search.seed[group[0]].instructions)
    descriptions = _descriptions(search, group[0], topics, own)

    def proposal(counted: Mapping[_Topic, Sequence[object]], rules: list[str]) -> Proposal | None:
        said = {topic: (descriptions.get(topic, ""), counted.get(topic, ())) for topic in topics}
        lessons = [topic.lesson(*parts) for topic, parts in said.items() if any(parts)] + rules
        lines = "\n".join(f"- {lesson}" for lesson in lessons if lesson not in block)
        whole = search.screen.cleaned(group[0], f"{block}\n{lines}", own)
        return block_proposal(search, group, whole) if lines else None

    yield proposal(_marking_phrases(search, examples, topics) | _common_values(topics), _rules(examples, topics))
    yield proposal({}, [])


def _topics(search: SearchState, agent: str, examples: Sequence[Solved]) -> dict[_Topic, list[Solved]]:
    """Sort the examples by label or key, for the outputs whose labels or keys are a closed set."""
    topics: dict[_Topic, list[Solved]] = defaultdict(list)
    for output, field in search.agents[agent].signature.output_fields.items():
        parts = [(example, part) for example in examples for part in _parts(example.outputs.get(output))]
        names = {normalise(each): to_text(each) for each in choices_of(field) or classes_of([p for _, p in parts])}
        for example, part in parts:
            if normalise(part) in names:
                is_key = isinstance(example.outputs[output], dict)
                topics[_Topic(output, names[normalise(part)], is_key)].append(example)
    return dict(sorted(topics.items(), key=lambda item: (item[0].output, item[0].name)))


def _parts(label: Any) -> list[Any]:
    """A dictionary's keys, a list's items, or a lone label."""
    if isinstance(label, dict | list):
        return list(label)
    return [] if label is None else [label]


def _descriptions(
    search: SearchState, agent: str, topics: Mapping[_Topic, list[Solved]], own: str
) -> dict[_Topic, str]:
    """Ask for a sentence on each topic, if the budget has a call for each."""
    spare = search.evaluator.calls_left - len(search.validation) * search.evaluator.calls_per_row(search.seed)
    if len(topics) > READING_SHARE * spare:
        return {}
    replies = search.reflector.ask([_request(search, agent, *each) for each in topics.items()])
    return {topic: _description_in(search, reply, own) for topic, reply in zip(topics, replies, strict=True) if reply}


def _request(search: SearchState, agent: str, topic: _Topic, examples: list[Solved]) -> Request:
    def show(example: Solved) -> Case:
        value = {topic.name: example.outputs[topic.output].get(topic.name)} if topic.is_key else {}
        return evidence.shown(example.inputs | value)

    signature, field = (DescribeKey, "key") if topic.is_key else (DescribeLabel, "label")
    cases = [case for _, case in next(evidence.batches(examples, show, search.reflector.room // 2, EXAMPLES_READ))]
    known = evidence.identity(search, search.seed, agent)
    cue = f'Write one sentence that begins "{KEY_OPENING if topic.is_key else LABEL_OPENING}...".'
    return Request(signature, agent, {**known, "examples": cases, field: topic.name}, cue)


def _description_in(search: SearchState, reply: Reply, own: str) -> str:
    """Extract the description from a reply, in which a small model may first repeat the request."""
    text = reply.whole_lines
    opening = _OPENING.search(text)
    first_paragraph = text[opening.start() if opening else 0 :].partition("\n\n")[0]
    return " ".join(each for each in sentences(first_paragraph) if not search.screen.is_copied(each, own))


def _marking_phrases(
    search: SearchState, examples: Sequence[Solved], topics: Mapping[_Topic, list[Solved]]
) -> dict[_Topic, Sequence[object]]:
    """Find the phrases that mark each label."""
    labels = [topic for topic in topics if not topic.is_key]
    if not labels:
        return {}
    places = {id(example): place for place, example in enumerate(examples)}
    texts = [search.seed.shipped(_text_of(example)) for example in examples]  # Or a part of an address could mark one.
    phrases = Phrases(texts, [group_key(example.row) for example in examples])
    return {topic: phrases.marking({places[id(example)] for example in topics[topic]}) for topic in labels}


def _common_values(topics: Mapping[_Topic, list[Solved]]) -> dict[_Topic, Sequence[object]]:
    """Find the commonest values of each key."""
    return {
        key: common_values([each.outputs[key.output].get(key.name) for each in own], [group_key(e.row) for e in own])
        for key, own in topics.items()
        if key.is_key
    }


def _rules(examples: Sequence[Solved], topics: Mapping[_Topic, list[Solved]]) -> list[str]:
    """Say how the answers that are dictionaries are written, and which keys they have."""
    answers = [(each, name, value) for each in examples for name, value in each.outputs.items()]
    answers = [(each, name, value) for each, name, value in answers if isinstance(value, dict)]
    lines = conventions([(_text_of(example), value) for example, _, value in answers])
    for output in dict.fromkeys(name for _, name, _ in answers):
        keys = [topic.name for topic in topics if topic.is_key and topic.output == output]
        lines += shapes([value for _, name, value in answers if name == output], keys)
    return lines


def _text_of(example: Solved) -> str:
    return "\n".join(to_text(without_media(value, {})) for value in example.inputs.values())
