import json
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw.cli import options
from hmaw.evals import Benchmark, Workspace, benchmarks, compare, evaluate, load_benchmark, score
from hmaw.optimizers import MASGEPA
from hmaw.teams import KINDS
from hmaw.testing import Fault, UseTool


def rows_of(*pairs):
    return [dspy.Example(question=question, answer=answer).with_inputs("question") for question, answer in pairs]


def questions(rows):
    return {row.question for row in rows}


def test_a_sorted_file_splits_fairly_and_repeats_stay_on_one_side():
    rows = rows_of(*((f"q{number // 2}", "abcd"[number // 40]) for number in range(160)))
    benchmark = Benchmark(rows, "question -> answer")
    train, test = benchmark.split()
    assert not questions(train) & questions(test)
    assert set(Counter(row.answer for row in benchmark.balanced_split().test).values()) == {20}
    assert all(14 <= count <= 26 for count in Counter(row.answer for row in test).values())
    assert benchmark.split() == (train, test) != benchmark.split(seed=1)


@pytest.mark.parametrize("listed", ['{"n": 2, "ids": [3, "1"]}', "[1, 3]", "\ufeff3\r\n\r\n 1\r\n"])
def test_listed_ids_are_the_test_set(listed):
    Path("ids").write_text(listed, encoding="utf-8")
    benchmark = Benchmark(rows_of(*zip("abcdb", "12345", strict=True)), "question -> answer")
    with pytest.warns(UserWarning, match="Left out 1 training row"):
        train, test = benchmark.split(test_ids="ids")
    assert (questions(train), questions(test)) == ({"a", "c"}, {"b", "d"})
    with pytest.raises(hmaw.InputError, match="ids are like '0'"):
        benchmark.select(["x"])


class Notebook:
    """Each run writes in a folder of its own, and is scored on what it left there."""

    def __init__(self):
        self.folders = []
        rows = rows_of(*((f"Write {number}", str(number)) for number in range(12)))
        self.benchmark = Benchmark(rows, "question -> answer", self.metric, tools=self.open, scored_output="page")

    @contextmanager
    def open(self, row):
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "page")
            page.touch()
            self.folders.append(page.parent)

            def write(text: str):
                """Write on the page."""
                return page.write_text(text)

            yield Workspace([write], lambda: {"page": page.read_text()})

    def metric(self, example, prediction):
        return prediction.page == example.answer

    def script(self, chat):
        if chat.tools and not chat.tool_results:
            return UseTool(
                "write", text=chat.text.partition("Write ")[2].split()[0] if "Be exact" in chat.system else ""
            )
        return "Be exact." if "new_instructions" in chat.system else "Done."


def test_a_row_s_workspace_is_set_up_read_and_removed_for_every_run(configure):
    notebook = Notebook()
    configure(notebook.script)
    careful, careless = (hmaw.Single("question -> answer", instructions=text) for text in ("Be exact.", "Hurry."))
    report = compare(careful, careless, [row.copy() for row in notebook.benchmark.rows[:3]])
    assert (report.team.score, report.against.score, len(set(notebook.folders))) == (1, 0, 6)
    assert not any(folder.exists() for folder in notebook.folders)
    assert score(notebook.benchmark, map(str, range(12))).score == 1
    assert len(notebook.folders) == 6


def test_a_workspace_is_removed_when_the_run_stops(configure):
    notebook = Notebook()
    configure(Fault(401))
    with pytest.raises(dspy.LMAuthError):
        evaluate(hmaw.Single("question -> answer"), notebook.benchmark.rows[:1])
    assert [folder.exists() for folder in notebook.folders] == [False]


def test_an_optimiser_uses_the_rows_tools_and_metric(configure):
    notebook = Notebook()
    lm = configure(notebook.script)
    better = MASGEPA(max_calls=60).compile(hmaw.Single("question -> answer"), trainset=notebook.benchmark.rows)
    assert (better.report.accepted, better.report.gain) == (True, 1)
    assert better.report.usage.calls == len(lm.requests) <= 60


def fitting(chat, text):
    """A reply that fits the request's schema."""
    schema = chat.body.get("response_format", {}).get("json_schema", {}).get("schema")
    if schema is None:
        return text
    plain = {"boolean": True, "integer": 1, "number": 1, "array": []}
    return {
        name: kind.get("enum", [plain.get(kind.get("type"), text)])[-1] for name, kind in schema["properties"].items()
    }


@pytest.mark.filterwarnings("ignore:This Medprompt")
@pytest.mark.parametrize("kind", KINDS)
def test_every_team_runs_a_benchmark(kind, configure):
    Path("test.jsonl").write_text("\n".join(json.dumps({"question": f"{n}?", "answer": f"#### {n}"}) for n in (7, 8)))
    gsm8k = load_benchmark("gsm8k", ".")
    configure(lambda chat: fitting(chat, "3 + 4 = 7\n#### 7"))
    assert [row.score for row in evaluate(KINDS[kind](gsm8k.signature), gsm8k.rows).rows] == [1, 0]


def test_every_benchmark_is_registered_and_in_the_help():
    modules = sorted(path.stem for path in Path(benchmarks.__file__).parent.glob("[a-z]*.py"))
    modules.remove("from_data")
    modules.remove("from_logs")
    assert modules == list(benchmarks.NAMES) == options.BENCHMARKS.split(", ")


@pytest.mark.parametrize(
    ("name", "data", "given", "message"),
    [
        ("gsm", "rows.csv", {}, "must be one of apibank"),
        ("gsm8k", "absent", {}, "no such file"),
        ("gsm8k", ".", {}, "holds no test.jsonl"),
        ("gsm8k", "rows.csv", {}, "Row 1 of rows.csv .* no 'answer'"),
        ("gsm8k", "rows.csv", {"level": 5}, "no option 'level'. It takes none"),
        ("math", "rows.csv", {"level": "high"}, "cannot take level='high'"),
    ],
)
def test_bad_requests_for_a_benchmark_are_named(name, data, given, message):
    Path("rows.csv").write_text("question,reply\na,b\n")
    with pytest.raises(hmaw.InputError, match=message):
        load_benchmark(name, data, **given)
