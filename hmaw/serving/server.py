"""Run the application under uvicorn."""

import signal
import socket
import threading
from typing import Any

import dspy
import uvicorn

from hmaw._util.progress import say
from hmaw.errors import InputError, check_count
from hmaw.programs.warmup import warm_up
from hmaw.serving.admission import is_loopback
from hmaw.serving.app import create_app
from hmaw.serving.connections import ImpatientProtocol
from hmaw.team import Team

BACKLOG = 2048
KEEP_ALIVE_SECONDS = 75  # Longer than clients and proxies keep a connection, so that they are the ones to close it.


def serve(
    team: Team | dspy.Module, *, host: str = "127.0.0.1", port: int = 8000, api_key: str | None = None, **options: Any
) -> None:
    """Serve `team` until SIGTERM or Ctrl-C, then finish the requests in hand and return.

    Args:
        host: Any but loopback needs an `api_key`.
        port: 0 takes a free one.
        **options: For `create_app`.
    """
    if not (api_key or is_loopback(host)):
        raise InputError(f"Anyone who can reach {host!r} could spend your budget. Set a key in HMAW_SERVE_KEY.")
    app = create_app(team, api_key=api_key, **options)
    with _listen(host, port) as listener:
        warm_up(team, announce=True)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            app,
            http=ImpatientProtocol,
            log_level="warning",
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=app.state.timeout + 1,
        )
        server = uvicorn.Server(config)
        # Once it has drained, uvicorn raises the signal again for the handler before its own.
        signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, server.handle_exit) for number in signals}
        say(f"Serving {app.title} at {address}/v1. Its routes are described at {address}/docs.")
        if app.state.withheld:
            say(f"Clients do not get {', '.join(app.state.withheld)}. To send more, give the program a `signature`.")
        try:
            server.run([listener])
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _listen(host: str, port: int) -> socket.socket:
    check_count("port", port, 0, 65535)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each small write would wait 40 ms.
    return listener
