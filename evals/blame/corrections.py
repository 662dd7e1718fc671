"""Have a model, the reflector, rewrite the turn at which it thinks that a run went wrong."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import dspy

from hmaw._util.text import to_text
from hmaw.agent import Agent
from hmaw.answers import read_value
from hmaw.chat.conversation import Conversation
from hmaw.chat.media import without_media
from hmaw.evals.blame.choices import labels_of, values_of, words_in
from hmaw.evals.blame.transcripts import Reading
from hmaw.evals.rows.customer import customer_of
from hmaw.evals.rows.examples import offered_inputs
from hmaw.models.apis.failures import is_bad_reply, is_row_level
from hmaw.signatures import Signature
from hmaw.transcript import Turn

NONE = "none"


class Correct(dspy.Signature):
    """A team of agents got a row wrong. Find the first turn, before the answer, in which an agent did its own job
    badly. Judge each agent only by its instructions and by what it was given.

    Then write that turn's output again, as the agent should have. Do its job and no other's: do not pass on the right
    answer, or anything else that it could not have worked out for itself.

    If every such turn did its job, choose "none"."""

    agents: str = dspy.InputField(desc="What each agent is told to do.")
    run: str = dspy.InputField(desc="The row, each turn in order, and how the answer was scored.")
    turn: str = dspy.OutputField()
    correction: str = dspy.OutputField(desc='the whole new output, or nothing for "none"')


class Correction(NamedTuple):
    """New `outputs` for a `turn`. With no turn, it says that none was at fault."""

    turn: Turn | None
    outputs: Mapping[str, Any] = {}


def correct(
    model: dspy.BaseLM, agents: Mapping[str, Agent], reading: Reading, turns: Sequence[Turn]
) -> Correction | None:
    """Ask which of `turns` was at fault. None if the reply is of no use, or the run is too long for the model."""
    by_id = {turn.id: turn for turn in turns}
    inputs = {"agents": jobs_of(agents, reading), "run": story_of(reading)}
    if (reply := reflect(model, _signature_for(tuple(by_id)), inputs)) is None:
        return None
    if reply.turn == NONE:
        return Correction(None)
    turn = by_id[reply.turn]
    if _hands_down_answer(reply.correction, turn, reading):
        return None
    name = written_outputs(agents[turn.agent], turn)[-1]
    try:
        return Correction(turn, {name: read_value(reply.correction, agents[turn.agent].signature.fields[name])})
    except ValueError:
        return None


def reflect(model: dspy.BaseLM, signature: Signature, inputs: Mapping[str, str]) -> dspy.Prediction | None:
    """Ask the reflector. None says that its reply was lost, or could not be read."""
    try:
        return Agent(signature, name="reflector", model=model)(**inputs)
    except (dspy.AdapterParseError, dspy.LMError) as failure:
        if is_bad_reply(failure) or is_row_level(failure):
            return None
        raise


def written_outputs(agent: Agent, turn: Turn) -> list[str]:
    """The outputs of a turn that are no choices, apart from its chain of thought."""
    fields = agent.signature.output_fields
    return [
        name
        for name in turn.outputs
        if name in fields.keys() - {"reasoning"} and not values_of(fields[name].annotation)
    ]


def _hands_down_answer(correction: str, turn: Turn, reading: Reading) -> bool:
    """Whether it gives the answer away, where the turn itself took no side. That would mend any row."""
    if reading.stances[turn.id] is False:
        return False
    unknown = words_in(labels_of(reading.outcome.example)) - words_in([*turn.inputs.values(), *turn.outputs.values()])
    return bool(reading.argues_for_right(correction)) or len(unknown & words_in(correction)) > len(unknown) / 2


@lru_cache(maxsize=256)
def _signature_for(turn_ids: tuple[str, ...]) -> Signature:
    return Correct.with_updated_fields("turn", type_=Literal[(*turn_ids, NONE)])


def jobs_of(agents: Mapping[str, Agent], reading: Reading) -> str:
    names = dict.fromkeys(turn.agent for turn in reading.outcome.transcript if turn.agent in agents)
    prompts = {name: [agents[name].role, agents[name].task, agents[name].instructions] for name in names}
    return "\n\n".join("\n".join(filter(None, [f"[{name}]", *parts])) for name, parts in prompts.items())


def story_of(reading: Reading) -> str:
    """The row, the turns and the verdict. An input that has been shown already is not shown again."""
    outcome = reading.outcome
    inputs = offered_inputs(outcome.example)
    parts, shown = [_lines(inputs)], set(map(to_text, inputs.values()))
    for turn in outcome.transcript:
        given = {
            name: value for name, value in turn.inputs.items() if name != "briefing" and to_text(value) not in shown
        }
        shown.update(map(to_text, [*given.values(), *turn.outputs.values()]))
        if customer_of(outcome.example):  # Its earlier messages have all been shown.
            given = {name: value[-1] if isinstance(value, Conversation) else value for name, value in given.items()}
        heading = f"[{turn.id}]" + (f" after reading {', '.join(turn.reads)}" if turn.reads else "")
        lines = [heading, _lines(given, "given "), *map(str, turn.tool_calls), turn.error or _lines(turn.outputs)]
        parts.append("\n".join(filter(None, lines)))
    return "\n\n".join(
        [*parts, f"Score: {outcome.score:g}. {outcome.feedback}\n{_lines(reading.right, 'right ')}".strip()]
    )


def _lines(fields: Mapping[str, Any], prefix: str = "") -> str:
    return "\n".join(f"{prefix}{name}: {to_text(value)}" for name, value in without_media(dict(fields), {}).items())
