"""One cell of a study: a team, a benchmark and an optimiser, measured together."""

import copy
import hashlib
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import dspy

from hmaw import teamfile
from hmaw._util.text import to_json
from hmaw.errors import BudgetExceeded, InputError, RunError
from hmaw.evals.analysis.missing import why_missing
from hmaw.evals.evaluation import evaluate
from hmaw.evals.fingerprints import fingerprint
from hmaw.evals.metrics.grading import Metric, calls_of
from hmaw.evals.metrics.judged import models_of_metric
from hmaw.evals.reports.base import too_many_lost
from hmaw.evals.rows.customer import expected_calls
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.pricing import blended
from hmaw.evals.running.runner import Runner
from hmaw.evals.studies.grid import CellKey
from hmaw.evals.studies.outcomes import outcomes_of, side_of
from hmaw.models.factory import as_lm
from hmaw.models.gated import through
from hmaw.models.limits.gate import Gate
from hmaw.models.prices import guess_prices
from hmaw.models.stores.freshness import fresh_replies
from hmaw.programs.predictors import agents_of, calls_per_query
from hmaw.programs.program import copy_sharing
from hmaw.programs.tools import plain_tools
from hmaw.programs.warmup import models_of
from hmaw.teamfile.difference import unified
from hmaw.teams import Medprompt
from hmaw.tools.lending import as_tools
from hmaw.usage import Usage

Record = dict[str, Any]

FORMAT, VERSION = "hmaw-cell", 1
SIDES = ("before", "after")
_SCORING_PACKAGES = ("hmaw.answers", "hmaw.judge", "hmaw.evals.metrics", "hmaw.evals.benchmarks")


