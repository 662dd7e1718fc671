"""A row can have only a real image or PDF sent, and only from a folder that the user named."""

from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw.evals.rows.attachments import attached
from hmaw.signatures import as_signature

SIGNATURE = as_signature("scan: dspy.File -> total")


@pytest.fixture(autouse=True)
def files():
    for name in ("data/in/a.pdf", "other/b.pdf", "c.pdf"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(b"%PDF-1.4")
    for name in ("data/creds.json", "data/creds.pdf"):
        Path(name).write_text('{"key": "secret"}')
    Path("data/link.pdf").symlink_to(Path("other/b.pdf").absolute())


def attach(cell):
    return attached("scan", cell, SIGNATURE, Path("data").absolute())


@pytest.mark.parametrize("cell", ["../other/b.pdf", "{here}/other/b.pdf", "link.pdf", "c.pdf"])
def test_a_file_outside_the_folder_is_refused_until_its_folder_is_named(cell, monkeypatch):
    cell = cell.format(here=Path.cwd())
    with pytest.raises(hmaw.InputError, match=r"outside the data's folder.* HMAW_ATTACHMENTS"):
        attach(cell)
    monkeypatch.setenv("HMAW_ATTACHMENTS", ".")
    assert isinstance(attach(cell), dspy.File)


@pytest.mark.parametrize("cell", ["in/a.pdf", "in\\a.pdf", "data/in/a.pdf", "{here}/data/in/a.pdf"])
def test_a_file_inside_is_attached_however_it_is_named(cell):
    assert attach(cell.format(here=Path.cwd())).filename == "a.pdf"


@pytest.mark.parametrize("cell", ["creds.json", "creds.pdf"])
def test_the_content_decides_and_not_the_name(cell):
    with pytest.raises(hmaw.InputError, match="content is not a PDF or an image"):
        attach(cell)
