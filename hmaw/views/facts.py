"""The words and figures that the terminal and the notebook both show."""

from collections.abc import Sequence
from typing import NamedTuple

from hmaw.turns.summary import contributions_to, parse_rate_of, usage_of
from hmaw.turns.turn import Turn
from hmaw.usage import dollars
from hmaw.views.diagram import Diagram

HEADINGS = ("Agent", "Turns", "Used", "Failed", "Calls", "Tokens in", "Out", "Cost", "Seconds")


class Section(NamedTuple):
    """One titled part of a view. Its `note` follows the title."""

    title: str
    text: str
    note: str = ""
    diagram: Diagram | None = None


def note_on(turn: Turn) -> str:
    message = turn.message
    notes = {
        f"{turn.seconds:.1f} s" if turn.usage.calls else "cached": True,
        "cut off at its token limit": turn.truncated,
        "malformed, passed on as text": message is not None and message.protocol != "freeform" and not message.parts,
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def contribution_rows(turns: Sequence[Turn]) -> list[tuple[str, ...]]:
    rows = []
    for agent, part in contributions_to(turns).items():
        usage = part.usage
        counts = (
            f"{count:,}"
            for count in (part.turns, part.used, part.failed, usage.calls, usage.input_tokens, usage.output_tokens)
        )
        rows.append((agent, *counts, "unknown" if usage.cost is None else dollars(usage.cost), f"{part.seconds:.1f}"))
    return rows


def footer(turns: Sequence[Turn]) -> str:
    rate = parse_rate_of(turns)
    return f"{usage_of(turns)}" + ("" if rate is None else f"; {rate:.0%} of messages well formed")
