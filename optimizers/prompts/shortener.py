"""The same score for fewer tokens: take out the lessons, demonstrations and guidance that do not pay."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import dspy

from hmaw.errors import InputError
from hmaw.evals.outcome import Outcome
from hmaw.evals.reports.scores import per_query
from hmaw.optimizers.core.evaluator import Rows, differences
from hmaw.optimizers.core.replicas import Group, title_of
from hmaw.optimizers.core.report import Optimization
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.prompts.base import PromptOptimizer
from hmaw.optimizers.prompts.components.base import Edit, edited
from hmaw.optimizers.prompts.procedure import Procedure
from hmaw.optimizers.prompts.search import Search
from hmaw.provenance import line_hash, provenance_of

MARGIN = 0.03
TRIALS = 10  # The rows are as many as the budget could run so many times.
BATCH = 12  # Rows, after which a cut that has lost too much is given up.
FEWEST_GUIDANCE_TOKENS = 8
TOKEN_SAVING = 0.01  # The least share of its tokens that a cut to the guidance must save.
_NOUNS = {"demos": "demonstrations", "instructions": "lines"}


@dataclass(eq=False, kw_only=True)
class Shortener(PromptOptimizer):
    """Removes what a prompt can do without. See also the options of `PromptOptimizer` and its base.

    It tries all of an agent's lessons or demonstrations at once, and then halves of those that it could not spare. The
    shorter team is returned only if untouched rows show that it loses less than `margin`, which is 0.03 by default.

    Args:
        own_text: Whether the lines that no optimiser wrote may go too. Placeholders and locked passages stay.
    """

    own_text: bool = False

    @property
    def _procedure(self) -> Procedure:
        return Procedure(MARGIN if self.margin is None else self.margin)

    def _check(self, team: dspy.Module) -> None:
        super()._check(team)
        if self.objective or self.guard:
            raise InputError("Shortening keeps the metric's mean, and takes no objective or guard. Leave those out.")

    def search(self, search: Search) -> str:
        most = max(len(search.validation), search.runs_left // TRIALS)
        shown = search.demonstrated()
        rows = [row for row in (*search.validation, *search.train) if id(row) not in shown][:most]
        trimmer = _Trimmer(search, rows, (self._procedure.margin or 0) / 2)
        chunks = [chunk for group in search.groups for chunk in self._removals(search, group) if chunk]
        while chunks:
            chunks.sort(key=lambda chunk: sum(len(edit.text) for edit in chunk))
            chunk = chunks.pop()
            if not trimmer.attempt(chunk) and len(chunk) > 1:
                chunks += [chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]]
        for group in search.groups:
            trimmer.halve(partial(_fewer_neighbours, search, group))
            if group not in search.answering_groups:
                trimmer.halve(partial(_less_guidance, search, group, trimmer))
        return "finished"

    def _removals(self, search: Search, group: Group) -> Iterator[list[Edit]]:
        """The group's demonstrations, its lessons, and perhaps its other lines, as an edit that removes each."""
        prompt, learned = search.seed[group[0]], provenance_of(search.team).lessons
        yield [Edit(group, "demos", partial(_without_demo, demo), str(demo.values())) for demo in prompt.demos]
        text = prompt.instructions
        lines = [line for line in dict.fromkeys(text.splitlines()) if line.strip()]
        for is_lesson in (True, False) if self.own_text else (True,):
            own = [line for line in lines if (line_hash(line) in learned) is is_lesson]
            free = [line for line in own if not search.filter.broken_rule(text, _without_line(line, text))]
            yield [Edit(group, "instructions", partial(_without_line_if_free, search, line), line) for line in free]

    def _run(self, team: dspy.Module, run: OptimizationRun) -> tuple[dspy.Module, Optimization]:
        chosen, report = super()._run(team, run)
        if report.before and report.after:
            before, after = (per_query(side.rows)["tokens"] for side in (report.before, report.after))
            report.notes += (f"The shorter team takes {after:,.0f} tokens a query, and the seed {before:,.0f}.",)
        elif report.verdict == "never_searched" and run.stop_reason == "finished" and not self.own_text:
            report.notes += (
                "It has no lessons, demonstrations or guidance to cut. --own-text lets your own lines go.",
            )
        return chosen, report


