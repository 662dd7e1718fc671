"""What the reflector is shown. An agent's own turns are whole; what its teammates said afterwards is cut short."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import dspy

from hmaw._util.text import clip, fields_as_text, normalise, to_text
from hmaw.agent import Agent
from hmaw.chat.media import without_media
from hmaw.evals.blame import FINDINGS, best_of
from hmaw.evals.rows.examples import inputs_for, labels_for
from hmaw.evals.rows.identity import row_key
from hmaw.evals.rows.ratings import feedback_on
from hmaw.evals.rows.sampling import classes_of
from hmaw.evals.running.outcome import Outcome
from hmaw.models.embedded.weights import EMBEDDED_MODELS
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.search.feedback import feedback_for
from hmaw.optimizers.search.reflector import Case
from hmaw.optimizers.search.state import SearchState
from hmaw.prompting.messages import heading
from hmaw.signatures import describe_outputs
from hmaw.tools.lending import as_tools
from hmaw.transcript import Transcript, Turn

T = TypeVar("T")

LONGEST_ASIDE = 1500  # Characters of a teammate's turn or instructions, or of an earlier attempt.
TURNS_SHOWN = 4  # Of the agent's own in one case, and of those after it.
LONGEST_REPEAT = 200  # Characters of an input that several of its turns read.
NEIGHBOURS_SHOWN = 6
CLASSES_TOLD = 20
RUNS_READ = 10  # To find who reads whom.


def identity(search: SearchState, parent: Candidate, name: str) -> dict[str, str]:
    """The inputs that say who an agent is: `agent` and `current_instructions`."""
    return {"agent": profile(name, search.agents[name]), "current_instructions": parent[name].instructions or "(none)"}


def context(search: SearchState, parent: Candidate, group: Group) -> dict[str, str]:
    """Return the agent's `identity`, and a description of its `neighbours`."""
    return identity(search, parent, group[0]) | {"neighbours": _neighbours(search, parent, group)}


def profile(name: str, agent: Agent) -> str:
    writes = describe_outputs(agent.signature) or "the answer"
    return "\n".join(filter(None, [f"{name}, who writes: {writes}", agent.role, agent.task]))


def limits(search: SearchState, name: str) -> str:
    """Say which model runs an agent, and what bounds its replies and its prompt."""
    agent = search.agents[name]
    lm = agent.own_model or dspy.settings.lm
    lines = []
    if lm is not None and agent.runs_here:
        size = ", a small model of at most 3 billion parameters" if lm.model in EMBEDDED_MODELS else ""
        lines.append(f"It runs on {lm.model}{size}.")
        if tokens := (lm.kwargs | agent.settings).get("max_tokens"):
            lines.append(f"Its reply is cut off after {tokens} tokens.")
    if tools := [tool.name for tool in as_tools(agent.tools)]:
        lines.append(f"It can call these tools: {', '.join(tools)}.")
    if words := search.screen.max_words:
        lines.append(f"Its instructions and your block may have {words} words in all.")
    return " ".join(lines)


def scoring(search: SearchState) -> str:
    """Say how the team's answer is scored, in the metric's own words where it has any."""
    metric = search.evaluator.metric
    metric = metric.func if isinstance(metric, partial) else metric
    summary = " ".join((metric.__doc__ or "").strip().partition("\n\n")[0].split())
    scored = f"Only the team's final {', '.join(search.outputs) or 'answer'} is scored, from 0 to 1."
    return f"{scored} The metric: {clip(summary, LONGEST_ASIDE)}" if summary else scored


def class_shares(search: SearchState) -> list[str]:
    """Say how common each class of each output is. The examples cover the classes evenly, and so hide that."""
    lines = []
    for output in search.outputs:
        labels = [label for row in search.train for label in labels_for([output], row).values()]
        if names := {normalise(name): name for name in classes_of(labels)}:
            counts = Counter(map(normalise, labels)).most_common(CLASSES_TOLD)
            shares = ", ".join(f"{names[label]} in {count / len(labels):.0%}" for label, count in counts)
            lines.append(f"Of all the rows, the right {output} is {shares}.")
    return lines


def shown(fields: Mapping[str, Any]) -> Case:
    """Show some fields, one to a line."""
    attachments: dict[str, dspy.Type] = {}
    return Case(_shown(fields, attachments), attachments)


def under_headings(fields: Mapping[str, Any]) -> Case:
    """Show some fields as an agent's request does."""
    attachments: dict[str, dspy.Type] = {}
    parts = [f"{heading(name)}\n{to_text(without_media(value, attachments))}" for name, value in fields.items()]
    return Case("\n\n".join(parts), attachments)


def example(search: SearchState, row: dspy.Example) -> Case:
    """Show a row's inputs and its labels."""
    return shown({**inputs_for(search.team, row), **labels_for(search.outputs, row)})


def numbered(cases: Sequence[Case]) -> list[Case]:
    return [Case(f"Case {number}\n{case.text}", case.attachments) for number, case in enumerate(cases, 1)]


def batches(items: Iterable[T], show: Callable[[T], Case], room: int, most: int) -> Iterator[list[tuple[T, Case]]]:
    """Yield the items with their cases, as many at a time as fit in `room` characters. A longer one stands alone."""
    batch: list[tuple[T, Case]] = []
    size = 0
    for item in items:
        case = show(item)
        if batch and (size + case.size > room or len(batch) == most):
            yield batch
            batch, size = [], 0
        batch.append((item, case))
        size += case.size
    if batch:
        yield batch


