"""What each cell shows, what each method shows over its seeds, and whether noise explains a gain."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from statistics import fmean
from typing import Any, NamedTuple

from hmaw import stats
from hmaw.evals.analysis.missing import scale_of
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.studies.cell import Record
from hmaw.evals.studies.grid import SHAPES, CellKey
from hmaw.evals.studies.outcomes import outcomes_of
from hmaw.evals.studies.pooling import Sample, p_value, pooled_gain, pooled_score
from hmaw.evals.studies.store import read_cell

LEVEL = 0.05  # The chance that noise alone gets any gain in a whole table marked as real.
COSTS = ("calls", "tokens", "cost", "seconds")


class Pair(NamedTuple):
    """A cell's own side of its record, and the side that it gains over, if there is one."""

    place: CellKey
    own: Record
    reference: Record | None

    def scores(self, side: Record) -> Sample:
        return self._sample({row: score for row, score in enumerate(side["scores"]) if score is not None})

    @property
    def differences(self) -> Sample:
        """The gain on each row that both sides finished."""
        pairs = zip(self.reference["scores"], self.own["scores"], strict=True) if self.reference else ()
        return self._sample({row: pair[1] - pair[0] for row, pair in enumerate(pairs) if None not in pair})

    def differences_against(self, gain: float) -> Sample:
        """Return `differences`, with each row that one side is missing scored so as to weaken this gain."""
        if self.reference is None:
            return self._sample({})
        fills = sorted(scale_of([*self.own["scores"], *self.reference["scores"]]), reverse=gain < 0)
        missing = missing_in(self.own), missing_in(self.reference)
        values = dict(self.differences.values)
        for row in missing[0] ^ missing[1]:
            own = fills[0] if row in missing[0] else self.own["scores"][row]
            reference = fills[1] if row in missing[1] else self.reference["scores"][row]
            values[row] = own - reference
        return self._sample(values)

    def _sample(self, values: Mapping[int, float]) -> Sample:
        return Sample(self.place.benchmark, self.place.seed, values, self.own.get("groups"))


@dataclass(kw_only=True)
class Summary:
    """What some cells measured on the test rows, with their seeds pooled. If all failed, it has only an `error`.

    Attributes:
        n: The test rows.
        seeds: How many seeds have a result.
        before: The score that it gains over. None for the baseline itself.
        score: Its own team's, after any optimiser.
        gain: Over `before`, row by row and seed by seed.
        p_value: The two-sided test of the gain, before any correction, with missing rows counted against it.
        is_noise: Whether noise explains the gain, allowing for the number of comparisons.
        calls: For one query, with an empty cache. So are `tokens` and `cost`.
        seconds: For one query. None if the cache answered.
    """

    place: CellKey
    error: str | None = None
    n: int = 0
    seeds: int = 0
    before: float | None = None
    before_ci: stats.Interval | None = None
    score: float | None = None
    ci: stats.Interval | None = None
    gain: float | None = None
    gain_ci: stats.Interval | None = None
    p_value: float | None = None
    is_noise: bool | None = None
    verdict: str | None = None
    calls: float | None = None
    tokens: float | None = None
    cost: float | None = None
    seconds: float | None = None
    pairs: Sequence[Pair] = field(default=(), repr=False)

    @property
    def is_share(self) -> bool:
        """Whether every score is from 0 to 1, so that their means can be shown as percentages."""
        sides = [side for pair in self.pairs for side in (pair.own, pair.reference) if side]
        return stats.are_shares(score for side in sides for score in side["scores"] if score is not None)

    def to_dict(self) -> dict[str, Any]:
        shown = [each.name for each in fields(self) if each.repr and each.name != "place"]
        return self.place._asdict() | {name: getattr(self, name) for name in shown}


@dataclass(kw_only=True)
class CellResult(Summary):
    """One seed's result. Its `p_value` and `is_noise` are those of the one test over all the seeds.

    Attributes:
        verdict: The optimiser's own.
        pooled: The result of this cell and its other seeds.
    """

    record: Record = field(default_factory=dict, repr=False)
    pooled: Summary = field(repr=False)

    @property
    def rows(self) -> list[Outcome]:
        """Read each test row's `example`, `prediction`, `score`, `feedback` and `transcript`, after any optimiser."""
        return self._outcomes("after" if self.record.get("after") else "before")

    @property
    def rows_before(self) -> list[Outcome]:
        """Read the same as `rows`, for the team that the optimiser was given."""
        return self._outcomes("before")

    def _outcomes(self, side: str) -> list[Outcome]:
        record = read_cell(self.record["file"]) if "file" in self.record else self.record
        return outcomes_of(record[side]) if record else []


