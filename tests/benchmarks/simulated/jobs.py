"""Run a benchmark's jobs on every core, and keep each result in a file, so that none is run twice."""

import gc
import json
import logging
import os
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", OPENBLAS_NUM_THREADS="1")


def results_of(function, jobs, path, workers=None):
    """`function(**job)` for each job, with that job's keys."""
    path = Path(path)
    records = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    done = {json.dumps(record["job"], sort_keys=True): record["result"] for record in records}
    waiting = [job for job in jobs if json.dumps(job, sort_keys=True) not in done]
    gc.freeze()  # Else every collection in a worker walks all of DSPy.
    with tempfile.TemporaryDirectory() as home, ProcessPoolExecutor(workers) as pool, path.open("a") as file:
        futures = {pool.submit(_quietly, function, job, home): job for job in waiting}
        for number, future in enumerate(as_completed(futures), 1):
            done[json.dumps(futures[future], sort_keys=True)] = future.result()
            print(json.dumps({"job": futures[future], "result": future.result()}), file=file, flush=True)
            if number % 100 == 0:
                print(f"{number} of {len(waiting)} runs", file=sys.stderr)
    return [job | done[json.dumps(job, sort_keys=True)] for job in jobs]


def _quietly(function, job, home):
    import tqdm

    os.environ["HMAW_HOME"] = tempfile.mkdtemp(dir=home)  # Else a failed confirmation would make the next job stricter.
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    tqdm.tqdm.refresh = lambda *_, **__: None
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        return function(**job)
