"""Write a system prompt, compare it with others, and add notes to it."""

from hmaw.workshop.comparer import PromptComparison, compare_prompts
from hmaw.workshop.dialogue import Dialogue
from hmaw.workshop.generator import PromptGenerator
from hmaw.workshop.notetaker import NoteTaker, write_notes

__all__ = ["Dialogue", "NoteTaker", "PromptComparison", "PromptGenerator", "compare_prompts", "write_notes"]
