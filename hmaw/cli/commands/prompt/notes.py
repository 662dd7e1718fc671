"""`hmaw prompt notes`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hmaw.cli import options
from hmaw.cli.flags import ModelFlags
from hmaw.errors import InputError, check_choice, check_count

if TYPE_CHECKING:
    from hmaw import Agent, Team


def notes(
    *,
    conversation: Annotated[
        str | None,
        typer.Argument(
            metavar="[CONVERSATION]", help="A JSON file of chat messages or from `hmaw ask --json`, or - to read it."
        ),
    ] = None,
    prompt: Annotated[
        str | None, options.flag("--prompt", f"The current prompt: {options.TEXT}", "the conversation's own")
    ] = None,
    append: Annotated[bool, options.flag("--append", "Print the whole prompt, with the notes after it.")] = False,
    team: Annotated[
        str | None, options.flag("--team", "Use the prompt and notes of this team's agent.", "none")
    ] = None,
    agent: Annotated[
        str | None, options.flag("--agent", "The agent of --team whose notes to use.", "the team's last")
    ] = None,
    remove: Annotated[list[int] | None, options.flag("--remove", "The number of a note to drop.", "none")] = None,
    out: Annotated[Path | None, options.flag("--out", "Where to save the team with its notes.", "nowhere")] = None,
    tools: options.Tool = None,
    modules: options.Module = None,
    model: ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Learn notes for a prompt from a conversation.

    With --team it adds to that agent's notes, or removes some, and lists them.
    """
    import dspy

    import hmaw
    from hmaw import teamfile
    from hmaw._util.progress import say
    from hmaw.cli import display, outputs
    from hmaw.cli.builders.models import Models
    from hmaw.cli.builders.teams import Teams
    from hmaw.cli.commands.prompt import sources
    from hmaw.programs.warmup import fetch_models
    from hmaw.workshop import NoteTaker, write_notes
    from hmaw.workshop.lines import lines_of
    from hmaw.workshop.notetaker import prompt_in

    if team and prompt is not None:
        raise InputError("--prompt and --team each give the current prompt. Leave one out.")
    if not team and (agent or remove or out or conversation is None):
        raise InputError("--agent, --remove and --out need --team." if conversation else "Name a conversation.")
    if out:
        teamfile.check_destination(out := out.expanduser())
    sources.check_stdin(conversation, prompt)
    said, models = None if conversation is None else sources.conversation_in(conversation), Models(**vars(model))
    lines = [] if conversation is None else lines_of(said)
    program = Teams(models=models, tools=tools, modules=modules).for_queries(team) if team else None
    member = _pruned(program, agent, remove or []) if program else None
    current = member.instructions if member else prompt_in(lines) if prompt is None else sources.text_of(prompt)
    lm = program.default_model if program else models.default(None)
    fetch_models([lm] if lines else [], announce=True)

    with dspy.context(lm=lm), hmaw.limits() as gate:
        if member:
            new, kept = NoteTaker(member).take(said) if lines else [], member.notes
        else:
            new = list(kept := write_notes(said, current))
    if out and outputs.is_taken(out) and not (new or remove):
        say(f"Left {out} as it was, because no note changed.")
    elif program and out:
        teamfile.save(program, out)
    if as_json:
        display.print_json({"notes": list(kept), "new": new, "prompt": kept.appended_to(current), "usage": gate.usage})
    elif append or kept:
        listed = [f"{f'{number}.' if member else '-'} {note}" for number, note in enumerate(kept, 1)]
        display.print_exactly(kept.appended_to(current) if append else "\n".join(listed))
    if not kept or (lines and not new):
        say("There are no new notes." if lines else "There are no notes.")
    if program and (new or remove) and not out:
        say("Nothing was saved. Add --out FILE to keep this.")


def _pruned(team: "Team", name: str | None, numbers: list[int]) -> "Agent":
    """The agent, without the notes of these numbers."""
    agents = team.agents
    check_choice("--agent", name := name or list(agents)[-1], agents)
    agent = agents[name]
    for number in numbers:
        if not agent.notes:
            raise InputError(f"{name} has no notes to remove.")
        check_count("--remove", number, most=len(agent.notes))
    agent.notes = [note for number, note in enumerate(agent.notes, 1) if number not in numbers]
    return agent