def case(search: SearchState, group: Group, outcome: Outcome, with_blame: bool = True) -> Case:
    """One run from an agent's side: its own turns, what followed them, and how the team fared."""
    members = search.credit.members(group)
    transcript = outcome.transcript
    found = [pair for pair in search.credit.findings(outcome) if pair[0] in members and with_blame]
    found.sort(key=lambda pair: -FINDINGS[pair[1]][0])
    agent = found[0][0] if found else next(turn.agent for turn in transcript if turn.agent in members)
    own = transcript.by(agent)

    lines: list[str] = []
    attachments: dict[str, dspy.Type] = {}
    earlier: dict[str, str] = {}
    for turn in own[:-TURNS_SHOWN]:  # In a long conversation, the call at fault may have come early.
        lines += [f"Earlier, {agent} used {clip(str(call), LONGEST_ASIDE)}" for call in turn.tool_calls]
    for turn in own[-TURNS_SHOWN:]:
        inputs = turn.inputs or inputs_for(search.team, outcome.example)  # DSPy does not trace a turn that failed.
        lines.append(f"{agent} read:\n{_shown(_without_repeats(inputs, earlier), attachments)}")
        lines += [f"{agent} used {call}" for call in turn.tool_calls]
        lines.append(f"{agent} wrote: {_said(turn)}")
    later = [turn for turn in transcript[transcript.index(own[0]) :] if turn.agent != agent]
    lines += [f"Then {turn.agent} wrote: {clip(_said(turn), LONGEST_ASIDE)}" for turn in later[-TURNS_SHOWN:]]
    lines += _result(search, agent, outcome)
    if found and len(own) < len(transcript):
        lines.append(f"{agent} {FINDINGS[found[0][1]][1]}.")
    better = with_blame and best_of(search.evaluator.every_run_on(outcome.example), outcome)
    if better and (theirs := better.transcript.by(agent)) and theirs[-1].outputs != own[-1].outputs:
        lines.append(f"In a run that went better, {agent} wrote: {clip(_said(theirs[-1]), LONGEST_ASIDE)}")
    taught = search.evaluator.taught.get(row_key(outcome.example))
    if taught and (taught.score or 0) > (outcome.score or 0):
        turns = (taught.transcript.by(agent) or taught.transcript)[-TURNS_SHOWN:]
        lines += [
            f"In a teacher's better run, {turn.agent} wrote: {clip(_said(turn), LONGEST_ASIDE)}" for turn in turns
        ]
    return Case("\n".join(lines), attachments)


def _result(search: SearchState, agent: str, outcome: Outcome) -> list[str]:
    """The team's answer, the metric's feedback, and the right answer. None of them repeats another."""
    lines = []
    if outcome.prediction is not None:
        answer = fields_as_text(dict(outcome.prediction.items()))
        if answer != outcome.transcript.by(agent)[-1].text:
            lines.append(f"The team's answer: {clip(answer, LONGEST_ASIDE)}")
    feedback = feedback_for(search, agent, outcome)
    lines.append(f"Score: {outcome.score:g}. {feedback}".strip())
    labels = labels_for(search.outputs, outcome.example)
    if not all(to_text(label) in feedback for label in labels.values()):
        lines.append(f"The right answer: {fields_as_text(labels)}")
    if said := feedback_on(outcome.example):
        lines.append(said)
    return lines


def _neighbours(search: SearchState, parent: Candidate, group: Group) -> str:
    """Whom the group reads and who reads it, as the seed's runs show, with their instructions in `parent`."""
    own = search.credit.members(group)
    lines = {}
    for outcome in search.trials[0].outcomes[:RUNS_READ]:
        for source, reader in _links(outcome.transcript):
            other = reader if source in own else source if reader in own else None
            if other in search.agents and source != reader:
                told = (parent.get(other) or search.agents[other]).instructions
                relation = f"{reader} reads {source}"
                said = "They are told the same." if other in own else f"{other} is told: {clip(told, LONGEST_ASIDE)}"
                lines[relation] = f"{relation}. {said}"
    return "\n".join(list(lines.values())[-NEIGHBOURS_SHOWN:]) or "(none)"


def _links(transcript: Transcript) -> list[tuple[str, str]]:
    """Pairs of an agent and one that read it. Where a team does not say, each turn is taken to read the one before."""
    agents = {turn.id: turn.agent for turn in transcript}
    stated = [(agents[read], turn.agent) for turn in transcript for read in turn.reads if read in agents]
    chained = [(before.agent, after.agent) for before, after in pairwise(transcript) if before.inputs != after.inputs]
    return stated or chained


def _without_repeats(inputs: Mapping[str, Any], earlier: dict[str, str]) -> dict[str, Any]:
    """Replace each long text that an `earlier` turn read by its name, and add new ones to `earlier`."""
    texts = {name: value for name, value in inputs.items() if isinstance(value, str) and len(value) > LONGEST_REPEAT}
    repeats = {name: f"(the {earlier[text]} that it read before)" for name, text in texts.items() if text in earlier}
    earlier.update({text: name for name, text in texts.items() if text not in earlier})
    return {**inputs, **repeats}


def _said(turn: Turn) -> str:
    return (turn.error or turn.text).strip() or "(not recorded)"


def _shown(fields: Mapping[str, Any], attachments: dict[str, dspy.Type]) -> str:
    return "\n".join(f"{name}: {to_text(without_media(value, attachments))}" for name, value in fields.items())
