"""A run or a team as a person sees it. Users' and models' text is never read as markup."""

from rich.console import Console

from hmaw.transcript import Transcript
from hmaw.views import terminal
from hmaw.views.facts import note_on


def show(transcript: Transcript) -> None:
    console = Console()
    if console.is_jupyter:
        from IPython.display import display

        display(transcript)
        return
    for turn in transcript:
        terminal.print_section(turn.id, terminal.body_of(turn), note_on(turn))
    terminal.print_summary(transcript)
