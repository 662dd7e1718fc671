"""The benchmarks that run no programs, on real rows."""

import csv
import json
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw.answers import mathematics as equivalence
from hmaw.evals import evaluate, load_benchmark, score
from hmaw.evals.benchmarks.support.corpus import Corpus
from hmaw.evals.data.readers import read_records
from hmaw.testing import UseTool


def scores(benchmark, row, *replies):
    return [benchmark.metric(row, dspy.Prediction(answer=reply)).score for reply in replies]


def from_records(name, *records, **options):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    return load_benchmark(name, "rows.jsonl", **options)


@pytest.fixture
def data(shared):
    """GPQA's authors ask that its questions not be republished, so its rows are invented."""
    with open("gpqa.csv", "w", newline="") as file:
        header = ["Question", "Correct Answer", *(f"Incorrect Answer {number}" for number in (1, 2, 3))]
        csv.writer(file).writerows([header, *([f" {n} squared? ", n * n, -1, -2, -3] for n in range(40))])
    return lambda name: "gpqa.csv" if name == "gpqa" else shared(name)


@pytest.mark.parametrize("name", ["banking77", "ciar", "gpqa", "gsm8k", "hotpotqa", "math", "medqa"])
def test_a_team_s_right_answers_pass_and_its_wrong_ones_fail(name, data, configure):
    benchmark = load_benchmark(name, data(name))
    rows, (output,) = benchmark.sample(4), benchmark.signature.output_fields
    wrong = {"banking77": ["change_pin", "age_limit"], "gpqa": "AB", "medqa": "AB"}.get(name, ["Answer: 98765"])

    def reply(chat):
        if "You are the Worker" not in chat.system:
            return "Take care."
        place, row = next((place, row) for place, row in enumerate(rows) if row.inputs().values()[0] in chat.last)
        return row[output] if place % 2 else next(answer for answer in wrong if answer != row[output])

    lm = configure(reply)
    report = evaluate(hmaw.Hierarchy(benchmark.signature, depth=2), rows)
    assert [row.score for row in report.rows] == [0, 1, 0, 1]
    assert rows[0][output] in report.rows[0].feedback
    if name in ("ciar", "gsm8k", "math"):
        assert not any(row[output] in chat.text for row in rows for chat in lm.requests)


@pytest.mark.parametrize(("name", "count"), [("atlas", 300), ("codenet", 100), ("education", 100), ("fed", 300)])
@pytest.mark.parametrize(("answer", "expected"), [("Splendid.", 1), ("Poor.", 0)])
def test_open_tasks_are_judged_against_the_bare_request(name, count, answer, expected, data, configure):
    benchmark = load_benchmark(name, data(name))

    def reply(chat):
        if "First answer:" in chat.last:
            return max(("first", "second"), key=lambda place: chat.last.split(f"{place.title()} answer:\n")[1][:3])
        return answer if chat.system else "Quite good."  # Between the two, in the judge's alphabetical order.

    lm = configure(reply)
    (row,) = rows = benchmark.sample(1)
    report = evaluate(hmaw.Hierarchy(benchmark.signature, depth=2), rows)
    assert (len(benchmark.rows), report.score, report.usage.calls) == (count, expected, 5)
    assert lm.requests[2].messages == [{"role": "user", "content": row.question}]
    assert "Human response:" not in row.question


def test_gsm8k_agrees_with_every_official_verdict(shared):
    path = shared("gsm8k/example_model_solutions.jsonl")
    gsm8k = load_benchmark("gsm8k", path)
    verdicts = [
        (*scores(gsm8k, row, output["solution"]), output["is_correct"])
        for row, record in zip(gsm8k.rows, read_records(path), strict=True)
        for output in record.values()
        if isinstance(output, dict)
    ]
    assert len(verdicts) == 2640
    assert [pair for pair in verdicts if pair[0] != pair[1]] == []


def test_hotpotqa_agrees_with_every_recorded_verdict(shared):
    path = shared("hotpotqa/reflexion_em_verdicts.jsonl")
    report = score(load_benchmark("hotpotqa", path), path)
    assert report.n == 290
    assert [row.score for row in report.rows] == [record["em"] for record in read_records(path)]


def test_hotpotqa_s_f1_gives_nothing_for_part_of_a_yes():
    hotpot = from_records("hotpotqa", *({"question": "?", "answer": gold} for gold in ("the New York Times", "yes")))
    report = score(hotpot, ["New York", "yes indeed"])
    assert [row.details["f1"] for row in report.rows] == [0.8, 0]
    assert (report.score, report.details) == (0, {"f1": 0.4})


