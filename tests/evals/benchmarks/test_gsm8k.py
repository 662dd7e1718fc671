import dspy

from hmaw.evals import load_benchmark
from hmaw.evals.tables import read_records


def test_agrees_with_every_official_verdict(shared):
    path = shared("gsm8k/example_model_solutions.jsonl")
    gsm8k = load_benchmark("gsm8k", path)
    verdicts = [
        (gsm8k.metric(row, dspy.Prediction(answer=output["solution"])).score, output["is_correct"])
        for row, record in zip(gsm8k.rows, read_records(path), strict=True)
        for output in record.values()
        if isinstance(output, dict)
    ]
    assert len(verdicts) == 2640
    assert [pair for pair in verdicts if pair[0] != pair[1]] == []
