"""Distil `local/3b` into one `local` agent on real rows whose labels are hidden, and score both on the true labels.

    python -m tests.benchmarks.quality.distillation DATA [--teacher-server URL] [--student-server URL]

DATA holds hwu64/, with train.csv and test.csv. A run that was stopped goes on from its checkpoint and the cache.
"""

import argparse
import os
from pathlib import Path

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", MLFLOW_DISABLE_TELEMETRY="true")

import dspy

from hmaw.evals import compare, evaluate
from hmaw.optimizers import MASMIPRO
from tests.benchmarks.quality.real import server
from tests.benchmarks.quality.real.tasks import load_task

CALLS = 300


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--teacher-server", help=server.HELP)
    parser.add_argument("--student-server", help=server.HELP)
    given = parser.parse_args()
    task, teacher = load_task("hwu64", given.data), server.local_lm("local/3b", given.teacher_server)
    dspy.configure(lm=server.local_lm("local", given.student_server))
    hidden = [row.without("label").with_inputs("text") for row in task.train]
    options = {"concurrency": 1, "progress": True}
    student = MASMIPRO(max_calls=CALLS, **options).compile(task.seed, trainset=hidden, teacher=teacher)
    print(student.report, flush=True)
    tested = compare(student, task.seed, task.test, concurrency=2, progress=True)
    print("On the true labels, the student against its seed:", tested, flush=True)
    with dspy.context(lm=teacher):
        print("The teacher:", evaluate(task.seed, task.test, **options))


if __name__ == "__main__":
    main()
