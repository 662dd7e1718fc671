"""The default search, of `MASGEPA` and `MASMIPRO`.

    read the rows: labels for the agents that have none, a block for each agent, and demonstrations
    for each round:
        run the best team on fresh rows
        propose from its failures, for several agents at once
        race the proposals, first on the rows that prompted them
    drop what adds nothing

A reflection costs one call and a rollout many, so the cheap steps come first, and together.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from hmaw.errors import BudgetExceeded, OutOfTime
from hmaw.evals.rows.sampling import class_of
from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers.core.evaluator import Rows
from hmaw.optimizers.core.replicas import Group, title_of
from hmaw.optimizers.proposers.blocks import BlockWriter, Proposer
from hmaw.optimizers.proposers.demonstrator import Demonstrator, DemoOptions
from hmaw.optimizers.proposers.descriptions import described
from hmaw.optimizers.proposers.examples import Examples
from hmaw.optimizers.proposers.labels import AgentLabels
from hmaw.optimizers.proposers.proposal import Proposal, applied, together_and_apart
from hmaw.optimizers.proposers.tool_descriptions import ToolWriter
from hmaw.optimizers.search.failures import Failures
from hmaw.optimizers.search.state import SearchState, distinct
from hmaw.stats import gain_p_value

SILENT_ROUNDS = 3  # In a row, with nothing new to try, after which the search stops.
FEWEST_TO_PART = 30  # Rows. On fewer, a team without one helpful change would too often tie with the whole.
CLEAR_LEVEL = 0.1  # A gain that passes a paired test at this level shows that the reflector can write a block.


class Loop:
    """Improves a search's best candidate.

    Args:
        agents: The most groups of agents that one round reflects on.
        minibatch: The failures that one reflection reads. None is all those of a round.
        proposer: The user's own function, in the reflector's place.
        demos: Which demonstrations to try. None tries none.
    """

    def __init__(
        self,
        search: SearchState,
        agents: int,
        minibatch: int | None,
        proposer: Proposer | None,
        demos: DemoOptions | None,
    ) -> None:
        self._search = search
        self._most_agents = agents
        self._has_reflector = proposer is None
        self._has_small_reflector = self._has_reflector and search.reflector.is_small
        self._rewrites = True  # Whether the rounds ask for blocks and tools' descriptions.
        self._labels = AgentLabels(search, self._has_reflector)
        self._failures = Failures(search, self._labels.note_successes)
        self._examples = Examples(search, self._labels)
        self._blocks = BlockWriter(search, self._examples, proposer, minibatch)
        self._tools = ToolWriter(search)
        self._demos = demos and Demonstrator(search, self._examples, demos)
        self._asked = Counter[Group]()
        self._mended: Rows = []

    def run(self, patience: int | None) -> str:
        """Search until nothing is left to learn from or to pay with, and return the reason for stopping."""
        search = self._search
        if self._demos:
            search.yardstick = self._demos.pools.yardstick
        if not search.is_perfect:
            with search.evaluator.keeping(0):
                self._read_rows()
        # A small reflector's rewrite is mostly noise, so it must never be confirmed on another change's gain.
        self._rewrites = not (self._has_small_reflector and search.has_improved)
        reason = "budget"
        with search.evaluator.keeping(self._calls_for_cuts()):
            reason = self._run_rounds(patience) if self._rewrites or self._demos else "finished"
        with search.evaluator.keeping(0):
            self._drop_needless()
        return reason

    def _read_rows(self) -> None:
        search = self._search
        self._labels.guess()
        shown = self._demos.first() if self._demos else []
        taught = [group for group in search.groups if self._examples.of(group)]
        others = [group for group in self._by_priority(search.best.outcomes) if group not in taught]
        groups = taught + others[: max(0, self._most_agents - len(taught))]
        mistakes = self._failures.on_validation()
        cases = {group: self._cases_for(group, mistakes) for group in reversed(groups)}
        blocks = [] if self._has_small_reflector else self._blocks.propose(cases)
        self._race([*shown, *blocks])
        if self._has_reflector and not search.is_perfect and gain_p_value(search.gains) > CLEAR_LEVEL:
            blamed = search.credit.blame(search.best.outcomes).keys()
            self._describe([group for group in taught if search.writes_answer(group) or not blamed.isdisjoint(group)])

    def _describe(self, groups: Sequence[Group]) -> None:
        for blocks in zip_longest(*(described(self._search, group, self._examples.of(group)) for group in groups)):
            if self._race(list(filter(None, blocks))):
                return

    def _run_rounds(self, patience: int | None) -> str:
        search = self._search
        fruitless = silent = 0
        while fruitless != patience and silent < SILENT_ROUNDS:
            best, tried = search.best, len(search.trials)
            try:
                if not self._run_round():
                    return self._why_nothing_is_left()
            except BudgetExceeded as error:
                if search.evaluator.runner.exhausted or isinstance(error, OutOfTime):
                    raise
                if not search.release_reserve():
                    return "budget"
                continue
            fruitless = fruitless + 1 if search.best is best else 0
            silent = silent + 1 if len(search.trials) == tried else 0
        return "silence" if silent == SILENT_ROUNDS else "stagnation"

    def _why_nothing_is_left(self) -> str:
        if self._failures.on(self._search.learnable):
            return "exhausted"
        return "perfect" if self._search.is_perfect else "no_mistakes"

    def _run_round(self) -> bool:
        """Return whether there was a failure to learn from."""
        search = self._search
        failures = self._failures.for_round()
        if not failures:
            return False
        rows = [failure.example for failure in failures]
        groups = self._by_priority(failures)[: self._most_agents]
        race_rows = len(distinct([*rows, *search.validation]))
        race_calls = race_rows * search.evaluator.calls_per_row(search.best.candidate)
        search.evaluator.require(len(groups) + race_rows)  # A change to the last agent alone costs a call a row.
        self._asked.update(groups)
        self._failures.note_studied(rows)
        with search.evaluator.keeping(len(groups) + race_calls):
            self._labels.correct(groups, failures)
        cases = {group: self._cases_for(group, failures) for group in groups if self._rewrites}
        proposals = self._blocks.propose(cases)
        with search.evaluator.keeping(race_calls):
            proposals += self._tools.propose(cases) if self._has_reflector else []
            proposals += self._demos.later(groups, [*rows, *self._mended]) if self._demos else []
        self._race(proposals, rows)
        return True

    def _by_priority(self, outcomes: Sequence[Outcome]) -> list[Group]:
        """Rank the groups that took part by their blame. Blame is a guess, so those that were asked less move up."""
        credit = self._search.credit
        blame = credit.blame(outcomes)
        groups = [group for group in self._search.groups if any(credit.first_turn(group, run) for run in outcomes)]

        def priority(group: Group) -> float:
            share = sum(blame[agent] for agent in credit.members(group)) / (sum(blame.values()) or 1)
            return (share + 1 / len(groups)) / (1 + self._asked[group])

        return sorted(groups, key=priority)[::-1]

    def _cases_for(self, group: Group, failures: Sequence[Outcome]) -> list[Outcome]:
        """Group the failures in which the agents took part: those that they caused first, and then by right answer."""
        credit = self._search.credit

        def cause(failure: Outcome) -> tuple[bool, str]:
            is_blamed = not credit.blame([failure]).keys().isdisjoint(credit.members(group))
            return not is_blamed, class_of(self._search.outputs, failure.example)

        return sorted((run for run in failures if credit.first_turn(group, run)), key=cause)

    def _race(self, proposals: Sequence[Proposal], prompted: Rows = ()) -> bool:
        """Race the proposals, and return whether any has won. On few rows, they are parted only if they fail as one."""
        whole, *parts = together_and_apart(proposals)
        if len(self._search.validation) >= FEWEST_TO_PART:
            return self._race_sets([whole, *parts], prompted)
        return self._race_sets([whole], prompted) or self._race_sets(parts, prompted)

    def _race_sets(self, choices: Sequence[Sequence[Proposal]], prompted: Rows) -> bool:
        search, parent = self._search, self._search.best.candidate
        sets = {applied(parent, chosen): chosen for chosen in choices}
        lessons = {each: [proposal.lesson for proposal in chosen if proposal.text] for each, chosen in sets.items()}
        spare = max(0, search.runs_left - len(prompted) - len(search.validation))
        mended = search.not_demonstrated(self._mended)[: min(spare, len(search.validation))]
        winner = search.race(sets, prompted, mended, lessons)
        if winner is None:
            return False
        newly = [row for row in prompted if sum(search.gains_over(winner, parent, [row])) > 0]
        self._mended = distinct([*newly, *self._mended])
        return True

    def _calls_for_cuts(self) -> int:
        """Where several changes have won as one, keep the calls to try two cuts, or half of those that are left."""
        search = self._search
        runs = min(2 * max(len(search.validation), FEWEST_TO_PART), search.runs_left // 2)
        return runs * search.evaluator.calls_per_row(search.best.candidate) if len(list(self._cuts())) > 1 else 0

    def _drop_needless(self) -> None:
        """Take out each change that the team does as well without, as far as the calls go."""
        search = self._search
        rows = distinct([*search.not_demonstrated(self._mended), *search.validation])
        rows = distinct([*rows, *search.not_demonstrated(search.train)])[: max(len(rows), FEWEST_TO_PART)]
        for proposal, what in self._cuts():
            best = search.best.candidate
            plainer = applied(best, [proposal])
            calls = search.evaluator.cost(best, rows) + search.evaluator.cost(plainer, rows)
            if plainer != best and plainer.differences(search.seed) and calls <= search.evaluator.calls_left:
                is_cut = search.cut(plainer, rows, best)
                search.note(f"{title_of(proposal.group)} {'can do without' if is_cut else 'needs'} {what}")

    def _cuts(self) -> Iterator[tuple[Proposal, str]]:
        search = self._search
        for group in search.groups:
            for kind in search.best.candidate.differing_kinds(search.seed, group[0]):
                seed_s = getattr(search.seed[group[0]], kind.name)
                yield Proposal.setting(group, kind.name, seed_s), f"its new {kind.name.replace('_', ' ')}"
            for proposal in self._demos.pools.cheaper(group) if self._demos else ():
                yield proposal, "some of what its pool shows"
