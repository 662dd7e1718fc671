"""Take one turn of an agent: ask its model until the reply is usable, and record the turn however it ends."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dspy

from hmaw.chat.shortening import shorter_briefing
from hmaw.models.apis.failures import Refused
from hmaw.models.gated import forget
from hmaw.models.limits.gate import Gate
from hmaw.tools.loop import ToolLoop
from hmaw.turns.recording import Recording
from hmaw.turns.turn import Turn, describe_failure


def record_turn(
    run: Recording, agent: str, lm: ToolLoop, inputs: dict[str, Any], ask: Callable[[Turn], dspy.Prediction]
) -> dspy.Prediction:
    """Call `ask` with a new turn of `agent`, then add that turn to `run` with its outputs, usage and time."""
    turn = Turn(
        agent=agent,
        round=run.next_round(agent),
        sample=run.next_sample(agent, inputs),
        reads=run.reads,
        inputs=inputs,
        started=time.time(),
    )
    outputs, error, began = dspy.Prediction(), None, time.perf_counter()
    with Gate().applied() as meter:
        try:
            outputs = ask(turn)
        except BaseException as failure:
            error = describe_failure(failure)
            raise
        finally:
            ended = replace(
                turn,
                outputs=dict(outputs.items()),
                tool_calls=tuple(lm.calls),
                model=lm.model,
                usage=meter.usage,
                seconds=time.perf_counter() - began,
                truncated=lm.truncated,
                error=error,
                worth=None if meter.nominal_usage == meter.usage else meter.nominal_usage,
            )
            run.add(ended)
    return outputs


def with_retries(
    predict: Callable[[], dspy.Prediction], predictor: dspy.Predict, lm: ToolLoop, inputs: dict[str, Any]
) -> dspy.Prediction:
    """Call `predict`, and again where that can help: under the schema that tools displaced, or with less briefing."""
    while True:
        try:
            return predict()
        except dspy.AdapterParseError as error:
            if lm.may_do_better and not lm.truncated and not isinstance(error, Refused):
                continue
            forget(error)
            error.signature = predictor.signature  # `dspy.GEPA` finds the predictor at fault by this.
            raise
        except dspy.ContextWindowExceededError:
            briefing = inputs.get("briefing", "")
            if len(shorter := shorter_briefing(briefing)) >= len(briefing):
                raise
            inputs["briefing"] = shorter
