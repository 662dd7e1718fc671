"""The layouts that people's files have, however they are saved. The rows are model-written and model-labelled."""

import csv
import json
import os
import random
import re
import warnings
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw.evals import evaluate, load
from hmaw.evals.benchmarks.from_data import benchmark_of
from hmaw.evals.rows.examples import label_names
from hmaw.teams import KINDS

pytestmark = pytest.mark.filterwarnings("ignore")

TOWNS = ("Ghent", "Zürich", "Malmö")
PNG = b"\x89PNG\r\n\x1a\n"


def town(n):
    return TOWNS[n % 3]


def ask(n):
    return f"Where is stop #{n}; near, or far?"


def said(*texts, roles=("user", "assistant"), keys=("role", "content")):
    return [dict(zip(keys, (roles[place % 2], text), strict=True)) for place, text in enumerate(texts)]


def picture(n):
    Path(f"{n}.png").write_bytes(PNG + bytes([n]))
    return f"{n}.png"


def alpaca(n):
    text = f"### Instruction:\nName it.\n\n### Input:\n{ask(n)}\n\n### Response:\n{town(n)}"
    return {"instruction": "Name it.", "input": ask(n), "output": town(n), "text": text}


# Each layout's row, the inputs that it gives, and a right team's outputs.
LAYOUTS = {
    "openai": (lambda n: {"messages": said(ask(n), town(n))}, ["messages"], lambda n: {"answer": town(n)}),
    "sharegpt": (
        lambda n: {
            "conversations": said("Hi.", "Yes?", ask(n), town(n), roles=("human", "gpt"), keys=("from", "value"))
        },
        ["conversations"],
        lambda n: {"answer": town(n)},
    ),
    "inspect": (lambda n: {"input": said(ask(n)), "target": town(n)}, ["input"], lambda n: {"target": town(n)}),
    "trl": (
        lambda n: {"prompt": said(ask(n)), "completion": said(town(n), roles=("assistant",))},
        ["prompt"],
        lambda n: {"completion": town(n)},
    ),
    "alpaca": (alpaca, ["instruction", "input"], lambda n: {"output": town(n)}),
    "nested": (
        lambda n: {"inputs": {"question": ask(n)}, "outputs": {"answer": town(n)}},
        ["question"],
        lambda n: {"answer": town(n)},
    ),
    "flattened": (lambda n: {"inputs.ask": ask(n), "outputs.town": town(n)}, ["ask"], lambda n: {"town": town(n)}),
    "fields": (lambda n: {"fields": {"input": ask(n)}, "answer": town(n)}, ["input"], lambda n: {"answer": town(n)}),
    "accepted": (
        lambda n: {"question": ask(n), "answer": ["Gand", town(n)]},
        ["question"],
        lambda n: {"answer": town(n)},
    ),
    "squad": (
        lambda n: {"question": ask(n), "answers": {"text": [town(n)], "answer_start": [0]}},
        ["question"],
        lambda n: {"answers": town(n)},
    ),
    "mmlu": (
        lambda n: {"question": ask(n), "choices": ["tin", "oak", "ice"], "answer": n % 3},
        ["question", "choices"],
        lambda n: {"answer": str(n % 3)},
    ),
    "lettered": (
        lambda n: {"question": ask(n), "A": "tin", "B": "oak", "C": "ice", "answer": "ABC"[n % 3]},
        ["question", "choices"],
        lambda n: {"answer": "ABC"[n % 3]},
    ),
    "exchanges": (
        lambda n: {"conversation": [{"human": ask(n), "assistant": town(n)}]},
        ["conversation"],
        lambda n: {"answer": town(n)},
    ),
    "wrapped": (lambda n: {"item": {"body": ask(n), "gold": town(n)}}, ["body"], lambda n: {"gold": town(n)}),
    "asserted": (
        lambda n: {"vars": {"body": ask(n)}, "assert": [{"type": "equals", "value": town(n)}]},
        ["body"],
        lambda n: {"assert_": town(n)},
    ),
    "arc": (
        lambda n: {"question": ask(n), "choices": {"text": ["x", "y"], "label": ["A", "B"]}, "answerKey": "AB"[n % 2]},
        ["question", "choices"],
        lambda n: {"answerkey": "AB"[n % 2]},
    ),
    "columns": (
        lambda n: {"text": ask(n), "town": town(n), "urgency": ["low", "high"][n % 2]},
        ["text"],
        lambda n: {"town": town(n), "urgency": ["low", "high"][n % 2]},
    ),
    "tags": (lambda n: {"text": ask(n), "labels": ["x", town(n)]}, ["text"], lambda n: {"labels_": [town(n), "x"]}),
    "promptfoo": (
        lambda n: {"body": ask(n), "__expected": f"contains: {town(n)}", "__description": "A test"},
        ["body"],
        lambda n: {"expected": town(n)},
    ),
    "pictures": (
        lambda n: {"photo": picture(n), "question": ask(n), "answer": town(n)},
        ["photo", "question"],
        lambda n: {"answer": town(n)},
    ),
    "nulls": (
        lambda n: {"text": ask(n), "label": town(n) if n % 2 else None},
        ["text"],
        lambda n: {"label": town(n) if n % 2 else None},
    ),
}


