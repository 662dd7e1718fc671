import csv
import gc
import importlib
import json
import multiprocessing.connection
import os
import re
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    MLFLOW_DISABLE_TELEMETRY="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On any system, this keeps Ray on loopback.
)

import dspy
import httpx
import pytest
import typer

import hmaw
from hmaw import cli
from hmaw._util import mlflow_store as store
from hmaw.models import gated, pace
from hmaw.models.embedded import encoders
from hmaw.models.fitting import route
from hmaw.models.stores.cache import _open as open_replies
from hmaw.testing import LoopbackServer, ScriptedLM

UNSET = ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_ID", "HMAW_DEBUG", "HMAW_SERVE_KEY")
LIBRARIES = [
    "dspy",
    "dspy.clients.lm",
    "fastapi",
    "mlflow",
    "mlflow.store.tracking.sqlalchemy_store",
    "pytest",
    "scipy.stats",
]
ROOM_FOR_FILES = 1 << 30  # The whole suite writes about 300 MB.
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def use_cores(cores):
    if CORES:
        os.sched_setaffinity(0, cores)


def keep_files_in_memory(config):
    """Each test makes its own databases. On a disk, waiting for them to be written takes a second a test."""
    memory = Path("/dev/shm")
    if config.option.basetemp or not os.access(memory, os.W_OK) or os.statvfs(memory).f_flag & os.ST_NOEXEC:
        return
    if shutil.disk_usage(memory).free > ROOM_FOR_FILES:
        root = tempfile.TemporaryDirectory(dir=memory, ignore_cleanup_errors=True)
        os.environ["PYTEST_DEBUG_TEMPROOT"] = root.name
        config.add_cleanup(root.cleanup)


def pytest_configure(config):
    """Each worker keeps to a core. Threads that pass Python's lock between cores take half as long again."""
    keep_files_in_memory(config)
    if CORES and (worker := os.environ.get("PYTEST_XDIST_WORKER")):
        use_cores({CORES[int(worker.removeprefix("gw")) % len(CORES)]})


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries hold millions of objects, and each full collection of garbage would walk them all."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(autouse=True, scope="module")
def small_heap():
    """Collect each module's garbage, and freeze the rest. Left to pile up, it stalls a later test for seconds."""
    yield
    open_replies.cache_clear()  # A frozen cache would never close its files.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def own_store(tmp_path_factory):
    """hmaw's MLflow store, begun as a copy of an empty one. Making its tables takes seconds."""
    address = store._own_store

    @cache
    def empty():
        import mlflow

        path = tmp_path_factory.mktemp("mlflow") / "empty.db"
        mlflow.MlflowClient(f"sqlite:///{path}")
        return path

    def copied():
        path = Path(address().removeprefix("sqlite:///"))
        if path.parent.is_dir() and not path.exists():
            shutil.copyfile(empty(), path)
        return address()

    return copied


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch, own_store):
    """Each test has its own folder and home, no keys, quick retries, and no way off this machine."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")) or name in UNSET:
            monkeypatch.delenv(name)
    monkeypatch.setenv("HMAW_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path / "crewai"))
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path / "dspy"))
    monkeypatch.setenv("HMAW_UNSAFE_NO_SANDBOX", "")  # So that a command which sets it is undone.
    monkeypatch.setattr(store, "_own_store", own_store)
    monkeypatch.setattr(gated, "FIRST_DELAY", 0.001)
    monkeypatch.setattr(pace, "_limiters", {})
    monkeypatch.setattr(route, "_routes", {})
    if not request.node.get_closest_marker("model"):
        resolve = socket.getaddrinfo

        def loopback_only(host, *rest, **options):
            assert host in ("127.0.0.1", "localhost"), f"A test tried to reach {host}"
            return resolve(host, *rest, **options)

        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))  # Else each HTTP client parses every root certificate.
        monkeypatch.setattr(encoders, "encode", by_words)


def by_words(name, texts):
    """Stands in for the local embedders, which would be downloaded. Texts are alike if they share words."""
    places = [[zlib.crc32(word.encode()) % 256 for word in text.lower().split()] for text in texts]
    return [[each.count(place) for place in range(256)] for each in places]


@pytest.fixture
def configure():
    """Configure a scripted model for the rest of the test."""

    def use(script, **settings):
        lm = script if isinstance(script, dspy.BaseLM) else ScriptedLM(script, **settings)
        dspy.configure(lm=lm)
        return lm

    yield use
    dspy.configure(lm=None)


built_once = cache(typer.main.get_command)


@pytest.fixture
def run(capsys, monkeypatch):
    """Run a command in process. Typer would build every command's flags again each time."""
    monkeypatch.setattr(typer.main, "get_command", built_once)

    def command(*arguments):
        code = cli.run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err, json=lambda: json.loads(out))

    return command


