"""A team search's stages: race the designs, vary the finalists, and optimise their prompts."""

import random
from collections.abc import Iterable

from hmaw.errors import InputError
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.plan import rows_for
from hmaw.optimizers.core.racing import Results, race
from hmaw.optimizers.core.splits import MIN_TRAIN, MIN_VALIDATION, Splits
from hmaw.optimizers.prompts.base import PromptOptimizer
from hmaw.optimizers.structure.leaderboard import Leaderboard
from hmaw.optimizers.structure.search_space import Space, TeamSpec
from hmaw.stats import gain_p_value
from hmaw.team import Team
from hmaw.teams import Single
from hmaw.teams._parts.roles import MAX_SIZE

VARYING_SHARE, TUNING_SHARE = 0.2, 0.2  # Of the search's calls. Each stage also gets what the one before leaves.
LEVEL = 0.2  # A finalist gives way to a version of itself that passes a paired test at this level.


class Tournament:
    """The stages of a team search. A tournament that is cut short at any step still has `winners`."""

    def __init__(
        self,
        board: Leaderboard,
        student: Team,
        space: Space,
        rng: random.Random,
        margin: float,
        calls: float | None,
        cost: float | None,
    ) -> None:
        self._board, self._evaluator = board, board.evaluator
        self._student, self._space, self._rng = student, space, rng
        self._margin, self._most_calls, self._most_cost = margin, calls, cost
        self._specs = {design.name: design for design in space.starts()}
        self._alive = list(board.names)
        # Each design's gain as of the last rung that it finished, and those of the finalists' versions.
        self._gains: dict[Candidate, float] = {}

    def play(self, finalists: int, tuner: PromptOptimizer | None) -> str:
        board, calls = self._board, self._evaluator.calls
        tuning = int(calls * TUNING_SHARE) if tuner else 0
        varying = int(calls * VARYING_SHARE) if any(map(self._variants_of, self._alive)) else 0
        self._evaluator.run([board.baseline], board.rows[: self._first_rung()], "Scoring one agent")
        if not board.runs(board.baseline):
            raise self._evaluator.runner.why_nothing_finished()
        with self._evaluator.keeping(tuning + varying):
            self._race_all()
        teams = [each for each in self._ranked(self._alive) if type(each.team) is not Single][:finalists]
        for left, finalist in zip(range(len(teams), 0, -1), teams, strict=True):
            with self._evaluator.keeping(tuning + (self._evaluator.calls_left - tuning) * (left - 1) // left):
                teams[-left] = self._vary(finalist)
        singles = [each for each in self._ranked(self._alive) if type(each.team) is Single]
        waiting = [*self._cheaper_single(singles[:1]), *singles[:1], *teams] if tuner else []
        while tuner and waiting:
            shares = [self._evaluator.calls_per_row(each) for each in waiting]
            with self._evaluator.keeping(self._evaluator.calls_left * sum(shares[1:]) // sum(shares)):
                entrant = waiting.pop(0)
                self._tune(entrant, tuner, entrant if entrant in (*singles[:1], *teams) else singles[0])
        return "finished"

    def _cheaper_single(self, best: list[Candidate]) -> list[Candidate]:
        """The cheapest single agent, if it costs less than the `best` one. It may lose the race and win once tuned."""
        singles = [each for each in self._board.names if type(each.team) is Single and self._board.runs(each)]
        costs = self._board.costs(list(filter(self.is_allowed, singles)))
        cheaper = [each for each in costs if best and best[0] in costs and costs[each] < costs[best[0]]]
        return sorted(cheaper, key=costs.__getitem__)[:1]

    def winners(self) -> tuple[Candidate, Candidate]:
        """The single agent to beat, and the design to recommend."""
        board = self._board
        judged = [each for each in self._alive if each in self._gains and board.runs(each)]
        gains = {each: self._gains[each] for each in judged if self.is_allowed(each)}
        singles = {each: gain for each, gain in gains.items() if type(each.team) is Single}
        single = board.cheapest_within(self._margin, singles) if singles else board.baseline
        best = board.cheapest_within(self._margin, gains) if gains else single
        return best if best in singles else single, best

    def _first_rung(self) -> int:
        everyone = [self._evaluator.calls_per_row(each) for each in self._alive]
        return max(1, min(self._board.rungs[0], self._evaluator.calls // (2 * (sum(everyone) + max(everyone)))))

    def _race_all(self) -> None:
        board, first = self._board, self._first_rung()
        try:
            self._evaluator.run(self._alive, board.rows[:first])
        finally:
            self._note_gains(self._alive, first)
        costs = {(round(board.calls(each)), self._spec(each).model) for each in self._alive if self.is_allowed(each)}
        for size, model in sorted(
            (cost for cost in costs if cost[0] > 1), key=lambda cost: (-cost[0], getattr(cost[1], "model", ""))
        ):
            equal = TeamSpec("selfconsistency", {"size": min(size, MAX_SIZE)}, model)
            if equal.name not in board.names.values():
                self._evaluator.run([entrant := self._enter(equal)], board.rows[:first])
                self._alive.append(entrant)
                self._note_gains([entrant], first)
        self._race(self._alive, board.baseline, sorted({first, *board.rungs}), is_main=True)

    def _race(self, entrants: list[Candidate], anchor: Candidate, rungs: list[int], is_main: bool) -> None:
        """Race the entrants beside the `anchor`. Each rung gets an equal share of the calls that are left."""
        board, evaluator = self._board, self._evaluator

        def survivors(rung: Results) -> list[Candidate]:
            if is_main:
                self._note_gains(rung, len(rung[anchor]))
            later = [end for end in rungs if end > len(rung[anchor])]
            ranked = self._ranked(each for each in rung if self.is_allowed(each))
            close = [each for each in ranked if each != anchor and board.interval(each, ranked[0])[1] >= -self._margin]
            if later:  # Single agents are cheap, and a team must beat the best, so the budget drops them last.
                close.sort(key=lambda each: type(each.team) is not Single)
            alive, spare = [anchor], evaluator.calls_left / max(1, len(later))
            for each in (anchor, *close) if later else ():
                spare -= (cost := evaluator.cost(each, board.rows[: later[0]]))
                if each != anchor and (spare >= 0 or (len(alive) < 3 and cost < evaluator.calls_left / 3)):
                    alive.append(each)
                elif each != anchor:
                    spare += cost
            alive += [] if later else close
            if is_main:
                self._alive = alive
            leader = board.names[ranked[0]] if ranked else "no design"
            evaluator.note(f"after {len(rung[anchor])} rows, {leader} leads, and {len(alive)} of {len(rung)} go on")
            return alive if len(alive) > 1 else []

        race(evaluator, [anchor, *(each for each in entrants if each != anchor)], board.rows, rungs, survivors)

    def _vary(self, finalist: Candidate) -> Candidate:
        """Take the best change of one option or one role's model, for as long as one pays."""
        while variants := [self._enter(design) for design in self._variants_of(finalist)]:
            rungs = [end for end in self._board.rungs if end <= len(self._board.runs(finalist))]
            self._race(variants, finalist, rungs or [1], is_main=False)
            rows = {each: len(self._board.runs(each)) for each in variants if self.is_allowed(each)}
            others = [each for each in rows if rows[each] == max(rows.values()) > 0]
            better = [each for each in others if gain_p_value(self._board.paired(each, finalist)) <= LEVEL]
            costs = self._board.costs([finalist, *others])
            level = [each for each in others if rows[each] in rungs[-1:] and self._board.gain(each, finalist) >= 0]
            cheaper = [each for each in level if costs[each] < costs[finalist]]
            if not (better or cheaper):
                break
            winner = self._ranked(better or cheaper)[0]
            self._promote(winner, finalist)
            finalist = winner
        return finalist

    def _tune(self, finalist: Candidate, tuner: PromptOptimizer, rival: Candidate) -> None:
        """Optimise on half of the rows that `rival` has run on, and compare the result with that on the other half.

        The rival is the finalist itself, or for a cheap design the costlier one that it may replace.
        """
        evaluator, rows = self._evaluator, [run.example for run in self._board.runs(rival)]
        per_row, half = evaluator.calls_per_row(finalist), len(rows) // 2
        check = rows[half:][: evaluator.calls_left // (3 * per_row)]
        if not finalist or half < MIN_TRAIN + MIN_VALIDATION or len(check) < MIN_VALIDATION:
            return
        evaluator.note(f"optimising the prompts of {self._board.names[finalist]}")
        count = rows_for(evaluator.calls_left / per_row - len(check), half)
        splits = Splits(rows[count:half], rows[:count], [], is_fixed=False)
        search = tuner._new_search(finalist.team, evaluator, splits, self._rng)
        with evaluator.keeping(len(check) * per_row):
            search.start()
            tuner._search_until_outage(search)
        if search.has_improved:
            tuned = search.winner()
            evaluator.run([tuned], check, "Scoring the new prompts")
            self._board.enter(f"{self._board.names[finalist]}, optimised", tuned, check)
            if rival != finalist or gain_p_value(self._board.paired(tuned, finalist)) <= LEVEL:
                self._promote(tuned, rival)

    def _note_gains(self, designs: Iterable[Candidate], end: int) -> None:
        """Note the gains of the designs that finished a rung. One that a ceiling cut short ran on other rows."""
        for design in designs:
            if all(design in self._evaluator.runs_on(row) for row in self._board.rows[:end]):
                self._gains[design] = self._board.gain(design)

    def _promote(self, version: Candidate, finalist: Candidate) -> None:
        self._gains[version] = self._gain(finalist) + self._board.gain(version, finalist)
        self._alive.append(version)

    def _gain(self, candidate: Candidate) -> float:
        return self._gains.get(candidate, self._board.gain(candidate))

    def _ranked(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        costs = self._board.costs(list(candidates))
        return sorted(costs, key=lambda each: (-self._gain(each), costs[each]))

    def is_allowed(self, candidate: Candidate) -> bool:
        """Whether it keeps the ceilings on one query."""
        if self._most_cost is not None and self._board.runs(candidate):
            if (cost := self._board.dollars(candidate)) is None:
                raise InputError("max_cost_per_query needs the models' prices. Use max_calls_per_query instead.")
            if cost > self._most_cost + 1e-12:
                return False
        return self._most_calls is None or self._board.calls(candidate) <= self._most_calls

    def _spec(self, candidate: Candidate) -> TeamSpec:
        """The student has none, and is given one that has no variations."""
        return self._specs.get(self._board.names[candidate], TeamSpec("single"))

    def _variants_of(self, candidate: Candidate) -> list[TeamSpec]:
        if self._board.names[candidate] not in self._specs:
            return []
        neighbours = self._space.neighbours(self._spec(candidate), candidate.team)
        return [design for design in neighbours if design.name not in self._specs]

    def _enter(self, design: TeamSpec) -> Candidate:
        self._specs[design.name] = design
        return self._board.enter(design.name, design.build(self._student))
