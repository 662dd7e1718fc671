"""Sum up the turns of a run: which gave the answer, and what each agent added and cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from hmaw.turns.turn import Turn
from hmaw.usage import Usage


@dataclass(frozen=True)
class Contribution:
    """One agent's part in a run.

    Attributes:
        readers: The other agents that read it.
        used: Its turns that the answer was taken from, or that led to those.
    """

    turns: int
    used: int
    failed: int
    readers: tuple[str, ...]
    usage: Usage
    seconds: float


def usage_of(turns: Sequence[Turn]) -> Usage:
    return sum((turn.usage for turn in turns), Usage())


def final_turns(turns: Sequence[Turn]) -> list[Turn]:
    """Return the turns that are marked as final, or else the last turn that did not fail."""
    return [turn for turn in turns if turn.final] or [turn for turn in turns if not turn.error][-1:]


def parse_rate_of(turns: Sequence[Turn]) -> float | None:
    messages = [turn.message for turn in turns if turn.message is not None and turn.message.protocol != "freeform"]
    return sum(message.parts is not None for message in messages) / len(messages) if messages else None


def contributions_to(turns: Sequence[Turn]) -> dict[str, Contribution]:
    used = {turn.id for turn in final_turns(turns)}
    for turn in reversed(turns):
        if turn.id in used:
            used.update(turn.reads)
    contributions = {}
    for agent in dict.fromkeys(turn.agent for turn in turns):
        own = [turn for turn in turns if turn.agent == agent]
        ids = {turn.id for turn in own}
        readers = dict.fromkeys(turn.agent for turn in turns if turn.agent != agent and ids & set(turn.reads))
        contributions[agent] = Contribution(
            turns=len(own),
            used=len(ids & used),
            failed=sum(bool(turn.error) for turn in own),
            readers=tuple(readers),
            usage=usage_of(own),
            seconds=sum(turn.seconds for turn in own),
        )
    return contributions
