"""Demonstrations: labelled ones for the agents that answer, and bootstrapped ones for any agent."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

import dspy
from pydantic.fields import FieldInfo

from hmaw.agent import Agent
from hmaw.conversation import conversation_input
from hmaw.evals.data.sampling import class_of, grouped
from hmaw.evals.examples import inputs_for, labels_for, right_answer
from hmaw.evals.outcome import Outcome
from hmaw.media import without_media
from hmaw.models.context_window import ASSUMED_TOKENS, context_tokens
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import PERFECT
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.prompts.components.base import Edit, Failures, ProposableKind
from hmaw.optimizers.prompts.search import Search
from hmaw.transcript import Turn
from hmaw.voting import same_answer

T = TypeVar("T")
Demos = tuple[dspy.Example, ...]

FEWEST_LABELLED = 4  # In a set, where there are no classes to cover.
USUAL_LABELLED = 24  # The most in a set by default, unless it takes more to show each class once.
CHARACTERS_PER_TOKEN = 3
CONTEXT_SHARE = 0.5  # The most of a model's context that its demonstrations may fill.
MOST_TOKENS = 32_000  # Whatever the context, because every query pays for them.
MEDIA_TOKENS = 1000  # What an image or a file counts for, whatever its bytes.


class Demonstrations(ProposableKind):
    """The worked examples that precede each request. A proposal is a set of at most `most` of the agent's own turns."""

    name = "demos"

    def __init__(self, most: int = 0) -> None:
        self._most = most

    def read(self, agent: Agent) -> Demos:
        return tuple(agent.demos)

    def key(self, value: Demos) -> str:
        return super().key([dict(demo.items()) for demo in value])

    def describe_change(self, old: Demos, new: Demos) -> str:
        kept = set(map(id, old)).issuperset(map(id, new))
        return f"{len(new)} of its {len(old)} demonstrations" if kept else self.describe(new)

    def describe(self, value: Demos) -> str:
        return f"{len(value)} new demonstration{'' if len(value) == 1 else 's'}"

    def propose(self, search: Search, parent: Candidate, group: Group, batches: Sequence[Failures]) -> list[Edit]:
        runs = _teacher_s_runs(search, group) or search.evaluator.outcomes_of(parent, search.demonstrable)
        sets = bootstrapped_sets(search, runs, 1, self._most)[group]
        return [Edit(group, self.name, lambda _: sets[0], self.describe(sets[0]))] if sets else []


def _teacher_s_runs(search: Search, group: Group) -> list[Outcome]:
    """Those in which an agent of this name wrote all that this one writes."""
    outputs = search.agents[group[0]].predict.signature.output_fields.keys()
    runs = filter(None, (search.evaluator.taught.get(id(row)) for row in search.demonstrable))
    return [run for run in runs if any(turn.outputs.keys() >= outputs for turn in run.transcript.by(group[0]))]


def labelled_sets(search: Search, agent: str, count: int, most: int | None) -> list[Demos]:
    """`count` sets of training rows: the first with one of each class, the next with two, and so on up to `most`."""
    rows = [row for row in search.demonstrable if labels_for(search.outputs, row)]
    sets: list[Demos] = []
    for per_class in range(1, count + 1) if rows and most != 0 else ():
        groups = grouped(rows, _class_in(search), search.rng)
        if most is None and sets and len(groups) >= USUAL_LABELLED:
            break
        size = per_class * (len(groups) if len(groups) > 1 else FEWEST_LABELLED)
        chosen = _covering(groups)[: min(size, most or max(USUAL_LABELLED, len(groups)))]
        sets.append(_finished(search, agent, [labelled_demo(search, agent, row) for row in chosen]))
    return [demos for demos in sets if demos]


def labelled_demo(search: Search, agent: str, row: dspy.Example) -> dspy.Example:
    fields = search.agents[agent].signature.output_fields
    labels = {name: _typed(label, fields[name]) for name, label in labels_for(search.outputs, row).items()}
    return dspy.Example(inputs_for(search.team, row) | labels)


def bootstrapped_sets(search: Search, outcomes: Sequence[Outcome], count: int, most: int) -> dict[Group, list[Demos]]:
    """`count` sets for each group, of its own turns in the runs that succeeded. Like sets come from like runs."""
    label = _class_in(search)
    sets: dict[Group, list[Demos]] = {group: [] for group in search.groups}
    for _ in range(count):
        runs = _covering(grouped(successes(outcomes), lambda run: label(run.example), search.rng))[:most]
        for group in sets:
            examples = [search.rng.choice(own) for run in runs if (own := own_turns(search, group, run))]
            if demos := _finished(search, group[0], examples):
                sets[group].append(demos)
    return sets


def successes(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Under a graded metric no run may be perfect, and then those near the best will do."""
    best = max((outcome.score or 0 for outcome in outcomes), default=0)
    return [run for run in outcomes if best > 0 and (run.score or 0) >= min(PERFECT, 0.9 * best)]


def own_turns(search: Search, group: Group, run: Outcome) -> list[dspy.Example]:
    """The group's turns in a successful run, as demonstrations."""
    members = search.credit.members(group)
    turns = [turn for turn in run.transcript if turn.agent in members and turn.outputs and _agrees(turn, run)]
    examples = [dspy.Example(turn.inputs | turn.outputs) for turn in turns]
    return [demo.without("logprobs") if "logprobs" in demo else demo for demo in examples]


def room_for(search: Search, agent: str) -> int:
    """The characters that an agent's demonstrations may take. In a conversation they would pass for its own turns."""
    if conversation_input(search.agents[agent].signature):
        return 0
    lm = search.agents[agent].own_model or dspy.settings.lm
    tokens = context_tokens(lm) if lm else ASSUMED_TOKENS
    return CHARACTERS_PER_TOKEN * min(MOST_TOKENS, int(CONTEXT_SHARE * tokens))


def _class_in(search: Search) -> Callable[[dspy.Example], str]:
    return lambda row: class_of(search.outputs, row)


def _agrees(turn: Turn, run: Outcome) -> bool:
    """A team can be right in spite of a member that answered otherwise, and that is no example to follow."""
    final = dict(run.prediction.items()) if run.prediction else {}
    final.pop("reasoning", None)
    return (
        not final
        or not turn.outputs.keys() >= final.keys()
        or all(same_answer(turn.outputs[name], final[name]) for name in final)
    )


def _covering(groups: list[list[T]]) -> list[T]:
    """One item of each group, then another of each, and so on."""
    return [item for layer in zip_longest(*groups) for item in layer if item is not None]


def _finished(search: Search, agent: str, demos: list[dspy.Example]) -> Demos:
    """Those that fit, shuffled, so that a model cannot take their order for a pattern."""
    kept, size, room = [], 0, room_for(search, agent)
    for demo in demos:
        if size + (length := size_of(demo)) <= room:
            kept.append(demo)
            size += length
    return tuple(search.rng.sample(kept, len(kept)))


def size_of(demo: dspy.Example | dict[str, Any]) -> int:
    """In characters."""
    attachments: dict[str, dspy.Type] = {}
    text = sum(len(str(without_media(value, attachments))) for value in demo.values())
    return text + MEDIA_TOKENS * CHARACTERS_PER_TOKEN * len(attachments)


def _typed(label: Any, field: FieldInfo) -> Any:
    """A file's label as the model should write it: 3 rather than "3", where the output is a number."""
    try:
        return right_answer(label, field)
    except ValueError:
        return label
