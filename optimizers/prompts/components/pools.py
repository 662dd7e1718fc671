"""Pools, from which an agent draws the demonstrations nearest to each query."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import dspy

from hmaw.agent import Agent
from hmaw.errors import RunError
from hmaw.evals.data.sampling import class_of
from hmaw.evals.examples import inputs_for, labels_for
from hmaw.evals.identity import scoring, sources_of
from hmaw.evals.outcome import Outcome
from hmaw.media import without_media
from hmaw.models import embeddings
from hmaw.models.gated import through
from hmaw.optimizers.core.candidate import Candidate, Kind
from hmaw.optimizers.core.evaluator import gain
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.prompts.components.demonstrations import labelled_demo, own_turns, room_for, size_of, successes
from hmaw.optimizers.prompts.search import Search
from hmaw.pool import Pool
from hmaw.signatures import choices_of

FEWEST_ROWS = 100  # With fewer, a fixed set can show a good part of them.
FEWEST_TURNS = 30
MOST_ROWS = 100_000
FEW, USUAL, MANY = 2, 5, 12  # The counts that are tried.
SHORTLIST, CHOICES_FOR_SHORTLIST = 8, 30
EMBEDDING_SHARE = 0.2  # The most of the search's calls that a provider's embedding of the pool may take.
PRICE_OF_DOUBLING = 0.02  # The gain in score that twice the tokens must bring.


class Pools(Kind):
    name = "pool"

    def key(self, value: Pool | None) -> str:
        return value.digest if value else ""

    def describe(self, value: Pool | None) -> str:
        return repr(value) if value else "no pool"


class PoolSearch:
    """Makes a search's pools, and tunes one that has won. With no `embedder`, it makes none.

    Attributes:
        labelled: The pool of all the labelled rows that may be learned from, if there is one.
    """

    def __init__(self, search: Search, embedder: str | None) -> None:
        self.labelled: Pool | None = None
        self._search = search
        self._embedder = embedder
        self._answering = [name for group in search.answering_groups for name in group if self._can_draw(name)]
        self._bootstrapped: set[Group] = set()

    def labelled_candidates(self) -> list[Candidate]:
        """The seed, with that pool on the agents that answer."""
        search = self._search
        rows = search.train if search.is_fixed else search.train + search.validation
        rows = [row for row in rows if labels_for(search.outputs, row)][:MOST_ROWS]
        if not (self._embedder and self._answering and len(rows) >= FEWEST_ROWS):
            return []
        agent = self._answering[-1]
        self.labelled = self._pool(agent, [(labelled_demo(search, agent, row), row) for row in rows])
        return [search.seed.changed(self._answering, pool=self.labelled)] if self.labelled else []

    def bootstrapped_candidates(self) -> list[Candidate]:
        """The best team, with a pool of a guiding agent's own turns in its successful runs. Each is offered once."""
        search, best = self._search, self._search.best.candidate
        runs = successes(search.evaluator.outcomes_of(best, search.learnable)) if self._embedder else []
        for group in search.groups:
            if group in self._bootstrapped or group in search.answering_groups or not self._can_draw(group[0]):
                continue
            turns = [(demo, run.example) for run in runs for demo in own_turns(search, group, run)[:1]]
            if len(turns) >= FEWEST_TURNS:
                self._bootstrapped.add(group)
                if pool := self._pool(group[0], turns):
                    return [best.changed(group, pool=pool)]
        return []

    def tune(self, fixed_sets: Sequence[tuple[dspy.Example, ...]]) -> None:
        """Try a short list, fewer examples, a fixed block before a short tail, and more, as far as the budget goes."""
        search = self._search
        if not (self.labelled and search.best.candidate[self._answering[-1]].pool):
            return
        fields = search.agents[self._answering[-1]].signature.output_fields.values()
        if any(len(choices_of(field)) >= CHOICES_FOR_SHORTLIST for field in fields):
            self._try("a short list", self.labelled["count"], SHORTLIST)
        self._try("fewer examples", FEW)
        for demos in fixed_sets[:1]:
            self._try("a fixed block and a short tail", FEW, demos=demos)
        if self._most_that_fit(self._answering[-1], self.labelled["examples"]) >= MANY:
            self._try("more examples", MANY, demos=())

    def neighbour_score(self, rows: Sequence[dspy.Example]) -> float | None:
        """The share of the `rows` whose nearest example has their label, where the labels are classes."""
        search, pool = self._search, self.labelled
        if not (pool and rows and _are_classes([class_of(search.outputs, row) for row in search.train])):
            return None

        def is_right(row: dspy.Example) -> bool:
            with scoring(row, getattr(search.team, "signature", None)):
                nearest = pool.nearest(inputs_for(search.team, row), 1)
            return any(
                class_of(search.outputs, dspy.Example(each)) == class_of(search.outputs, row) for each in nearest
            )

        return fmean(map(is_right, rows))

    def _try(self, label: str, count: int, shortlist: int | None = None, **others: object) -> None:
        """The variant becomes the best if its gain pays for its tokens. A cheaper one need only keep up."""
        search, best = self._search, self._search.best
        pool = best.candidate[self._answering[-1]].pool
        shortlist = shortlist or pool.get("shortlist")
        variant = best.candidate.changed(
            self._answering, pool=pool.showing(count, shortlist and max(count, shortlist)), **others
        )
        if search.has_tried(variant) or search.evaluator.cost(variant, search.validation) > search.evaluator.calls_left:
            return
        after, before = search.run(variant, search.validation, f"Trying {label}"), search.best_outcomes()
        lead, doublings = gain(after, before), math.log2(_tokens(after) / _tokens(before))
        is_better = lead > max(0, PRICE_OF_DOUBLING * doublings) or (lead == 0 and doublings < 0)
        search.add(variant, best, is_better and search.keeps_goal(variant))
        search.note(f"{label}: {100 * lead:+.0f} points, for {2**doublings:.0%} of the tokens")

    def _can_draw(self, name: str) -> bool:
        agent = self._search.agents[name]
        return type(agent) is Agent and agent.runs_here

    def _pool(self, agent: str, examples: list[tuple[dspy.Example, dspy.Example]]) -> Pool | None:
        """From pairs of a demonstration and the row that it came from. Only text can be compared."""
        search, embedder = self._search, self._embedder or "auto"
        attachments: dict[str, dspy.Type] = {}
        for demo, _ in examples:
            without_media(list(demo.values()), attachments)
        count = min(USUAL, self._most_that_fit(agent, [demo for demo, _ in examples]))
        query = inputs_for(search.team, examples[0][1])
        read = [
            name for name in search.agents[agent].signature.input_fields if all(name in demo for demo, _ in examples)
        ]
        if embeddings.is_paid(embedder):
            examples = examples[: int(EMBEDDING_SHARE * search.evaluator.calls_left) * embeddings.BATCH]
        if attachments or not (count and read and examples):
            return None
        search.note(f"embedding {len(examples):,} examples for {agent}")
        sources = [" ".join(sources_of(row, getattr(search.team, "signature", None))) for _, row in examples]
        inputs = [name for name in read if name in query] or read
        try:
            with through(search.evaluator.gate):
                return Pool.of([demo for demo, _ in examples], inputs, count=count, embedder=embedder, sources=sources)
        except RunError as error:
            if embedder != "auto":
                raise
            self._embedder = None
            warnings.warn(f"The search goes on with fixed demonstrations only. {error}", stacklevel=2)
            return None

    def _most_that_fit(self, agent: str, examples: Sequence[dspy.Example | dict[str, object]]) -> int:
        """The neighbours of a long query may all be long, so this goes by the longest tenth."""
        sizes = sorted(map(size_of, examples))
        return room_for(self._search, agent) // max(1, sizes[len(sizes) * 9 // 10])


def _are_classes(labels: list[str]) -> bool:
    """Most of them recur. There may be hundreds."""
    return sum(count for count in Counter(labels).values() if count > 1) > len(labels) / 2


def _tokens(outcomes: Sequence[Outcome]) -> int:
    return max(1, sum(each.worth.input_tokens + each.worth.output_tokens for each in outcomes))