def save(rows, name="rows.jsonl", separator=",", encoding="utf-8", spell=json.dumps):
    with open(name, "w", encoding=encoding, newline="") as file:
        if name.endswith("jsonl"):
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        else:
            cells = [[cell if isinstance(cell, str) else spell(cell) for cell in row.values()] for row in rows]
            csv.writer(file, delimiter=separator).writerows([rows[0], *cells])
    return name


def rows_of(layout):
    return [LAYOUTS[layout][0](n) for n in range(12)]


def always_right(layout, answer_anything):
    """It finds the row by its number. Medprompt's solvers may see the options in another order."""

    def script(chat):
        right = LAYOUTS[layout][2](int(re.findall(r"stop #(\d+)", chat.text)[-1]))
        if shown := re.search(r"Choices:\n(.*)", chat.text):
            in_order = {"arc": {"A": "x", "B": "y"}, "lettered": {"A": "tin", "B": "oak", "C": "ice"}}
            options = in_order.get(layout, {"0": "tin", "1": "oak", "2": "ice"})
            keys = {text: key for key, text in json.loads(shown[1]).items()}
            right = {name: keys[options[key]] for name, key in right.items()}
        reply = answer_anything(chat)
        if isinstance(reply, dict):
            return reply | {name: value for name, value in right.items() if name in reply}
        (value, *others) = right.values()
        return right if others or not isinstance(value, str) else value

    return script


@pytest.mark.parametrize("place", range(len(KINDS)), ids=list(KINDS))
def test_an_always_right_model_scores_1(place, configure, answer_anything):
    """Each team meets two layouts, in rotation. With HMAW_TEST_ALL_PAIRS=1 it meets them all."""
    name, kind = list(KINDS.items())[place]
    layouts = list(LAYOUTS)
    if not os.environ.get("HMAW_TEST_ALL_PAIRS"):
        layouts = [layouts[(2 * place + step) % len(layouts)] for step in (0, 1)]
    for layout in layouts:
        benchmark = benchmark_of(save(rows_of(layout)))
        configure(always_right(layout, answer_anything))
        options = {"costly": hmaw.Agent(benchmark.signature, name="costly")} if name == "cascade" else {}
        (row,) = evaluate(kind(benchmark.signature, **options), random.Random(place).sample(benchmark.rows, 1)).rows
        assert row.score == 1, (layout, row.error or row.feedback)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_read_alike_however_it_is_saved(layout, configure, answer_anything):
    rows, lm = rows_of(layout), configure(always_right(layout, answer_anything))
    shouted = [{name.upper(): cell for name, cell in row.items()} for row in rows]
    files = [save(rows), save(shouted, "upper.jsonl", encoding="utf-16")]
    if layout != "nulls":  # A table has no null.
        files += [save(shouted, "a.csv", ";", "cp1252"), save(rows, "b.txt", "\t", "utf-16", spell=repr)]
    sent = []
    for file in files:
        benchmark = benchmark_of(file)
        assert list(benchmark.signature.input_fields) == LAYOUTS[layout][1], file
        assert list(benchmark.signature.output_fields) == list(LAYOUTS[layout][2](0)), file
        assert evaluate(hmaw.Single(benchmark.signature), benchmark.rows[1:2]).score == 1, file
        sent.append(lm.requests[-1].messages)
    assert sent == sent[:1] * len(files)
    assert town(1) not in json.dumps(sent[0][-1], ensure_ascii=False)


