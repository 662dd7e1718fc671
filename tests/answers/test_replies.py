"""Replies as models write them, and the values that they stand for. The samples are model-written."""

import enum
import json
from decimal import Decimal
from fractions import Fraction
from typing import Any, Literal, get_args

import dspy
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hmaw
from hmaw import answers
from hmaw.answers.values import as_type
from hmaw.answers.voting import same_answer
from hmaw.evals import metrics
from hmaw.prompting.adapter import PlainAdapter

UNREADABLE = Ellipsis
OPTIONS = {"A": "Aspirin", "B": "Vitamin C", "C": "A rest", "D": "Zinc"}
YES_NO = Literal["yes", "no"]


class Mood(enum.Enum):
    GLAD = "glad"


class Film(pydantic.BaseModel):
    genres: set[str]
    seen: YES_NO = "no"


def parsed(reply, kind, **others):
    outputs = {name: (each, dspy.OutputField()) for name, each in (others | {"a": kind}).items()}
    try:
        return PlainAdapter().parse(dspy.Signature({"q": (str, dspy.InputField())} | outputs), reply)["a"]
    except dspy.AdapterParseError:
        return UNREADABLE


def score(metric, label, answer, **fields):
    return metric(dspy.Example(answer=label, **fields), dspy.Prediction(answer=answer)).score


@pytest.mark.parametrize(
    "reply",
    [
        "Oslo? No.</think>Bergen",
        "Oslo? No. </think> Bergen",
        'Not "Oslo</think>\nBergen',
        "[THINK]Oslo?[/THINK]Bergen",
        "<THINKING>Oslo?</THINKING> <think>No.</think>Bergen",
        "<|channel|>analysis<|message|>Oslo?<|end|><|start|>assistant<|channel|>final<|message|>Bergen",
    ],
)
def test_thoughts_are_no_part_of_an_answer(reply):
    assert parsed(reply, str) == "Bergen"
    assert parsed(reply.replace("Bergen", '{"why": "", "a": "Bergen"}'), str, why=str) == "Bergen"
    assert score(metrics.exact_match, "Bergen", reply) == 1


@pytest.mark.parametrize("reply", ["Write `</think>` last", '{"a": "x</think>y"}', "Use <think>these</think>Tags"])
def test_a_tag_that_is_spoken_of_stays(reply):
    assert parsed(reply, str) == reply


@pytest.mark.parametrize(
    "latex",
    [
        r"\boxed{\frac{3}{4}}",
        r"2 \times \theta \neq \left(\sqrt{3}\right) \text{ cm}",
        r"$x \to \nu$",
        r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}",
        r"\underline{4\,500}",
    ],
)
def test_latex_survives_json_however_it_is_escaped(latex):
    for written in (f'"{latex}"', json.dumps(latex)):
        for ending in ("}", ",}"):
            assert parsed(f'{{"why": "One.\\nTwo.", "a": {written}{ending}', str, why=str) == latex


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["\n", "\t", "\\", '"', "u", "o", "e", "begin", " ", "{", "}", "é", "1"])).map("".join))
def test_text_that_was_escaped_rightly_is_unchanged(text):
    assert parsed(json.dumps({"why": "", "a": text}), str, why=str) == text


@pytest.mark.parametrize(
    ("written", "kind", "value"),
    [
        ("8 * 5", int, UNREADABLE),
        ("3 or 4", int, UNREADABLE),
        ("true", int, UNREADABLE),
        ("2.5", int, UNREADABLE),
        ("[1, 2 + 3]", list[int], UNREADABLE),
        ('"No idea [sorry]."', list[str], UNREADABLE),
        ('"yes or no"', YES_NO, UNREADABLE),
        ("null", int, UNREADABLE),
        ('"No"', YES_NO, "no"),
        ('"Answer: **No**."', YES_NO | None, "no"),
        ('["Yes", "NO"]', list[YES_NO], ["yes", "no"]),
        ('"(b)"', Literal["A", "B"], "B"),
        ('"B. Vitamin C"', Literal["A", "B"], "B"),
        ('"Glad"', Mood, Mood.GLAD),
        ('"$1,200"', int, 1200),
        ("2.0", Literal[1, 2], 2),
        ('"Yes."', bool, True),
        ("null", str | None, None),
        ('{"zip": "5"}', dict[str, Any], {"zip": "5"}),
        ('"12345678901234567890.10"', Decimal, Decimal("12345678901234567890.10")),
        ("['x', 'y',]", list[str], ["x", "y"]),
        ('{"genres": ["war"], "seen": "Yes"}', Film, Film(genres={"war"}, seen="yes")),
    ],
    ids=str,
)
def test_a_value_is_read_alike_alone_and_beside_others(written, kind, value):
    beside = f'{{"why": "It is 8 * 5.", "a": {written}}}'
    readings = [
        parsed(json.loads(written) if written.startswith('"') else written, kind),
        parsed(f'{{"a": {written}}}', kind),
        parsed(beside, kind, why=str),
        parsed(f"Here it is:\n```json\n{beside}\n```", kind, why=dspy.Reasoning),
    ]
    assert readings == [value] * 4


