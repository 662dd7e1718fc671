"""Nothing good is replaced by something worse, and no figure is shown on the wrong scale."""

import io
import sys
from pathlib import Path

import pytest

import hmaw
from hmaw.evals import Benchmark, Study, compare, evaluate
from hmaw.testing import Fault, LoopbackServer


def on(server):
    return "--model", "m", "--api-base", server.url, "--no-track"


@pytest.fixture
def optimize(run, world):
    """Optimise a single agent to no gain."""
    task = world("nobody")

    def command(*flags):
        with LoopbackServer(lambda chat: "red") as server:
            flags = "--team", "single", "--out", "o.json", "--max-calls", 120, *on(server), *flags
            return run("optimize", task.csv(count=40), *flags)

    return command


@pytest.mark.parametrize("flags", [(), ("--max-seconds", 0.01), ("--json",)], ids=str)
def test_a_run_that_keeps_nothing_leaves_the_team_and_its_report(optimize, flags):
    for name in ("o.json", "r.md"):
        Path(name).write_text("good")
    result = optimize("--report", "r.md", *flags)
    assert result.code == 0
    assert Path("o.json").read_text() == "good"
    assert Path("r.md").read_text() == "good"
    assert "Left o.json as it was" in result.out + result.err
    assert "Left r.md as it was" in result.err
    assert "Not kept" in Path("r.not-kept.md").read_text()


def test_the_seed_is_written_where_there_is_nothing_to_lose(optimize):
    Path("o.json").touch()
    assert optimize("--json", "--max-seconds", 0.01).json()["written"]
    assert list(hmaw.load("o.json").agents) == ["solver"]


def test_an_earlier_challenger_is_set_aside(optimize):
    for number in (1, 2):
        Path("o.challenger.json").write_text(f"challenger {number}")
        assert f"to o.earlier-{number}.json" in optimize("--max-seconds", 0.01).err
    assert not Path("o.challenger.json").exists()
    assert [Path(f"o.earlier-{number}.json").read_text() for number in (1, 2)] == ["challenger 1", "challenger 2"]


@pytest.mark.parametrize(
    ("script", "flags", "reason"),
    [
        ("red", ["--max-calls", 2], "the budget ran out"),
        (lambda chat: Fault(400) if chat.last[-1] in "456" else "red", [], "3 of 12 rows were lost"),
        ("Hmm.", [], "no row had a readable answer"),
    ],
)
def test_an_evaluation_that_fell_short_is_written_beside_the_files(run, world, script, flags, reason):
    for name in ("rows.jsonl", "r.md"):
        Path(name).write_text("good")
    command = "eval", world("nobody").csv(count=12), "--team", "single", "--out", "rows.jsonl", "--report", "r.md"
    with LoopbackServer(script) as server:
        assert f"Left rows.jsonl as it was, because {reason}" in run(*command, *flags, *on(server)).err
    assert [Path(name).read_text() for name in ("rows.jsonl", "r.md")] == ["good", "good"]
    assert all(Path(name).exists() for name in ("rows.partial.jsonl", "r.partial.md"))
    with LoopbackServer("Hmm?") as server:
        assert "Wrote rows.partial-2.jsonl" in run(*command, *on(server)).err
    with LoopbackServer("red") as server:
        run(*command, *on(server))
    assert len(Path("rows.jsonl").read_text().splitlines()) == 12


def test_a_study_whose_cells_fail_leaves_its_report(run):
    Path("study.yaml").write_text("benchmarks: [sample]\nteams: [single]\ntest_rows: 4\n")
    Path("r.md").write_text("good")
    with LoopbackServer(Fault(401)) as server:
        result = run("study", "study.yaml", "--report", "r.md", *on(server))
    assert result.code == 1
    assert Path("r.md").read_text() == "good"
    assert "Left r.md as it was, because 1 of 1 cells have no result" in result.err


@pytest.mark.parametrize(("right", "wrong", "mean"), [(5, 1, "2"), (0, -2, "-1.5"), (1.5, 0.5, "0.75")])
def test_scores_on_another_scale_are_no_percentages(run, world, configure, monkeypatch, right, wrong, mean):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = f"def stars(example, prediction): return {right} if example.colour == 'red' else {wrong}"
    Path("scale.py").write_text(source)
    task, team = world("nobody"), hmaw.Single("item -> colour")
    with LoopbackServer("red") as server:
        flags = "--team", "single", "--against", "single", "--metric", "scale:stars"
        printed = run("eval", task.csv(count=12), *flags, *on(server)).out
    stars = sys.modules.pop("scale").stars
    configure("red")
    rows = task.rows(12)
    study = Study(benchmarks={"b": Benchmark(rows, "item -> colour", stars)}, teams=["single", "zero-shot-cot"])
    reports = [evaluate(team, rows, stars), compare(team, team, rows, stars), study.run()]
    for text in (printed, *map(str, reports), *(report.to_markdown() for report in reports)):
        assert f" {mean} " in f" {text}"
        assert "%" not in text.replace("95%", "")
    assert f"range from {wrong} to {right}" in printed
    assert "a full score" not in reports[0].to_html()


def test_a_pool_from_a_run_that_lost_rows_is_written_beside_the_team(run, world):
    Path("o.json").write_text("good")
    reply = {"plan": "So.", "colour": "red"}
    with LoopbackServer(lambda chat: Fault(400) if chat.last[-1] in "456" else reply) as server:
        flags = "--out", "o.json", "--json", "--model", "m", "--api-base", server.url
        result = run("compile", world("nobody").csv(count=12), *flags)
    assert "Left o.json as it was, because 3 of 12 rows were lost" in result.err
    assert Path("o.json").read_text() == "good"
    assert len(hmaw.load(result.json()["out"]).pool) == 2


def test_a_team_whose_notes_did_not_change_replaces_nothing(run):
    Path("o.json").write_text("good")
    assert "Left o.json as it was" in run("prompt", "notes", "--team", "single", "--out", "o.json").err
    assert Path("o.json").read_text() == "good"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_piped_query_is_not_read_in_the_console_s_code_page(run, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("Größe".encode(encoding)), "cp1252"))
    with LoopbackServer(lambda chat: chat.last) as server:
        assert run("ask", "-", "--team", "single", "--model", "m", "--api-base", server.url).out == "Größe\n"


def test_a_report_holds_no_escape_even_in_a_pipe(run, serving):
    Path("rows.csv").write_text("question,answer\na,\x1b[2Jx\nb,y\n")
    flags = "--team", "single", *serving("\x1b[2Jz")
    assert "\\x1b[2J" in run("explain", "rows.csv", "--no-track", *flags).out
    assert "\x1b" not in run("eval", "rows.csv", "--dry-run", *flags).out
    assert run("ask", "a", *flags).out == "\x1b[2Jz\n"