@dataclass
class Cell:
    """All that is needed to measure one cell, in any process.

    Attributes:
        data: The fingerprint of the rows that it uses.
        key: The fingerprint of all that decides its record.
        outputs_key: The fingerprint of all that decides its outputs. It covers the metric only if the team learns.
        tools_key: The fingerprint of its tools and test rows. Cells that share it share a record of tool calls.
        earlier: A record with those outputs, which need only be scored again.
    """

    place: CellKey
    team: dspy.Module
    optimizer: Any
    lm: dspy.BaseLM
    metric: Metric
    train: list[dspy.Example]
    test: list[dspy.Example]
    data: str
    keep_identifiers: bool = False
    key: str = field(init=False)
    outputs_key: str = field(init=False)
    tools_key: str = field(init=False)
    earlier: Record | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        run: list[Any] = [self.place.seed, self.team, self.optimizer, self.lm]
        if self.keep_identifiers and self.train:
            run.append("keep_identifiers")
        self.key = fingerprint(*run, self.metric, self.data, is_thorough=True)
        has_own_metric = getattr(self.optimizer, "metric", None) or getattr(self.optimizer, "metric_fn", None)
        learns = needs_a_pool(self.team) or (self.optimizer is not None and not has_own_metric)
        self.outputs_key = self.key if learns else fingerprint(*run, self.data, is_thorough=True)
        tools = [tool for agent in agents_of(self.team).values() for tool in as_tools(agent.tools)]
        each_tool = {fingerprint(tool, is_thorough=True) for tool in (*tools, *plain_tools(self.team))}
        self.tools_key = fingerprint(each_tool, self.data.partition(" ")[0])

    def with_outputs(self, record: Record | None) -> "Cell":
        cell = copy.copy(self)
        cell.earlier = record
        return cell

    def models(self) -> list[dspy.BaseLM | None]:
        with dspy.context(lm=self.lm):
            reflector = as_lm(getattr(self.optimizer, "reflection_model", None))
            return [*models_of(self.team), reflector, *models_of_metric(self.metric)]

    def estimate(self) -> tuple[int, float | None]:
        """Estimate the most calls that it takes, and their cost. An optimiser with no `plan` is not counted."""
        if self.earlier:
            judging = len(self.test) * calls_of(self.metric) * (1 if self.optimizer is None else 2)
            return judging, None if judging else 0.0
        testing = len(self.test) * (expected_calls(self.team, self.test) + calls_of(self.metric))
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
        """Measure the cell, and return its record. Raises `BudgetExceeded` if the study's `limits` cut it short."""
        meter, started = Gate(within=limits, plans=False), time.perf_counter()
        with dspy.context(lm=self.lm), through(meter):
            record = self._score_again(self.earlier, limits) if self.earlier else self._run(limits)
        usage = Usage(**record.get("usage", {})) + meter.usage
        seconds = record.get("seconds", 0) + time.perf_counter() - started
        return to_json(record | {"scorer": scorer(), "usage": usage.to_dict(), "seconds": seconds})

    def _run(self, limits: Gate) -> Record:
        team = self.team
        if needs_a_pool(team):
            options = {"concurrency": limits.concurrency, "keep_identifiers": self.keep_identifiers}
            team = team.compile(self.train, self.metric, **options)
        record = {"format": FORMAT, "version": VERSION, "after": None}
        if self.optimizer is None:
            return record | {"before": self._score(team, limits)}
        with fresh_replies(self.key):  # Before and after must meet the same model, whatever was cached.
            return record | {"before": self._score(team, limits)} | self._optimise(team, limits)

    def _optimise(self, team: dspy.Module, limits: Gate) -> Record:
        optimizer = copy.copy(self.optimizer)
        settings = {"seed": self.place.seed, "concurrency": limits.concurrency, "track": False}
        if self.keep_identifiers:
            settings["keep_identifiers"] = True
        for name, value in settings.items():
            if hasattr(optimizer, name):
                setattr(optimizer, name, value)
        result = optimizer.compile(copy_sharing(team), trainset=self.train)
        if limits.has_refused:
            raise BudgetExceeded("The study's budget is spent.")
        report = getattr(result, "report", None)
        if getattr(report, "stop_reason", None) == "interrupted":
            raise KeyboardInterrupt
        before = agents_of(team)
        record: Record = {"after": self._score(result, limits), "team": None}
        record["changes"] = {
            name: {"diff": unified(before[name].instructions, agent.instructions), "demos": len(agent.demos)}
            for name, agent in agents_of(result).items()
            if name in before and (agent.instructions, agent.demos) != (before[name].instructions, before[name].demos)
        }
        record |= {"verdict": getattr(report, "verdict", None), "curve": getattr(report, "best_curve", [])}
        with suppress(InputError):
            record["team"] = teamfile.dumps(result)
        return record

    def _score(self, team: dspy.Module, limits: Gate) -> Record:
        report = evaluate(
            team, self.test, self.metric, concurrency=limits.concurrency or 1, progress=False, track=False
        )
        if report.stop_reason == "budget":
            raise BudgetExceeded("The study's budget is spent.")
        return self._side(report.rows)

    def _score_again(self, record: Record, limits: Gate) -> Record:
        return record | {name: self._side(self._regraded(record[name], limits)) for name in SIDES if record[name]}

    def _regraded(self, side: Record, limits: Gate) -> list[Outcome]:
        stored = outcomes_of(side, getattr(self.team, "signature", None))
        outcomes = [replace(outcome, example=row) for outcome, row in zip(stored, self.test, strict=True)]
        return Runner(self.metric, Gate(concurrency=limits.concurrency)).rescore(outcomes)

    def _side(self, outcomes: Sequence[Outcome]) -> Record:
        if all(row.error for row in outcomes):  # If stored, a temporary fault would stay as a score of 0.
            raise RunError(f"No row was answered. {outcomes[0].error}")
        if reason := too_many_lost(sum(row.is_missing for row in outcomes), len(outcomes)):
            raise RunError(f"{reason}. {why_missing(outcomes)}")
        return side_of(outcomes, getattr(self.team, "signature", None))


def needs_a_pool(team: dspy.Module) -> bool:
    return isinstance(team, Medprompt) and not team.pool


@cache
def scorer() -> str:
    """Fingerprint hmaw's own scoring code. Outputs that another version scored are scored again."""
    sources = [path for package in _SCORING_PACKAGES for path in sorted(Path(str(files(package))).rglob("*.py"))]
    return hashlib.sha256("".join(path.read_text(encoding="utf-8") for path in sources).encode()).hexdigest()[:16]
