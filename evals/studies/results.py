"""What each cell shows, and whether noise explains it."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from hmaw import stats
from hmaw.evals.studies.cell import Record
from hmaw.evals.studies.grid import CellKey

LEVEL = 0.05  # The chance that noise alone gets any gain in a whole study marked as real.


@dataclass(kw_only=True)
class CellResult:
    """A cell's place, and what it measured on the test rows. One that failed has only its `error`.

    Attributes:
        before: The optimiser's seed team, or with no optimiser, the baseline team. None for the baseline itself.
        score: Its own team's, after any optimiser.
        gain: Over `before`, on the rows that both finished.
        is_noise: Whether noise explains the gain, allowing for the number of cells.
        verdict: The optimiser's own.
        calls: For one query, with an empty cache. So are `tokens` and `cost`.
        seconds: For one query. None if the cache answered.
    """

    place: CellKey
    error: str | None = None
    n: int = 0
    before: float | None = None
    before_ci: stats.Interval | None = None
    score: float | None = None
    ci: stats.Interval | None = None
    gain: float | None = None
    gain_ci: stats.Interval | None = None
    is_noise: bool | None = None
    verdict: str | None = None
    calls: float | None = None
    tokens: float | None = None
    cost: float | None = None
    seconds: float | None = None
    record: Record = field(default_factory=dict, repr=False)
    sides: Sequence[Record] = field(default=(), repr=False)  # Before and after, where there is a gain.

    @property
    def is_share(self) -> bool:
        """Whether every score is from 0 to 1, so that their means can be shown as percentages."""
        sides = filter(None, [self.record.get("before"), self.record.get("after"), *self.sides])
        return stats.are_shares(score for side in sides for score in side["scores"] if score is not None)

    @property
    def differences(self) -> dict[int, float]:
        """By the test row's place."""
        pairs = enumerate(zip(*(side["scores"] for side in self.sides), strict=True))
        return {row: pair[1] - pair[0] for row, pair in pairs if None not in pair}

    @property
    def groups(self) -> list[Hashable]:
        """The group of each row of `differences`."""
        return [_group(self.sides[-1], row) for row in self.differences]

    def to_dict(self) -> dict[str, Any]:
        hidden = ("place", "record", "sides")
        return self.place._asdict() | {name: value for name, value in vars(self).items() if name not in hidden}


def results_of(records: Mapping[CellKey, Record | str], baseline: str) -> list[CellResult]:
    references = defaultdict(list)
    for place, record in sorted(records.items(), key=lambda cell: cell[0].optimizer is not None):
        if place.team == baseline and not isinstance(record, str):
            references[place.benchmark, place.model, place.seed].append(record["before"])
    results = []
    for place, record in records.items():
        if isinstance(record, str):
            results.append(CellResult(place=place, error=record))
        else:
            # A baseline with several sizes or protocols is compared with its first.
            reference = next(iter(references[place.benchmark, place.model, place.seed]), None)
            results.append(_result(place, record, reference))
    _mark_noise([result for result in results if result.gain is not None])
    return results


def _result(place: CellKey, record: Record, reference: Record | None) -> CellResult:
    own = record["after"] or record["before"]
    before = record["before"] if record["after"] else None if reference is own else reference
    costs = {name: own[name] for name in ("calls", "tokens", "cost", "seconds")}
    result = CellResult(place=place, record=record, verdict=record.get("verdict"), **costs)
    result.score, result.ci, result.n = _mean(own)
    if before:
        result.before, result.before_ci, _ = _mean(before)
        result.sides = before, own
        if gains := list(result.differences.values()):
            result.gain, result.gain_ci = fmean(gains), stats.gain_interval(gains, result.groups)
    return result


def _mean(side: Record) -> tuple[float, stats.Interval, int]:
    scores = [score for score in side["scores"] if score is not None]
    groups = [_group(side, row) for row, score in enumerate(side["scores"]) if score is not None]
    return fmean(scores), stats.mean_interval(scores, groups), len(scores)


def _group(side: Record, row: int) -> Hashable:
    return side["groups"][row] if "groups" in side else row


def _mark_noise(results: Sequence[CellResult]) -> None:
    """By Holm's procedure, on two-sided paired tests."""

    def p_value(result: CellResult) -> float:
        return 2 * stats.gain_p_value(
            [math.copysign(1, result.gain or 0) * each for each in result.differences.values()], result.groups
        )

    is_noise = False
    for rank, (value, result) in enumerate(
        sorted(((p_value(each), each) for each in results), key=lambda pair: pair[0])
    ):
        result.is_noise = is_noise = is_noise or value > LEVEL / (len(results) - rank)


def mean_gain(results: Iterable[CellResult]) -> tuple[float, stats.Interval]:
    """Over cells that share test rows, so each row counts once. The interval is that of the rows, not of the runs."""
    rows, groups = defaultdict(list), {}
    for result in results:
        for row, difference in result.differences.items():
            rows[result.place.benchmark, row].append(difference)
            groups[result.place.benchmark, row] = result.place.benchmark, _group(result.sides[-1], row)
    means = [fmean(differences) for differences in rows.values()]
    return fmean(means), stats.gain_interval(means, list(groups.values()))
