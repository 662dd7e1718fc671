"""MLflow models, the prompt registry and traces."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from unittest import mock

import dspy
import httpx
import mlflow
import pytest

import hmaw
from hmaw.testing import Fault, LoopbackServer
from hmaw.tracking import log_model, pull_prompts, push_prompts, trace, tracking_uri

QA, KEY = "question -> answer", "sk-upstream-1234567890"


def files_with(text, folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return [path for path in files if text.encode() in path.read_bytes()]


def traces():
    client = mlflow.MlflowClient(tracking_uri())
    return client.search_traces(locations=[client.get_experiment_by_name("hmaw").experiment_id])


def test_from_optimize_through_a_real_mlflow_server_to_a_served_model(
    run, world, launch, free_port, eventually, monkeypatch, tmp_path
):
    task, port = world("demos"), free_port()
    Path("home").mkdir()
    Path(tracking_uri().removeprefix("sqlite:///")).rename("server.db")  # An empty store, with its tables made.
    store = "--backend-store-uri", "sqlite:///server.db", "--artifacts-destination", tmp_path / "artifacts"
    launch("mlflow", "server", *store, "--port", port, "--workers", 1, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/health").is_success)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    mlflow.tracing.reset()  # Else MLflow goes on writing to the store of an earlier test's traces.
    monkeypatch.setenv("HMAW_API_KEY", KEY)
    with LoopbackServer(task, api_key=KEY) as upstream:
        flags = "--size", 2, "--model", "m", "--api-base", upstream.url, "--register", "colours", "--json"
        optimised = run("optimize", task.csv(), "--out", "team.json", *flags)
        report = optimised.json()
        assert report["accepted"] is True
        assert report["model_uri"] == "models:/colours/1"
        port = free_port()
        launch("mlflow", "models", "serve", "-m", "models:/colours/1", "--env-manager", "local", "--port", port)

        mlflow.MlflowClient().set_registered_model_alias("colours", "live", "1")
        for address in ("models:/colours/1", "models:/colours@live", f"runs:/{report['run_id']}"):
            assert hmaw.teamfile.dumps(hmaw.load(address)) == Path("team.json").read_text()
        assert not hmaw.load(f"runs:/{report['run_id']}/seed.json").agents["worker"].demos
        assert run("ask", "item 1", "--team", "models:/colours@live", "--trace").out == "green\n"
        assert [span.name for span in traces()[0].data.spans] == ["hierarchy", "ceo", "worker"]
        assert run("prompt", "push", "team.json", "colours").out.split()[0] == "prompts:/colours.ceo/1"

        eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/ping").is_success)
        rows = {"dataframe_records": [{"item": "item 1"}, {"item": "item 2"}]}
        reply = httpx.post(f"http://127.0.0.1:{port}/invocations", json=rows, timeout=60)
    assert reply.json() == {"predictions": [{"colour": "green"}, {"colour": "blue"}]}
    assert files_with("hmaw-team", "artifacts")
    assert files_with(KEY, tmp_path) == []
    assert KEY not in optimised.out + optimised.err


def test_a_user_s_own_team_loads_in_a_fresh_process_on_another_model(configure, own_module, tmp_path):
    with LoopbackServer({"total": 7}) as upstream:
        configure(hmaw.lm("first", api_base=upstream.url, api_key=KEY))
        address = log_model(own_module.Desk())
        assert upstream.requests == []
        assert files_with(KEY, tmp_path) == []
        assert mlflow.is_tracking_uri_set() is False
        assert type(hmaw.load(address, modules=[own_module])) is own_module.Desk
        for file in Path().glob("desk*.py"):
            file.unlink()
        code = f"""
