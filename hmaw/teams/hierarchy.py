"""A chain of command that writes a fresh prompt for each query (HMAW; Liu et al., arXiv 2405.20252)."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import dspy

from hmaw._util.concurrency import in_thread
from hmaw._util.text import to_text
from hmaw.agent import Agent
from hmaw.errors import InputError, check_choice, check_count
from hmaw.members.member import Member
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import Signature, bind, build, describe_outputs, instructions_of, unused_name
from hmaw.team import Team
from hmaw.teams._parts.calling import ask, briefing_of, is_plain_agent, words_of
from hmaw.teams._parts.roles import Deliverable, MemberBuilder, Members, RoleSpec, by_role
from hmaw.teams._parts.titles import CHAINS, MAX_DEPTH
from hmaw.transcript import Result


class Direct(dspy.Signature):
    """In two or three sentences, say what the user needs and what matters most in a good answer."""

    guidance: str = dspy.OutputField()


class WriteChecklist(dspy.Signature):
    """Write a specific, numbered checklist of what the answer must cover and how it should be put."""

    checklist: str = dspy.OutputField()


class Answer(dspy.Signature):
    """Treat the notes you are given as private advice and do not repeat them.
    Answer the question itself, accurately, in flowing prose unless another form is asked for."""


class Position(dspy.Signature):
    """You are the {title} in a {setting}. A user's request moves down the chain of command: {chain}."""


class Superior(dspy.Signature):
    """You report to the {above}."""


class Adviser(dspy.Signature):
    """The {below} reports to you and reads what you write. Never answer the request yourself: the {last} does that."""


class Answerer(dspy.Signature):
    """You write the answer, straight to the user. Never mention your colleagues or their notes."""


class Hierarchy(Team):
    """The top layer writes guidance, each middle layer a checklist, and the last layer the answer.

    Each layer reads the query and the layer just above it. It makes one call a layer. Agents are named after their
    titles: "ceo", "senior_manager", "worker".

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        depth: The number of layers, from 1 (the bare query) to 6. The default is 3.
        setting: "company", "government", "university" or "temple"; with `titles`, any organisation.
        titles: Your own titles, top first.
        reverse: Whether to turn the titles upside down, so that the Worker guides and the CEO answers.
        without: The names of guiding layers to leave out. The others keep their jobs.
        skip_connections: Which layers below the top read the query itself: all, none, or those named.
        models: A model, or its name, for any layer.
        guidance_tokens: The most tokens that a guiding layer may write. Slow models need this.
        protocol: The form of the guidance and the checklists.
        agents: Your own agent, or a whole team, for any layer, by that layer's name.
        name: The team's name inside another team.
        **options: For the agents: `model`, `strategy`, `temperature` and so on. Only the last layer gets `tools`.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        depth: int | None = None,
        setting: str = "company",
        titles: Sequence[str] | None = None,
        reverse: bool = False,
        without: Collection[str] = (),
        skip_connections: bool | Collection[str] = True,
        models: Mapping[str, str | dspy.BaseLM] | None = None,
        guidance_tokens: int | None = None,
        protocol: str | Protocol = "freeform",
        agents: Members | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        chain = _chain(depth, setting, titles, reverse)
        top, *_ = chain
        jobs: dict[str, Signature] = dict.fromkeys(chain, WriteChecklist) | {top: Direct, list(chain)[-1]: Answer}
        left_out = _known("without", without, list(chain)[:-1])
        chain = {layer: title for layer, title in chain.items() if layer not in left_out}
        names, titles = list(chain), list(chain.values())
        if isinstance(skip_connections, bool):
            skip_connections = names[1:] if skip_connections else ()
        readers = {names[0], *_known("skip_connections", skip_connections, names[1:])}
        builder, own = MemberBuilder(self.signature, agents, options, protocol), by_role(names, model=models)
        if guidance_tokens is not None:
            check_count("guidance_tokens", guidance_tokens)

        self.layers: list[Member] = []
        for index, layer in enumerate(names):
            guides = jobs[layer] is not Answer
            role = _role(titles, index, setting) if len(names) > 1 else ""
            spec = RoleSpec(layer, jobs[layer], role, answers=not guides, works=not guides)
            own[layer] |= {"task": self._task(titles[-1])} if guides else {}
            own[layer] |= {"max_tokens": guidance_tokens} if guides and guidance_tokens else {}
            own[layer] |= {"instructions": options.get("instructions", "")} if len(names) == 1 else {}
            if builder.is_team(layer):
                self.layers.append(builder.fill(spec))
                continue
            agent = builder.lone(
                spec, self._layer_signature(jobs[layer], layer in readers, builder.protocol), **own[layer]
            )
            if guides:
                agent.message_field, agent.protocol = next(iter(agent.signature.output_fields)), builder.protocol
            self.layers.append(agent)
        builder.finish(self)

    def forward(self, **query: Any) -> dspy.Prediction:
        return self._run(self.layers[-1], query, self._pass_down(query))

    @property
    def speaker(self) -> Member:
        return self.layers[-1]

    def links(self) -> list[tuple[Member, Member]]:
        return list(pairwise(self.layers))

    def optimized_prompt(self, *values: Any, **query: Any) -> dspy.Prediction:
        """Run every layer but the last, and return what the last would be sent, to send to any model.

        The prediction has `prompt` (one text), `messages` (for a chat API), `transcript` and `usage`.
        """
        if not isinstance(worker := self.layers[-1], Agent):
            raise InputError("The last layer is a team, so there is no one prompt. Call the hierarchy instead.")
        with self._running() as run:
            query = bind(self.signature, values, query)
            inputs, peer_messages = _handed(worker, query, self._pass_down(query))
            messages = worker.messages(**inputs, briefing=briefing_of(peer_messages))
        prompt = "\n\n".join(to_text(message["content"]) for message in messages)
        return Result.of(dspy.Prediction(prompt=prompt, messages=messages), run.turns)

    async def aoptimized_prompt(self, *values: Any, **query: Any) -> dspy.Prediction:
        """Await `optimized_prompt`."""
        return await in_thread(partial(self.optimized_prompt, *values, **query))

    def _pass_down(self, query: dict[str, Any]) -> Result | None:
        """Run the guiding layers, and return what the lowest of them wrote."""
        note = None
        for layer in self.layers[:-1]:
            note = self._run(layer, query, note)
        return note

    def _run(self, layer: Member, query: dict[str, Any], note: Result | None) -> Result:
        inputs, peer_messages = _handed(layer, query, note)
        return ask(layer, inputs, peer_messages, reads=[] if note is None or peer_messages else [note])

    def _layer_signature(self, job: Signature, reads_query: bool, protocol: Protocol) -> Signature:
        """Make a layer's signature: the note from above, then the query, then the layer's outputs."""
        above = [name for layer in self.layers[-1:] for name in layer.signature.output_fields]
        if above and not is_plain_agent(self.layers[-1]):
            above = [unused_name("guidance", self.signature)]
        fields = {name: dspy.InputField() for name in above}
        fields |= self.signature.input_fields if reads_query else {}
        if job is Answer:
            return build(fields | self.signature.output_fields)
        (note,) = job.output_fields
        note = unused_name(f"detailed_{note}" if note in fields else note, self.signature)
        return build(fields | {note: protocol.output()})

    def _task(self, last: str) -> str:
        """Describe the task for a guiding layer, with the outputs that the last layer must write."""
        outputs = describe_outputs(self.signature)
        deliverable = Deliverable.instructions.format(who=last, outputs=outputs) if outputs else ""
        return "\n".join(filter(None, [instructions_of(self.signature), deliverable]))


def _handed(
    layer: Member, query: dict[str, Any], note: Result | None
) -> tuple[dict[str, Any], list[tuple[str, Result]]]:
    """Return a layer's inputs and briefing. An agent gets the note as an input, and a team in its briefing."""
    inputs = {name: query[name] for name in layer.signature.input_fields if name in query}
    if note is None:
        return inputs, []
    if not is_plain_agent(layer):
        return inputs, [("Guidance from above", note)]
    return {next(iter(layer.signature.input_fields)): words_of(note)} | inputs, []


