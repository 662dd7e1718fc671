"""The same score for fewer tokens: take out the lessons, demonstrations and guidance that do not pay."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import dspy

from hmaw.errors import InputError
from hmaw.evals.reports.scores import per_query
from hmaw.evals.running.outcome import Outcome
from hmaw.members.provenance import line_hash, provenance_of
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import Rows
from hmaw.optimizers.core.replicas import Group, title_of
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.prompts.base import PromptOptimizer
from hmaw.optimizers.prompts.procedure import Procedure
from hmaw.optimizers.proposers.proposal import Proposal, applied
from hmaw.optimizers.reports.optimization import Optimization
from hmaw.optimizers.search.interface import Search, state_of
from hmaw.optimizers.search.state import SearchState

MARGIN = 0.03
TRIALS = 10  # The rows are as many as the budget could run so many times.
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
        return self._shorten(state_of(search))

    def _shorten(self, search: SearchState) -> str:
        most = max(len(search.validation), search.runs_left // TRIALS)
        rows = [*search.validation, *search.not_demonstrated(search.train)][:most]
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

    def _removals(self, search: SearchState, group: Group) -> Iterator[list[Proposal]]:
        """The group's demonstrations, its lessons, and perhaps its other lines, as an edit that removes each."""
        prompt, learned = search.seed[group[0]], provenance_of(search.team).lessons
        yield [Proposal(group, "demos", partial(_without_demo, demo), str(demo.values())) for demo in prompt.demos]
        text = prompt.instructions
        lines = [line for line in dict.fromkeys(text.splitlines()) if line.strip()]
        for is_lesson in (True, False) if self.own_text else (True,):
            own = [line for line in lines if (line_hash(line) in learned) is is_lesson]
            free = [line for line in own if not search.screen.broken_rule(text, _without_line(line, text))]
            yield [Proposal(group, "instructions", partial(_without_line_if_free, search, line), line) for line in free]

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

    def __init__(self, search: SearchState, rows: Rows, allowed: float) -> None:
        self._search, self._rows = search, rows
        self._allowed = allowed

    def outcomes(self) -> list[Outcome]:
        return self._search.run(self._search.best.candidate, self._rows, "Scoring the best")

    def attempt(self, edits: list[Proposal]) -> bool:
        search = self._search
        child = applied(search.best.candidate, edits)
        if search.has_tried(child) or (edits[0].kind == "max_tokens" and not self._saves_tokens(child)):
            return False
        is_kept = search.cut(child, self._rows, search.seed, self._allowed)
        noun = _NOUNS.get(edits[0].kind)
        what = f"{len(edits)} of its {noun}" if noun else edits[0].text
        search.note(f"{title_of(edits[0].group)} {'can do without' if is_kept else 'needs'} {what}")
        return is_kept

    def _saves_tokens(self, child: Candidate) -> bool:
        before, after = (per_query(runs)["tokens"] for runs in (self.outcomes(), self._search.run(child, self._rows)))
        return after <= (1 - TOKEN_SAVING) * before

    def halve(self, next_cut: Callable[[], Proposal | None]) -> None:
        while (cut := next_cut()) and self.attempt([cut]):
            pass


def _without_demo(gone: dspy.Example, demos: tuple[dspy.Example, ...]) -> tuple[dspy.Example, ...]:
    return tuple(demo for demo in demos if demo is not gone)


def _without_line(gone: str, text: str) -> str:
    return "\n".join(line for line in text.splitlines() if line != gone).strip()


def _without_line_if_free(search: SearchState, gone: str, text: str) -> str:
    """Of two lines with one placeholder, either may go, but not both."""
    shorter = _without_line(gone, text)
    return text if search.screen.broken_rule(text, shorter) else shorter


def _fewer_neighbours(search: SearchState, group: Group) -> Proposal | None:
    pool = search.best.candidate[group[0]].pool
    if not pool:
        return None
    count = pool["count"] // 2
    fewer = pool.showing(count, pool.get("shortlist")) if count else None
    return Proposal.setting(group, "pool", fewer, text=f"{pool['count'] - count} of its nearest examples")


def _less_guidance(search: SearchState, group: Group, trimmer: _Trimmer) -> Proposal | None:
    """Only text can be cut off at a limit and still be read."""
    agent = search.agents[group[0]]
    turns = [turn for run in trimmer.outcomes() for turn in run.transcript if turn.agent in group]
    if not (turns and agent.message_field and list(agent.predict.signature.output_fields) == [agent.message_field]):
        return None
    limit = int(fmean((turn.worth or turn.usage).output_tokens for turn in turns) / 2)
    if limit < FEWEST_GUIDANCE_TOKENS or agent.protocol.name != "freeform":
        return None
    return Proposal.setting(group, "max_tokens", limit, text=f"more than {limit} tokens of guidance")
