from contextlib import ExitStack

import pytest

import hmaw
from hmaw.models import gated


@pytest.fixture
def start(monkeypatch):
    """Start a mock, and point its provider's variables at it. It has a key, so no other is looked for."""
    with ExitStack() as running:

        def start(kind, script):
            mock = running.enter_context(kind(script))
            for variable in mock.environment.items():
                monkeypatch.setenv(*variable)
            base = {"api_base": mock.address + mock.base_path} if mock.needs_api_base else {}
            mock.flags = "--model", mock.model, "--no-cache", *(["--api-base", *base.values()] if base else [])
            mock.lm = lambda **settings: hmaw.lm(mock.model, cache=False, **base | settings)
            return mock

        yield start


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The waits before retries, which take no time."""
    asked = []
    monkeypatch.setattr(gated, "sleep", asked.append)
    return asked
