"""A team search's stages: race the designs, vary the finalists, and optimise their prompts."""

import random
from collections.abc import Iterable

from hmaw.errors import InputError
from hmaw.models.factory import as_lm
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.optimizer import TeamOptimizer
from hmaw.optimizers.core.plan import rows_for
from hmaw.optimizers.core.racing import Results, race
from hmaw.optimizers.core.replicas import stand_in
from hmaw.optimizers.core.splits import MIN_TRAIN, MIN_VALIDATION, Splits
from hmaw.optimizers.prompts.proposer import Proposer
from hmaw.optimizers.prompts.search import Search
from hmaw.optimizers.structure.leaderboard import Field
from hmaw.optimizers.structure.search_space import Space, TeamSpec
from hmaw.stats import gain_p_value
from hmaw.team import Team
from hmaw.teams import Single
from hmaw.teams._parts.members import MAX_SIZE

VARYING_SHARE, TUNING_SHARE = 0.2, 0.2  # Of the search's calls. Each stage also gets what the one before leaves.
LEVEL = 0.2  # A finalist gives way to a version of itself that passes a paired test at this level.


class Tournament:
    """It may be cut short at any step, and still has `winners`."""

    def __init__(
        self,
        field: Field,
        student: Team,
        space: Space,
        rng: random.Random,
        margin: float,
        calls: float | None,
        cost: float | None,
    ) -> None:
        self._field, self._arena, self._student, self._space, self._rng = field, field.arena, student, space, rng
        self._margin, self._most_calls, self._most_cost = margin, calls, cost
        self._blueprints = {design.name: design for design in space.starts()}
        self._alive = list(field.names)
        self._gains: dict[Candidate, float] = {}  # Of versions of finalists, which ran on fewer rows.

    def play(self, finalists: int, tuner: TeamOptimizer | None) -> str:
        field, calls = self._field, self._arena.calls
        tuning = int(calls * TUNING_SHARE) if tuner else 0
        varying = int(calls * VARYING_SHARE) if any(map(self._variants_of, self._alive)) else 0
        self._arena.run([field.baseline], field.rows[: self._first_lap()], "Scoring one agent")
        if not field.runs(field.baseline):
            raise self._arena.runner.why_nothing_finished()
        with self._arena.keeping(tuning + varying):
            self._race_all()
        teams = [each for each in self._ranked(self._alive) if type(each.team) is not Single][:finalists]
        for left, finalist in zip(range(len(teams), 0, -1), teams, strict=True):
            with self._arena.keeping(tuning + (self._arena.calls_left - tuning) * (left - 1) // left):
                teams[-left] = self._vary(finalist)
        singles = [each for each in self._ranked(self._alive) if type(each.team) is Single]
        waiting = [*singles[:1], *teams] if tuner else []
        while tuner and waiting:
            shares = [self._arena.calls_per_row(each) for each in waiting]
            with self._arena.keeping(self._arena.calls_left * sum(shares[1:]) // sum(shares)):
                self._tune(waiting.pop(0), tuner)
        return "finished"

    def winners(self) -> tuple[Candidate, Candidate]:
        """The single agent to beat, and the design to recommend."""
        field = self._field
        gains = {each: self._gain(each) for each in self._alive if field.runs(each) and self.is_allowed(each)}
        singles = {each: gain for each, gain in gains.items() if type(each.team) is Single}
        single = field.cheapest_within(self._margin, singles) if singles else field.baseline
        best = field.cheapest_within(self._margin, gains) if gains else single
        return best if best in singles else single, best

    def _first_lap(self) -> int:
        everyone = [self._arena.calls_per_row(each) for each in self._alive]
        return max(1, min(self._field.laps[0], self._arena.calls // (2 * (sum(everyone) + max(everyone)))))

    def _race_all(self) -> None:
        field, first = self._field, self._first_lap()
        self._arena.run(self._alive, field.rows[:first])
        costs = {
            (round(field.calls(each)), self._blueprint(each).model) for each in self._alive if self.is_allowed(each)
        }
        for size, model in sorted(
            (cost for cost in costs if cost[0] > 1), key=lambda cost: (-cost[0], getattr(cost[1], "model", ""))
        ):
            equal = TeamSpec("selfconsistency", {"size": min(size, MAX_SIZE)}, model)
            if equal.name not in field.names.values():
                self._arena.run([entrant := self._enter(equal)], field.rows[:first])
                self._alive.append(entrant)
        self._race(self._alive, field.baseline, sorted({first, *field.laps}), is_main=True)

    def _race(self, entrants: list[Candidate], anchor: Candidate, laps: list[int], is_main: bool) -> None:
        """Each lap gets an equal share of the calls left. The best that it pays for go on, beside the `anchor`."""
        field, arena = self._field, self._arena

        def survivors(lap: Results) -> list[Candidate]:
            later = [end for end in laps if end > len(lap[anchor])]
            ranked = self._ranked(each for each in lap if self.is_allowed(each))
            close = [each for each in ranked if each != anchor and field.interval(each, ranked[0])[1] >= -self._margin]
            alive, spare = [anchor], arena.calls_left / max(1, len(later))
            for each in (anchor, *close) if later else ():
                spare -= (cost := arena.cost(each, field.rows[: later[0]]))
                if each != anchor and (spare >= 0 or (len(alive) < 3 and cost < arena.calls_left / 3)):
                    alive.append(each)
                elif each != anchor:
                    spare += cost
            alive += [] if later else close
            if is_main:
                self._alive = alive
            leader = field.names[ranked[0]] if ranked else "no design"
            arena.note(f"after {len(lap[anchor])} rows, {leader} leads, and {len(alive)} of {len(lap)} go on")
            return alive if len(alive) > 1 else []

        race(arena, [anchor, *(each for each in entrants if each != anchor)], field.rows, laps, survivors)

    def _vary(self, finalist: Candidate) -> Candidate:
        """Take the best change of one option or one role's model, for as long as one pays."""
        while variants := [self._enter(design) for design in self._variants_of(finalist)]:
            laps = [end for end in self._field.laps if end <= len(self._field.runs(finalist))]
            self._race(variants, finalist, laps or [1], is_main=False)
            rows = {each: len(self._field.runs(each)) for each in variants if self.is_allowed(each)}
            others = [each for each in rows if rows[each] == max(rows.values()) > 0]
            better = [each for each in others if gain_p_value(self._field.paired(each, finalist)) <= LEVEL]
            costs = self._field.costs([finalist, *others])
            level = [each for each in others if rows[each] in laps[-1:] and self._field.gain(each, finalist) >= 0]
            cheaper = [each for each in level if costs[each] < costs[finalist]]
            if not (better or cheaper):
                break
            winner = self._ranked(better or cheaper)[0]
            self._promote(winner, finalist)
            finalist = winner
        return finalist

    def _tune(self, finalist: Candidate, tuner: TeamOptimizer) -> None:
        """Optimise on half of the rows that it has run on, and compare the result with it on the other half."""
        arena, rows = self._arena, [run.example for run in self._field.runs(finalist)]
        per_row, half = arena.calls_per_row(finalist), len(rows) // 2
        check = rows[half:][: arena.calls_left // (3 * per_row)]
        if not finalist or half < MIN_TRAIN + MIN_VALIDATION or len(check) < MIN_VALIDATION:
            return
        arena.note(f"optimising the prompts of {self._field.names[finalist]}")
        count = rows_for(arena.calls_left / per_row - len(check), half)
        splits = Splits(rows[count:half], rows[:count], [], is_fixed=False)
        search = Search(finalist.team, stand_in(finalist.team), arena, splits, self._rng)
        with arena.keeping(len(check) * per_row):
            search.start()
            tuner._search(search, Proposer(search, as_lm(tuner.reflection_model)))
        if search.has_improved:
            tuned = search.best.candidate.on(finalist.team)
            arena.run([tuned], check, "Scoring the new prompts")
            self._field.enter(f"{self._field.names[finalist]}, optimised", tuned, check)
            if gain_p_value(self._field.paired(tuned, finalist)) <= LEVEL:
                self._promote(tuned, finalist)

    def _promote(self, version: Candidate, finalist: Candidate) -> None:
        self._gains[version] = self._gain(finalist) + self._field.gain(version, finalist)
        self._alive.append(version)

    def _gain(self, candidate: Candidate) -> float:
        return self._gains.get(candidate, self._field.gain(candidate))

    def _ranked(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        costs = self._field.costs(list(candidates))
        return sorted(costs, key=lambda each: (-self._gain(each), costs[each]))

    def is_allowed(self, candidate: Candidate) -> bool:
        """Whether it keeps the ceilings on one query."""
        if self._most_cost is not None and self._field.runs(candidate):
            if (cost := self._field.dollars(candidate)) is None:
                raise InputError("max_cost_per_query needs the models' prices. Use max_calls_per_query instead.")
            if cost > self._most_cost + 1e-12:
                return False
        return self._most_calls is None or self._field.calls(candidate) <= self._most_calls

    def _blueprint(self, candidate: Candidate) -> TeamSpec:
        """The student has none, and is given one that has no variations."""
        return self._blueprints.get(self._field.names[candidate], TeamSpec("single"))

    def _variants_of(self, candidate: Candidate) -> list[TeamSpec]:
        if self._field.names[candidate] not in self._blueprints:
            return []
        neighbours = self._space.neighbours(self._blueprint(candidate), candidate.team)
        return [design for design in neighbours if design.name not in self._blueprints]

    def _enter(self, design: TeamSpec) -> Candidate:
        self._blueprints[design.name] = design
        return self._field.enter(design.name, design.build(self._student))
