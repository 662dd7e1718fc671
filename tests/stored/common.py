"""What the stored samples' tests and their writers share."""

import io
import json
import re
import sys
import sysconfig
import tarfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import dspy
import pytest
import yaml

import hmaw
from hmaw.models.local import LocalEngine
from hmaw.testing import LoopbackServer, ScriptedLM

HERE = Path(__file__).parent
QA, ADDRESS = "question -> answer", "http://models.invalid/v1"
VALUES = {
    "question": "Why?",
    "request": "Say why.",
    "answer": "So.",
    "baseline": "Because.",
    "messages": [{"role": "user", "content": "Why?"}],
    "shop": "Spokes",
}


def value_for(schema):
    if "properties" in schema:
        return {name: value_for(part) for name, part in schema["properties"].items()}
    if "enum" in schema or "const" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    return {"array": [], "boolean": False, "integer": 1, "number": 1}.get(schema.get("type"), "Some text.")


def script(chat):
    """Give any request a reply of the right form."""
    return value_for(chat.body.get("response_format", {}).get("json_schema", {}).get("schema", {}))


def learner(chat):
    """Be right on every third row, and on all of them once told to look closely or shown an example."""
    if "new_instructions" in chat.system:
        return {"new_instructions": "Look closely."} if "keys" in chat.system else "Look closely."
    if chat.body.get("response_format"):
        return script(chat)
    number = int("".join(filter(str.isdigit, chat.last.rpartition("item")[2][:4])) or 0)
    knows = "Look closely" in chat.text or len(chat.messages) > 2 or number % 3 == 0
    answer = f"colour {number % 4}" if knows else "none"
    return f"<answer>{answer}</answer>" if "<answer>" in chat.system else answer


def rows(count=36):
    return [dspy.Example(question=f"item {n}", answer=f"colour {n % 4}").with_inputs("question") for n in range(count)]


def bodies(chats):
    """List requests in a fixed order, since agents speak at once."""
    return sorted((chat.body for chat in chats), key=lambda body: json.dumps(body, sort_keys=True))


@contextmanager
def as_local_model(server):
    """Let `server` answer for the embedded model, whose weights are then not needed."""
    engine = hmaw.lm("m", api_base=server.url).engine
    with patch.object(LocalEngine, "start", return_value=engine), patch("hmaw.programs.warmup.fetch"):
        yield


def requests_of_model(folder):
    import mlflow

    with LoopbackServer(script) as server:
        model = mlflow.pyfunc.load_model(str(folder), model_config={"model": "m", "api_base": server.url})
        assert model.predict({"question": "Why?"}) == [{"answer": "Some text."}]
        return bodies(server.requests)


def requests_of(program):
    """List what a program sends for one query. A model of its own is pointed at a scripted server."""
    names = program.signature.input_fields if hasattr(program, "signature") else ["question"]
    inputs = {name: VALUES[name] for name in names if name in VALUES}
    own = [agent.own_model for agent in getattr(program, "agents", {}).values() if agent.own_model]
    configured = ScriptedLM(script)
    with dspy.context(lm=configured):
        if not own:
            program(**inputs)
            return bodies(configured.requests)
        with LoopbackServer(script) as server, as_local_model(server):
            for lm in own:
                lm.cache = False
                if isinstance(lm.engine, str):
                    lm.kwargs |= {"api_base": server.url, "api_key": "unused"}
                elif not isinstance(lm.engine, LocalEngine):
                    lm.engine.api_base = server.url
            program(**inputs)
            return bodies([*configured.requests, *server.requests])


def lost(then, now, path=""):
    """List the places where the JSON data `now` lacks or changes something of `then`. It may add keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        missing = [f"{path}.{key}" for key in then if key not in now]
        return missing + [place for key in then if key in now for place in lost(then[key], now[key], f"{path}.{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [place for n, pair in enumerate(zip(then, now, strict=True)) for place in lost(*pair, f"{path}[{n}]")]
    return [] if then == now else [f"{path}: {then!r} became {now!r}"]


def as_json(value):
    return json.loads(json.dumps(value, default=vars))


def unpickled(folder):
    versions = json.loads((folder / "metadata.json").read_text())["dependency_versions"]
    if not sys.version.startswith(versions["python"]):
        pytest.skip("A pickle holds bytecode, which only the version of Python that wrote it can read.")
    return dspy.load(folder, allow_pickle=True)


def archives(kind, since=1):
    """Make a fixture that unpacks each release's archive of one kind in turn, from the number `since`."""
    names = sorted(path.name for path in HERE.glob(f"{kind}_*.tar.xz"))

    @pytest.fixture(scope="module", params=[name for name in names if int(re.search(r"\d+", name)[0]) >= since])
    def samples(request, tmp_path_factory):
        folder = tmp_path_factory.mktemp("stored")
        with tarfile.open(HERE / request.param) as archive:
            archive.extractall(folder, filter="data")
        return folder

    return samples


def write_model(folder, team):
    """Log a model, and keep its files without the addresses of the store that it was logged to."""
    import mlflow

    team.default_model = hmaw.lm("m", api_base=ADDRESS)
    mlflow.set_tracking_uri(hmaw.tracking.tracking_uri())
    mlflow.artifacts.download_artifacts(hmaw.tracking.log_model(team), dst_path=str(folder))
    for wheel in folder.rglob("*.whl"):  # It is a copy of the release.
        wheel.unlink()
    record = yaml.safe_load((folder / "MLmodel").read_text())
    flavor = record["flavors"]["python_function"]
    record["artifact_path"] = "team"
    flavor["model_code_path"] = Path(flavor["model_code_path"]).name
    for artifact in flavor["artifacts"].values():
        artifact["uri"] = Path(artifact["uri"]).name
    (folder / "MLmodel").write_text(yaml.safe_dump(record))


def write_archive(path, folder):
    """Pack a folder. Bytecode names its source files, so this machine's folders get stand-ins of the same length."""
    places = {Path(dspy.__file__).parents[1], Path(hmaw.__file__).parents[1], HERE, folder.parent}
    places = sorted({*map(str, places), sysconfig.get_path("stdlib")}, key=len, reverse=True)
    with tarfile.open(path, "x:xz") as archive:
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            content = file.read_bytes()
            for place in map(str.encode, places):
                content = content.replace(place, b"_" * len(place))
            entry = tarfile.TarInfo(file.relative_to(folder).as_posix())
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
