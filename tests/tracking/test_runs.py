import json
from pathlib import Path

import dspy
import mlflow
import pytest

import hmaw
from hmaw import tracking
from hmaw.evals import compare, evaluate
from hmaw.optimizers import MASGEPA
from hmaw.testing import Fault, LoopbackServer


def test_an_optimisation_is_recorded_on_request(configure, world, tmp_path):
    task = world("worker")
    configure(task)
    better = MASGEPA(track=True, seed=3).compile(task.team(), trainset=task.rows())
    report, client = better.report, mlflow.MlflowClient(tracking.tracking_uri())
    run = client.get_run(report.run_id)
    assert run.info.status == "FINISHED"
    assert run.data.params.items() >= {"optimizer": "MASGEPA", "seed": "3", "team.model": "scripted"}.items()
    assert run.data.metrics.items() >= {"gain": report.gain, "calls": report.usage.calls, "accepted": 1}.items()
    history = client.get_metric_history(report.run_id, "validation_score")
    assert [(at.step, at.value) for at in history] == list(dict.fromkeys(report.curve))

    files = Path(client.download_artifacts(report.run_id, ""))
    assert files.is_relative_to(tmp_path / "home")
    assert (files / "instructions/seed/worker.txt").read_text() == task.team().agents["worker"].instructions
    assert (files / "instructions/team/worker.txt").read_text() == better.agents["worker"].instructions
    assert hmaw.load(files / "team.json").dump_state() == better.dump_state()
    assert json.loads((files / "report.json").read_text())["verdict"] == "confirmed"
    assert "+Look closely" in (files / "diffs/worker.diff").read_text()
    assert (files / "lineage.txt").read_text().startswith("0. the seed")
    assert {each["parent"] for each in json.loads((files / "candidates.json").read_text())} >= {None, 0}
    assert run.data.metrics["improved/worker"] == report.credit["worker"].improved == 1
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_from_python_nothing_is_recorded_outside_a_run_and_each_call_inside_one(
    configure, world, monkeypatch, tmp_path
):
    task = world("worker")
    configure(task)
    assert evaluate(task.team(), task.rows(4)).run_id is None
    assert not list(tmp_path.iterdir())

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mine.db")
    with mlflow.start_run() as parent:
        reports = [evaluate(task.team(), task.rows(4)), compare(task.team(), task.team(depth=2), task.rows(4))]
        assert evaluate(task.team(), task.rows(4), track=False).run_id is None
        assert mlflow.active_run().info.run_id == parent.info.run_id
    runs = [mlflow.get_run(report.run_id).data for report in reports]
    assert {run.tags["mlflow.parentRunId"] for run in runs} == {parent.info.run_id}
    assert runs[0].metrics["score"] == 0.5
    assert runs[1].metrics["gain"] == 0


def test_a_dead_mlflow_server_costs_only_a_warning(configure, world, monkeypatch):
    with LoopbackServer("") as gone:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", gone.url)
    task = world("worker")
    configure(task)
    with pytest.warns(UserWarning, match="MLflow did not record"):
        report = evaluate(task.team(), task.rows(4), track=True)
    assert report.score == 0.5
    assert report.run_id is None


def test_a_run_shows_while_it_searches_and_goes_on_when_it_is_resumed(configure, world):
    task, seen = world("worker"), []

    def runs():
        client = mlflow.MlflowClient(tracking.tracking_uri())
        return client, client.search_runs([client.get_experiment_by_name("hmaw").experiment_id])

    def script(chat):
        if "new_instructions" in chat.system and not seen:
            seen.extend(runs()[1])
        return Fault(401) if is_down and "Look closely" in chat.system else task(chat)

    configure(script)
    is_down = True
    with pytest.raises(dspy.LMAuthError):
        MASGEPA(track=True, concurrency=1).compile(task.team(), trainset=task.rows())
    (live,) = seen
    assert live.info.status == "RUNNING"
    assert live.data.params["optimizer"] == "MASGEPA"
    assert 0 < live.data.metrics["validation_score"] < 1
    assert [run.info.status for run in runs()[1]] == ["FAILED"]

    is_down = False
    report = MASGEPA(track=True, concurrency=2).compile(task.team(), trainset=task.rows()).report
    client, (run,) = runs()
    assert (run.info.run_id, run.info.status, report.run_id) == (live.info.run_id, "FINISHED", live.info.run_id)
    history = client.get_metric_history(report.run_id, "validation_score")
    assert [(at.step, at.value) for at in history] == list(dict.fromkeys(report.curve))
    (data,) = client.get_run(report.run_id).inputs.dataset_inputs
    assert json.loads(data.dataset.profile)["num_rows"] == 80
    table = client.load_table(run.info.experiment_id, "rows.json")
    assert table.groupby("side")["score"].mean().to_dict() == {"before": report.before.score, "after": 1}


def test_a_large_data_set_is_described_by_its_first_rows_and_its_size(configure, world, monkeypatch):
    monkeypatch.setattr("hmaw.evals.reports.tracking.DESCRIBED_ROWS", 5)
    task = world("worker")
    configure(task)
    ids = [evaluate(task.team(), task.rows(count), track=True).run_id for count in (8, 9)]
    client = mlflow.MlflowClient(tracking.tracking_uri())
    described = [client.get_run(each).inputs.dataset_inputs[0].dataset for each in ids]
    assert [json.loads(each.profile)["num_rows"] for each in described] == [8, 9]
    assert described[0].digest != described[1].digest
