"""Agreement modulation (Smit et al.): debaters are told how readily to agree."""

import dspy

from hmaw.errors import check_count


class Agreement(dspy.Signature):
    """Agree with the other side about {percent}% of the time."""


def agreement_cue(agreement: int | None) -> str:
    if agreement is None:
        return ""
    check_count("agreement", agreement, least=0, most=100)
    return Agreement.instructions.format(percent=agreement)
