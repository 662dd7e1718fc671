"""Merge an agent's overlapping lessons into fewer words. The user's own text is not touched."""

from collections.abc import Sequence

import dspy

from hmaw.optimizers.core.evaluator import gain
from hmaw.optimizers.core.lessons import BULLET
from hmaw.optimizers.core.replicas import Group, title_of
from hmaw.optimizers.prompts.components.base import Edit, edited
from hmaw.optimizers.prompts.components.instructions import edits_in, screened
from hmaw.optimizers.prompts.components.text_edits import TextEdit
from hmaw.optimizers.prompts.reflection import evidence
from hmaw.optimizers.prompts.reflection.reflector import Case, Request
from hmaw.optimizers.prompts.search import Search

MERGE_WORDS = 400  # Lessons are merged once they have grown by so much since the last try.
NEARLY_FULL = 0.8  # Of `max_words`, from which they are merged whenever they have grown.


class Merge(dspy.Signature):
    """These rules were learned one by one for an agent, and some of them overlap. Write them again in fewer words, one
    rule to a line. Merge the rules that say the same or can be said together, and keep every distinct fact."""

    agent: str = dspy.InputField()
    rules: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


class Merger:
    """Keeps the record of the lessons that a search has accepted, and merges them when they grow long."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._lessons: list[Edit] = []
        self._words_at_last_try: dict[Group, int] = {}

    def add(self, edits: Sequence[Edit]) -> None:
        """Record accepted edits, and try to merge the lessons of each group that they have made too long."""
        self._lessons += edits
        for group in dict.fromkeys(edit.group for edit in edits):
            if self._is_due(group):
                with self._search.evaluator.keeping(0):
                    self._merge(group)
                self._words_at_last_try[group] = _words(self._learned(group))

    def _learned(self, group: Group) -> list[Edit]:
        """The group's lessons that still stand as lines of its instructions.

        Those that were read from the data have a subject each, so they are merged only to keep a word limit.
        """
        lines = self._search.best.candidate[group[0]].instructions.splitlines()
        standing = [edit for edit in self._lessons if edit.group == group and BULLET + edit.text in lines]
        return standing if self._search.filter.max_words else [edit for edit in standing if edit.rows]

    def _is_due(self, group: Group) -> bool:
        learned = self._learned(group)
        grown = _words(learned) - self._words_at_last_try.get(group, 0)
        limit = self._search.filter.max_words
        length = len(self._search.best.candidate[group[0]].instructions.split())
        is_nearly_full = limit is not None and length >= NEARLY_FULL * limit
        return len(learned) > 1 and (grown >= MERGE_WORDS or (grown > 0 and is_nearly_full))

    def _merge(self, group: Group) -> None:
        """The merged lessons must do no worse, on the validation rows and on the rows that taught the old ones."""
        search, name, parent = self._search, group[0], self._search.best
        learned = self._learned(group)
        taught = tuple(row for edit in learned for row in edit.rows)
        rows = list({id(row): row for row in (*search.validation, *taught)}.values())
        search.evaluator.require(1 + 2 * len(rows) * search.evaluator.calls_per_row(parent.candidate))

        text = parent.candidate[name].instructions
        for edit in learned:
            text = "\n".join(line for line in text.splitlines() if line != BULLET + edit.text).strip()
        unlearned = parent.candidate.changed(group, instructions=text)
        rules = Case("\n".join(edit.text for edit in learned))
        request = Request(Merge, name, {"agent": evidence.profile(name, search.agents[name]), "rules": [rules]})
        (reply,) = search.reflector.ask([request])
        if reply is None or reply.is_cut_off:
            return
        lines = [(TextEdit(each.new), taught) for each in edits_in(search, unlearned, name, reply) if not each.old]
        merged = screened(search, unlearned, group, lines)
        if not 0 < _words(merged) < _words(learned):
            return

        child = edited(unlearned, merged)
        is_as_good = gain(search.run(child, rows, "Testing merged lessons"), search.run(parent.candidate, rows)) >= 0
        search.add(child, parent, is_as_good, [edit.lesson for edit in merged])
        if is_as_good:
            self._lessons = [edit for edit in self._lessons if edit not in learned] + merged
            search.note(f"{title_of(group)}: {len(learned)} lessons were merged into {len(merged)}")


def _words(edits: Sequence[Edit]) -> int:
    return sum(len(edit.text.split()) for edit in edits)