import json, mlflow
mlflow.set_tracking_uri({tracking_uri()!r})
model = mlflow.pyfunc.load_model({address!r}, model_config={{"model": "second"}})
item = {{"name": "pen", "count": 3}}
print(json.dumps([model.predict([{{"item": item}}]), model.metadata.get_output_schema().to_dict()]))"""
        printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    assert json.loads(printed.stdout) == [[{"total": 21}], [{"type": "long", "name": "total", "required": True}]]
    assert upstream.requests[0].body["model"] == "second"
    assert upstream.requests[0].tools == ["price"]
    (requirements,) = Path("home").rglob("requirements.txt")
    (wheel,) = [requirements.parent / line for line in requirements.read_text().split() if "hmaw" in line]
    install = "pip", "install", "-q", "--no-index", "--no-deps", "--no-compile", "--target", "site", wheel
    subprocess.run([sys.executable, "-m", *install], check=True)
    (installed,) = metadata.distributions(path=["site"])
    assert set(installed.requires) == {each for each in metadata.requires("hmaw") if "extra ==" not in each}
    code = "import hmaw.evals, hmaw.optimizers; print(hmaw.optimizers.__file__, len(hmaw.evals.load('sample')))"
    printed = subprocess.run([sys.executable, "-c", code], cwd="site", capture_output=True, text=True)
    assert printed.stdout.split() == [str(tmp_path / "site/hmaw/optimizers/__init__.py"), "150"]


def test_what_could_not_be_loaded_is_not_logged(configure):
    def nested():
        pass

    configure("scripted")
    with pytest.raises(hmaw.InputError, match="name its models"):
        log_model(hmaw.Single(QA))
    with pytest.raises(hmaw.InputError, match="could not import nested"):
        log_model(hmaw.Single(QA, model="local", tools=[nested]))
    with pytest.raises(hmaw.InputError, match="ASCII letters"):
        log_model(hmaw.Single(QA, model="local"), "a/b")


def test_prompts_go_to_the_registry_and_come_back_by_version_or_alias(run):
    def texts(team):
        return [agent.instructions for agent in team.agents.values()]

    team, blank = hmaw.Hierarchy(QA, depth=2), hmaw.Hierarchy(QA, depth=2)
    team.agents["ceo"].instructions, team.agents["worker"].instructions = "Use {{this}} 和 {that}.", ""
    first = texts(team)
    assert push_prompts(team, "desk", alias="live") == push_prompts(team, "desk") == {"ceo": 1, "worker": 1}
    team.agents["worker"].instructions = "Be brief."
    assert push_prompts(team, "desk") == {"ceo": 2, "worker": 2}
    assert texts(pull_prompts(blank, "desk")) == texts(team)
    assert texts(pull_prompts(blank, "desk", version=1)) == texts(pull_prompts(blank, "desk", alias="live")) == first
    assert texts(pull_prompts(blank, "desk", version={"worker": 2})) == [texts(blank)[0], "Be brief."]
    assert run("prompt", "pull", "hierarchy", "desk", "--size", 2, "--alias", "live", "--out", "t.json").code == 0
    assert texts(hmaw.load("t.json")) == first
    for missing in (
        lambda: pull_prompts(blank, "desk", version=9),
        lambda: pull_prompts(blank, "desk", alias="other"),
        lambda: pull_prompts(blank, "other"),
        lambda: hmaw.load("models:/other/1"),
        lambda: hmaw.load("runs:/abc"),
    ):
        with pytest.raises(hmaw.InputError, match="MLflow could not"):
            missing()


@pytest.mark.filterwarnings("error::UserWarning")
def test_each_call_is_one_trace_with_a_span_for_each_turn_even_side_by_side(configure, monkeypatch):
    monkeypatch.setenv("HMAW_API_KEY", KEY)
    configure(lambda chat: Fault(401, KEY) if "q9" in chat.last else "yes", latency=0.01)
    team = hmaw.Independent(QA, agents=[hmaw.Hierarchy(QA, depth=2), hmaw.Agent(QA, name="lone")])

    async def both():
        await asyncio.gather(team.acall("q4"), team.acall("q5"))

    team("untraced")
    with trace(), ThreadPoolExecutor() as pool:
        results = list(pool.map(team, ["q0", "q1", "q2", "q3"]))
        asyncio.run(both())
        with pytest.raises(dspy.LMAuthError):
            hmaw.Single(QA)("q9")
    team("untraced")

    found = {each.data.spans[0].inputs["question"]: each for each in traces()}
    assert len(traces()) == 7
    assert found.pop("q9").info.state == "ERROR"
    assert files_with(KEY, "home") == []
    assert sorted(found) == [f"q{number}" for number in range(6)]
    for question, each in found.items():
        root, *spans = each.data.spans
        assert sorted(span.name for span in spans) == ["hierarchy.ceo", "hierarchy.worker", "lone"]
        assert {(span.parent_id, span.inputs["question"]) for span in spans} == {(root.span_id, question)}
        assert all(root.start_time_ns <= span.start_time_ns < span.end_time_ns for span in spans)
    assert found["q0"].info.token_usage["input_tokens"] == results[0].usage.input_tokens


def test_names_suit_databricks(monkeypatch):
    """The workspace is a stub: this checks the names that it would be given."""
    workspace = mock.MagicMock()
    workspace.get_prompt.return_value = None
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    monkeypatch.setattr(mlflow, "MlflowClient", lambda *_: workspace)
    monkeypatch.setattr("mlflow.utils.databricks_utils.get_databricks_host_creds", lambda uri: None)
    monkeypatch.setattr(
        "mlflow.utils.rest_utils.http_request_safe", lambda *_: httpx.Response(200, json={"userName": "a@b.c"})
    )
    push_prompts(hmaw.Single(QA), "main.support.desk")
    workspace.get_experiment_by_name.assert_called_with("/Users/a@b.c/hmaw")
    assert workspace.register_prompt.call_args.args[0] == "main.support.desk__solver"
    with pytest.raises(hmaw.InputError, match=r"CATALOG\.SCHEMA\.NAME"):
        push_prompts(hmaw.Single(QA), "desk")
