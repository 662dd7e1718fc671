"""Which of a team's outputs its clients get."""

import dspy

from hmaw.errors import InputError
from hmaw.programs.program import Program
from hmaw.team import Team

USUAL_NAMES = ("answer", "final_answer", "reply", "response", "output", "result")


def answer_fields(team: Team) -> list[str]:
    """List the outputs to send. A plain program with no signature may also return its workings, which are left out."""
    returned = list(team.signature.output_fields)
    if not isinstance(team, Program) or len(returned) == 1 or _states_outputs(team.program):
        return returned
    returned = [name for name in returned if name != "reasoning"]
    usual = next((name for name in USUAL_NAMES if name in returned), None)
    written = [[name for name in returned if name in each.signature.output_fields] for each in team.agents.values()]
    candidates = [names for names in written if names and (usual is None or usual in names)]
    if usual or candidates or len(returned) == 1:
        return candidates[-1] if candidates else [usual or returned[0]]
    raise InputError(
        f"{type(team.program).__name__} returns {', '.join(returned)}. Give its class a `signature` attribute that "
        "names the outputs that clients may see."
    )


def _states_outputs(program: dspy.Module) -> bool:
    return isinstance(program, dspy.ChainOfThought) or bool(getattr(program, "signature", None))
