"""Fixed sets of demonstrations: solved examples, or an agent's own turns in runs that succeeded."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, TypeVar

import dspy

from hmaw._util.text import normalise
from hmaw.answers.voting import same_answer
from hmaw.chat.conversation import conversation_input
from hmaw.chat.media import without_media
from hmaw.evals.rows.sampling import by_class, class_of
from hmaw.evals.running.outcome import Outcome
from hmaw.models.fitting.context_window import ASSUMED_TOKENS, context_tokens
from hmaw.optimizers.core.evaluator import PERFECT
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.proposers.examples import Solved
from hmaw.optimizers.search.kinds import Demos
from hmaw.optimizers.search.reflector import CHARACTERS_PER_TOKEN
from hmaw.optimizers.search.state import SearchState

T = TypeVar("T")

FEWEST_LABELLED = 4  # In a set, where there are no classes to cover.
USUAL_LABELLED = 24  # The most in a set by default, unless it takes more to show each class once.
CONTEXT_SHARE = 0.5  # The most of a model's context that its demonstrations, or its block, may fill.
MOST_TOKENS = 32_000  # Whatever the context, because every query pays for them.
MEDIA_TOKENS = 1000  # What an image or a file counts for, whatever its bytes.


def labelled_sets(
    search: SearchState, agent: str, examples: Sequence[Solved], count: int, most: int | None
) -> list[Demos]:
    """Draw `count` sets of examples, with one of each class, with two, and so on up to `most`. The largest is first."""
    sets: list[Demos] = []
    for per_class in range(1, count + 1) if examples else ():
        groups = by_class(examples, lambda each: " ".join(map(normalise, each.outputs.values())), search.rng)
        if most is None and sets and len(groups) >= USUAL_LABELLED:
            break
        size = per_class * (len(groups) if len(groups) > 1 else FEWEST_LABELLED)
        chosen = _in_layers(groups)[: min(size, most or max(USUAL_LABELLED, len(groups)))]
        sets.append(_finished(search, agent, [example.demo for example in chosen]))
    return [demos for demos in reversed(sets) if demos]


def bootstrapped_set(search: SearchState, group: Group, outcomes: Sequence[Outcome], most: int) -> Demos:
    """Draw a set of the group's own turns, from the runs that succeeded."""
    classes = by_class(successes(outcomes), lambda run: class_of(search.outputs, run.example), search.rng)
    turns = [own for run in _in_layers(classes) if (own := own_turns(search, group, run))][:most]
    return _finished(search, group[0], [search.rng.choice(own).demo for own in turns])


def successes(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Return the perfect runs. Under a graded metric there may be none, so those near the best count too."""
    best = max((outcome.score or 0 for outcome in outcomes), default=0)
    return [run for run in outcomes if best > 0 and (run.score or 0) >= min(PERFECT, 0.9 * best)]


def own_turns(search: SearchState, group: Group, run: Outcome) -> list[Solved]:
    """Return the group's turns in a successful run, as examples."""
    members = search.credit.members(group)
    turns = [turn for turn in run.transcript if turn.agent in members and turn.outputs and _agrees(turn.outputs, run)]
    said = [{name: value for name, value in turn.outputs.items() if name != "logprobs"} for turn in turns]
    return [Solved(run.example, turn.inputs, outputs) for turn, outputs in zip(turns, said, strict=True)]


def room_for(search: SearchState, agent: str) -> int:
    """The characters that hmaw may add to an agent's prompt."""
    lm = search.agents[agent].own_model or dspy.settings.lm
    tokens = context_tokens(lm) if lm else ASSUMED_TOKENS
    return CHARACTERS_PER_TOKEN * min(MOST_TOKENS, int(CONTEXT_SHARE * tokens))


def takes_demonstrations(search: SearchState, agent: str) -> bool:
    """Whether an agent can be shown any. In a conversation, they would pass for its own turns."""
    return not conversation_input(search.agents[agent].signature)


def _agrees(outputs: dict[str, Any], run: Outcome) -> bool:
    """Whether a turn agrees with the team's answer. One that was outvoted is no example to follow."""
    final = dict(run.prediction.items()) if run.prediction else {}
    final.pop("reasoning", None)
    is_answer = bool(final) and outputs.keys() >= final.keys()
    return not is_answer or all(same_answer(outputs[name], final[name]) for name in final)


def _in_layers(groups: list[list[T]]) -> list[T]:
    """One item of each group, then another of each, and so on."""
    return [item for layer in zip_longest(*groups) for item in layer if item is not None]


def _finished(search: SearchState, agent: str, demos: list[dspy.Example]) -> Demos:
    """Return the demonstrations that fit, shuffled so that a model cannot take their order for a pattern."""
    kept, size, room = [], 0, room_for(search, agent) if takes_demonstrations(search, agent) else 0
    for demo in demos:
        if size + (length := size_of(demo)) <= room:
            kept.append(demo)
            size += length
    return tuple(search.rng.sample(kept, len(kept)))


def size_of(demo: dspy.Example | dict[str, Any]) -> int:
    """Return a demonstration's size in characters."""
    attachments: dict[str, dspy.Type] = {}
    text = sum(len(str(without_media(value, attachments))) for value in demo.values())
    return text + MEDIA_TOKENS * CHARACTERS_PER_TOKEN * len(attachments)
