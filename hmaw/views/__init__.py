"""A run or a team as a person sees it. Users' and models' text is never read as markup."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from rich.console import Console

from hmaw.views import terminal
from hmaw.views.facts import note_on

if TYPE_CHECKING:
    from hmaw.transcript import Transcript


def show(transcript: Transcript) -> None:
    console = Console()
    if console.is_jupyter:
        import_module("IPython.display").display(transcript)
        return
    for turn in transcript:
        terminal.print_section(turn.id, terminal.body_of(turn), note_on(turn))
    terminal.print_summary(transcript)
