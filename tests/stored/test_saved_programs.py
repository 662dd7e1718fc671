"""A release's pickle, DSPy state file and MLflow model must load, and send the requests that they sent then.

To write a later release's samples beside these, install it and run this file with the samples' number.
"""

import io
import json
import os
import shutil
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import dspy
import pytest
import yaml

import hmaw
from hmaw.evals import Benchmark
from hmaw.judge import Judge, RubricJudge
from hmaw.models.local import LocalEngine
from hmaw.teams import KINDS
from hmaw.testing import LoopbackServer, ScriptedLM
from hmaw.workshop import PromptGenerator

HERE = Path(__file__).parent
QA, ADDRESS = "question -> answer", "http://models.invalid/v1"
VALUES = {"question": "Why?", "request": "Say why.", "answer": "So.", "baseline": "Because."}


def tuned():
    """A team with instructions, notes, settings, a frozen agent and demonstrations that are a benchmark's rows."""
    team = hmaw.Hierarchy(QA, depth=2, protocol="structured")
    rows = [dspy.Example(question="How?", answer="Thus.").with_inputs("question")]
    worker = team.agents["worker"]
    worker.instructions = "Be brief."
    worker.notes = ["Mind the units."]
    worker.demos = Benchmark(rows, QA).rows
    worker.settings["temperature"] = 0.3
    team.agents["ceo"].frozen = True
    return team


def programs():
    options = {"cascade": {"costly": hmaw.Agent(QA, name="costly"), "checker": True}}
    found = {name: kind(QA, **options.get(name, {})) for name, kind in KINDS.items()}
    found["medprompt"].pool = [dspy.Example(question="How?", reasoning="It follows.", answer="Thus.")]
    rates = {"requests_per_minute": 6000, "tokens_per_minute": 10**7}
    return found | {
        "tuned": tuned(),
        "typed": hmaw.Sequential("question -> sure: bool, size: Literal['S', 'L']", size=2),
        "server": hmaw.Single(QA, model=hmaw.lm("m", api_base=ADDRESS, thinking=False, top_p=0.5, **rates)),
        "local": hmaw.Single(QA, model=hmaw.lm("local")),
        "provider": hmaw.Single(QA, model=hmaw.lm("openai/m", model_type="chat", max_tokens=50)),
        "judge": Judge(),
        "rubric": RubricJudge("It is brief."),
        "generator": PromptGenerator(selection="random"),
    }


def value_for(schema):
    if "properties" in schema:
        return {name: value_for(part) for name, part in schema["properties"].items()}
    if "enum" in schema or "const" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    return {"array": [], "boolean": False, "integer": 1, "number": 1}.get(schema.get("type"), "Some text.")


def script(chat):
    return value_for(chat.body.get("response_format", {}).get("json_schema", {}).get("schema", {}))


def bodies(chats):
    """In a fixed order, since agents speak at once."""
    return sorted((chat.body for chat in chats), key=lambda body: json.dumps(body, sort_keys=True))


def requests_of(program):
    """What it sends for one query. A model of its own is pointed at a scripted server."""
    configured = ScriptedLM(script)
    with LoopbackServer(script) as server, dspy.context(lm=configured):
        for lm in filter(None, (agent.own_model for agent in program.agents.values())):
            if isinstance(lm.engine, str):
                lm.kwargs |= {"api_base": server.url, "api_key": "unused"}
            elif not isinstance(lm.engine, LocalEngine):
                lm.engine.api_base = server.url
        with patch.object(LocalEngine, "start", return_value=hmaw.lm("m", api_base=server.url).engine):
            program(**{name: VALUES[name] for name in program.signature.input_fields if name in VALUES})
        return bodies([*configured.requests, *server.requests])


def requests_of_model(folder):
    import mlflow

    with LoopbackServer(script) as server:
        model = mlflow.pyfunc.load_model(str(folder), model_config={"model": "m", "api_base": server.url})
        assert model.predict({"question": "Why?"}) == [{"answer": "Some text."}]
        return bodies(server.requests)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(HERE / "programs_1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def sent(samples):
    return json.loads((samples / "requests.json").read_text())


@pytest.mark.filterwarnings("ignore")
def test_a_pickle_of_every_kind_of_team_and_model_sends_the_same_requests(samples, sent):
    versions = json.loads((samples / "program/metadata.json").read_text())["dependency_versions"]
    if not sys.version.startswith(versions["python"]):
        pytest.skip("A pickle holds bytecode, which only the version of Python that wrote it can read.")
    loaded = dspy.load(samples / "program", allow_pickle=True).programs
    assert len(loaded) == 30
    assert all(sent["program"].values())
    for name, program in loaded.items():
        assert requests_of(program.deepcopy()) == sent["program"][name], name
    assert loaded["server"].agents.popitem()[1].own_model.hmaw_rates.requests_per_minute == 6000
    hmaw.save(loaded["tuned"], "tuned.json")
    assert requests_of(hmaw.load("tuned.json")) == sent["program"]["tuned"]


def test_a_state_file_sends_the_same_requests(samples, sent):
    team = hmaw.Hierarchy(QA, depth=2, protocol="structured")
    team.load(samples / "state.json")
    assert requests_of(team) == sent["state"]
    assert "Mind the units." in json.dumps(sent["state"])


@pytest.mark.filterwarnings("ignore")
def test_a_logged_model_sends_the_same_requests(samples, sent):
    assert requests_of_model(samples / "model") == sent["model"]


def write_model(folder, team):
    """Log a model, and keep its files without the addresses of the store that it was logged to."""
    import mlflow

    team.default_model = hmaw.lm("m", api_base=ADDRESS)
    mlflow.set_tracking_uri(hmaw.tracking.tracking_uri())
    mlflow.artifacts.download_artifacts(hmaw.tracking.log_model(team), dst_path=str(folder))
    record = yaml.safe_load((folder / "MLmodel").read_text())
    flavor = record["flavors"]["python_function"]
    record["artifact_path"] = "team"
    flavor["model_code_path"] = Path(flavor["model_code_path"]).name
    flavor["artifacts"]["team"]["uri"] = "team.json"
    (folder / "MLmodel").write_text(yaml.safe_dump(record))


def write_samples(path):
    folder = Path(tempfile.mkdtemp())
    holder = dspy.Module()
    holder.programs = programs()
    hmaw.Team.save(holder, folder / "program", save_program=True)
    tuned().save(folder / "state.json")
    restored = hmaw.Hierarchy(QA, depth=2, protocol="structured")
    restored.load(folder / "state.json")
    write_model(folder / "model", tuned())
    requests = {
        "program": {name: requests_of(program) for name, program in programs().items()},
        "state": requests_of(restored),
        "model": requests_of_model(folder / "model"),
    }
    (folder / "requests.json").write_text(json.dumps(requests, indent=1))
    write_archive(path, folder)
    shutil.rmtree(folder)


def write_archive(path, folder):
    libraries = sysconfig.get_path("purelib").encode()
    with tarfile.open(path, "x:xz") as archive:
        for file in sorted(folder.rglob("*.*")) + sorted(folder.rglob("MLmodel")):
            # Bytecode names its source files. A pickle counts its bytes, so the stand-in has the same length.
            content = file.read_bytes().replace(libraries, b"site-packages".rjust(len(libraries), b"_"))
            entry = tarfile.TarInfo(file.relative_to(folder).as_posix())
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, HMAW_HOME=home):  # With an empty cache.
        write_samples(HERE / f"programs_{sys.argv[1]}.tar.xz")
