"""Measure the calls that a row takes, where its team cannot say."""

from collections.abc import Sequence

import dspy

from hmaw.agent import Agent
from hmaw.evals.rows.customer import customer_of
from hmaw.evals.running.runner import Runner
from hmaw.members.member import named_members
from hmaw.models.limits.gate import Gate
from hmaw.programs.predictors import agents_of, calls_per_query, is_replayable
from hmaw.teams import KINDS
from hmaw.teams.assistant import Assistant
from hmaw.tools.lending import LENT_TOOLS

PILOT_ROWS = 3
_BUILT_IN = (Agent, Assistant, *KINDS.values())


def needs_pilot(team: dspy.Module, row: dspy.Example) -> bool:
    """Whether a conversation, tools or the user's own code may take more calls than the team declares.

    Another framework's team gets none, because its requests could not be reused.
    """
    is_own = any(type(member) not in _BUILT_IN for _, member in [("", team), *named_members(team)])
    has_tools = getattr(row, "_tools", ()) or LENT_TOOLS.get()
    has_tools = has_tools or any(agent.tools for agent in agents_of(team).values())
    return bool(customer_of(row) or has_tools or is_own) and is_replayable(team)


def undeclared_calls(team: dspy.Module, rows: Sequence[dspy.Example], gate: Gate) -> int:
    """Run the first of `rows`, and return how many more calls one took than the team declares.

    The journal keeps their replies for the search. One row is enough where it takes no more than was declared.
    """
    runner, declared = Runner(lambda row, prediction: 0, gate), calls_per_query(team)
    (outcomes,) = runner.run([team], rows[:1])
    if runner.exhausted:
        return max(0, gate.nominal_calls - declared)  # It takes at least so many.
    if customer_of(rows[0]) or outcomes[0].worth.calls > declared:
        outcomes += runner.run([team], rows[1:PILOT_ROWS])[0]
    return max(0, *(outcome.worth.calls - declared for outcome in outcomes))
