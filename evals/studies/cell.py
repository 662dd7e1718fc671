"""One cell of a study: what it is, how it is measured, and the record of that."""

import copy
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dspy

from hmaw import teamfile
from hmaw._util.text import clip, to_json
from hmaw.errors import BudgetExceeded, InputError, RunError
from hmaw.evals.evaluation import evaluate
from hmaw.evals.fingerprints import fingerprint
from hmaw.evals.identity import group_hash
from hmaw.evals.metrics.grading import Metric, calls_of
from hmaw.evals.metrics.judged import models_of_metric
from hmaw.evals.pricing import blended
from hmaw.evals.reports.completeness import MOST_LOST
from hmaw.evals.reports.export import row_record
from hmaw.evals.reports.render.rows import TEXT_LIMIT
from hmaw.evals.reports.scores import per_query, seconds_per_query
from hmaw.evals.studies.grid import CellKey
from hmaw.models.factory import as_lm
from hmaw.models.gate import Gate
from hmaw.models.gated import through
from hmaw.models.prices import guess_prices
from hmaw.predictors import agents_of, calls_per_query
from hmaw.teams import Medprompt
from hmaw.transcript import fields_as_text
from hmaw.views.difference import unified
from hmaw.warmup import models_of

Record = dict[str, Any]

FORMAT, VERSION = "hmaw-cell", 1
ROWS_KEPT = 40  # The first test rows, whose transcripts a record keeps.


@dataclass(frozen=True)
class Cell:
    """All that is needed to measure it, in any process."""

    place: CellKey
    team: dspy.Module
    optimizer: Any
    lm: dspy.BaseLM
    metric: Metric
    train: list[dspy.Example]
    test: list[dspy.Example]
    data: str  # The fingerprint of the rows that it uses.

    @cached_property
    def key(self) -> str:
        return fingerprint(self.place.seed, self.team, self.optimizer, self.lm, self.metric, self.data)

    def models(self) -> list[dspy.BaseLM | None]:
        with dspy.context(lm=self.lm):
            reflector = as_lm(getattr(self.optimizer, "reflection_model", None))
            return [*models_of(self.team), reflector, *models_of_metric(self.metric)]

    def estimate(self) -> tuple[int, float | None]:
        """About the most calls that it takes, and a guess at their cost. An optimiser with no plan is not counted."""
        testing = len(self.test) * (calls_per_query(self.team) + calls_of(self.metric))
        calls = testing * (1 if self.optimizer is None else 2) + len(self.train) * needs_a_pool(self.team)
        with dspy.context(lm=self.lm):
            prices = blended(guess_prices(self.lm, self.test), calls_per_query(self.team), self.test, self.metric)
        cost = prices and prices[1] * calls
        if not hasattr(self.optimizer, "plan"):
            return calls, cost
        with dspy.context(lm=self.lm), warnings.catch_warnings(action="ignore"):
            plan = self.optimizer.plan(self.team, trainset=self.train)
        return calls + plan.max_calls, None if None in (cost, plan.cost) else cost + plan.cost

    def measure(self, limits: Gate) -> Record:
        """A cell that the study's `limits` cut short raises `BudgetExceeded`, and has no record."""
        meter, started = Gate(within=limits, plans=False), time.perf_counter()
        with dspy.context(lm=self.lm), through(meter):
            seed = self.team
            if needs_a_pool(seed):
                seed = seed.compile(self.train, self.metric, concurrency=limits.concurrency)
            record = {"format": FORMAT, "version": VERSION, "before": self._score(seed, limits), "after": None}
            if self.optimizer is not None:
                record |= self._optimise(seed, limits)
        return to_json(record | {"usage": meter.usage.to_dict(), "seconds": time.perf_counter() - started})

    def _optimise(self, seed: dspy.Module, limits: Gate) -> Record:
        optimizer = copy.copy(self.optimizer)
        for name, value in {"seed": self.place.seed, "concurrency": limits.concurrency, "track": False}.items():
            if hasattr(optimizer, name):
                setattr(optimizer, name, value)
        result = optimizer.compile(seed.deepcopy(), trainset=self.train)
        if limits.has_refused:
            raise BudgetExceeded("The study's budget is spent.")
        report = getattr(result, "report", None)
        if getattr(report, "stop_reason", None) == "interrupted":
            raise KeyboardInterrupt
        before = agents_of(seed)
        record: Record = {"after": self._score(result, limits), "team": None}
        record["changes"] = {
            name: {"diff": unified(before[name].instructions, agent.instructions), "demos": len(agent.demos)}
            for name, agent in agents_of(result).items()
            if name in before and (agent.instructions, agent.demos) != (before[name].instructions, before[name].demos)
        }
        best = [each for each in getattr(report, "candidates", ()) if each.improved]
        record |= {"verdict": getattr(report, "verdict", None), "curve": [(each.calls, each.score) for each in best]}
        with suppress(InputError):
            record["team"] = teamfile.dumps(result)
        return record

    def _score(self, team: dspy.Module, limits: Gate) -> Record:
        report = evaluate(
            team, self.test, self.metric, concurrency=limits.concurrency or 1, progress=False, track=False
        )
        if report.stop_reason == "budget":
            raise BudgetExceeded("The study's budget is spent.")
        if all(row.error for row in report.rows):  # Stored, a passing fault would stand as a score of 0 for ever.
            raise RunError(f"No row was answered. {report.rows[0].error}")
        if report.errors > MOST_LOST * len(self.test):
            cause = next(row.error for row in report.rows if row.is_lost)
            raise RunError(f"{report.errors} of {len(self.test)} rows were lost. {cause}")
        rows = [_brief(row_record(row, place)) for place, row in enumerate(report.rows[:ROWS_KEPT])]
        scores = [row.score for row in report.rows]
        groups = [group_hash(row.example) for row in report.rows]
        likeness = {"groups": groups} if len(set(groups)) < len(groups) else {}
        return {
            "scores": scores,
            **likeness,
            **per_query(report.rows),
            "seconds": seconds_per_query(report.rows),
            "rows": rows,
        }


def needs_a_pool(team: dspy.Module) -> bool:
    return isinstance(team, Medprompt) and not team.pool


def _brief(row: Record) -> Record:
    def short(fields: dict[str, Any]) -> dict[str, str]:
        return {"text": clip(fields_as_text(fields), TEXT_LIMIT)}

    turns = [
        {"id": turn["id"], "error": turn["error"], "outputs": short(turn["outputs"])} for turn in row["transcript"]
    ]
    kept = {name: row[name] for name in ("id", "label", "score", "feedback", "error")}
    return kept | {"inputs": short(row["inputs"]), "transcript": turns}
