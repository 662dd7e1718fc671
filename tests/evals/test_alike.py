"""Which rows are alike, and what is guessed of columns."""

import csv
import random

import dspy
import pytest

import hmaw
from hmaw.evals import evaluate, load
from hmaw.evals.benchmarks.from_data import benchmark_of
from hmaw.evals.metrics import exact_match
from hmaw.evals.rows.alike import alike_sets
from hmaw.evals.rows.examples import label_names
from hmaw.evals.rows.identity import are_learned, group_of
from hmaw.evals.rows.odd_rows import left_out_beside

pytestmark = pytest.mark.filterwarnings("ignore:The team reads", "ignore:Took")

QUEUES = ("billing", "card_loss", "access")


def test_real_messages_are_found_with_their_copies_and_paraphrases(shared):
    rng = random.Random(0)
    with shared("banking77/test.csv").open(encoding="utf-8") as file:
        messages = rng.sample([row["text"] for row in csv.DictReader(file)], 100)
    forms = (
        lambda text: f"Fwd: {text} #{rng.randrange(10**6)}",
        lambda text: f"Hi, {text.replace('my', 'our')} Thanks",
    )
    texts = [*messages, *(form(text) for form in forms for text in messages)]
    sets = alike_sets(texts, [rng.choice(QUEUES) for _ in messages] * 3)
    assert all(any({place, place + 100, place + 200} <= set(each) for each in sets) for place in range(100))
    assert len(sets) > 90


def test_rows_of_a_template_are_not_copies():
    numbers = range(100, 220)
    assert not alike_sets([f"What is 17 x {number}?" for number in numbers], [str(17 * number) for number in numbers])
    labels = [QUEUES[number % 3] for number in numbers]
    assert not alike_sets([f"My {label} problem, {n}" for label, n in zip(labels, numbers, strict=True)], labels)


def test_short_questions_about_different_things_are_not_copies():
    things = ["bandwidth", "vertigo", "acupuncture", "metabolism"]
    others = [f"Order {number} has not come" for number in range(200)]
    texts = [*(f"What is {thing}?" for thing in things), *(f"What is wrong with part {n}?" for n in range(40)), *others]
    sets = alike_sets(texts, ["definition"] * len(things) + [str(number) for number in range(240)])
    assert not sets


def test_a_copy_of_a_demonstration_counts_as_learned():
    team = hmaw.Single("text -> queue")
    next(iter(team.agents.values())).demos = [dspy.Example(text="The left brake squeals", queue="repair")]
    texts = ["Fwd: the left brake squeals", "The bell is gone", "A flat tyre", "My seat wobbles"]
    rows = [dspy.Example(text=text, queue="repair").with_inputs("text") for text in texts]
    assert are_learned(rows, team) == [True, False, False, False]


def table(count=30, **columns):
    return [{name: cell(number) for name, cell in columns.items()} for number in range(count)]


def text(number):
    return f"Please help with number {number}"


def queue(number):
    return QUEUES[number % 3]


@pytest.mark.parametrize(
    ("key", "size", "group", "groups"),
    [
        ("conversation_id", 6, None, 5),
        ("conversation_id", 6, "none", 0),
        ("order_id", 2, None, 15),
        ("store_id", 15, None, 0),
        ("threadId", 1, None, 0),
    ],
)
def test_a_key_groups_rows_unless_the_user_says_otherwise(key, size, group, groups):
    rows = load(table(message=text, queue=queue, **{key: lambda number: number // size}), group=group)
    assert len(set(map(group_of, rows)) - {None}) == groups


@pytest.mark.parametrize("names", [("answer", "ground_truth"), ("output", "expected_output"), ("label", "gold_label")])
def test_two_likely_labels_are_a_question(names):
    with pytest.raises(hmaw.InputError, match="--label"):
        load(table(question=text, **dict.fromkeys(names, queue)))


@pytest.mark.parametrize("name", ["language", "user_locale", "created_at", "model", "predicted_label", "split"])
def test_metadata_is_never_the_label(name):
    assert label_names(load(table(prompt=text, **{name: queue}))[0]) == []
    assert label_names(load(table(prompt=text, queue=queue, **{name: queue}))[0]) == ["queue"]


@pytest.mark.parametrize("code", [lambda n: f"{queue(n).upper()}-{n}", lambda n: f"{queue(n)[:2]}{n:04}"])
def test_a_code_that_tells_the_label_is_left_out_or_refused(code):
    with pytest.warns(UserWarning, match="does not read it"):
        assert list(load(table(ticket=code, message=text, label=queue))[0].inputs()) == ["message"]
    with pytest.raises(hmaw.InputError, match="would see the answer"):
        load(table(ticket=code, label=queue))
    assert load(table(ticket=lambda number: f"T-{number}", label=queue))


@pytest.mark.filterwarnings("ignore:Left out 12")
@pytest.mark.parametrize("null", [None, "NULL"])
def test_null_is_no_answer_unless_the_output_is_optional(null, configure):
    configure(lambda chat: queue(int(chat.last.split()[-1])))
    records = table(question=text, answer=lambda number: null if number < 12 else queue(number))
    benchmark = benchmark_of(records)
    report = evaluate(hmaw.Single(benchmark.signature), benchmark.rows)
    assert report.n == 18
    assert report.score == 1
    assert load(records, signature="question -> answer: str | None")[0].answer is None


def test_a_sample_has_its_share_of_the_rows_that_were_left_out():
    with pytest.warns(UserWarning, match="Left out 12"):
        rows = load(table(question=text, answer=lambda number: "" if number < 12 else queue(number)))
    assert left_out_beside(rows) == 12
    assert left_out_beside(rows[:9]) == 6


@pytest.mark.parametrize(
    ("answer", "label", "score"), [("102", "10²", 0), ("10^2", "10²", 1), ("m2", "m²", 1), ("1012", "101₂", 0)]
)
def test_a_power_is_not_a_digit(answer, label, score):
    assert exact_match(dspy.Example(answer=label), dspy.Prediction(answer=answer)).score == score


@pytest.mark.parametrize(
    ("text", "sets"),
    [("Ticket {n}: sadly my part{k}x is broken", 0), ("Ticket {n}: the a{k}x and the b{k}x of my c{k}x broke", 30)],
    ids=["one template and a keyword", "whole messages"],
)
def test_inputs_that_all_recur_often_are_copies_only_if_they_share_a_message(text, sets):
    texts = [text.format(n=1000 + n, k=n % 30) for n in range(300)]
    assert len(alike_sets(texts, [str(n % 30 % 6) for n in range(300)])) == sets
