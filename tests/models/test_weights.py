"""First use of the embedded model, with the download and the conversion stood in for."""

import time
from pathlib import Path

import pytest

import hmaw
from hmaw._util.concurrency import fan_out
from hmaw.models.embedded import convert, weights


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "models_dir", lambda: tmp_path / "models")
    monkeypatch.setattr(weights, "download", lambda repo, file: tmp_path / file)
    return tmp_path / "models"


def test_an_interrupted_conversion_is_never_taken_for_a_model(folder, monkeypatch):
    def interrupted(source, target, quantisation):
        target.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(convert, "convert", interrupted)
    with pytest.raises(KeyboardInterrupt):
        weights.fetch("local")
    assert not list(folder.glob("*.gguf"))
    monkeypatch.setattr(convert, "convert", lambda source, target, quantisation: target.write_text("whole"))
    assert weights.fetch("local").read_text() == "whole"


def test_two_first_uses_at_once_convert_once(folder, monkeypatch):
    conversions = []

    def slow(source, target, quantisation):
        conversions.append(target)
        time.sleep(0.3)
        target.write_text("whole")

    monkeypatch.setattr(convert, "convert", slow)
    assert fan_out([lambda: weights.fetch("local").read_text()] * 2) == ["whole", "whole"]
    assert len(conversions) == 1


def test_a_gguf_on_the_hub_is_fetched_by_repository_and_file(monkeypatch):
    monkeypatch.setattr(weights, "download", lambda repo, file: (repo, file))
    assert weights.fetch("local/owner/repo/q4/model.gguf") == ("owner/repo", "q4/model.gguf")


def test_a_file_that_is_no_model_gives_a_message_and_no_engine_log(capfd):
    Path("broken.gguf").write_text("not a model")
    with pytest.raises(hmaw.RunError, match=r"could not load broken\.gguf"):
        hmaw.Single("q -> answer", model="local/broken.gguf")(q="?")
    assert capfd.readouterr() == ("", "")


def test_a_team_whose_model_file_is_missing_loads_and_says_so_when_it_runs():
    hmaw.save(hmaw.Single("q -> answer", model="local/absent.gguf"), "team.json")
    team = hmaw.load("team.json")
    with pytest.raises(hmaw.InputError, match=r"absent\.gguf does not exist"):
        team(q="?")