def test_a_conversation_is_sent_as_its_turns_without_its_last_reply(configure):
    lm = configure("repairs")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    turns = [{"role": "system", "content": "Route it."}, *said("Hi.", "Yes?", "My chain broke.", "repairs")]
    pictured = said([{"type": "text", "text": "This."}, image], "<think>Hm.</think>repairs")
    rows = load([{"messages": turns}, {"messages": pictured}])
    team = hmaw.Single("question -> answer", instructions="Be brief.")
    assert evaluate(team, rows, concurrency=1).score == 1
    assert lm.requests[0].messages == [{"role": "system", "content": "Be brief.\n\nRoute it."}, *turns[1:-1]]
    assert [part["type"] for part in lm.requests[1].messages[-1]["content"]] == ["text", "image_url"]

    team.agents["solver"].demos = [dspy.Example(question=rows[0].messages, answer="repairs")]
    hmaw.save(team, "team.json")
    hmaw.load("team.json")(question=rows[0].messages)
    assert lm.requests[-1].messages[1:] == turns[1:] + turns[1:-1]


def test_a_label_beside_a_whole_conversation_is_a_verdict_on_it():
    rows = [{"messages": said(ask(n), town(n)), "label": ["good", "bad"][n % 2]} for n in range(4)]
    with pytest.warns(UserWarning, match="a verdict on each whole conversation"):
        assert (town(0) in (row := load(rows)[0]).messages, label_names(row)) == (True, ["label"])
    assert load(rows, label="messages")[0].inputs().toDict() == {"messages": ask(0)}


def test_a_training_text_is_left_out_or_refused_by_name():
    with pytest.warns(UserWarning, match="The text of .* holds the output in nearly every row, so the team does not"):
        load([*rows_of("alpaca")[:5], alpaca(5) | {"text": "odd"}])
    with pytest.raises(hmaw.InputError, match=r"The text of .* would see the answer"):
        load(rows_of("alpaca"), inputs="text")


def test_a_passage_that_holds_the_answer_is_read_and_a_list_of_labels_is_no_leak(configure):
    configure("Ghent")
    rows = load(
        [{"text": f"Stop {n} is in {town(n)}, it seems.", "question": "Where?", "answer": town(n)} for n in range(6)]
    )
    with pytest.warns(UserWarning, match="The input text holds the answer"):
        evaluate(hmaw.Single("text, question -> answer"), rows)
    with warnings.catch_warnings(action="error"):
        rows = load([{"prompt": f"Is {n} in {' or '.join(TOWNS)}?", "answer": town(n)} for n in range(6)])
        evaluate(hmaw.Single("prompt -> answer"), rows)


@pytest.mark.parametrize(
    ("options", "labels", "shown"),
    [
        (["x", "y"], [0, 1], {0: "x", 1: "y"}),
        (["x", "y"], ["1", "2"], {1: "x", 2: "y"}),
        (["x", "y"], ["a", "B"], {"A": "x", "B": "y"}),
        (["x", "y"], ["x", "y"], ["x", "y"]),
        (["1", "5"], ["1", "5"], ["1", "5"]),
    ],
)
def test_options_are_shown_under_the_keys_that_the_labels_use(options, labels, shown):
    assert load([{"question": "?", "options": options, "answer": label} for label in labels])[0].options == shown


def test_a_numbering_that_no_label_shows_is_named():
    with pytest.warns(UserWarning, match="from 0 or from 1"):
        load([{"question": "?", "choices": ["x", "y", "z"], "answer": label} for label in (1, 2)])


def test_dotted_paths():
    rows = [{"Ask": {"Turns": [{"text": ask(n)}]}, "meta": json.dumps({"gold": {"text": town(n)}})} for n in range(3)]
    (row, *_) = load(rows, inputs="ask.turns.0.text", label="meta.gold.text")
    assert (row.inputs().toDict(), row[label_names(row)[0]]) == ({"text": ask(0)}, town(0))
    assert list(load(rows_of("nested"), inputs="inputs.question")[0].inputs()) == ["question"]
    with pytest.raises(hmaw.InputError, match=r"no column 'ask\.turns\.1'"):
        load(rows, inputs="ask.turns.1")


@pytest.mark.parametrize("assertion", ["llm-rubric: Is kind", "is-json", "not-contains: x", "similar(0.8): x", "x"])
def test_promptfoo_s_other_assertions_are_refused_by_name(assertion):
    with pytest.raises(hmaw.InputError, match=r"Row 2 .* promptfoo's assertion .* in __expected"):
        load([{"text": "a", "__expected": "contains: x"}, {"text": "b", "__expected": assertion}])


