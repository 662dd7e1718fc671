"""An agent's instructions, which grow by the edits that the reflector writes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import dspy

from hmaw._util.text import sentences
from hmaw.errors import InputError
from hmaw.evals.outcome import Outcome
from hmaw.models.gated import through
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.prompts.components.base import Edit, Failures, ProposableKind
from hmaw.optimizers.prompts.components.text_edits import TextEdit, read_edits
from hmaw.optimizers.prompts.reflection import evidence
from hmaw.optimizers.prompts.reflection.reflector import Case, Reply, Request
from hmaw.optimizers.prompts.reflection.screening import bare
from hmaw.optimizers.prompts.search import Search

Proposer = Callable[[str, str, list[Outcome]], str]
Rows = tuple[dspy.Example, ...]

LONGEST_ADDITION = 6000  # Characters, from one reply.


class Reflect(dspy.Signature):
    """You improve the instructions of one agent in a team of language models. Each case shows what the agent read and
    wrote, and how the team's answer was graded. Work out what the agent needed to know to get each case right.

    Write that as short rules that will hold on new cases, one rule to a line, and about one for each case. Say when the
    rule applies and what to do then. Where a teammate needed something that only this agent can see, tell this agent to
    pass it on. Your lines are added to the current instructions, so do not repeat those, and do not quote the cases.

    Only if a sentence of the current instructions is itself wrong, quote that whole sentence in one of these forms:
    Replace: "The wrong sentence." -> "A better sentence."
    Remove: "The wrong sentence."
    """

    agent: str = dspy.InputField()
    neighbours: str = dspy.InputField()
    current_instructions: str = dspy.InputField()
    cases: str = dspy.InputField()
    new_instructions: str = dspy.OutputField(desc='a few lines, each a new rule that begins "If" or a correction')


class Instructions(ProposableKind):
    """The user's own `proposer`, if there is one, writes the edits in the reflector's place."""

    name = "instructions"

    def __init__(self, proposer: Proposer | None = None) -> None:
        self._proposer = proposer

    def key(self, value: str) -> str:
        return value.strip()

    def show(self, value: str) -> str:
        return value

    def propose(self, search: Search, parent: Candidate, group: Group, batches: Sequence[Failures]) -> list[Edit]:
        name = group[0]
        answers: Sequence[tuple[Reply | None, Rows]]
        if self._proposer:
            answers = [(_ask(self._proposer, search, parent, name, batch), _rows(batch)) for batch in batches]
        else:
            blank = Request(Reflect, name, evidence.context(search, parent, group), search.filter.briefing(name))
            answers = reflect(search, blank, group, batches)
        lessons = [(edit, rows) for reply, rows in answers for edit in edits_in(search, parent, name, reply)]
        return screened(search, parent, group, lessons)


def reflect(
    search: Search, blank: Request, group: Group, batches: Sequence[Failures]
) -> list[tuple[Reply | None, Rows]]:
    """Send `blank` with each batch as its `cases`, and return each reply with the rows that it is about."""
    room = search.reflector.room_for_cases(blank)
    packs = [pack for batch in batches for pack in _packed(search, group, batch, room)]
    requests = [replace(blank, inputs={**blank.inputs, "cases": evidence.numbered(cases)}) for cases, _ in packs]
    return list(zip(search.reflector.ask(requests), (rows for _, rows in packs), strict=True))


def edits_in(search: Search, parent: Candidate, agent: str, reply: Reply | None) -> list[TextEdit]:
    """The edits in a reply. One that holds none is counted under its flaw."""
    if reply is None:
        return []
    finished = reply.text.rpartition("\n")[0] if reply.is_cut_off else reply.text
    edits = read_edits(finished, parent[agent].instructions)
    if sum(len(edit.new) for edit in edits) > LONGEST_ADDITION:
        search.filter.reject(agent, "too long", reply.text)
        return []
    if not edits:
        flaw = "cut off" if reply.is_cut_off else "already tried" if reply.text else "empty"
        search.filter.reject(agent, flaw, reply.text)
    return edits


def screened(search: Search, parent: Candidate, group: Group, lessons: Iterable[tuple[TextEdit, Rows]]) -> list[Edit]:
    """The lessons that keep the search's rules. Those that say the same become one, with the rows of them all."""
    name = group[0]
    seed = search.seed[name].instructions
    text = parent[name].instructions
    edits: dict[tuple[str, str], Edit] = {}
    for proposed, rows in lessons:
        if evidence.is_line_of_a_case(search, proposed.new, rows):
            search.filter.reject(name, "copied from a case", proposed.new)
            continue
        kept = [each for each in sentences(proposed.new) if not search.filter.is_copied(each, seed)]
        if len(kept) < len(sentences(proposed.new)):
            search.filter.reject(name, "copied from a case", proposed.new)
            if proposed.old or not kept:
                continue
        lesson = proposed if proposed.old else TextEdit(" ".join(kept))
        key = lesson.old, bare(lesson.new)
        if key in edits:
            edits[key] = replace(edits[key], rows=edits[key].rows + rows)
        elif flaw := search.filter.broken_rule(text, lesson.apply(text, seed)):
            search.filter.reject(name, flaw, str(lesson))
        else:
            text = lesson.apply(text, seed)
            change = partial(_applied, search, lesson, seed)
            edits[key] = Edit(group, Instructions.name, change, str(lesson), rows, removes=bool(lesson.old))
    return list(edits.values())


def _applied(search: Search, lesson: TextEdit, seed: str, text: str) -> str:
    """The rules are checked again, because the edits that came before this one may since have been dropped."""
    changed = lesson.apply(text, seed)
    return text if search.filter.broken_rule(text, changed) else changed


def _packed(search: Search, group: Group, batch: Failures, room: int) -> Iterator[tuple[list[Case], Rows]]:
    """A batch's cases, in as few requests as will hold them whole."""
    cases: list[Case] = []
    failures: list[Outcome] = []
    for failure in batch:
        case = evidence.case(search, group, failure)
        if cases and sum(each.size for each in (*cases, case)) > room:
            yield cases, _rows(failures)
            cases, failures = [], []
        cases.append(case)
        failures.append(failure)
    yield cases, _rows(failures)


def _rows(failures: Failures) -> Rows:
    return tuple(failure.example for failure in failures)


def _ask(proposer: Proposer, search: Search, parent: Candidate, agent: str, batch: Failures) -> Reply:
    with through(search.evaluator.gate):
        text = proposer(agent, parent[agent].instructions, list(batch))
    if not isinstance(text, str):
        raise InputError(f"A proposer must return its edits as text, one to a line; got {text!r}.")
    return Reply(text.strip())
