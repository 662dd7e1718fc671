"""Why one row failed, and how that is known."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from hmaw.evals.blame.precedents import decisions_in, said_in
from hmaw.evals.blame.transcripts import FINDINGS, Reading
from hmaw.evals.running.outcome import Outcome
from hmaw.transcript import Turn

# The kinds of cause, and the words for each that follow the agent's name.
KINDS = {
    "choice": "made the wrong choice",
    "harm": "misled the team, which does better without it",
    "correction": "did its job badly",
    "tools": "used its tools wrongly",
    "chance": "slipped, and does better when it is asked again",
    "answer": "answered wrongly, and no earlier turn was found at fault",
    **{finding: words for finding, (_, words) in FINDINGS.items()},
    "unclear": "No one agent could be singled out",
    "untested": "Not tested enough, and the transcript does not show the cause",
}


@dataclass(frozen=True)
class Cause:
    """Why one row failed.

    Attributes:
        kind: A key of `KINDS`.
        turns: The turns at fault. If they are several agents', a mend needs all changed, unless `each_is_enough`.
        basis: "replay" if the row's own replays prove it, "inferred" if it rests on the replays of other rows, and
            "transcript" if it needed no replay. None where no agent is named.
        mended: The replay that mended the row, if one did.
    """

    outcome: Outcome
    kind: str
    turns: Sequence[Turn] = ()
    basis: Literal["replay", "inferred", "transcript"] | None = None
    mended: Outcome | None = None
    each_is_enough: bool = False

    @property
    def agents(self) -> tuple[str, ...]:
        return agents_in(self.turns)


def cause_in_transcript(reading: Reading, otherwise: str) -> Cause:
    """Return the cause that `eval` reports too. If it has none, name no agent, and give the kind `otherwise`."""
    if not reading.origins:
        return Cause(reading.outcome, otherwise)
    first, finding = reading.origins[0]
    is_choice = finding == "strayed" and decisions_in(first).keys() == said_in(first).keys()
    turns = [turn for turn, _ in reading.origins]
    return Cause(reading.outcome, "choice" if is_choice else finding, turns, "transcript")


def agents_in(turns: Iterable[Turn]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(turn.agent for turn in turns))
