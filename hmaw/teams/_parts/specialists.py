"""The default stages of a sequential team, and the default workers of a centralized team or a network."""

import dspy

from hmaw.signatures import Signature


class Analyst(dspy.Signature):
    """Say exactly what is being asked, what is given, and what a good answer must satisfy."""


class Researcher(dspy.Signature):
    """Gather the facts, definitions and sources that bear on the request, and say how sure each is."""


class Planner(dspy.Signature):
    """Break the work into a few concrete steps, in order."""


class Solver(dspy.Signature):
    """Work the problem through, step by step, to a proposed answer."""


class Explorer(dspy.Signature):
    """Solve the problem by a different route from the obvious one, and say where you end up."""


class Tester(dspy.Signature):
    """Try the proposed answer on examples and edge cases, and report what happens."""


class Sceptic(dspy.Signature):
    """Find the weakest assumption in the work, and say what follows if it is false."""


class Verifier(dspy.Signature):
    """Check each fact and each step of the work, and correct any that is wrong."""


class Summarizer(dspy.Signature):
    """Say in a few lines what has been established, and what is still in doubt."""


# In working order, each with the smallest number of specialists that includes it.
_SPECIALISTS = {
    Analyst: 3,
    Researcher: 4,
    Planner: 5,
    Solver: 1,
    Explorer: 7,
    Tester: 8,
    Sceptic: 6,
    Verifier: 2,
    Summarizer: 9,
}


def specialists(count: int) -> dict[str, Signature]:
    """Return `count` jobs by name, in working order. Beyond nine, the rest are further verifiers."""
    jobs = {job.__name__.lower(): job for job, least in _SPECIALISTS.items() if least <= count}
    return jobs | {f"verifier_{number}": Verifier for number in range(2, count - len(jobs) + 2)}
