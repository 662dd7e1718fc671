"""Each framework's example in the docs, against a scripted server."""

import re
from pathlib import Path

import pytest

from hmaw.testing import LoopbackServer

PAGE = (Path(__file__).parents[2] / "docs" / "bridges.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"^```python (\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))


@pytest.mark.filterwarnings("ignore:Resolved model mismatch", "ignore::DeprecationWarning")
@pytest.mark.parametrize("package", ["langchain_openai", "crewai", "autogen_agentchat", "agents"])
def test_it_runs(package, monkeypatch):
    pytest.importorskip(package, reason="It needs that framework's extra")
    with LoopbackServer("Light scatters.") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test-key")
        exec(EXAMPLES[package], names := {})
    assert names["result"].answer == "Light scatters."
    assert names["result"].usage.calls == len(server.requests)
    assert names["result"].usage.cost > 0
