import hashlib
import importlib
import json
import sys
from pathlib import Path

import pytest

from hmaw.evals.fingerprints import _plain, fingerprint

IMPORTS = "import dataclasses, functools, pathlib, re, dspy, hmaw\n"
TEAM = """
def tool(word: str): return {tool}
class Own(hmaw.Team):
    def __init__(self, signature):
        super().__init__(signature)
        self.one = hmaw.Agent(signature, tools=[dspy.Tool(tool)])
    def suffix(self): return {method}
    {body}
it = hmaw.Independent("q -> a", agents=[Own("q -> a"), hmaw.Agent("q -> a")])
"""
SYNC = "def forward(self, q): return self.one(q=q + self.suffix())"
METRIC = "def metric(row, said, extra): return extra\n"
EDITED = {  # Each has "@" where the two versions differ.
    "a nested team's async body": TEAM.format(tool=1, method=1, body="async def aforward(self, q): return '@'"),
    "a team's method": TEAM.format(tool=1, method="'@'", body=SYNC),
    "a tool": TEAM.format(tool="'@'", method=1, body=SYNC),
    "a dataclass's call": "@dataclasses.dataclass\nclass M:\n    def __call__(self, *_): return '@'\nit = M()",
    "a cached helper": "@functools.cache\ndef helper(): return '@'\ndef it(*_): return helper()",
    "a helper's default": "WORD = '@'\ndef helper(word=WORD): return word\ndef it(*_): return helper()",
    "a constant": "WORD = '@'\ndef helper(n): return helper(n - 1) if n else WORD\ndef it(*_): return helper(2)",
    "a set": METRIC + "it = functools.partial(metric, extra={'@', 'other'})",
    "a pattern": METRIC + "it = functools.partial(metric, extra=re.compile('@'))",
    "a path": METRIC + "it = functools.partial(metric, extra=pathlib.Path('@'))",
    "a label named like an option": "it = dspy.Example(q='q', a={'track': '@'}).with_inputs('q')",
}


@pytest.fixture
def load(monkeypatch):
    def module(source):
        name = f"edited_{len(list(Path().glob('edited_*')))}"
        Path(f"{name}.py").write_text(IMPORTS + source)
        monkeypatch.syspath_prepend(Path.cwd())
        found = importlib.import_module(name)
        del sys.modules[name]
        return found

    return module


@pytest.mark.parametrize("part", EDITED)
def test_an_edit_changes_the_fingerprint_and_loading_again_does_not(part, load):
    first, again, edited = (fingerprint(load(EDITED[part].replace("@'", f"{word}'")).it) for word in "aab")
    assert first == again != edited


def test_a_counter_that_a_helper_keeps_does_not(load):
    module = load("calls = 0\ndef count():\n    global calls\n    calls += 1\ndef it(*_): return count() or calls")
    before = fingerprint(module.it)
    assert (module.it(), fingerprint(module.it)) == (1, before)


def test_a_checkpoint_s_leaves_code_out(load):
    teams = [load(TEAM.format(tool=number, method=number, body=SYNC)).it for number in (1, 2)]
    assert fingerprint(teams[0], with_code=False) == fingerprint(teams[1], with_code=False)
    teams[1].agents["agent"].instructions = "Other."
    assert fingerprint(teams[0], with_code=False) != fingerprint(teams[1], with_code=False)


@pytest.mark.parametrize("parts", [(), ([],), ("é", [[1, 2], {"b": 1, "a": (None, 0.5)}]), ([[[[1]]]], ("x",))])
def test_a_fingerprint_is_the_hash_of_the_whole_json_as_stored_ones_are(parts):
    assert (
        fingerprint(*parts) == hashlib.sha256(json.dumps(_plain(parts, True), sort_keys=True).encode()).hexdigest()[:32]
    )
