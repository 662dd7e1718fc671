"""What the model that writes instructions is shown. Every part has a bounded length."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from hmaw._util.text import clip
from hmaw.agent import Agent
from hmaw.evals.examples import inputs_for, labels_for
from hmaw.evals.outcome import Outcome
from hmaw.optimizers.core.evaluator import Rows
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.prompts.blame import FINDINGS, best_of
from hmaw.optimizers.prompts.search import Search
from hmaw.signatures import describe_outputs
from hmaw.transcript import Transcript, Turn, fields_as_text

VALUE_LIMIT = 600  # Characters of any one value.
CASE_LIMIT = 4000  # Of any one case or example.
TURNS_SHOWN = 4  # Of the agent's own in one case, and of those after it.
NEIGHBOURS_SHOWN = 6


def profile(name: str, agent: Agent) -> str:
    writes = describe_outputs(agent.signature) or "the answer"
    return clip("\n".join(filter(None, [f"{name}, who writes: {writes}", agent.role, agent.task])), CASE_LIMIT)


def neighbours(search: Search, group: Group) -> str:
    """Whom the group reads and who reads it, as the best team's runs show, with their instructions."""
    best, own, lines = search.best, search.accounts.members(group), {}
    for outcome in best.outcomes[:10]:
        for source, reader in _links(outcome.transcript):
            other = reader if source in own else source if reader in own else None
            if other in search.agents and source != reader:
                told = (best.candidate.get(other) or search.agents[other]).instructions
                relation = f"{reader} reads {source}"
                said = "They are told the same." if other in own else f"{other} is told: {clip(told, VALUE_LIMIT)}"
                lines[relation] = f"{relation}. {said}"
    return "\n".join(list(lines.values())[-NEIGHBOURS_SHOWN:]) or "(none)"


def examples(search: Search, rows: Rows) -> str:
    fields = [inputs_for(search.team, row) | labels_for(search.outputs, row) for row in rows]
    return "\n\n".join(clip(_shown(each), CASE_LIMIT) for each in fields)


def cases(search: Search, group: Group, outcomes: Sequence[Outcome], with_blame: bool = True) -> str:
    members = search.accounts.members(group)
    texts = [_case(search, members, outcome, with_blame) for outcome in outcomes]
    return "\n\n".join(f"Case {number}\n{text}" for number, text in enumerate(texts, 1))


def _case(search: Search, members: Collection[str], outcome: Outcome, with_blame: bool) -> str:
    """One run from an agent's side: its own turns, what followed them, and how the team fared."""
    transcript, lines = outcome.transcript, []
    found = [pair for pair in search.accounts.findings(outcome) if pair[0] in members and with_blame]
    found.sort(key=lambda pair: -FINDINGS[pair[1]][0])
    agent = found[0][0] if found else next(turn.agent for turn in transcript if turn.agent in members)
    own = transcript.by(agent)
    for turn in own[-TURNS_SHOWN:]:
        lines += [f"{agent} read:\n{_shown(turn.inputs)}", f"{agent} wrote: {_said(turn)}"]
    later = [turn for turn in transcript[transcript.index(own[0]) :] if turn.agent != agent]
    lines += [f"Then {turn.agent} wrote: {_said(turn)}" for turn in later[-TURNS_SHOWN:]]
    lines = [clip("\n".join(lines), CASE_LIMIT)]
    if outcome.prediction is not None:
        lines.append(f"The team's answer: {clip(fields_as_text(dict(outcome.prediction.items())), VALUE_LIMIT)}")
    lines.append(f"Score: {outcome.score:g}. {clip(outcome.feedback, 2 * VALUE_LIMIT)}".strip())
    lines += [f"{agent} {FINDINGS[finding][1]}." for _, finding in found[:1]]
    better = with_blame and best_of(search.arena.runs_on(outcome.example).values(), outcome)
    if better and (theirs := better.transcript.by(agent)) and theirs[-1].outputs != own[-1].outputs:
        lines.append(f"In a run that went better, {agent} wrote: {_said(theirs[-1])}")
    return "\n".join(lines)


def _links(transcript: Transcript) -> list[tuple[str, str]]:
    """Pairs of an agent and one that read it. Where a team does not say, each turn is taken to read the one before."""
    agents = {turn.id: turn.agent for turn in transcript}
    stated = [(agents[read], turn.agent) for turn in transcript for read in turn.reads if read in agents]
    chained = [(before.agent, after.agent) for before, after in pairwise(transcript) if before.inputs != after.inputs]
    return stated or chained


def _said(turn: Turn) -> str:
    calls = [f"[used {clip(str(call), VALUE_LIMIT // 3)}]" for call in turn.tool_calls[:TURNS_SHOWN]]
    return " ".join([*calls, clip(turn.error or turn.text, VALUE_LIMIT)]).strip() or "(not recorded)"


def _shown(fields: dict[str, object]) -> str:
    return "\n".join(f"{name}: {clip(fields_as_text({name: value}), VALUE_LIMIT)}" for name, value in fields.items())
