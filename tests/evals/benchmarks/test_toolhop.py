import json
from pathlib import Path

import pytest

from hmaw.evals import load_benchmark
from hmaw.testing import UseTool


def schema(name, *parameters):
    properties = {parameter: {"type": "string"} for parameter in parameters}
    return {
        "name": name,
        "description": "A tool.",
        "parameters": {"properties": properties, "required": parameters[:1]},
    }


def questions(*answers):
    record = {
        "sub_task": {"Who founded Acme?": "Wilhelmina", "How long is Wilhelmina?": "10"},
        "tools": {
            "Who founded Acme?": schema("look_up", "firm", "year"),
            "How long is Wilhelmina?": schema("look_up", "word"),
        },
        "functions": [
            "def look_up(word: str) -> int:\n    return len(word)\nprint(look_up('an example'))",
            "def look_up(firm, year=None):\n    return {'Acme': 'Wilhelmina'}[firm]",
        ],
    }
    records = [record | {"id": n, "question": f"Question {n}.", "answer": answer} for n, answer in enumerate(answers)]
    Path("ToolHop.json").write_text(json.dumps(records))
    return Path("ToolHop.json")


def test_a_team_chains_tools_that_share_a_name(sandboxed, run_hierarchy):
    def worker(chat):
        if not (results := chat.tool_results):
            return UseTool("look_up", firm="Acme" if "Question 0" in chat.last else "Other")
        return UseTool("look_up_2", word=results[0]) if len(results) == 1 else results[1]

    report, sent = run_hierarchy(load_benchmark("toolhop", questions("10", "10")), worker)
    assert [row.score for row in report.rows] == [1, 0]
    assert report.rows[1].transcript[-1].tool_calls[0].error.endswith("KeyError: 'Other'")
    assert "How long is" not in sent


def test_every_real_tool_finds_its_own_source(shared):
    for row in load_benchmark("toolhop", shared("toolhop")).rows:
        assert all(f"def {function.schema['name']}(" in function.source for function in row.functions)
        assert len({function.source for function in row.functions}) == len(row.functions)


def test_a_real_tool_runs_and_requires_only_what_its_schema_does(shared, sandboxed):
    benchmark = load_benchmark("toolhop", shared("toolhop"))
    with benchmark.tools(benchmark.rows[0]) as workspace:
        (tool,) = (tool for tool in workspace.tools if tool.name == "character_actor_lookup")
        assert tool(character_name="Kaylee Frye", series_name="Firefly") == "Jewel Staite"
    assert tool.as_function_tool().parameters["required"] == ["character_name", "series_name"]


@pytest.mark.parametrize(
    ("answer", "reply", "strict", "lenient"),
    [
        ("324.0", "324", 1, 1),
        ("8382", "I add them. <answer>8,382</answer>", 1, 1),
        ("Meghan", "The answer is meghan.", 1, 1),
        ("100", "12", 0, 1),
        ("0", "7", 0, 1),
        ("se", "These are unknown.", 0, 1),
        ("19", "18", 0, 0),
    ],
)
def test_the_answer_must_be_equal_unless_scoring_is_lenient(graded, answer, reply, strict, lenient):
    benchmarks = [load_benchmark("toolhop", questions(answer), lenient=choice) for choice in (False, True)]
    assert [graded(benchmark, reply).score for benchmark in benchmarks] == [strict, lenient]


def test_lenient_scoring_also_reads_the_last_tool_result(sandboxed, run_hierarchy):
    replies = iter([UseTool("look_up", firm="Acme"), "Nobody."])
    report, _ = run_hierarchy(load_benchmark("toolhop", questions("Wilhelmina"), lenient=True), lambda _: next(replies))
    assert report.score == 1


def test_the_hub_gives_one_file(monkeypatch):
    files = {("bytedance-research/ToolHop", "data/ToolHop.json"): questions("10")}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repo, name, repo_type: files[repo, name])
    assert [row.answer for row in load_benchmark("toolhop").rows] == ["10"]
