"""`hmaw ask`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hmaw.cli import options
from hmaw.cli.flags import LimitFlags, ModelFlags, TeamFlags
from hmaw.errors import InputError

if TYPE_CHECKING:
    from hmaw.signatures import Signature
    from hmaw.transcript import Turn

QUERY_LIMIT = 512 << 20


def ask(
    *,
    query: Annotated[
        str, typer.Argument(metavar="QUERY", help="The question; a JSON object for several inputs; or - to read it.")
    ],
    team: options.Team = "hierarchy",
    prompt_only: Annotated[
        bool, typer.Option("--prompt-only", help="Print the prompt that a hierarchy writes, without sending it.")
    ] = False,
    summary: Annotated[
        bool, typer.Option("--summary", help="End with who spoke to whom, and each agent's part and cost.")
    ] = False,
    draft_roles: options.DraftRoles = False,
    trace: options.Trace = False,
    shape: TeamFlags,
    model: ModelFlags,
    limits: LimitFlags,
    as_json: options.Json = False,
) -> None:
    """Answer one query with a team, showing each turn as it arrives."""
    import hmaw
    from hmaw._util.deadlines import supervised
    from hmaw._util.decoding import read_stdin
    from hmaw._util.progress import say
    from hmaw._util.text import fields_as_text
    from hmaw.cli import display
    from hmaw.cli.builders.teams import Teams
    from hmaw.programs.tools import with_guarded_tools
    from hmaw.programs.warmup import warm_up
    from hmaw.teams import Hierarchy, Reflective
    from hmaw.turns.recording import watch
    from hmaw.views import facts, terminal

    program = Teams.of(shape, model).for_queries(team)
    if prompt_only and not isinstance(program, Hierarchy):
        raise InputError("--prompt-only needs a hierarchy. Leave it out, or name another --team.")
    inputs = _inputs(read_stdin(QUERY_LIMIT) if query == "-" else query, program.signature)
    outputs = program.signature.output_fields.keys()

    writers = [name for name, agent in program.agents.items() if agent.signature.output_fields.keys() >= outputs]

    def show_turn(turn: "Turn") -> None:
        # The answer goes to standard output, so a turn that can only be the answer is not shown twice.
        answers = writers == [turn.agent] and turn.outputs.keys() == outputs and not isinstance(program, Reflective)
        if not turn.error:
            title = turn.agent if turn.round == 1 else turn.id
            terminal.print_section(
                title, terminal.body_of(turn, with_text=not answers), facts.note_on(turn), stderr=True
            )

    warm_up(program, announce=True)
    with hmaw.limits(**vars(limits)) as gate:
        if draft_roles:
            program = hmaw.draft_roles(program)
            say(f"Drafted the roles: {gate.usage}.\n")
        with watch(show_turn), display.running(trace):
            call = program.optimized_prompt if prompt_only else with_guarded_tools(program)
            result = supervised(lambda: call(**inputs))
    answer = {name: result[name] for name in (["prompt"] if prompt_only else outputs)}
    if as_json:
        display.print_json(
            {
                "answer": next(iter(answer.values())) if len(answer) == 1 else answer,
                "outputs": dict(result.items()),
                "transcript": result.transcript.to_list(),
                "usage": gate.usage,
                "contributions": result.transcript.contributions,
                "parse_rate": result.transcript.parse_rate,
                "tally": result.tally,
                "mean_ranks": result.mean_ranks,
            }
        )
    else:
        display.print_exactly(fields_as_text(answer))
        sys.stdout.flush()
        say(f"\nVotes: {result.tally}" if result.tally else "")
        if summary:
            terminal.print_summary(result.transcript, stderr=True)
        else:
            say(facts.footer(result.transcript))


def _inputs(query: str, signature: "Signature") -> dict[str, Any]:
    from hmaw.inputs import Inputs, from_text

    if not query.strip():
        raise InputError('The query is empty. Try: hmaw ask "Why is the sky blue?"')
    return Inputs(signature).checked(from_text(query, signature.input_fields))
