"""What the copies of a DSPy program must share with it."""

from typing import Any

import dspy


def shared_tools(program: dspy.Module) -> dict[int, Any]:
    """Make a memo for `copy.deepcopy` that shares `program`'s tools. A copied tool would act on a copy of its object.

    A tool that is a module, or a module's method, is left out, so that a copy of the program calls its own predictors.
    """
    tools = [tool for _, tool in program.named_sub_modules(dspy.Tool)]
    return {id(tool): tool for tool in tools if not isinstance(getattr(tool.func, "__self__", tool.func), dspy.Module)}
