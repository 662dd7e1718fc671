"""Run the real teams and optimisers on a simulated model, without DSPy's adapters and threads in between.

Those take most of the time, and stock optimisers make millions of calls. The model reads the same text, the cache
has the same keys, and the gates count the same calls: `tests/optimizers/test_simulated.py` holds this to the real path.
"""

import sys
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from unittest.mock import patch

import dspy
from dspy.adapters.base import prompt_to_openai_messages

from hmaw._util import concurrency
from hmaw.agent import Agent
from hmaw.models.limits import gate
from hmaw.transcript import Result, Transcript, Turn
from hmaw.turns.recording import Recording
from hmaw.usage import Usage

HIT = Usage(cache_hits=1)


def constant_part(agent, writes, briefed):
    """The messages that come before the query."""
    signature = agent._full_signature(writes, briefed)
    demos = [demo for demo in agent.demos if writes is None or any(name in demo for name in writes)]
    return prompt_to_openai_messages(agent._adapter().format(signature, demos, {"question": "-"}))[:-1]


@contextmanager
def shortcut(model):
    """Within this block, every agent that reads a `question` runs on `model`, with the cache on."""
    prompts, replies, real = {}, {}, Agent.__call__

    def call(agent, /, *values, reads=(), briefing="", writes=None, **inputs):
        if "question" not in inputs:
            return real(agent, *values, briefing=briefing, **inputs)
        state = vars(agent)
        predictor, writes = state["predict"], writes and tuple(writes)
        parts = vars(predictor)
        identity = (state["role"], state["signature"], parts["signature"].__doc__, writes, bool(briefing))
        identity += tuple(map(id, parts["demos"]))
        if identity not in prompts:
            signature = agent._full_signature(writes, bool(briefing))
            prompt = model.read(constant_part(agent, writes, bool(briefing)))
            prompts[identity] = prompt, list(signature.output_fields)[-1], list(parts["demos"])  # Their ids must last.
        prompt, output, _ = prompts[identity]

        request = f"Question:\n{inputs['question']}\n\nBriefing:\n{briefing}" if briefing else inputs["question"]
        run = dspy.settings.get("hmaw_recording") or Recording({})
        name = run.names.get(id(agent), state["name"])
        number = run.next_round(name)
        key = hash((prompt.digest, name, number, request, parts["config"].get("rollout_id")))
        gate.announce(key)
        if key in replies:
            gate.record(HIT)
        else:
            with gate.admitted():
                reply = model.reply(prompt, request)
                gate.record(Usage())  # So that the request counts as answered.
            replies[key] = reply if isinstance(reply, dict) else {output: reply}
        inputs |= {"briefing": briefing} if briefing else {}
        result = Result(replies[key])
        read = tuple(turn.id for earlier in reads for turn in earlier.transcript) or run.reads
        turn = Turn(agent=name, round=number, reads=read, inputs=inputs, outputs=replies[key], final=True)
        run.add(turn)
        vars(result)["transcript"] = Transcript([turn])
        if (trace := dspy.settings.trace) is not None:
            trace.append((predictor, inputs, result))
        return result

    rewritten = lru_cache(maxsize=4096)(dspy.Signature.with_instructions.__func__)
    with (
        patch.object(Agent, "__call__", call),
        patch.object(dspy.Signature, "with_instructions", classmethod(rewritten)),
        without_threads(),
        dspy.context(trace=None),
    ):
        yield


@contextmanager
def without_threads():
    threaded = concurrency.fan_out
    with ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith("hmaw") and vars(module).get("fan_out") is threaded:
                patches.enter_context(patch.object(module, "fan_out", lambda calls, *_: [each() for each in calls]))
        yield
