"""`hmaw serve`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from hmaw.cli import options
from hmaw.cli.flags import LimitFlags, ModelFlags, TeamFlags


def serve(
    *,
    team: options.TeamArgument,
    host: Annotated[
        str, options.flag("--host", "The address to listen on. Any but loopback needs --api-key.")
    ] = "127.0.0.1",
    port: Annotated[int, options.flag("--port", "The port to listen on. 0 picks a free one.", min=0, max=65535)] = 8000,
    api_key: Annotated[
        str | None, options.flag("--api-key", "The key that clients must send.", "none", envvar="HMAW_SERVE_KEY")
    ] = None,
    name: Annotated[
        str | None, options.flag("--name", "The model name that /v1/models lists.", "the file's name")
    ] = None,
    max_queue: Annotated[
        int, options.flag("--max-queue", "How many clients may wait, beyond --concurrency. More get a 429.", min=0)
    ] = 256,
    max_body: Annotated[
        int, options.flag("--max-body", "The most bytes in a request. A larger one gets a 413.", min=1)
    ] = 1 << 20,
    timeout: Annotated[float, options.flag("--timeout", "The most seconds for a request. Then it gets a 504.")] = 300,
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
    """Serve a team over HTTP, with OpenAI's chat API and a typed route.

    SIGTERM or Ctrl-C ends it, once the requests in hand are answered.
    """
    from hmaw import serving
    from hmaw.cli import display
    from hmaw.cli.builders.teams import Teams
    from hmaw.teamfile.download import is_address

    cache = cache and not model.no_cache
    program = Teams.of(shape, replace(model, no_cache=not cache)).for_queries(team)
    name = name or (team.partition(":/")[2] if is_address(team) else Path(team).stem)
    key = (api_key or "").strip() or None
    bounds = {"max_queue": max_queue, "max_body": max_body, "timeout": timeout, **vars(limits)}
    with display.running(trace, keep_identifiers):
        serving.serve(
            program, host=host, port=port, api_key=key, name=name, cache=cache, transcripts=transcripts, **bounds
        )
