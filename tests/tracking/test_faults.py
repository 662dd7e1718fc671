"""Tracking that fails costs a warning, and never a later run."""

import json
import os
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import mlflow
import pytest
from mlflow.exceptions import MlflowException

import hmaw
from hmaw._util import mlflow_store as store
from hmaw._util.files import data_dir
from hmaw.evals import evaluate
from hmaw.tracking import log_model, pull_prompts, push_prompts, trace, tracking_uri

QA = "question -> answer"


def client():
    return mlflow.MlflowClient(tracking_uri())


def client_run(run_id):
    return client().get_run(run_id).info


@pytest.fixture
def tracked(configure, world):
    task = world("worker")
    configure(task)
    return lambda: evaluate(task.team(), task.rows(4), track=True).run_id


def test_a_database_whose_making_was_interrupted_is_made_again(tracked):
    data_dir().mkdir(parents=True)
    (data_dir() / "mlflow.db").touch()
    with mock.patch("alembic.op.create_index", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        tracked()
    assert client_run(tracked()).status == "FINISHED"


def test_a_damaged_database_is_set_aside():
    path = Path("mlflow.db")
    path.write_text("not a database " * 100)
    with pytest.warns(UserWarning, match="mlflow.damaged"):
        store._clear_if_unusable(path)
    assert [each.read_text()[:3] for each in Path().glob("mlflow*.db")] == ["not"]


def test_a_deleted_experiment_stays_deleted_and_later_runs_are_recorded(tracked):
    first = client_run(tracked())
    client().delete_experiment(first.experiment_id)
    second = client_run(tracked())
    assert client().get_experiment(second.experiment_id).name == "hmaw"
    assert client_run(first.run_id).lifecycle_stage == "deleted"
    with closing(sqlite3.connect(data_dir() / "mlflow.db")) as database:
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (2,)


def test_a_run_whose_files_cannot_be_stored_is_finished_with_a_warning(tracked):
    data_dir().mkdir(parents=True)
    (data_dir() / "artifacts").write_text("A file is in the folder's way.")
    with pytest.warns(UserWarning, match="but not all its files") as warned:
        run = client().get_run(tracked())
    assert len(warned) == 1
    assert run.info.status == "FINISHED"
    assert run.data.metrics["score"] == 0.5


@pytest.mark.parametrize("status", ["KILLED", "RUNNING"])
def test_logging_a_model_leaves_its_run_s_status(status, tracked, monkeypatch):
    monkeypatch.setattr("mlflow.pyfunc.log_model", lambda **_: type("Logged", (), {"model_uri": "models:/m"}))
    run_id = tracked()
    client().set_terminated(run_id, status, 1000)
    log_model(hmaw.Single(QA, model="local"), run_id=run_id, requirements=["hmaw"])
    assert client_run(run_id).status == status
    assert client_run(run_id).end_time == 1000


def test_traces_that_the_server_refuses_cost_one_warning_and_few_requests(configure, monkeypatch):
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Retry-After", "3600")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            self.answer(200, {"experiment": {"experiment_id": "1", "name": "hmaw", "lifecycle_stage": "active"}})

        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["Content-Length"])) and self.path)
            self.answer(503, {})

        def log_message(self, *_):
            pass

    configure("yes")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        mlflow.tracing.reset()
        with pytest.warns(UserWarning, match="did not record a trace") as warned, trace():
            answers = [hmaw.Single(QA)(f"{number}?").answer for number in range(5)]
        server.shutdown()
    mlflow.tracing.reset()
    assert answers == ["yes"] * 5
    assert len(warned) == 1
    assert 0 < posts.count("/api/3.0/mlflow/traces") <= 10
    assert store.TIMEOUT not in os.environ


def team_of(**texts):
    return hmaw.Sequential(QA, agents=[hmaw.Agent(QA, name=name, instructions=text) for name, text in texts.items()])


def pulled(names, **which):
    team = pull_prompts(team_of(**dict.fromkeys(names, "")), "desk", **which)
    return "".join(agent.instructions for agent in team.agents.values())


def test_a_version_is_one_push_after_an_agent_is_added():
    push_prompts(team_of(a="1", b="1"), "desk")
    assert push_prompts(team_of(a="2", b="2", c="2"), "desk") == {"a": 2, "b": 2, "c": 2}
    assert pulled("ab", version=1) == "11"
    assert pulled("abc", version=2) == pulled("abc") == "222"
    with pytest.raises(hmaw.InputError, match="no push of that number"):
        pulled("abc", version=1)


def test_a_push_that_failed_halfway_is_never_pulled():
    register = mlflow.MlflowClient.register_prompt

    def failing(self, name, *rest):
        if name == "desk.b":
            raise MlflowException("The server went away.")
        return register(self, name, *rest)

    push_prompts(team_of(a="1", b="1"), "desk")
    with mock.patch.object(mlflow.MlflowClient, "register_prompt", failing), pytest.raises(hmaw.RunError):
        push_prompts(team_of(a="2", b="2"), "desk")
    with pytest.warns(UserWarning, match="version 1 is used"):
        assert pulled("ab") == "11"
    assert push_prompts(team_of(a="3", b="3"), "desk") == {"a": 3, "b": 3}
    assert pulled("ab", version=3) == "33"
    with pytest.raises(hmaw.InputError, match="no push of that number"):
        pulled("ab", version=2)


def test_a_version_that_was_written_by_hand_is_the_latest_and_a_deleted_one_is_passed_over():
    push_prompts(team_of(a="1", b="1"), "desk")
    client().register_prompt("desk.b", "x")
    assert pulled("ab") == "1x"
    client().delete_prompt_version("desk.b", "2")
    assert len(set(push_prompts(team_of(a="2", b="2"), "desk").values())) == 1
    assert pulled("ab") == "22"