def _chain(depth: int | None, setting: str, titles: Sequence[str] | None, reverse: bool) -> dict[str, str]:
    """Return each layer's name and title, top first."""
    if depth is not None:
        check_count("depth", depth, most=MAX_DEPTH)
    if titles is None:
        check_choice("setting", setting, CHAINS)
        titles = CHAINS[setting][(depth or 3) - 1]
    elif isinstance(titles, str) or not all(isinstance(title, str) for title in titles):
        raise InputError(f"titles must be a list of words, such as ['Editor', 'Writer']; got {titles!r}.")
    check_count("The number of titles", len(titles), most=MAX_DEPTH)
    if depth not in (None, len(titles)):
        raise InputError(f"depth is {depth}, but there are {len(titles)} titles. Leave depth out.")
    chain = {"_".join(re.findall(r"\w+", title.lower())): title for title in titles[:: -1 if reverse else 1]}
    if len(chain) < len(titles) or "" in chain:
        raise InputError(f"Each title must be a different word; got {list(titles)}.")
    return chain


def _known(option: str, given: Collection[str], allowed: Sequence[str]) -> set[str]:
    names = {given} if isinstance(given, str) else set(given)
    if unknown := sorted(names.difference(allowed), key=str):
        raise InputError(f"{option} may name {', '.join(allowed) or 'no layer of this team'}; got {unknown[0]!r}.")
    return names


def _role(titles: Sequence[str], index: int, setting: str) -> str:
    """Write a layer's role: who it is, who reports to whom, and what it must not do."""
    parts = [Position, *([Superior] if index else []), Adviser if index < len(titles) - 1 else Answerer]
    return " ".join(part.instructions for part in parts).format(
        title=titles[index],
        setting=setting,
        chain=", then ".join(titles),
        above=titles[index - 1],
        below=titles[(index + 1) % len(titles)],
        last=titles[-1],
    )
