"""`hmaw serve`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from hmaw.cli import options
from hmaw.cli.flags import LimitFlags, ModelFlags, TeamFlags


def serve(
    *,
    team: Annotated[str, typer.Argument(metavar="TEAM", help=options.TEAMS)],
    host: Annotated[str, options.flag("--host", "Any but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, options.flag("--port", "0 takes a free one.", min=0, max=65535)] = 8000,
    api_key: Annotated[
        str | None, options.flag("--api-key", "What clients must send.", "none", envvar="HMAW_SERVE_KEY")
    ] = None,
    name: Annotated[str | None, options.flag("--name", "What /v1/models calls it.", "the file's name")] = None,
    max_queue: Annotated[
        int, options.flag("--max-queue", "Clients that may wait, beyond --concurrency. Then 429.", min=0)
    ] = 256,
    max_body: Annotated[int, options.flag("--max-body", "Bytes in a request. Then 413.", min=1)] = 1 << 20,
    timeout: Annotated[float, options.flag("--timeout", "Seconds for a request. Then 504.")] = 300,
    cache: Annotated[bool, options.flag("--cache", "Keep replies on disk, and reuse them for any client.")] = False,
    transcripts: Annotated[
        bool, options.flag("--transcripts", "Let any client ask what the agents and their tools said.")
    ] = False,
    trace: options.Trace = False,
    keep_identifiers: options.KeepIdentifiers = False,
    shape: TeamFlags,
    model: ModelFlags,
    limits: LimitFlags,
) -> None:
    """Serve a team to OpenAI's clients, and at a typed route.

    SIGTERM or Ctrl-C ends it, once the requests in hand are answered.
    """
    from hmaw import serving
    from hmaw.cli import display
    from hmaw.cli.builders.teams import Teams
    from hmaw.teamfile.download import is_address

    cache = cache and not model.no_cache
    program = Teams.of(shape, replace(model, no_cache=not cache)).for_queries(team)
    name = name or (team.partition(":/")[2] if is_address(team) else Path(team).stem)
    bounds = {
        "max_queue": max_queue,
        "max_body": max_body,
        "timeout": timeout,
        "transcripts": transcripts,
        **vars(limits),
    }
    with display.running(trace, keep_identifiers):
        serving.serve(
            program, host=host, port=port, api_key=(api_key or "").strip() or None, name=name, cache=cache, **bounds
        )