@pytest.mark.parametrize(
    ("reply", "kind", "value"),
    [
        ('{"why": "?", "a": null}', str, ""),
        ('{"why": "?", "a": ["x"]}', str, '["x"]'),
        ('{"Why": "He said "no" to me", "A": 3}', int, 3),
        ("{why: so, a: 3, // Sure.\n}", int, 3),
        ('{"why": "?", "a": 1, "a": 2}', int, UNREADABLE),
        ('{"why": "?", "a": 1} or {"why": "?", "a": 2}', int, UNREADABLE),
        ('{"why": "?"}', int, UNREADABLE),
        ('{"why": "?"}', int | None, None),
        ("I cannot say.", int | None, UNREADABLE),
        pytest.param('{"a": ' * 3000, int, UNREADABLE, id="deep"),
    ],
)
def test_objects(reply, kind, value):
    assert parsed(reply, kind, why=str) == value


def test_a_team_that_reasons_reads_a_bare_answer_as_one_agent_does(configure):
    configure("No.")
    signature = "question -> answer: Literal['yes', 'no']"
    teams = [hmaw.Single(signature), hmaw.SelfConsistency(signature, size=2), hmaw.Decentralized(signature, size=2)]
    assert [team(question="?").answer for team in teams] == ["no"] * 3


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("Add them.\n7 + 5 = 12", 12),
        ("Add them.\n**Total: $12**", 12),
        ("Add them.\nTotal: 12 apples", 12),
        ("答案是12", 12),
        ("先算3天。\n一共是12个。", 12),
        ("She has **12** left of the 20.", 12),
        ("She has 12 left (20 - 8).", 12),
        ("\\boxed{12}\nThe answer is correct.", 12),
        ("\\boxed{11}\nNo. Answer: 12", 12),
        ("The final answer is:\n\\[\n\\boxed{12 \\text{ cm}^2}\n\\]", 12),
        (r"\boxed{4\,500}", 4500),
        ("Answer: 4 500", 4500),
        ("Answer: In 3 days she walks 4500 m.", 4500),
        ("She walks 4500 m in 3 days.", 4500),
        ("Answer: 4.5 thousand", 4500),
        (r"\boxed{4.5 \times 10^{3}}", 4500),
        (r"\boxed{\sqrt{16}}", 4),
        ("Answer: 2^10", 1024),
        ("Answer: 5 1/4", Fraction(21, 4)),
        ("Answer: 5¼", Fraction(21, 4)),
        (r"\boxed{5\frac{1}{4}}", Fraction(21, 4)),
        (r"\boxed{-\frac{1}{4}}", Fraction(-1, 4)),
        (r"\boxed{5\sqrt{3}}", None),
        ("Answer: 5π", None),
        (r"\boxed{5x}", None),
        ("Answer: 5-6", None),
        ("Answer: 5:30", None),
        ("Antwort: 5,5", None),
        ("Answer: between 5 and 6", None),
        ("Answer: She has 5 eggs and 3 hens.", None),
        ("The answer is not 5.", None),
        ("It is 4 or 5.", None),
        (r"\boxed{5, 6}", None),
        (r"\boxed{4} or \boxed{5}", None),
        (r"\boxed{5.\overline{3}}", None),
        ("Answer: >5", None),
        ("Answer: 5 hours 20 minutes", None),
        ("Answer: minus 5", -5),
        ("Answer: 4.5k", 4500),
        ("Add them.\nThe total is 12", 12),
        ("### Final Answer\n\n12 apples", 12),
        ("The answer is 12, not 13.", 12),
        ("It is 12 (check: 12/2 = 6).", 12),
        ("Answer: 12 apples (since 12 - 4 = 8)", 12),
        ("She has 12. Check: 12 / 2 = 6.", 12),
        ("She has some left (20 - 8 = 12).", 12),
        ("**12** apples. (Step 3 of 3)", 12),
        ("She has 12 apples.\n\n[Step 3/3]", 12),
        ("She has 12 apples. Step 3 of 3.", 12),
        ("She has 12 apples. (See page 4.)", 12),
        ("She has 12 apples [1].", 12),
        ("She has 12 apples.[1][2]", 12),
        ("It grew by 12% [3, 4]. That is all.", 12),
        ("She has 12 apples[^1]", 12),
        ("Step 2 shows that the total is [12].", 12),
        ("The total: [12]", 12),
        ("The total is **12**.\n\nConfidence: 95%", 12),
        ("She read 5 pages and then 7. She is on page 12.", 12),
        ("She read 5 pages and then 7. Page 12.", 12),
        ("She stopped there. (Page 12)", 12),
        ("#### 1. Add\n7 + 5\n\nThe total is 12.", 12),
        ("#### **2) Multiply**\n3 * 4 = 12", 12),
        ("#### 3. Final answer\n12 apples", 12),
        ("7 + 5\n#### 12.", 12),
        ("#### 2.1 Add the eggs\nThe total is 12.", 12),
        ("#### 12\nThat took 3 steps.", 12),
        ("Por lo tanto, la respuesta correcta es 12. Son 3 cajas.", 12),
    ],
)
def test_numbers(reply, value):
    assert answers.final_number(reply) == value
    assert score(metrics.number, str(value or 5), reply) == (value is not None)


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("We get \\boxed{9.1 J}\nAnswer: B", "B"),
        ("Answer: B\n\\boxed{9.1}", "B"),
        ("Answer: A\nNo: \\boxed{B}", "B"),
        ("The correct option is B.", "B"),
        ("Option B is correct.", "B"),
        ("Answer: B. A and C are wrong.", "B"),
        ("Antwort: B", "B"),
        ("Answer: B Vitamin C", "B"),
        ('{"answer": "B"}', "B"),
        ("Answer: B\nThe answer is based on diet.", "B"),
        ("La réponse est B.", "B"),
        ("答案是B。", "B"),
        ("<answer>B</answer>", "B"),
        (r"The answer is \( B \).", "B"),
        ("The answer is:\n\\[ \\text{B} \\]", "B"),
        ("Por lo tanto, la respuesta correcta es la B.", "B"),
        ("La respuesta correcta es la letra B, que es una vitamina.", "B"),
        ("La respuesta correcta es la (b).", "B"),
        ("La opción correcta es B porque A y C son incorrectas.", "B"),
        ("B es la respuesta correcta.", "B"),
        ("A resposta correta é a alternativa B.", "B"),
        ("したがって、正解は **B** です。", "B"),
        ("答えは\uff22です。", "B"),
        ("正解はB、「ビタミン」です。", "B"),
        ("正解は選択肢 B の「ビタミン」です。", "B"),
        ("よって、Bが正解です。", "B"),
        ("Así que la opción B es la correcta.", "B"),
        ("Elijo la opción B.", "B"),
        ("所以答案是 B 选项。", "B"),
        ("The answer to the question is B.", "B"),
        ("정답은 B입니다.", "B"),
        ("La respuesta es A o B.", None),
        ("La respuesta correcta no es B.", None),
        ("正解はBではありません。", None),
        ("正解はA、Bです。", None),
        ("\\boxed{A}\nAnswer: B or C", None),
        ("Answer: B/C", None),
        ("B) Zinc", None),
        ("A is wrong.", None),
        ("A. No.\nB. Yes.\nC. No.", None),
    ],
)
def test_letters(reply, letter):
    assert [key for key in OPTIONS if score(metrics.choice, key, reply, options=OPTIONS)] == list(letter or "")


