"""What every view of a run says, in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hmaw.usage import dollars

if TYPE_CHECKING:
    from hmaw.transcript import Transcript, Turn

HEADINGS = ("Agent", "Turns", "Used", "Failed", "Calls", "Tokens in", "Out", "Cost", "Seconds")


def note_on(turn: Turn) -> str:
    message = turn.message
    notes = {
        f"{turn.seconds:.1f} s" if turn.usage.calls else "cached": True,
        "cut off at its token limit": turn.truncated,
        "malformed, passed on as text": message is not None and message.protocol != "freeform" and not message.parts,
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def contribution_rows(transcript: Transcript) -> list[tuple[str, ...]]:
    rows = []
    for agent, part in transcript.contributions.items():
        usage = part.usage
        counts = (
            f"{count:,}"
            for count in (part.turns, part.used, part.failed, usage.calls, usage.input_tokens, usage.output_tokens)
        )
        rows.append((agent, *counts, "unknown" if usage.cost is None else dollars(usage.cost), f"{part.seconds:.1f}"))
    return rows


def footer(transcript: Transcript) -> str:
    rate = transcript.parse_rate
    return f"{transcript.usage}" + ("" if rate is None else f"; {rate:.0%} of messages well formed")
