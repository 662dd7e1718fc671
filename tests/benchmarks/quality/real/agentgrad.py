"""Our own reading of AgentGrad (arXiv 2609.08572), written from descriptions of the paper, as a baseline.

For each failed row, one agent at a time gets a hint that holds the answer, starting from the last. The output that
mends the row is that agent's label. Similar corrections are grouped, and each group becomes one change of its prompt.
A change is kept if it helps on its group's rows, and then on the validation rows.
"""

import json
import random
from collections import defaultdict
from unittest.mock import patch

import dspy

import hmaw
from hmaw._util.text import fields_as_text
from hmaw.evals import evaluate
from tests.benchmarks.quality.real.peers import VALIDATION_ROWS

BATCH, MOST_GROUPS = 8, 2


class Group(dspy.Signature):
    """Each numbered correction shows what an agent read, what it wrote, and what it should have written. Put those that
    share a cause into one group, the largest group first. For each group, say in general terms what the agent must do
    differently."""

    instructions_now: str = dspy.InputField()
    corrections: str = dspy.InputField()
    most_groups: int = dspy.InputField()
    groups: list[list[int]] = dspy.OutputField(desc="the numbers of each group's corrections")
    lessons: list[str] = dspy.OutputField(desc="one for each group")


class Rewrite(dspy.Signature):
    """Rewrite an agent's instructions so that it follows the lesson on new inputs, and still does all that it did
    well. The agent is a small model. You may use any form, worked examples included."""

    instructions_now: str = dspy.InputField()
    lesson: str = dspy.InputField()
    corrections: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


def agentgrad(task, reflector, gate, calls, seed, concurrency):
    """Like stock GEPA, it may finish the change that passes its budget."""

    def run(team, rows):
        return evaluate(team, rows, metric=task.metric, concurrency=concurrency)

    size = VALIDATION_ROWS // task.seed.calls_per_query
    validation, train = task.train[:size], task.train[size:]
    group, rewrite = (hmaw.Agent(signature, model=reflector) for signature in (Group, Rewrite))
    best, rng = task.seed.deepcopy(), random.Random(seed)
    while gate.nominal_calls < calls:
        failures = [outcome for outcome in run(best, rng.sample(train, BATCH)).rows if outcome.score < 1]
        for name, found in _corrections(best, failures, run).items():
            told = best.agents[name].instructions
            grouped = group(instructions_now=told, corrections=_numbered(found), most_groups=MOST_GROUPS)
            for numbers, lesson in list(zip(grouped.groups, grouped.lessons, strict=False))[:MOST_GROUPS]:
                members = [found[number - 1] for number in numbers if 1 <= number <= len(found)]
                if gate.nominal_calls >= calls or not members:
                    continue
                changed = best.deepcopy()
                agent = changed.agents[name]
                written = rewrite(instructions_now=agent.instructions, lesson=lesson, corrections=_numbered(members))
                agent.instructions = written.new_instructions
                tests = [row for row, _ in members], validation
                if all(run(changed, rows).score > run(best, rows).score for rows in tests):
                    best = changed
    return best


def _corrections(team, failures, run):
    """Return each agent's corrections, as pairs of a row and what to show of it."""
    found = defaultdict(list)
    for failure in failures:
        for turn in reversed(failure.transcript):
            with _hinting(turn.agent, f"Hint: the team's right answer is: {fields_as_text(failure.example.labels())}"):
                (hinted,) = run(team, [failure.example]).rows
            if hinted.score > failure.score:
                label = hinted.transcript.by(turn.agent)[0].outputs
                shown = {"read": turn.inputs, "wrote": turn.outputs, "should have written": label}
                found[turn.agent].append((failure.example, json.dumps(shown, ensure_ascii=False)))
                break
    return found


def _hinting(name, hint):
    call = hmaw.Agent.__call__

    def hinted(agent, *values, **inputs):
        return call(agent, *values, **inputs | ({"briefing": hint} if agent.name == name else {}))

    return patch.object(hmaw.Agent, "__call__", hinted)


def _numbered(corrections):
    return "\n".join(f"{number}. {shown}" for number, (_, shown) in enumerate(corrections, 1))