@pytest.fixture
def serving():
    """Start a server for a script, and return the flags that name it as the model."""
    with ExitStack() as stack:
        yield lambda script: ("--model", "m", "--api-base", stack.enter_context(LoopbackServer(script)).url)


@pytest.fixture
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return find


@pytest.fixture
def eventually():
    """Wait for something that another thread or process does. A refused connection means not yet."""

    def wait(check, seconds=120):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if found := check():
                    return found
            time.sleep(0.02)
        pytest.fail("It never happened.")

    return wait


class Forked:
    """The part of `Popen` that tests use, for a fork of a process that has loaded the libraries but not hmaw."""

    def __init__(self, **job):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(LIBRARIES)
        script = str(Path(__file__).with_name("forked.py"))
        self._process = context.Process(target=runpy.run_path, args=(script, {"job": job}))
        self._process.start()
        self.pid, self._lock = self._process.pid, threading.Lock()

    def poll(self):
        with self._lock:  # The exit code can be read from its pipe only once.
            return self._process.exitcode

    def wait(self, timeout=None):
        assert multiprocessing.connection.wait([self._process.sentinel], timeout), "The process did not end."
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@pytest.fixture
def launch(tmp_path):
    """Start a Python module in its own process group, with its output in `process.log`, until the test ends.

    Importing the libraries takes seconds, so the process is a fork that has them, unless it is to be `cold`.
    """
    started = []

    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background shell ignores it.
        use_cores(CORES)  # So that processes really run at once.

    def start(*arguments, cold=False, **environment):
        log = tmp_path / f"process-{len(started)}.log"
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        arguments, environment = list(map(str, arguments)), os.environ | {"PATH": path} | environment
        with log.open("w") as file:
            if cold:
                options = {"stdout": file, "stderr": file, "start_new_session": True, "preexec_fn": prepare}
                process = subprocess.Popen([sys.executable, "-m", *arguments], env=environment, **options)
            else:
                process = Forked(arguments=arguments, environment=environment, log=log, cores=CORES)
        process.log = log
        started.append(process)
        return process

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()


