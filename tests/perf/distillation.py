"""Distil `local/3b` into one `local` agent on real rows whose labels are hidden, and score both on the true labels.

    python tests/perf/distillation.py DATA

DATA holds hwu64/, with train.csv and test.csv. A run that was stopped goes on from its checkpoint and the cache.
"""

import os
import sys
from pathlib import Path

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", MLFLOW_DISABLE_TELEMETRY="true")

import dspy
from real.tasks import load_task

import hmaw
from hmaw.evals import compare, evaluate
from hmaw.optimizers import MASMIPRO

CALLS = 300


def main(folder):
    task, teacher = load_task("hwu64", Path(folder)), hmaw.lm("local/3b")
    dspy.configure(lm=hmaw.lm("local"))
    hidden = [row.without("label").with_inputs("text") for row in task.train]
    options = {"concurrency": 1, "progress": True}
    student = MASMIPRO(max_calls=CALLS, **options).compile(task.seed, trainset=hidden, teacher=teacher)
    print(student.report, flush=True)
    print("On the true labels, the student against its seed:", compare(student, task.seed, task.test, **options))
    with dspy.context(lm=teacher):
        print("The teacher:", evaluate(task.seed, task.test, **options))


if __name__ == "__main__":
    main(sys.argv[1])
