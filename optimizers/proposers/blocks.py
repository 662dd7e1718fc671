"""Have the reflector write an agent's block, in any form, and edit the user's text only by naming a passage."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import islice

import dspy

from hmaw._util.text import clip
from hmaw.agent import Agent
from hmaw.errors import InputError
from hmaw.evals.rows.examples import inputs_for, labels_for
from hmaw.evals.rows.identity import row_key
from hmaw.evals.rows.ratings import comment_of, feedback_on
from hmaw.evals.running.outcome import Outcome
from hmaw.models.gated import through
from hmaw.optimizers.core.evaluator import Rows
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.proposers.demonstrations import room_for
from hmaw.optimizers.proposers.examples import MOST_COMPARED, Examples, Solved, covering
from hmaw.optimizers.proposers.proposal import Proposal
from hmaw.optimizers.search import evidence
from hmaw.optimizers.search.edits import TextEdit, is_no_change, read_reply, unwrapped
from hmaw.optimizers.search.kinds import Instructions
from hmaw.optimizers.search.ownership import Parts
from hmaw.optimizers.search.reflector import Case, Reply, Request
from hmaw.optimizers.search.screening import COPIED, bare
from hmaw.optimizers.search.state import SearchState, Trial
from hmaw.prompting.adapter import reply_for

Proposer = Callable[[str, str, list[Outcome]], str]

MOST_EXAMPLES = 150  # In one request.
EXAMPLES_SHARE, CASES_SHARE = 0.25, 0.5  # Of the reflector's room.
KEPT_WORDS = 0.8  # The least share of its words that a block's faithful rewrite keeps.
FEW_LINES, FEW_CASES = 5, 3  # A reflector that adds so few lines is given so few cases in each request.
ATTEMPTS_TOLD = 3
UNKNOWN_INPUT = "(as in the cases)"  # What a teammate would have written on a row that was never run.


class WriteBlock(dspy.Signature):
    """You write part of the prompt of one agent in a team of language models, so that the team's answer scores higher
    on new inputs. The agent's owner wrote its current instructions, and they stay. They are followed by a block that
    is yours. Your reply replaces the current block whole, so keep all of it that still helps.

    The examples show right answers. The cases show runs that went wrong, some through a teammate's fault. Work out
    what this agent needs to know for its own job: the exact form of its output, what each choice or field means, how
    to tell similar ones apart, the conventions that the right answers follow, and what a teammate needs from it.

    Address the agent, in any form that suits its model: headings, steps, formats, worked examples. A small model
    learns little from rules in prose, and much from about twenty varied worked examples at the block's end, if they
    look like its real work. So lay them out exactly as the examples here are, with the same headings and blank lines.
    Invent them: one that copies a real input is deleted. Every query pays for the block, so say each thing once.

    Only if a sentence of the current instructions is itself wrong, add a line in one of these forms:
    Replace: "The wrong sentence." -> "A better sentence."
    Remove: "The wrong sentence."
    If this agent needs no change, reply NO CHANGE."""

    agent: str = dspy.InputField()
    neighbours: str = dspy.InputField()
    scoring: str = dspy.InputField()
    current_instructions: str = dspy.InputField()
    current_block: str = dspy.InputField()
    examples: str = dspy.InputField()
    cases: str = dspy.InputField()
    earlier_attempts: str = dspy.InputField()
    new_instructions: str = dspy.OutputField(desc="the whole new block")


class BlockWriter:
    """Proposes blocks and edits. The user's own `proposer`, if there is one, writes in the reflector's place."""

    def __init__(
        self, search: SearchState, examples: Examples, proposer: Proposer | None, minibatch: int | None
    ) -> None:
        self._search = search
        self._examples = examples
        self._proposer = proposer
        self._minibatch = minibatch
        self._most_added = 0  # The most new lines in any one reply.

    def propose(self, failures: Mapping[Group, Sequence[Outcome]]) -> list[Proposal]:
        """Ask about every group at once. The user's proposer is asked only where there are failures."""
        batches = [(group, *each) for group, runs in failures.items() for each in enumerate(self._batches(runs))]
        if self._proposer:
            replies = [(group, self._ask_user(self._proposer, group, batch)) for group, _, batch in batches if batch]
        else:
            requests = [(group, self._request(group, batch, is_first=place == 0)) for group, place, batch in batches]
            requests = [(group, request) for group, request in requests if request.cases]
            answers = self._search.reflector.ask([request for _, request in requests])
            replies = [(group, reply) for (group, _), reply in zip(requests, answers, strict=True) if reply]
        proposals = []
        for group, runs in failures.items():
            if own := [reply for about, reply in replies if about == group]:
                current = self._search.best.candidate[group[0]].instructions
                added = [_new_lines(current, reply.text) for reply in own if not is_no_change(reply.text)]
                self._most_added = max([self._most_added, *(len(each.splitlines()) for each in added)])
                proposals += self._proposals_in(reduce(_joined, own), group, [run.example for run in runs])
        return proposals

    def _batches(self, failures: Sequence[Outcome]) -> list[Sequence[Outcome]]:
        """Share the failures among requests. A reflector that adds only a few lines at a time is asked more often."""
        is_terse = 0 < self._most_added <= FEW_LINES and not self._search.reflector.is_small
        size = self._minibatch or (FEW_CASES if is_terse else len(failures))
        return [failures[start : start + size] for start in range(0, len(failures), size)] if failures else [()]

    def _request(self, group: Group, failures: Sequence[Outcome], is_first: bool) -> Request:
        """Only a group's first request shows examples. A small reflector gets none, since it would only copy them."""
        search, name = self._search, group[0]
        best = search.best.candidate
        own, block = search.ownership.split(best[name].instructions)
        room = int(CASES_SHARE * search.reflector.room)
        cases = next(evidence.batches(failures, partial(evidence.case, search, group), room, len(failures)), [])
        examples = self._examples_for(group) if is_first and not search.reflector.is_small else []
        inputs = {
            **evidence.context(search, best, group),
            "agent": f"{evidence.profile(name, search.agents[name])}\n{evidence.limits(search, name)}".strip(),
            "scoring": "\n".join([evidence.scoring(search), *evidence.class_shares(search)]),
            "current_instructions": own or "(none)",
            "current_block": block or "(none)",
            "examples": examples or "(none)",
            "cases": evidence.numbered([case for _, case in cases]) or "(none)",
            "earlier_attempts": "\n".join([*self._attempts(name), *search.screen.refusals(name)]) or "(none)",
        }
        return Request(WriteBlock, name, inputs)

    def _examples_for(self, group: Group) -> list[Case]:
        """Choose the group's own examples if it has many, and else the whole team's."""
        search, rows = self._search, self._search.train
        training = set(map(row_key, rows))
        own = [example for example in self._examples.of(group) if row_key(example.row) in training]
        solved = {row_key(example.row) for example in own}
        if not search.writes_answer(group) or not own:
            others = (row for row in rows if row_key(row) not in solved and labels_for(search.outputs, row))
            team_s = [_team_s_example(search, row) for row in islice(others, MOST_COMPARED)]
            own = own if len(own) >= min(MOST_EXAMPLES, len(team_s)) else own + team_s
        commented = [Solved(row, inputs_for(search.team, row), {}) for row in rows if comment_of(row)]
        chosen = commented[: MOST_EXAMPLES // 2] + covering(own, MOST_EXAMPLES)
        room = int(EXAMPLES_SHARE * search.reflector.room)
        show = partial(_as_case, search.agents[group[0]], _inputs_read(search, group))
        batch = next(evidence.batches(chosen, show, room, MOST_EXAMPLES), [])
        return [case for _, case in sorted(batch, key=lambda pair: str(pair[0].outputs))]

    def _attempts(self, name: str) -> list[str]:
        """Describe the latest instructions that were run for an agent, each with its result."""
        trials = self._search.trials
        results: dict[str, Trial] = {}
        for trial in trials[1:]:
            text = trial.candidate[name].instructions
            is_new = text != trials[trial.parent or 0].candidate[name].instructions
            if is_new and not (text in results and results[text].improved):
                results[text] = trial  # A race records its single changes last.
        return [self._described(name, trial) for trial in list(results.values())[-ATTEMPTS_TOLD:]]

    def _described(self, name: str, trial: Trial) -> str:
        search, parent = self._search, self._search.trials[trial.parent or 0].candidate
        gains = search.gains_over(trial.candidate, parent, [*search.train, *search.validation])
        result = f"did better on {sum(gain > 0 for gain in gains)} and worse on {sum(gain < 0 for gain in gains)}"
        added = " ".join(_new_lines(parent[name].instructions, trial.candidate[name].instructions).split())
        fate = "Kept" if trial.improved else "Not kept"
        company = ", beside changes to teammates" if len(trial.candidate.differences(parent)) > 1 else ""
        return f"- {fate}{company}. Of {len(gains)} rows, it {result}. It added: {clip(added, evidence.LONGEST_ASIDE)}"

    def _ask_user(self, proposer: Proposer, group: Group, failures: Sequence[Outcome]) -> Reply:
        with through(self._search.evaluator.gate):
            text = proposer(group[0], self._search.best.candidate[group[0]].instructions, list(failures))
        if not isinstance(text, str):
            raise InputError(f"A proposer must return its edits as text, one to a line; got {text!r}.")
        return Reply(unwrapped(text))

    def _proposals_in(self, reply: Reply, group: Group, rows: Rows) -> list[Proposal]:
        search, name = self._search, group[0]
        instructions = search.best.candidate[name].instructions
        own, old = search.ownership.split(instructions)
        written, edits = read_reply(reply.whole_lines, instructions)
        if not (written or edits or is_no_change(reply.text)):
            search.screen.reject(name, "cut off" if reply.is_cut_off else "empty", reply.text)
        for edit in (edit for edit in edits if edit.old not in own):
            old = edit.apply(old)
        block = search.screen.cleaned(name, written, own)
        extended = search.screen.cleaned(name, f"{old}\n{_new_lines(old, block)}", own) if old else block
        blocks = [extended] if self._proposer else _readings(old, block, extended)
        proposals = [found for each in dict.fromkeys(blocks) if (found := block_proposal(search, group, each, rows))]
        proposals[1:] = [replace(each, is_alternative=True) for each in proposals[1:]]
        return proposals + [self._edit(group, edit, rows) for edit in edits if self._may_edit(name, own, edit)]

    def _may_edit(self, name: str, own: str, edit: TextEdit) -> bool:
        screen = self._search.screen
        flaw = COPIED if screen.is_copied(edit.new, own) else screen.broken_rule(own, edit.apply(own))
        if flaw:
            screen.reject(name, flaw, str(edit))
        return edit.old in own and not flaw

    def _edit(self, group: Group, edit: TextEdit, rows: Rows) -> Proposal:
        search = self._search

        def change(instructions: str) -> str:
            own, block = search.ownership.split(instructions)
            edited = Parts(edit.apply(own), block).text
            return instructions if search.screen.broken_rule(instructions, edited) else edited

        return Proposal(group, Instructions.name, change, str(edit), tuple(rows), edits_user_text=True)


def block_proposal(search: SearchState, group: Group, block: str, rows: Rows = ()) -> Proposal | None:
    """Propose a screened `block` for a group, unless it has that one already, or its model could not hold it."""
    block = search.seed.shipped(block)
    old = search.ownership.split(search.best.candidate[group[0]].instructions).block
    if not block or block == old:
        return None
    if len(block) > room_for(search, group[0]):
        search.screen.reject(group[0], "too long", block)
        return None
    search.ownership.claim(block)

    def change(instructions: str) -> str:
        return Parts(search.ownership.split(instructions).own, block).text

    return Proposal(group, Instructions.name, change, _new_lines(old, block), tuple(rows))


def _joined(first: Reply, second: Reply) -> Reply:
    """Join two replies about one agent. The second adds the lines that the first lacks."""
    return Reply(f"{first.whole_lines}\n{_new_lines(first.text, second.whole_lines)}")


def _readings(old: str, new: str, extended: str) -> list[str]:
    """List the blocks to try. A `new` one that forgets much of the `old` is also tried after it, as `extended`."""
    if len(_words(old) & _words(new)) >= KEPT_WORDS * len(_words(old)):
        return [new]
    return [new, extended] if len(new) >= len(old) else [extended, new]


def _team_s_example(search: SearchState, row: dspy.Example) -> Solved:
    labels = {f"the team's right {name}": label for name, label in labels_for(search.outputs, row).items()}
    return Solved(row, inputs_for(search.team, row), labels)


def _inputs_read(search: SearchState, group: Group) -> list[str]:
    """Name the inputs that the group's requests really hold."""
    turns = filter(None, (search.credit.first_turn(group, run) for run in search.best.outcomes))
    return list(dict.fromkeys(name for turn in turns for name in turn.inputs))


def _as_case(agent: Agent, inputs_read: Sequence[str], example: Solved) -> Case:
    """Lay out an example as the agent's own requests and replies are. A small model follows no other layout as well."""
    is_own = bool(example.outputs) and example.outputs.keys() <= agent.signature.output_fields.keys()
    if is_own and type(agent) is Agent:
        inputs = dict.fromkeys(inputs_read, UNKNOWN_INPUT) | example.inputs
        return evidence.under_headings(inputs | {"your_reply": reply_for(agent.signature, example.outputs)})
    case = evidence.under_headings(example.inputs | example.outputs)
    return case if example.outputs else Case(f"{case.text}\n{feedback_on(example.row)}", case.attachments)


def _new_lines(old: str, new: str) -> str:
    known = {line.strip() for line in old.splitlines() if bare(line)}
    return "\n".join(line for line in new.splitlines() if line.strip() not in known).strip()


def _words(text: str) -> set[str]:
    return set(bare(text).split())
