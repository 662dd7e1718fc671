"""On a real local Ray, with two workers."""

import os
import signal
import threading
import time

import psutil
import pytest

import hmaw
from hmaw.evals import Study
from hmaw.optimizers import MASGEPA
from hmaw.testing import LoopbackServer

ray = pytest.importorskip("ray")


def workers():
    children = psutil.Process().children(recursive=True)
    return [each for each in children if each.is_running() and " ".join(each.cmdline()).startswith("ray::_measure")]


def test_cells_run_on_ray_within_the_limits_and_outlive_a_killed_worker(task, monkeypatch, tmp_path):
    # Without this file Ray asks the clouds' metadata services where it is, even with its statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(tmp_path))
    killed, lock = [], threading.Lock()

    def script(chat):
        with lock:
            if ray.is_initialized() and not killed and len(busy := workers()) == 2:
                killed.append(busy[0].pid)
                os.kill(busy[0].pid, signal.SIGKILL)
        time.sleep(0.3 if ray.is_initialized() and not killed else 0.01)  # Until both workers have started.
        return task.script(chat)

    def study(server, **options):
        grid = {"teams": ["single", "sequential"], "sizes": [2], "optimizers": [None, MASGEPA()], "test_rows": 12}
        return Study(
            benchmarks=task.benchmarks, models=[hmaw.lm("m", api_base=server.url, cache=False)], **grid | options
        )

    def results(report):
        return [cell.to_dict() | {"seconds": None} for cell in report.cells]

    with LoopbackServer(script) as server:
        expected = study(server).run()
    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=10**8)
    try:
        with LoopbackServer(script) as server:
            report = study(server).run(ray="auto", concurrency=3)
        assert (results(report), len(killed), report.failures) == (results(expected), 1, [])
        assert len(server.requests) <= report.usage.calls <= len(server.requests) + 3

        with LoopbackServer(script, latency=0.05) as server:
            short = study(server, optimizers=[], seeds=[1, 2, 3]).run(ray="auto", concurrency=3, max_calls=60)
        assert (len(server.requests), short.usage.calls, server.peak_concurrency) == (60, 60, 3)
        assert 0 < len(short.failures) < len(short.cells)
    finally:
        ray.shutdown()
