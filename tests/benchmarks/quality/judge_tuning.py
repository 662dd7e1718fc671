"""The embedded judge's agreement with LLMBar's annotators on held-out pairs, before and after `tune_judge`.

    python -m tests.benchmarks.quality.judge_tuning FILE

FILE is Dataset/LLMBar/Natural/dataset.json of princeton-nlp/LLMBar. A run that was stopped goes on from its checkpoint.
"""

import json
import os
import sys
from pathlib import Path

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", MLFLOW_DISABLE_TELEMETRY="true")

import dspy

import hmaw
from hmaw.judge import Judge
from hmaw.optimizers import tune_judge

CALLS = 380  # 164 of them are kept to measure with, and the cache answers most of those.


def main(path):
    rows = []
    for pair in json.loads(Path(path).read_text(encoding="utf-8")):
        inputs = {"request": pair["input"], "answer": pair["output_1"], "baseline": pair["output_2"]}
        rows.append(dspy.Example(inputs | {"rating": float(pair["label"] == 1)}).with_inputs(*inputs))
    dspy.configure(lm=hmaw.lm("local"))
    result = tune_judge(Judge(logprobs=True), rows, max_calls=CALLS, concurrency=1, progress=True)
    print(result.report, result.report.lineage, result, sep="\n\n")


if __name__ == "__main__":
    main(sys.argv[1])