class References:
    """Finds the side that each cell gains over: that of the cell with the same place, but for these `factors`."""

    def __init__(self, records: Mapping[CellKey, Record | str], factors: Mapping[str, Any]) -> None:
        self._factors = factors
        sides = {place: None if isinstance(record, str) else own_side(record) for place, record in records.items()}
        for place, record in records.items():  # An optimiser's cell has measured the plain team too.
            if not (isinstance(record, str) or sides.get(plain := place._replace(optimizer=None))):
                sides[plain] = record["before"]
        self._sides = sides
        self._shapes = defaultdict(list)
        for place in sides:
            if all(getattr(place, factor) == value for factor, value in factors.items()):
                self._shapes[place._replace(protocol=None, size=None)].append(place)

    def pair(self, place: CellKey, record: Record, among_its_own: bool = False) -> Pair:
        """Pair a cell with the baseline of the same size and protocol, or else with the baseline's first.

        With `among_its_own`, the baseline's other sizes and protocols gain over its first.
        """
        wanted = place._replace(**self._factors)
        shapes = self._shapes[wanted._replace(protocol=None, size=None)]
        if wanted == place and among_its_own:
            shapes = shapes[:1]

        def likeness(other: CellKey) -> int:
            return sum(getattr(other, factor) == getattr(wanted, factor) for factor in SHAPES)

        reference = self._sides[max(shapes, key=likeness)] if shapes else None
        return Pair(place, own_side(record), None if reference is own_side(record) else reference)


def own_side(record: Record) -> Record:
    return record["after"] or record["before"]


def missing_in(side: Record) -> set[int]:
    """Return the rows that were lost, or answered by a team that lost a member."""
    return {*side.get("missing", ()), *(row for row, score in enumerate(side["scores"]) if score is None)}


def results_of(records: Mapping[CellKey, Record | str], baseline: str) -> list[CellResult]:
    """Summarise each cell. An optimiser gains over the team that it was given, and others over `baseline`."""
    references = References(records, {"team": baseline})
    pairs = {
        place: Pair(place, record["after"], record["before"])
        if record["after"]
        else references.pair(place, record, among_its_own=True)
        for place, record in records.items()
        if not isinstance(record, str)
    }
    methods = defaultdict(list)
    for place in records:
        methods[place._replace(seed=None)].append(place)
    summaries = {}
    for method, places in methods.items():
        finished = [pairs[place] for place in places if place in pairs]
        error = None if finished else str(records[places[0]])
        summaries[method] = Summary(place=method if places[1:] else places[0], error=error, **measures_of(finished))
    mark_noise(summaries.values())
    cells = []
    for place, record in records.items():
        summary = summaries[place._replace(seed=None)]
        if isinstance(record, str):
            cells.append(CellResult(place=place, error=record, pooled=summary))
            continue
        measures = measures_of([pairs[place]])
        cell = CellResult(place=place, record=record, verdict=record.get("verdict"), pooled=summary, **measures)
        if cell.gain is not None:
            cell.p_value, cell.is_noise = summary.p_value, summary.is_noise
        if summary.place == place:
            summary.verdict = cell.verdict
        cells.append(cell)
    return cells


def measures_of(pairs: Sequence[Pair]) -> dict[str, Any]:
    """Pool these cells into the fields of a `Summary`."""
    if not pairs:
        return {}
    scores = [pair.scores(pair.own) for pair in pairs]
    found: dict[str, Any] = {"pairs": pairs, "seeds": len({pair.place.seed for pair in pairs})}
    found["n"] = len({(sample.benchmark, row) for sample in scores for row in sample.values})
    found["score"], found["ci"] = pooled_score(scores)
    for name in COSTS:
        values = [pair.own[name] for pair in pairs if pair.own[name] is not None or name == "cost"]
        found[name] = fmean(values) if values and None not in values else None
    if differences := _differences(pairs):
        before = [pair.scores(pair.reference) for pair in pairs if pair.reference]
        found["before"], found["before_ci"] = pooled_score(before)
        found["gain"], found["gain_ci"] = pooled_gain(differences)
    return found


def comparisons_in(summaries: Iterable[Summary]) -> list[list[Summary]]:
    """Group the summaries that make the same comparison, which may appear under several labels."""
    alike = defaultdict(list)
    for summary in summaries:
        if summary.gain is not None:
            alike[tuple((id(pair.own), id(pair.reference)) for pair in summary.pairs)].append(summary)
    return list(alike.values())


def mark_noise(summaries: Iterable[Summary]) -> None:
    """Test each comparison once, and allow for their number by Holm's procedure."""
    tests = [(_test(alike[0]), alike) for alike in comparisons_in(summaries)]
    is_noise = False
    for rank, (value, alike) in enumerate(sorted(tests, key=lambda test: test[0])):
        is_noise = is_noise or value > LEVEL / (len(tests) - rank)
        for summary in alike:
            summary.p_value, summary.is_noise = value, is_noise


def _test(summary: Summary) -> float:
    """Return a p-value that holds whatever the missing rows would have scored."""
    gain = summary.gain or 0.0
    samples = [pair.differences_against(gain) for pair in summary.pairs]
    return p_value([sample for sample in samples if sample.values], is_gain=gain >= 0)


def _differences(pairs: Iterable[Pair]) -> list[Sample]:
    return [sample for pair in pairs if (sample := pair.differences).values]
