"""Choose which examples to try on which agent: a pool where it has many, and fixed sets where it has few."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hmaw.evals.rows.identity import row_key
from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers.core.evaluator import Rows
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.core.splits import group_key
from hmaw.optimizers.proposers.demonstrations import bootstrapped_set, labelled_sets, own_turns, successes
from hmaw.optimizers.proposers.examples import Examples, Solved
from hmaw.optimizers.proposers.pools import PoolMaker
from hmaw.optimizers.proposers.proposal import Proposal
from hmaw.optimizers.search.kinds import Demonstrations
from hmaw.optimizers.search.state import SearchState


@dataclass(frozen=True)
class DemoOptions:
    """`MASMIPRO`'s options of the same meaning."""

    sets: int
    most_labelled: int | None
    most_bootstrapped: int
    embedder: str | None


class Demonstrator:
    """Proposes demonstrations and pools."""

    def __init__(self, search: SearchState, examples: Examples, options: DemoOptions) -> None:
        self.pools = PoolMaker(search, options.embedder)
        self._search = search
        self._examples = examples
        self._options = options
        self._pooled = Counter[Group]()  # The size of each group's latest pool.
        self._rounds = Counter[Group]()

    def first(self) -> list[Proposal]:
        """Propose the labelled examples, for every agent that has any. The agents that answer come first."""
        proposals = []
        for group in reversed(self._search.groups):
            examples = self._labelled(group)
            pool = self._pool(group, examples)
            proposals += [pool] if pool else self._labelled_sets(group, examples, self._options.sets)
        return proposals

    def later(self, groups: Sequence[Group], scored: Rows) -> list[Proposal]:
        """Propose one change for the group whose turn it is. No row that is about to be `scored` is shown."""
        search = self._search
        for group in sorted(groups, key=self._rounds.__getitem__):
            self._rounds[group] += 1
            runs = self._runs_to_learn_from(group)
            labelled = self._labelled(group)
            known = {row_key(example.row) for example in labelled}
            turns = [turn for run in successes(runs) for turn in own_turns(search, group, run)[:1]]
            if pool := self._pool(group, labelled + [turn for turn in turns if row_key(turn.row) not in known]):
                return [pool]
            if search.best.candidate[group[0]].pool:
                continue
            if self._rounds[group] % 2 and (sets := self._labelled_sets(group, labelled, 1, scored)):
                return sets
            hidden = set(map(group_key, [*search.validation, *scored]))
            runs = [run for run in runs if group_key(run.example) not in hidden]
            if demos := bootstrapped_set(search, group, runs, self._options.most_bootstrapped):
                return [Proposal.setting(group, Demonstrations.name, demos)]
        return []

    def _labelled(self, group: Group) -> list[Solved]:
        return self._examples.of(group) if self._options.most_labelled != 0 else []

    def _pool(self, group: Group, examples: Sequence[Solved]) -> Proposal | None:
        """Propose a pool, unless the group has been offered one of at least half the size."""
        proposal = self.pools.propose(group, examples) if len(examples) > 2 * self._pooled[group] else None
        if proposal:
            self._pooled[group] = len(examples)
        return proposal

    def _labelled_sets(self, group: Group, examples: Sequence[Solved], count: int, scored: Rows = ()) -> list[Proposal]:
        hidden = set(map(group_key, [*self._search.validation, *scored]))
        free = [example for example in examples if group_key(example.row) not in hidden]
        sets = labelled_sets(self._search, group[0], free, count, self._options.most_labelled)
        return [
            Proposal.setting(group, Demonstrations.name, demos, is_alternative=place > 0)
            for place, demos in enumerate(sets)
        ]

    def _runs_to_learn_from(self, group: Group) -> list[Outcome]:
        """Return a teacher's runs, if it has an agent like this one, and otherwise the best team's."""
        search = self._search
        if not self._options.most_bootstrapped:
            return []
        outputs = search.agents[group[0]].predict.signature.output_fields.keys()
        taught = filter(None, (search.evaluator.taught.get(row_key(row)) for row in search.learnable))
        alike = [run for run in taught if any(turn.outputs.keys() >= outputs for turn in run.transcript.by(group[0]))]
        return alike or search.evaluator.outcomes_of(search.best.candidate, search.learnable)
