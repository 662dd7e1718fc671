"""The one reader of models' answers, for agents, votes and metrics. What is ambiguous is never read as a value."""

from hmaw.answers.json_text import final_json
from hmaw.answers.numbers import final_number, number_in
from hmaw.answers.options import chosen_letter, letter_of
from hmaw.answers.statements import boxed, marked_answer
from hmaw.answers.thoughts import without_thoughts
from hmaw.answers.values import read_value

__all__ = [
    "boxed",
    "chosen_letter",
    "final_json",
    "final_number",
    "letter_of",
    "marked_answer",
    "number_in",
    "read_value",
    "without_thoughts",
]