@pytest.fixture
def served():
    """Serve a team on a loopback port. `ask` goes through OpenAI's own client, and `http` is a plain one."""
    import openai
    import uvicorn

    from hmaw.serving import create_app

    running = []

    def start(team, **options):
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(create_app(team, **options), log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client = openai.OpenAI(base_url=f"{url}/v1", api_key=options.get("api_key", "unused"), max_retries=0)
        http = httpx.Client(base_url=url, timeout=30)
        running.append((server, thread, client, http))

        def ask(said="Why?", **more):
            messages = [{"role": "user", "content": said}] if isinstance(said, str) else said
            return client.chat.completions.create(model="any", messages=messages, **more)

        return SimpleNamespace(client=client, http=http, ask=ask, held=lambda: http.get("/health").json()["requests"])

    yield start
    for server, thread, *clients in running:
        for client in clients:
            client.close()
        server.should_exit = True
        thread.join(30)


@pytest.fixture
def own_module(monkeypatch, tmp_path):
    """A user's module, `desk`, with a team, a Pydantic type and a tool."""
    Path("desk.py").write_text(DESK)
    Path("desk_prices.py").write_text("PEN = 7")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    yield importlib.import_module("desk")
    del sys.modules["desk"], sys.modules["desk_prices"]


DESK = '''
from shutil import which

import dspy
import pydantic

import hmaw
from desk_prices import PEN


class Item(pydantic.BaseModel):
    name: str
    count: int


class Order(dspy.Signature):
    """Price the order."""

    item: Item = dspy.InputField()
    discount: float | None = dspy.InputField(default=None, ge=0)
    total: int = dspy.OutputField()


def price(name: str) -> int:
    """What one costs."""
    return PEN


class Desk(hmaw.Team):
    def __init__(self):
        super().__init__(Order)
        self.clerk = hmaw.Agent(Order, name="clerk", tools=[price])

    def forward(self, item, discount=None):
        return dspy.Prediction(total=self.clerk(item=item, discount=discount).total * item.count)
'''


@pytest.fixture
def by_title():
    """A script in which each layer of a hierarchy signs what it writes."""
    return lambda chat: f"from the {chat.system.removeprefix('You are the ').partition(' in a ')[0] or 'model'}"


class World:
    """A task with a planted gain: name the colour of a numbered item.

    The worker is right on every third item unaided. It is always right once a note or its own instructions hold the
    word that `lever` names for it, or, if `lever` is "demos", once it has a labelled demonstration.
    """

    colours = ("red", "green", "blue", "grey")

    def __init__(self, lever):
        self.lever, self.proposals = lever, 0

    def colour(self, item):
        return self.colours[int(item.split()[-1]) % 4]

    def rows(self, count=80):
        items = [f"item {number}" for number in range(count)]
        return [dspy.Example(item=item, colour=self.colour(item)).with_inputs("item") for item in items]

    def csv(self, path="items.csv", count=80):
        with open(path, "w", newline="") as file:
            csv.writer(file).writerows([("item", "colour"), *((row.item, row.colour) for row in self.rows(count))])
        return path

    def team(self, **options):
        return hmaw.Hierarchy("item -> colour", **options)

    def __call__(self, chat):
        if "new_instructions" in chat.system:
            self.proposals += 1
            agent = chat.last.removeprefix("Agent:\n").partition(",")[0]
            return f"{'Look closely' if agent == self.lever else 'Carry on'}, version {self.proposals}."
        told = "Look closely" in chat.system or "Look closely" in chat.last
        if not chat.system.startswith("You are the Worker"):
            return "Look closely." if told else "Do your best."
        item = chat.last.splitlines()[-1]
        labelled = len(chat.messages) > 2 and "Checklist" not in chat.messages[1]["content"]
        knows = told or (self.lever == "demos" and labelled) or int(item.split()[-1]) % 3 == 0
        return self.colour(item) if knows else self.colours[int(item.split()[-1]) % 4 - 1]


@pytest.fixture
def world():
    return World


def first_choice(chat):
    def value(kind):
        choice = re.search(r"one of: (\w+)", kind)
        fixed = [("array", []), ("true or false", True), ("number", 1)]
        return choice[1] if choice else next((value for word, value in fixed if word in kind), "Some text.")

    keys = re.findall(r"^- (\w+)(.*)", chat.system.partition("has these keys:")[2], re.MULTILINE)
    return {key: value(kind) for key, kind in keys} or value(chat.system.rpartition("\n")[2].replace("number", ""))


@pytest.fixture
def answer_anything():
    """A script that gives any request a reply of the right form."""
    return first_choice


@pytest.fixture
def shared():
    """The path of some real benchmark rows, which are not part of the project."""

    def find(name):
        path = Path(__file__).parents[2] / "shared" / "data" / name
        if not path.exists():
            pytest.skip(f"The real rows are not at ../shared/data/{name}")
        return path

    return find