@pytest.mark.parametrize("metric", [metrics.exact_match, metrics.contains, metrics.f1, metrics.json_match])
def test_a_set_has_no_order(metric):
    genres = ["war", "drama", "noir", "epic"]
    for label in (genres, genres[::-1], json.dumps(genres), str(genres[::-1])):
        assert score(metric, label, set(genres)) == 1
        assert score(metric, label, {"war"}) < 1
    for order in (genres, genres[::-1]):
        assert score(metric, {"genres": order}, Film(genres=genres)) == 1


def test_a_list_keeps_its_order():
    assert score(metrics.exact_match, ["drama", "war"], ["war", "drama"]) == 0


@pytest.mark.parametrize("metric", [metrics.exact_match, metrics.contains, metrics.f1, metrics.choice])
def test_any_accepted_answer_is_right(metric):
    assert [score(metric, ["Ghent", "Gent"], reply) for reply in ("Gent", "Ghent", "Bruges")] == [1, 1, 0]
    assert score(metric, ["Ghent", "Gent"], ["Gent"]) < 1


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("Add them.\n7 + 5 = 12", "So:\n**Total: $12**", True),
        ("We get \\boxed{12}.", "Count.\nAnswer: 12 apples", True),
        ("She has 12 apples.", "12", True),
        ("The correct option is B.", "Answer: B. A is wrong.", True),
        (r"\boxed{\frac{\sqrt{2}}{2}}", r"So \boxed{\frac{1}{\sqrt{2}}}", True),
        (r"\boxed{5\sqrt{3}}", "Answer: 5", False),
        ("Answer: 5 May", "Answer: 5 June", False),
        ("Ghent has 12 towers.", "Bruges has 12 towers.", False),
        ("def f():\n    x = 12", "def g():\n    y = 12", False),
        ("A rest", "A", False),
    ],
)
def test_votes_read_answers_as_metrics_do(first, second, is_same):
    assert same_answer(first, second) == same_answer(second, first) == is_same


def test_a_type_with_many_choices_is_worked_out_once(monkeypatch):
    kind, built = Literal[tuple(f"class {n}" for n in range(500))], []
    monkeypatch.setattr(
        "hmaw.answers.values.TypeAdapter", lambda kind: built.append(kind) or pydantic.TypeAdapter(kind)
    )
    assert [as_type(f"Class {n}.", kind) for n in range(500)] == list(get_args(kind))
    assert len(built) == 1
