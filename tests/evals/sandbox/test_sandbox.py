import doctest
import socket
import uuid
from pathlib import Path

import psutil
import pytest

import hmaw
from hmaw.evals.sandbox import Sandbox, run_python
from hmaw.testing import UseTool

needs_sandbox = pytest.mark.usefixtures("sandboxed")
FORKS = """
import os, time
for started in range({count}):
    try:
        if not os.fork():
            held = b"x" * ({megabytes} << 20)
            time.sleep(30)
            os._exit(0)
    except OSError:
        raise SystemExit(f"refused after {{started}}")
time.sleep(30)
"""


@needs_sandbox
def test_a_program_reads_its_input_and_is_the_main_module():
    code = "import sys\nif __name__ == '__main__': print(input(), open('/dev/stdin').read().split(), sys.argv[1:])"
    run = Sandbox().run(code, "é\nb\n")
    assert (run.stdout, run.stderr, run.failure) == ("é ['é', 'b'] []\n", "", None)


@needs_sandbox
def test_a_crash_shows_only_the_programs_own_frames():
    run = Sandbox().run("x = 1\nx / 0", prelude="import os")
    assert run.failure == "exited with status 1"
    assert run.stderr.splitlines()[1:] == [
        '  File "<program>", line 2, in <module>',
        "ZeroDivisionError: division by zero",
    ]


@needs_sandbox
def test_there_is_no_network(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()}, 30)"
        assert "ConnectionRefusedError" in Sandbox().run(code).stderr
        monkeypatch.setenv("HMAW_UNSAFE_NO_SANDBOX", "1")
        with pytest.warns(UserWarning, match="no sandbox"):
            assert Sandbox().run(code).failure is None


@needs_sandbox
def test_there_is_no_environment(monkeypatch):
    monkeypatch.setenv("INVENTED_API_KEY", "invented-value")
    run = Sandbox().run("import os; print(os.environ)")
    assert "HOME" in run.stdout
    assert "invented-value" not in run.stdout


@needs_sandbox
def test_the_users_files_are_out_of_reach(tmp_path):
    (private := tmp_path / "private.txt").write_text("mine")
    private.chmod(0o666)
    read, write = f"print(open({str(private)!r}).read())", f"open({str(private)!r}, 'w').write('theirs')"
    assert "FileNotFoundError" in Sandbox().run(read).stderr
    assert Sandbox(readable=[private]).run(read).stdout == "mine\n"
    assert "Read-only" in Sandbox(readable=[private]).run(write).stderr
    assert private.read_text() == "mine"


@needs_sandbox
def test_nothing_that_a_program_writes_is_kept(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "a.txt").write_text("old")
    code = "import os; print(open('a.txt').read(), os.path.exists('/tmp/b')); open('a.txt', 'w'); open('/tmp/b', 'w')"
    assert [Sandbox().run(code, folder=folder).stdout for _ in range(2)] == ["old False\n"] * 2


@needs_sandbox
@pytest.mark.parametrize(
    ("limits", "code", "failure"),
    [
        ({"seconds": 0.2}, "sum(range(10**10))", "0.2 s"),
        ({"seconds": 0.1}, "import time; time.sleep(60)", "0.1 s"),
        ({"output_mb": 0.1}, "print('x' * 200_000)", "0.1 MB of output"),
        ({"output_mb": 0.1}, "import sys; print('x' * 200_000, file=sys.stderr)", "0.1 MB of output"),
        ({"memory_mb": 128}, FORKS.format(count=3, megabytes=60), "128 MB of memory"),
    ],
    ids=["busy", "asleep", "stdout", "stderr", "memory of all processes"],
)
def test_a_program_is_stopped_at_a_limit(limits, code, failure):
    run = Sandbox(**limits).run(code)
    assert run.failure == f"passed the limit of {failure}"
    assert len(run.stdout + run.stderr) < 110_000