def test_a_guessed_label_is_named_even_if_it_looks_like_classes():
    with pytest.warns(UserWarning, match="Took tone for the right answer"):
        load([{"question": ask(n), "tone": ["calm", "cross"][n % 2]} for n in range(8)])


def test_long_labels_under_exact_match_are_named(configure):
    configure("So.")
    rows = load([{"messages": said(ask(n), f"Stop {n}: " + "far and " * 20)} for n in range(2)])
    with pytest.warns(UserWarning, match="few answers will match exactly"):
        evaluate(hmaw.Single("question -> answer"), rows)


def test_classes_are_in_any_order_for_a_saved_team_too_but_a_sequence_is_not():
    reply = dspy.Prediction(labels_=["b", "a"])
    for labels, score in ((["a", "b"], 1), (["a", "b", "a"], 0)):
        benchmark = benchmark_of([{"text": "?", "labels": labels}], signature="text -> labels_: list[str]")
        assert benchmark.metric(benchmark.rows[0], reply).score == score


def test_null_labels_catch_invented_values(configure):
    configure({"town": "Ghent"})
    Path("rows.csv").write_text("text,town\na,Ghent\nb,\nc,#N/A\nd,Ghent\n")
    signature = "text -> town: Optional[str]"
    listed = load([{"text": "a", "town": "Ghent"}, {"text": "b", "town": None}, {"text": "d", "town": "Ghent"}])
    for rows in (load("rows.csv", signature=signature), listed):
        assert [row.score for row in evaluate(hmaw.Single(signature), rows).rows] == [1, 0, 1]
    with pytest.warns(UserWarning, match="Row 2: Its town is null"):
        assert evaluate(hmaw.Single("text -> town"), listed).n == 2


def test_paths_and_histories_take_their_inputs_types(configure):
    lm = configure("<answer>a</answer>")
    Path("data").mkdir()
    Path("data/a.png").write_bytes(PNG)
    Path("data/a.pdf").write_bytes(b"%PDF-1.4")
    Path("data/key").write_text("secret")
    row = {"photo": "a.png", "scan": "a.pdf", "history": said("Hi.", "Yes?"), "question": "?", "answer": "a"}
    signature = "question, photo: dspy.Image, scan: dspy.File, history: dspy.History -> answer"
    file = save([row, row | {"photo": "gone.png"}, row | {"scan": "key"}, row, row], "data/rows.csv")
    with pytest.warns(UserWarning, match="Left out 2 row.* Row 2: The photo 'gone.png' is no dspy.Image.* Row 3"):
        assert evaluate(hmaw.Single(signature), load(file, signature=signature)).score == 1
    messages = lm.requests[0].messages
    assert {"image_url", "file"} <= {part["type"] for part in messages[-1]["content"]}
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "user"]


@pytest.mark.parametrize(
    ("name", "odd", "named"),
    [
        ("rows.csv", "one, two,x", "Line 3"),
        ("rows.csv", '"open,x', "Line 3"),
        ("rows.csv", '"shut"not,x', "Line 3"),
        ("rows.csv", "q,#N/A", "row 2"),
        ("rows.jsonl", '{"question": "cut', "line 2"),
        ("rows.jsonl", '{"question": "cut",', "line 2"),
        ("rows.jsonl", "7", "Row 2"),
        ("rows.jsonl", '{"question": "q"}', "row 2"),
    ],
)
def test_one_odd_row_costs_a_warning(name, odd, named):
    sound = [{"question": f"q{n}", "answer": "x"} for n in range(3)]
    lines = Path(save(sound, name)).read_text().splitlines()
    Path(name).write_text("\n".join([*lines[:-2], odd, *lines[-2:]]))
    with pytest.warns(UserWarning, match=f"Left out 1 row.*{named}"):
        assert [row.toDict() for row in load(name)] == sound


@pytest.mark.parametrize("cell", ["g-eval: Is kind", "meteor(0.5): joyful", "not-gleu: x", "search-rubric: Is true"])
def test_promptfoo_s_newer_assertions_are_refused_by_name(cell):
    with pytest.raises(hmaw.InputError, match=f"assertion '{re.match('[a-z-]+', cell)[0]}'"):
        load([{"body": "Hi", "__expected": cell}])


@pytest.mark.parametrize("cell", ["Ruby", "pi", "well-known", "Note: none"])
def test_a_text_that_only_resembles_an_assertion_is_one_to_equal(cell):
    assert load([{"body": "Hi", "__expected": cell}])[0].expected == cell