def test_hotpotqa_s_team_searches_and_reads(shared, configure):
    hotpot = load_benchmark("hotpotqa", shared("hotpotqa"))
    steps = [UseTool("search", query="Scott Derrickson"), UseTool("page", title="ed wood"), "Yes."]
    configure(lambda chat: steps[len(chat.tool_results)] if chat.tools else "Look them up.")
    (row,) = evaluate(hmaw.Hierarchy(hotpot.signature, depth=2), hotpot.rows[:1]).rows
    found, read = row.transcript[-1].tool_calls
    assert (row.score, found.result.partition(":")[0]) == (1, "Scott Derrickson")
    assert "American filmmaker" in read.result
    with pytest.warns(UserWarning, match="50 of the 100 ids"):
        assert len(hotpot.select(shared("hotpotqa/hotpotqa_eval_ids.json"))) == 50


def test_hotpotqa_with_a_corpus_of_one_s_own(configure):
    Path("notes").mkdir()
    Path("notes/otters.md").write_text("Otters hold hands.")
    Path("pages.csv").write_text("Title,Text\nOtter,Otters hold hands.\nEel,Eels do not.\n")
    configure(lambda chat: chat.tool_results[0] if chat.tool_results else UseTool("search", query="hands"))
    for corpus, title in (("notes", "otters.md"), ("pages.csv", "Otter")):
        hotpot = from_records("hotpotqa", {"question": "Who?", "answer": "otters"}, corpus=corpus)
        (row,) = evaluate(hmaw.Single(hotpot.signature), hotpot.rows).rows
        assert row.prediction.answer == f"{title}: Otters hold hands."
    with pytest.raises(hmaw.InputError, match="no paragraphs"):
        evaluate(hmaw.Single(hotpot.signature), load_benchmark("hotpotqa", "rows.jsonl").rows)


def test_a_search_that_finds_nothing_says_so():
    corpus = Corpus({"Otter": "Otters hold hands.", "Eel": "Eels swim."})
    assert {corpus.search(query) for query in ("", "the", "zebra")} == {"No page has these words."}
    assert corpus.page("Otters of Wales").endswith("The nearest are: Otter.")


def test_math_accepts_equal_expressions_and_only_the_last_box():
    math = from_records("math", {"problem": "?", "solution": r"So \boxed{\frac{\sqrt{3}}{3}}.", "level": "Level 5"})
    right = r"\boxed{1} or rather \boxed{1/\sqrt3}", r"The answer is $\dfrac{1}{\sqrt{3}}$.", r"\sqrt{3}/3"
    wrong = r"\boxed{\frac{\sqrt{3}}{3}} or rather \boxed{1}", r"\boxed{\sqrt{3}}", "", r"\boxed{"
    assert scores(math, math.rows[0], *right, *wrong) == [1, 1, 1, 0, 0, 0, 0]


def test_math_outlives_an_expression_that_cannot_be_computed(monkeypatch):
    math = from_records("math", {"problem": "?", "answer": "2"})
    with monkeypatch.context() as patched:
        patched.setattr(equivalence, "SECONDS", 0.5)
        assert score(math, [r"\boxed{9^{9^{9^{9}}}}"]).score == 0
    assert score(math, [r"\boxed{1+1}"]).score == 1


def test_math_by_subject_and_level(shared):
    rows = load_benchmark("math", shared("math"), subject="precalculus", level="5").rows
    records = read_records(shared("math/test.jsonl"))
    assert len(rows) == sum((record["subject"], record["level"]) == ("Precalculus", 5) for record in records) > 0


def test_ciar_accepts_every_spelling_and_no_intuitive_answer(shared):
    ciar = load_benchmark("ciar", shared("ciar"))
    for row, record in zip(ciar.rows, read_records(shared("ciar/CIAR.json")), strict=True):
        assert all(scores(ciar, row, *(f"Hmm.\nAnswer: {spelling}" for spelling in record["answer"])))
        assert not any(scores(ciar, row, *(f"Answer: {spelling}" for spelling in record["incorrect answer"])))
    taxi = from_records("ciar", {"question": "?", "answer": ["41%"]})
    assert scores(taxi, taxi.rows[0], "Answer: 12/29", "It is 41.4%.", "41", "42%") == [1, 1, 0, 0]


def test_gpqa_shuffles_each_row_the_same_way_every_time(data):
    first, second = (load_benchmark("gpqa", data("gpqa")).rows for _ in range(2))
    assert [row.toDict() for row in first] == [row.toDict() for row in second]
    assert {row.answer for row in first} == set("ABCD")
    assert [row.options[row.answer] for row in first] == [str(n * n) for n in range(40)]
    assert first[0].id == "gpqa_b3df75a487"


def test_medqa_has_as_many_letters_as_its_file(shared):
    five, four = (load_benchmark("medqa", shared(path)) for path in ("medqa/test.jsonl", "medqa"))
    assert [len(each.signature.fields["answer"].annotation.__args__) for each in (five, four)] == [5, 4]


def test_banking77_s_published_splits_share_no_message(shared):
    with pytest.warns(UserWarning, match="repeat a test row"):
        train, test = load_benchmark("banking77", shared("banking77")).split()
    assert (len(test), len(train) > 9900) == (3080, True)
    assert not {row.text for row in train} & {row.text for row in test}
