import json
import shutil
import subprocess
from pathlib import Path

import pytest

import hmaw
from hmaw.evals import load_benchmark
from hmaw.evals.benchmarks.support import git

MEETING = {"meeting_topic": "New project launch", "rooms": "2", "attendees": "['Ann', \"O'Neil\"]", "token": "k1"}


def dialogue(*calls, root="api-bank", folder="level-1-given-desc"):
    turns = [{"role": "User", "text": "Please help."}]
    for name, arguments, output in calls:
        turns.append({"role": "API", "api_name": name, "param_dict": arguments, "result": {"output": output}})
    path = Path(root, "lv1-lv2-samples", folder, "Chat-level-3-1.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(turn)}\n" for turn in turns))
    return path


def test_every_real_call_passes_and_is_described(shared, graded):
    benchmark = load_benchmark("apibank", shared("apibank"))
    assert len(benchmark.select(shared("apibank/apibank_eval_ids.json"))) == 100
    assert [row.id for place, row in enumerate(benchmark.rows) if not graded(benchmark, row.call, place).score] == []
    for row in load_benchmark("apibank", shared("apibank"), level=1).rows:
        described = {api["name"]: api["parameters"] for api in map(json.loads, row.apis.splitlines())}
        assert row.recorded["input"].keys() <= described[row.recorded["api_name"]].keys()


def test_a_team_sees_the_earlier_turns_and_no_later_one(run_hierarchy):
    data = dialogue(("GetToken", {"user": "ann"}, {"token": "k1"}), ("AddAlarm", {"time": "06:31"}, "success"))
    report, sent = run_hierarchy(load_benchmark("apibank", data), lambda _: "I call [GetToken(user='Ann')].")
    assert [(row.example.id, row.score) for row in report.rows] == [
        ("level-1::Chat-level-3-1.jsonl::0", 1),
        ("level-1::Chat-level-3-1.jsonl::2", 0),
    ]
    assert """API: [GetToken(user='ann')] returned {"token": "k1"}""" in sent
    assert "06:31" in report.rows[1].feedback
    assert "06:31" not in sent


@pytest.mark.parametrize(
    ("arguments", "score"),
    [
        ("""meeting_topic='project launch', rooms=2, attendees=["ann", "O'Neil"], token="k1", note=''""", 1),
        ("""token='k1',meeting_topic='new project launch', rooms='2.0', attendees='['Ann', "O'Neil"]'""", 1),
        ("""meeting_topic='launch', rooms=2, attendees=["Ann", "O'Neil"], token='k1'""", 0),
        ("""meeting_topic='project launch', rooms=3, attendees=["Ann", "O'Neil"], token='k1'""", 0),
        ("""meeting_topic='project launch', rooms=2, attendees=["Ann"], token='k1'""", 0),
        ("""meeting_topic='project launch', rooms=2, attendees=["Ann", "O'Neil"]""", 0),
        ("""meeting_topic='project launch', rooms=2, attendees=["Ann", "O'Neil"], token='k1', note='x'""", 0),
    ],
)
def test_arguments_are_compared_by_value(graded, arguments, score):
    benchmark = load_benchmark("apibank", dialogue(("AddMeeting", MEETING, "success")))
    assert graded(benchmark, f"[AddMeeting({arguments})]").score == score


def test_a_formula_is_compared_by_its_result(graded):
    benchmark = load_benchmark("apibank", dialogue(("Calculator", {"formula": "(5+6)*3"}, 33)))
    assert [graded(benchmark, f"[Calculator(formula='{text}')]").score for text in ("3 * (6 + 5)", "5+6*3")] == [1, 0]


def test_at_level_2_only_the_search_is_described_and_it_may_name_what_it_seeks(graded):
    search = ("ToolSearcher", {"keywords": "add schedule"}, [{"name": "GetToken"}, {"name": "AddAgenda"}])
    benchmark = load_benchmark("apibank", dialogue(search, ("AddAgenda", {}, "success"), folder="level-2-toolsearcher"))
    assert "AddAgenda" not in benchmark.rows[0].apis
    searches = ("Add schedule", "add agenda", "get token", "add alarm")
    assert [graded(benchmark, f"[ToolSearcher(keywords='{text}')]").score for text in searches] == [1, 1, 0, 0]


def test_an_apis_class_describes_it_without_being_run():
    data = dialogue(("AddAlarm", {"time": "06:30"}, "success"))
    Path("api-bank/apis").mkdir()
    Path("api-bank/apis/add_alarm.py").write_text(
        "open('made', 'w')\nclass AddAlarm(API):\n    description = 'Wakes you.'\n    input_parameters = {'time': {}}"
    )
    assert "Wakes you." in load_benchmark("apibank", data).rows[0].apis
    assert not Path("made").exists()


def test_another_kind_of_file_is_refused():
    Path("other.jsonl").write_text('{"question": "Why?"}\n')
    with pytest.raises(
        hmaw.InputError, match=r"other\.jsonl is not in the benchmark's upstream format: it has no 'role'"
    ):
        load_benchmark("apibank", "other.jsonl")


@pytest.mark.skipif(not shutil.which("git"), reason="This test needs git.")
def test_the_public_source_is_a_folder_of_a_repository_and_a_file_on_the_hub(monkeypatch, tmp_path):
    origin = tmp_path / "AlibabaResearch" / "DAMO-ConvAI.git"
    dialogue(("GetToday", {}, "2023-03-31"), root=origin / "api-bank")
    for words in ("init", "add .", "-c user.name=T -c user.email=t@example.com -c commit.gpgsign=false commit -m Add"):
        subprocess.run(["git", *words.split()], cwd=origin, check=True, capture_output=True)
    step = {"api_name": "ToolSearcher", "input": {"keywords": "Weather"}, "output": {"output": {"name": "Weather"}}}
    Path("level-3.json").write_text(json.dumps([{"requirement": "Is it warm?", "apis": [step]}]))
    monkeypatch.setattr(git, "GITHUB", tmp_path.as_uri())
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repo, name, repo_type: Path(name).name)
    assert [row.call for row in load_benchmark("apibank").rows] == [
        "[GetToday()]",
        "[ToolSearcher(keywords='Weather')]",
    ]