class _Trimmer:
    """Keeps each cut after which the team has lost at most `allowed` of its score, since the seed."""

    def __init__(self, search: Search, rows: Rows, allowed: float) -> None:
        self._search, self._rows = search, rows
        self._most_lost = allowed * len(rows)

    def outcomes(self) -> list[Outcome]:
        return self._search.run(self._search.best.candidate, self._rows, "Scoring the best")

    def attempt(self, edits: list[Edit]) -> bool:
        search, parent = self._search, self._search.best
        child = edited(parent.candidate, edits)
        if search.has_tried(child):
            return False
        baseline = search.run(search.seed, self._rows, "Scoring the seed")
        failed = sum(1 - (outcome.score or 0) for outcome in baseline)
        is_kept = True
        for end in (*range(BATCH, len(self._rows), BATCH), len(self._rows)):
            lost = -sum(differences(search.run(child, self._rows[:end], "Trying a cut"), baseline[:end]))
            may_return = 0 if end == len(self._rows) else min(1, failed)  # A later row may make up for one.
            if round(lost, 9) > self._most_lost + may_return:
                is_kept = False
                break
        if is_kept and edits[0].kind == "max_tokens":
            before, after = (per_query(search.run(each, self._rows))["tokens"] for each in (parent.candidate, child))
            is_kept = after <= (1 - TOKEN_SAVING) * before
        search.add(child, parent, is_kept)
        noun = _NOUNS.get(edits[0].kind)
        what = f"{len(edits)} of its {noun}" if noun else edits[0].text
        search.note(f"{title_of(edits[0].group)} {'can do without' if is_kept else 'needs'} {what}")
        return is_kept

    def halve(self, next_cut: Callable[[], Edit | None]) -> None:
        while (cut := next_cut()) and self.attempt([cut]):
            pass


def _without_demo(gone: dspy.Example, demos: tuple[dspy.Example, ...]) -> tuple[dspy.Example, ...]:
    return tuple(demo for demo in demos if demo is not gone)


def _without_line(gone: str, text: str) -> str:
    return "\n".join(line for line in text.splitlines() if line != gone).strip()


def _without_line_if_free(search: Search, gone: str, text: str) -> str:
    """Of two lines with one placeholder, either may go, but not both."""
    shorter = _without_line(gone, text)
    return text if search.filter.broken_rule(text, shorter) else shorter


def _set_to(value: Any) -> Callable[[Any], Any]:
    return lambda _: value


def _fewer_neighbours(search: Search, group: Group) -> Edit | None:
    pool = search.best.candidate[group[0]].pool
    if not pool:
        return None
    count = pool["count"] // 2
    fewer = pool.showing(count, pool.get("shortlist")) if count else None
    return Edit(group, "pool", _set_to(fewer), f"{pool['count'] - count} of its nearest examples")


def _less_guidance(search: Search, group: Group, trimmer: _Trimmer) -> Edit | None:
    """Only text can be cut off at a limit and still be read."""
    agent = search.agents[group[0]]
    turns = [turn for run in trimmer.outcomes() for turn in run.transcript if turn.agent in group]
    if not (turns and agent.message_field and list(agent.predict.signature.output_fields) == [agent.message_field]):
        return None
    limit = int(fmean((turn.worth or turn.usage).output_tokens for turn in turns) / 2)
    if limit < FEWEST_GUIDANCE_TOKENS or agent.protocol.name != "freeform":
        return None
    return Edit(group, "max_tokens", _set_to(limit), f"more than {limit} tokens of guidance")
