"""Pools, from which an agent draws the demonstrations nearest to each query."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

import dspy

from hmaw.agent import Agent
from hmaw.chat.media import without_media
from hmaw.errors import RunError
from hmaw.evals.rows.examples import inputs_for
from hmaw.evals.rows.identity import scoring, sources_of
from hmaw.evals.rows.sampling import class_of
from hmaw.models.gated import through
from hmaw.models.vectors import embeddings
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.proposers.demonstrations import room_for, size_of, takes_demonstrations
from hmaw.optimizers.proposers.examples import Solved
from hmaw.optimizers.proposers.proposal import Proposal
from hmaw.optimizers.search.kinds import Pools
from hmaw.optimizers.search.state import SearchState
from hmaw.prompting.pool import Pool
from hmaw.signatures import choices_of

FEWEST_EXAMPLES = 100  # With fewer, a fixed set shows a good part of them, and a server can cache it.
MOST_EXAMPLES = 100_000
FEW, USUAL = 2, 5  # How many examples a query is shown.
SHORTLIST, CHOICES_FOR_SHORTLIST = 8, 30
EMBEDDING_SHARE = 0.2  # The most of the search's calls that a provider's embedding of a pool may take.


class PoolMaker:
    """Makes a search's pools. With no `embedder`, it makes none."""

    def __init__(self, search: SearchState, embedder: str | None) -> None:
        self._search = search
        self._embedder = embedder
        self._of_answers: list[Pool] = []

    def propose(self, group: Group, examples: Sequence[Solved]) -> Proposal | None:
        """Propose a pool of these examples, if there are enough, they are all text, and the agent can draw on one."""
        search, agent = self._search, self._search.agents[group[0]]
        can_draw = type(agent) is Agent and agent.runs_here and takes_demonstrations(search, group[0])
        if not (self._embedder and can_draw and len(examples) >= FEWEST_EXAMPLES):
            return None
        try:
            pool = self._embedded(group[0], examples[:MOST_EXAMPLES], self._embedder)
        except RunError as error:
            if self._embedder != "auto":
                raise
            self._embedder = None
            warnings.warn(f"The search goes on with fixed demonstrations only. {error}", stacklevel=2)
            return None
        if pool and search.writes_answer(group):
            self._of_answers.append(pool)
        return Proposal.setting(group, Pools.name, pool) if pool else None

    def _embedded(self, agent: str, examples: Sequence[Solved], embedder: str) -> Pool | None:
        search = self._search
        if embeddings.is_paid(embedder):
            examples = examples[: int(EMBEDDING_SHARE * search.evaluator.calls_left) * embeddings.BATCH]
        demos = [example.demo for example in examples]
        attachments: dict[str, dspy.Type] = {}
        without_media([list(demo.values()) for demo in demos], attachments)
        if attachments or not demos:
            return None
        sizes = sorted(map(size_of, demos))
        long = sizes[len(sizes) * 9 // 10]  # The neighbours of a long query may all be long.
        count = min(USUAL, room_for(search, agent) // max(1, long))
        read = [name for name in search.agents[agent].signature.input_fields if all(name in demo for demo in demos)]
        if not (count and read):
            return None
        search.note(f"embedding {len(demos):,} examples for {agent}")
        query = inputs_for(search.team, examples[0].row)
        inputs = [name for name in read if name in query] or read
        sources = [" ".join(sources_of(each.row, getattr(search.team, "signature", None))) for each in examples]
        with through(search.evaluator.gate):
            return Pool.of(demos, inputs, count=count, embedder=embedder, sources=sources)

    def cheaper(self, group: Group) -> Iterator[Proposal]:
        """Propose a short list of choices, and then fewer examples, for a pool that the search has added."""
        search, name = self._search, group[0]
        if search.best.candidate[name].pool in (None, search.seed[name].pool):
            return
        fields = search.agents[name].signature.output_fields.values()
        if any(len(choices_of(field)) >= CHOICES_FOR_SHORTLIST for field in fields):
            yield Proposal(group, Pools.name, lambda pool: pool.showing(pool["count"], SHORTLIST))
        yield Proposal(group, Pools.name, lambda pool: pool.showing(min(FEW, pool["count"]), pool.get("shortlist")))

    def yardstick(self, rows: Sequence[dspy.Example]) -> str | None:
        """Say how often the nearest example has a row's label, where the labels are classes."""
        search = self._search
        if len(self._of_answers) != 1 or not _are_classes([class_of(search.outputs, row) for row in search.train]):
            return None

        def is_right(row: dspy.Example) -> bool:
            with scoring(row, getattr(search.team, "signature", None)):
                nearest = self._of_answers[0].nearest(inputs_for(search.team, row), 1)
            return class_of(search.outputs, row) in [class_of(search.outputs, dspy.Example(each)) for each in nearest]

        score = fmean(map(is_right, rows))
        return f"With no language model, the nearest training row's label is right on {score:.1%} of those rows."


def _are_classes(labels: list[str]) -> bool:
    """Whether most of the labels recur. There may be hundreds."""
    return sum(count for count in Counter(labels).values() if count > 1) > len(labels) / 2
