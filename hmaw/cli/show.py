"""`hmaw show`."""

from typing import Annotated

import typer

from hmaw.cli import options


def show(
    team: Annotated[str, typer.Argument(metavar="TEAM", help="hierarchy, single, or a team file.")],
    size: options.Size = None,
    setting: options.Setting = None,
    as_json: options.Json = False,
) -> None:
    """Print a team's agents and their prompts.

    --json prints its team file.
    """
    from hmaw import teamfile
    from hmaw.cli import display
    from hmaw.cli.models import Models
    from hmaw.cli.teams import Teams
    from hmaw.signatures import as_signature, describe_outputs, instructions_of
    from hmaw.text import clip, to_text

    teams = Teams(Models(), size=size, setting=setting)
    (program,) = teams.open([team])
    if isinstance(program, str):
        program = teams.build(program, as_signature("question -> answer"))
    if as_json:
        print(teamfile.dumps(program), end="")
        return

    signature, model = program.signature, program.default_model
    facts = {"Task": instructions_of(signature), "Outputs": describe_outputs(signature), "Model": model and model.model}
    display.print_section(type(program).__name__, _lines(facts), signature.signature)
    for name, agent in program.agents.items():
        demos = [
            " → ".join(clip(" ".join(to_text(value).split()), 60) for value in demo.values()) for demo in agent.demos
        ]
        facts = {
            "Role": agent.role,
            "Instructions": agent.instructions or "(none)",
            "Model": agent.own_model and agent.own_model.model,
            "Settings": ", ".join(f"{key}={value}" for key, value in agent.settings.items()),
            "Demonstrations": demos and str(len(demos)) + "".join(f"\n  {demo}" for demo in demos),
        }
        display.print_section(name, _lines(facts), agent.signature.signature + (", frozen" if agent.frozen else ""))


def _lines(facts: dict[str, object]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in facts.items() if value)
