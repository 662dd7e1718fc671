"""The Python in the README, the docs and the notebooks runs, with a scripted model in place of the embedded one."""

import re
import shlex
from pathlib import Path

import nbformat
import pytest
import typer
from nbclient import NotebookClient

import hmaw
from hmaw import cli
from hmaw.models import factory
from hmaw.testing import LoopbackServer, ScriptedLM

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def code_in(path):
    return re.findall(r"^```python\n(.*?)^```", path.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("path", [path for path in PAGES if code_in(path)], ids=lambda path: path.name)
def test_code_runs(path, monkeypatch, configure, answer_anything):
    def scripted_if_local(name, **options):
        return ScriptedLM(answer_anything) if name == "local" else factory.lm(name, **options)

    monkeypatch.setattr(hmaw, "lm", scripted_if_local)
    names = {"__name__": "example"}
    for code in code_in(path):
        exec(compile(code, path.name, "exec"), names)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_runs_in_jupyter_on_another_model_with_one_line_changed(path, answer_anything):
    notebook = nbformat.read(path, 4)
    assert any(cell.get("outputs") for cell in notebook.cells)
    with LoopbackServer(answer_anything) as server:
        embedded = re.compile(r'hmaw\.lm\("local(/3b)?"\)')
        (setup,) = [cell for cell in notebook.cells if embedded.search(cell.source)]
        setup.source = embedded.sub(f'hmaw.lm("m", api_base="{server.url}")', setup.source)
        NotebookClient(notebook, timeout=300).execute()
    assert server.requests
    assert any("text/html" in out.get("data", ()) for cell in notebook.cells for out in cell.get("outputs", ()))


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", path.read_text(encoding="utf-8"))
    assert [target for target in targets if not (path.parent / target).exists()] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_commands_parse(path):
    blocks = re.findall(r"^```sh\n(.*?)^```", path.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    for line in re.findall(r"(?:^|&& |=\S+ )hmaw (.*)", "".join(blocks).replace("\\\n", ""), re.MULTILINE):
        command, words = typer.main.get_command(cli.app), shlex.split(line.partition(" > ")[0], comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert command.make_context("hmaw", words).args == []


def test_help_leads_with_the_few_flags_that_a_newcomer_needs(run):
    first, *others = run("optimize", "--help").out.partition("Start with these:")[2].split("\n\n")
    assert len(re.findall(r"^  --", first, re.MULTILINE)) == 9
    assert max(len(re.findall(r"^  --", section, re.MULTILINE)) for section in others) <= 20
