"""The README's commands and every shipped study, on every provider's mock.

This takes minutes and needs the benchmarks' rows, so it runs only by name: `pytest tests/providers/shipped.py`.
"""

import re
import shlex
from pathlib import Path

import pytest

from hmaw.cli.builders.studies import SHIPPED

from .test_conformance import EVERY

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
SHELL = "".join(re.findall(r"^```sh\n(.*?)^```", README, re.DOTALL | re.MULTILINE))


def check(result, mock):
    """A mock refuses a request only where hmaw has to try a setting to learn that it is refused."""
    assert result.code == 0, result.err
    assert len({str(refusal.body) for refusal in mock.refusals}) <= 2, mock.refusals


@EVERY
def test_the_readme_s_commands(kind, start, run, answer_anything, world, monkeypatch):
    monkeypatch.setattr("hmaw.models.embedded.encoders.encode", lambda name, texts: [[1, len(text)] for text in texts])
    mock = start(kind, answer_anything)
    world("worker").csv("tickets.csv")
    commands = [shlex.split(line, comments=True) for line in re.findall(r"(?:^|&& )hmaw (?!serve)(.*)", SHELL, re.M)]
    assert len(commands) > 5
    for command in commands:
        words = [word.replace("provider/model", mock.model) for word in command]
        check(run(*words, *mock.flags), mock)


@EVERY
@pytest.mark.parametrize("study", sorted(path.stem for path in SHIPPED.glob("*.yaml")))
def test_a_shipped_study(kind, study, start, run, answer_anything, shared):
    mock = start(kind, answer_anything)
    check(run("study", study, "--small", "--data", shared(""), "--no-track", *mock.flags), mock)
