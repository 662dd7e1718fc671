"""llama.cpp's server, inside this process."""

import os
import secrets
from pathlib import Path
from typing import Any

from hmaw.errors import RunError


def start_server(path: Path, **settings: Any) -> tuple[Any, str]:
    """Load the GGUF at `path`, and return the server and its key. `settings` are llama.cpp's own parameters.

    It listens on a free loopback port, behind a random key so that no web page can use it.
    """
    # OpenMP's default is to spin, and then one busy neighbour cuts the speed by two thirds.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        import xllamacpp
    except ModuleNotFoundError as error:
        raise RunError('The embedded model needs its engine. Run: pip install "xllamacpp"') from error
    except ImportError as error:
        raise RunError(
            f"The embedded model's engine did not load: {error}\n"
            "On Debian or Ubuntu, install libgomp1. Or name another model."
        ) from error

    key = secrets.token_urlsafe()
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    for name, value in {"api_keys": [key], "ui": False, "verbosity": -1, **settings}.items():
        setattr(params, name, value)
    try:
        return xllamacpp.Server(params), key
    except RuntimeError as error:
        raise RunError(f"llama.cpp could not load {path}. Delete or replace that file, and try again.") from error
