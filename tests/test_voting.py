import enum
import random

import pydantic
import pytest

import hmaw
from hmaw.answers.voting import same_answer


class Point(pydantic.BaseModel):
    x: float
    name: str


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1,000", "1000.0"),
        (1000, "1,000."),
        ("0.50", ".5"),
        ("-0", "0.0"),
        ("\u22123", "-3"),
        (1e21, 10**21),
        ("B", "(b)"),
        ("**B**", "Option b)"),
        ("Paris", " paris. "),
        (Point(x=1, name="A b"), {"name": "a  B", "x": "1.0"}),
        ({"b", "a", 1}, {"1", "A", "B"}),
        (Colour.RED, "Red"),
    ],
)
def test_the_same_answer(first, second):
    assert same_answer(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1,2", "12"),
        ("007", "7"),
        ("100", "1"),
        ("-1", "1"),
        (True, 1),
        ([1, 2], [2, 1]),
        ("9" * 40, "9" * 39 + "8"),
        ("C", "C++"),
    ],
)
def test_different_answers(first, second):
    assert not same_answer(first, second)


def test_a_tally():
    tally = hmaw.vote(["A", None, "(b)", " ", "B", "a", "b."])
    assert [(option.answer, option.votes, option.voters) for option in tally.options] == [
        ("(b)", 3, ("3", "5", "7")),
        ("A", 2, ("1", "6")),
    ]
    assert (tally.abstentions, tally.tied, tally.unanimous) == (("2", "4"), False, False)


def test_false_and_zero_are_votes_and_nothing_wins_if_all_abstain():
    assert hmaw.vote([False, 0, 0]).winner == 0
    assert (hmaw.vote([None, ""]).winner, hmaw.vote([]).options) == (None, ())


def test_a_tie_goes_to_the_earliest_voter():
    tally = hmaw.vote(["x", "y", "y"], weights=[0.3, 0.1, 0.2])
    assert (tally.winner, tally.tied) == ("x", True)


def test_the_task_s_own_equivalence():
    assert hmaw.vote([3, 1.0, 1.04], equivalent=lambda a, b: abs(a - b) < 0.1).winner == 1.0


def test_every_voter_is_counted_once_and_the_winner_has_most():
    rng = random.Random(0)
    for _ in range(200):
        answers = rng.choices(["1", "1.0", "a", "(A)", "text", None], k=rng.randrange(1, 9))
        tally = hmaw.vote(answers)
        counted = [*tally.abstentions, *(voter for option in tally.options for voter in option.voters)]
        assert sorted(map(int, counted)) == list(range(1, len(answers) + 1))
        most = max(sum(answer in side for answer in answers) for side in (("1", "1.0"), ("a", "(A)"), ("text",)))
        assert most == (tally.options[0].votes if tally.options else 0)


@pytest.mark.parametrize("weights", [[1], [1, -1], [1, float("nan")], {"3": 1}, "ab", 2])
def test_bad_weights(weights):
    with pytest.raises(hmaw.InputError, match="weights"):
        hmaw.vote(["a", "b"], weights=weights)
