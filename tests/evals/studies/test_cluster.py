"""On a real local Ray, with two workers."""

import asyncio
import os
import signal
import threading
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import psutil
import pytest

import hmaw
from hmaw.evals import Study
from hmaw.evals.studies import cluster
from hmaw.models.limits.gate import Gate
from hmaw.optimizers import MASGEPA
from hmaw.testing import LoopbackServer, UseTool

ray = pytest.importorskip("ray")


def workers():
    children = psutil.Process().children(recursive=True)
    return [each for each in children if each.is_running() and " ".join(each.cmdline()).startswith("ray::_measure")]


def test_cells_run_on_ray_within_the_limits_and_outlive_a_killed_worker(task, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())  # Ray writes there.
    # The dashboard's process is the one that asks metadata addresses. With this stub, it cannot start.
    dashboards = []
    monkeypatch.setattr("ray._private.services.start_api_server", lambda *_, **__: dashboards.append(1) or (None, None))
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
    with cluster.connected("local", num_cpus=2, _node_ip_address="127.0.0.1", object_store_memory=10**8):
        assert dashboards == []
        with LoopbackServer(script) as server:
            report = study(server).run(ray="auto", concurrency=3)
        assert (results(report), len(killed), report.failures) == (results(expected), 1, [])
        assert len(server.requests) <= report.usage.calls <= len(server.requests) + 3

        with LoopbackServer(script, latency=0.05) as server:
            short = study(server, optimizers=[], seeds=[1, 2, 3]).run(ray="auto", concurrency=3, max_calls=60)
        assert (len(server.requests), short.usage.calls, server.peak_concurrency) == (60, 60, 3)
        assert 0 < len(short.failures) < len(short.cells)

        with LoopbackServer(script) as server:
            dear = [hmaw.lm("m", api_base=server.url, cache=False, price=(10, 1000))]
            grid = {"benchmarks": task.benchmarks, "teams": ["single"], "seeds": [1, 2, 3], "test_rows": 12}
            capped = Study(models=dear, **grid).run(ray="auto", concurrency=3, max_cost=0.02)
        assert (0.01 < capped.usage.cost <= 0.02, bool(capped.failures)) == (True, True)
        assert all(chat.body["max_tokens"] <= 20 for chat in server.requests)

        refunds = Path("refunds").resolve()

        def refund(item: str) -> str:
            time.sleep(0.1)
            with refunds.open("a") as file:
                return str(file.write("."))

        with LoopbackServer(lambda chat: "red" if chat.tool_results else UseTool("refund", item="it")) as server:
            grid = {"teams": ["single"], "sizes": [], "optimizers": [], "seeds": [0, 1, 2], "test_rows": 2}
            with pytest.warns(UserWarning, match="act for real"):
                paying = study(server, options={"tools": [refund]}, **grid).run(ray="auto")
        assert not paying.failures
        assert refunds.read_text() == ".."


@pytest.mark.parametrize("kind", ["OutOfMemoryError", "TaskUnschedulableError", "RuntimeEnvSetupError"])
def test_a_cell_that_ray_fails_is_given_ray_s_reason(kind, monkeypatch):
    """Ray is a stub that raises its own errors."""
    stub, task = mock.MagicMock(exceptions=ray.exceptions), object()
    stub.remote.return_value.options.return_value.remote.side_effect = [mock.Mock(), *[task] * cluster.ATTEMPTS]
    stub.wait.return_value = [task], []

    def get(reference):
        if reference is task:
            raise getattr(ray.exceptions, kind)("no node has room")

    stub.get = get
    monkeypatch.setattr(cluster, "connected", lambda address: nullcontext(stub))
    ((_, reason),) = cluster.run_on_ray(["cell"], Gate(concurrency=1), "auto", Path())
    assert kind in reason
    assert "no node has room" in reason


def test_ray_s_dashboard_would_ask_where_it_is_even_with_statistics_off(monkeypatch):
    """If this fails, Ray has stopped doing so, and `cluster.connected` may let that process start."""
    from ray._common.usage import usage_lib
    from ray.dashboard.modules.usage_stats.usage_stats_head import UsageStatsHead

    probes = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: probes.append(1) or "unknown")
    monkeypatch.setenv("HOME", os.getcwd())
    asyncio.run(UsageStatsHead.run(mock.AsyncMock(usage_stats_enabled=False)))
    assert probes == [1]
