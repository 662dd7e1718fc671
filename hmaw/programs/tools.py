"""The tools of a plain DSPy program, such as `dspy.ReAct`'s. Only those that it keeps as `dspy.Tool`s can be seen."""

import copy

import dspy

from hmaw.models.gated import was_cut_off
from hmaw.programs.predictors import agents_within
from hmaw.programs.program import shared_by_copies
from hmaw.tools.guard import guarded_in_program
from hmaw.tools.ledger import ToolFailure
from hmaw.tools.loop import CUT_OFF


def plain_tools(program: dspy.Module) -> list[dspy.Tool]:
    """List a program's tools that belong to no agent. Skip DSPy's own, such as `dspy.ReAct`'s `submit`."""
    owned = {id(agent.tools) for agent in agents_within(program).values()}
    found: dict[int, dspy.Tool] = {}
    for _, module in program.named_sub_modules():
        values = [value for value in vars(module).values() if id(value) not in owned]
        for value in values:
            items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
            found |= {id(item): item for item in items if isinstance(item, dspy.Tool)}
    return [tool for tool in found.values() if not getattr(tool.func, "__qualname__", "").startswith("ReAct.")]


def with_guarded_tools(program: dspy.Module) -> dspy.Module:
    """Return a copy of `program` whose plain tools are guarded as an agent's are, if it has any."""
    tools = plain_tools(program)
    if not tools:
        return program
    chosen = {id(tool) for _, react in program.named_sub_modules(dspy.ReAct) for tool in react.tools.values()}
    guarded = {id(tool): guarded_in_program(tool, _refuse_if_cut if id(tool) in chosen else None) for tool in tools}
    return copy.deepcopy(program, shared_by_copies(program) | guarded)


def _refuse_if_cut() -> None:
    if was_cut_off():
        raise ToolFailure(CUT_OFF)