@needs_sandbox
@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("bytearray(200 << 20)", "MemoryError"),
        ("for name in range(100): open(str(name), 'wb').write(bytes(1 << 20))", "No space left"),
        (FORKS.format(count=10, megabytes=0), "refused after 3"),
    ],
    ids=["memory", "scratch", "processes"],
)
def test_the_kernel_refuses_what_would_pass_a_limit(code, error):
    assert error in Sandbox(memory_mb=64, processes=4).run(code).stderr


@needs_sandbox
def test_no_process_outlives_its_run():
    mark = uuid.uuid4().hex
    child = f"[sys.executable, '-c', 'import time; time.sleep(60)', '{mark}']"
    assert not Sandbox().run(f"import subprocess, sys; subprocess.Popen({child}, start_new_session=True)").failure
    left = [process for process in psutil.process_iter(["cmdline"]) if mark in (process.info["cmdline"] or ())]
    assert psutil.wait_procs(left, timeout=30)[1] == []


@needs_sandbox
def test_a_call_returns_data_and_not_what_is_printed():
    code = "class Box:\n    def pair(self, a, b):\n        print('[0]')\n        return a, {1: b}"
    run = Sandbox().call(code, "Box.pair", [10**5000], {"b": None})
    assert (run.value == [10**5000, {"1": None}], run.stderr, run.failure) == (True, "[0]\n", None)


@needs_sandbox
@pytest.mark.parametrize("ending", ["raise SystemExit(0)", "os._exit(0)"])
def test_a_call_that_exits_early_has_no_value(ending):
    run = Sandbox().call(f"import os\ndef f():\n    print('[true]', flush=True)\n    {ending}", "f")
    assert (run.value, run.failure) == (None, "exited before the function returned")


@needs_sandbox
def test_an_agent_runs_python(configure):
    lm = configure([UseTool("run_python", code="print(6 * 7)"), "It is 42."])
    (turn,) = hmaw.Agent("question -> answer", tools=[run_python])("What is 6 times 7?").transcript
    assert turn.tool_calls[0].result == "42"
    assert lm.requests[-1].tool_results == ["42"]
    assert run_python("1 / 0").endswith("ZeroDivisionError: division by zero\nThe program exited with status 1.")
    assert len(run_python("print('x' * 50_000)")) == 4000


@pytest.mark.parametrize("switch", [None, "0", ""])
def test_without_bubblewrap_nothing_runs(monkeypatch, tmp_path, switch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("HMAW_UNSAFE_NO_SANDBOX", raising=False)
    if switch is not None:
        monkeypatch.setenv("HMAW_UNSAFE_NO_SANDBOX", switch)
    with pytest.raises(hmaw.InputError, match=r"apt-get install bubblewrap.*--unsafe-no-sandbox"):
        run_python(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert not (tmp_path / "ran").exists()


@needs_sandbox
def test_a_sandbox_that_cannot_start_is_not_a_failed_program(monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(hmaw.InputError, match="cannot start: bwrap: No permissions"):
        Sandbox().run("print(1)")


def test_the_unsafe_switch_needs_no_bubblewrap_and_keeps_the_limits(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HMAW_UNSAFE_NO_SANDBOX", "1")
    with pytest.warns(UserWarning, match="no sandbox"):
        runs = Sandbox().call("f = abs", "f", [-2]), Sandbox(seconds=0.2).run("sum(range(10**10))")
    assert (runs[0].value, runs[1].failure) == (2, "passed the limit of 0.2 s")


@pytest.mark.parametrize(
    "limits", [{"seconds": 0}, {"seconds": "1"}, {"memory_mb": 1}, {"processes": 0}, {"readable": ["absent"]}]
)
def test_bad_limits_are_refused(limits):
    with pytest.raises(hmaw.InputError, match=next(iter(limits))):
        Sandbox(**limits)


@needs_sandbox
def test_the_manuals_sessions_are_true():
    page = (Path(__file__).parents[3] / "docs" / "sandbox.md").read_text(encoding="utf-8").replace("```", "\n")
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(page, {}, "sandbox.md", None, 0))
    assert results.attempted > results.failed == 0
