"""The Python in the README, the docs and the notebooks runs, with a scripted model in place of the embedded one."""

import json
import re
from pathlib import Path

import pytest

import hmaw
from hmaw.models import factory
from hmaw.testing import ScriptedLM

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_in(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        return ["".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "path", [path for path in [*PAGES, *ROOT.glob("notebooks/*.ipynb")] if code_in(path)], ids=lambda path: path.name
)
def test_code_runs(path, monkeypatch, configure, answer_anything):
    def scripted_if_local(name, **options):
        return ScriptedLM(answer_anything) if name == "local" else factory.lm(name, **options)

    monkeypatch.setattr(hmaw, "lm", scripted_if_local)
    names = {"__name__": "example"}
    for code in code_in(path):
        exec(compile(code, path.name, "exec"), names)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", path.read_text(encoding="utf-8"))
    assert [target for target in targets if not (path.parent / target).exists()] == []
