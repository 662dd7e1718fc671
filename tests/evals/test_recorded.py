import csv
import json
from pathlib import Path

import pytest

import hmaw
from hmaw.evals import Benchmark, compare, evaluate, load, score

TEXTS = ["=1+1", "+cmd", "-2+3", " @SUM(A1)", "\tx", "-5", "007", 'Café, "a"\nb\u2028c']


@pytest.fixture
def echo(configure):
    configure(lambda chat: chat.last)
    rows = load([{"question": text, "answer": text if place % 2 else "no"} for place, text in enumerate(TEXTS)])
    return Benchmark(rows, "question -> answer")


def test_saved_rows_can_be_scored_again(echo):
    report = evaluate(hmaw.Single(echo.signature), echo.sample(5))
    report.save("rows.jsonl")
    with open("rows.jsonl", encoding="utf-8") as file:
        records = [json.loads(line) for line in file]
    assert [record["inputs"]["question"] for record in records] == [TEXTS[int(record["id"])] for record in records]
    assert {(record["calls"], record["transcript"][0]["agent"]) for record in records} == {(1, "solver")}
    assert [row.score for row in score(echo, "rows.jsonl").rows] == [row.score for row in report.rows]


def test_no_csv_cell_is_a_formula(echo):
    compare(hmaw.Single(echo.signature), hmaw.Single(echo.signature), echo.rows).save("rows.csv")
    with open("rows.csv", encoding="utf-8-sig", newline="") as file:
        records = list(csv.DictReader(file))
    assert [record["inputs"] for record in records] == 2 * [*(f"'{text}" for text in TEXTS[:5]), *TEXTS[5:]]
    assert [(record["side"], record["prediction"], record["label"]) for record in records[1::8]] == [
        ("team", "'+cmd", "'+cmd"),
        ("against", "'+cmd", "'+cmd"),
    ]


def test_a_missing_prediction_is_wrong(echo):
    report = score(echo, [None, *TEXTS[1:]])
    assert (report.score, report.n, report.unreadable) == (0.5, 8, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"prediction": "a"}', "1 predictions for 8 rows"),
        ('{"output": "a"}', "Row 1 .* no 'prediction'"),
        ('{"id": "1", "prediction": "a"}\n' * 2, "several predictions for one id"),
    ],
)
def test_predictions_that_do_not_fit_are_refused(echo, content, message):
    Path("outputs.jsonl").write_text(content)
    with pytest.raises(hmaw.InputError, match=message):
        score(echo, "outputs.jsonl")
