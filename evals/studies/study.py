"""A study: a grid of benchmarks, teams, protocols, sizes, optimisers, models and seeds."""

import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import dspy

from hmaw._util.progress import is_wanted, say
from hmaw.agent import configured_model
from hmaw.errors import InputError, check_choice, check_count
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.benchmarks import NAMES, load_benchmark
from hmaw.evals.evaluation import LONG_RUN
from hmaw.evals.fingerprints import fingerprint
from hmaw.evals.rows.examples import Row
from hmaw.evals.rows.sampling import sample
from hmaw.evals.rows.workspace import warn_of_real_tools
from hmaw.evals.running.checks import checked_rows, mark_checked
from hmaw.evals.running.runner import CONCURRENCY
from hmaw.evals.studies.cell import Cell, Record, needs_a_pool
from hmaw.evals.studies.cluster import run_on_ray
from hmaw.evals.studies.estimate import StudyPlan, estimate
from hmaw.evals.studies.grid import SHAPES, CellKey, Maker, by_label, name_of
from hmaw.evals.studies.report import StudyReport
from hmaw.evals.studies.results import results_of
from hmaw.evals.studies.running import error_text, run_here
from hmaw.evals.studies.store import Store
from hmaw.evals.studies.tracking import opening_entry, study_entry
from hmaw.models.factory import as_lm
from hmaw.models.limits.gate import Gate
from hmaw.programs.predictors import agents_of
from hmaw.programs.program import copy_sharing
from hmaw.programs.warmup import check_models, fetch_models
from hmaw.teams import KINDS, Medprompt, options_of
from hmaw.teams._parts.roles import AGENT_OPTIONS
from hmaw.tracking import runs

MAX_CELLS = 100_000
_LISTS = (list, tuple, range)
Factor = Sequence[Any] | Mapping[str, Any]


@dataclass(kw_only=True)
class Study:
    """Each cell scores a team, and if it has an optimiser the result too, on test rows that no optimiser sees.

    Benchmarks, teams, optimisers and models are each a list, or a dictionary by the label to show.

    Args:
        benchmarks: Names, `Benchmark`s, or functions that return one.
        teams: Names, `Team` subclasses, functions of a signature such as `partial(hmaw.Debate, rounds=2)`, or teams.
        protocols: For the teams that take one and do not set it, or a list for each of some teams' labels. It is an
            error if a class or function of your own has no such parameter. The default is each team's own.
        sizes: Likewise. A hierarchy's size is its depth.
        optimizers: Teleprompters. None is a cell with no optimiser.
        models: Models or their names. The default is the configured model.
        seeds: Each is an optimiser's seed, and draws new samples from the model. The rows stay the same.
        options: For every team that takes them and does not set them, such as `temperature`.
        baseline: The label of the team that cells with no optimiser gain over. The default is the first.
        test_rows: The most for each benchmark. None is all.
        train_rows: The most to give an optimiser.
        keep_identifiers: For public data: give e-mail addresses, card numbers and the like no stand-ins.
    """

    benchmarks: Factor
    teams: Factor
    protocols: Sequence[str] | Mapping[str, Sequence[str]] = ()
    sizes: Sequence[int] | Mapping[str, Sequence[int]] = ()
    optimizers: Factor = ()
    models: Factor = ()
    seeds: Sequence[int] = (0,)
    options: Mapping[str, Any] = field(default_factory=dict)
    baseline: str | None = None
    test_rows: int | None = 100
    train_rows: int | None = 300
    title: str = "Study"
    keep_identifiers: bool = False

    def __post_init__(self) -> None:
        self._benchmarks = by_label("benchmarks", self.benchmarks, name_of)
        self._teams = {label: Maker.of(team) for label, team in by_label("teams", self.teams, name_of).items()}
        self._optimizers = by_label("optimizers", self.optimizers, name_of) or {"none": None}
        models = by_label("models", self.models, lambda model: getattr(model, "model", model))
        self._models = {label: as_lm(model) for label, model in models.items()}
        self._loaded: dict[str, tuple[Benchmark, list[dspy.Example], list[dspy.Example], str] | str] = {}
        self._check()

    def plan(self, *, store: str | os.PathLike[str] | None = None, rescore: bool = False) -> StudyPlan:
        """List the cells, say which are finished, and estimate the cost of the rest. This sends no request."""
        return estimate(dict(self._cells()), Store(_path(store), rescore))

    def run(
        self,
        *,
        store: str | os.PathLike[str] | None = None,
        concurrency: int = CONCURRENCY,
        max_calls: int | None = None,
        max_cost: float | None = None,
        ray: str | None = None,
        progress: bool | None = None,
        track: bool | None = None,
        rescore: bool = False,
    ) -> StudyReport:
        """Run the cells that are not finished. One that fails is in the report, and the rest go on.

        Args:
            store: The folder where each cell is kept as it ends. The default is hmaw's own.
            concurrency: The most requests in flight at once, over all workers.
            max_calls: The most requests to send. Cells that it does not reach are left for the next run.
            max_cost: The same, in US dollars.
            ray: The address of a Ray cluster to run the cells on, or "local" to start one.
            progress: Whether to show progress. The default is to show it in a terminal or a notebook.
            track: Whether to record an MLflow run, with a child for each cell. By default, only in an active run.
            rescore: Whether to score all stored outputs again, as after editing a file that the metric reads.
        """
        limits = Gate(concurrency=concurrency, max_calls=max_calls, max_cost=max_cost, plans=False)
        kept, shown, started = Store(_path(store), rescore), is_wanted(progress), time.perf_counter()
        kept.prepare()
        cells = dict(self._cells())
        unique = {cell.key: cell for cell in reversed(cells.values()) if isinstance(cell, Cell)}
        ended: dict[str, Record | str] = {key: found for key, cell in unique.items() if (found := kept.get(cell))}
        waiting = [
            cell
            for cell in cells.values()
            if isinstance(cell, Cell) and unique[cell.key] is cell and cell.key not in ended
        ]
        if shown:
            say(estimate(cells, kept).summary)
        unanswered = [cell for cell in waiting if not kept.outputs_for(cell)]
        for cell in {cell.tools_key: cell for cell in unanswered}.values():
            warn_of_real_tools([cell.team], cell.test[0])
        if not ray:
            fetch_models((cell.lm for cell in unanswered), announce=shown)
            long_cells = [cell for cell in unanswered if len(cell.train) + len(cell.test) >= LONG_RUN]
            check_models((lm for cell in long_cells for lm in cell.models()), limits)
        baseline = self.baseline or next(iter(self._teams))
        tracked = runs.TrackedRun(track, self.keep_identifiers)
        with tracked.recording(lambda: opening_entry(self.title, baseline, limits)) as run:
            ready = (cell.with_outputs(kept.outputs_for(cell)) for cell in waiting)
            endings = (
                run_on_ray(list(ready), limits, ray, kept.folder)
                if ray and waiting
                else run_here(ready, limits, kept.folder)
            )
            for number, (cell, record) in enumerate(endings, 1):
                ended[cell.key] = record if isinstance(record, str) else kept.put(cell, record)
                run.log(limits.usage.calls, {"cells_ended": len(ended)})
                if shown:
                    outcome = record if isinstance(record, str) else "done"
                    say(f"[{number} of {len(waiting)}, {limits.usage.calls:,} calls] {cell.place}: {outcome}")
            records = {place: ended[cell.key] if isinstance(cell, Cell) else cell for place, cell in cells.items()}
            seconds = time.perf_counter() - started
            report = StudyReport(self.title, results_of(records, baseline), baseline, limits.usage, seconds)
            report.run_id = run.finish(lambda: study_entry(report))
        report.path = kept.put_study(report.to_index())
        return report

    def _check(self) -> None:
        if not isinstance(self.seeds, _LISTS):
            raise InputError(f"seeds must be a list; got {self.seeds!r}.")
        if not isinstance(self.keep_identifiers, bool):
            raise InputError(f"keep_identifiers must be true or false; got {self.keep_identifiers!r}.")
        if not (self._benchmarks and self._teams and self.seeds):
            raise InputError("A study needs at least one benchmark, one team and one seed.")
        for factor in SHAPES:
            self._check_shape(factor)
        shapes = sum(math.prod(len(self._values(each, label)) for each in SHAPES) for label in self._teams)
        factors = self._benchmarks, self._optimizers, self._models, self.seeds
        if shapes * math.prod(len(factor) or 1 for factor in factors) > MAX_CELLS:
            raise InputError(f"A study may have at most {MAX_CELLS:,} cells. Split it.")
        for benchmark in self._benchmarks.values():
            if not (isinstance(benchmark, Benchmark) or callable(benchmark)):
                check_choice("A benchmark", benchmark, NAMES)
        if strays := [each for each in self._optimizers.values() if not (each is None or hasattr(each, "compile"))]:
            raise InputError(f"optimizers holds teleprompters, such as MASGEPA(); got {strays[0]!r}.")
        for name, value in (("test_rows", self.test_rows), ("train_rows", self.train_rows)):
            check_count(name, 1 if value is None else value)
        for seed in self.seeds:
            check_count("A seed", seed, 0)
        known = {*AGENT_OPTIONS, *(option for kind in KINDS.values() for option in options_of(kind))}
        for option in self.options:
            check_choice("A key of options", option, known.union(*(maker.options for maker in self._teams.values())))
        if self.baseline is not None:
            check_choice("baseline", self.baseline, self._teams)
        for label, maker in self._teams.items():
            for protocol, size in self._shapes(label) if maker.factory and maker.factory.is_built_in else ():
                maker.build("question -> answer", CellKey("", label, protocol, size, None, "", 0), self.options, None)

    def _check_shape(self, factor: str) -> None:
        """Refuse values of `factor` that would be silently ignored."""
        name, given = f"{factor}s", getattr(self, f"{factor}s")
        lists = given.values() if isinstance(given, Mapping) else [given]
        if not all(isinstance(each, _LISTS) for each in lists):
            raise InputError(f"{name} must be a list, or a list for each of some teams; got {given!r}.")
        takers = [label for label, maker in self._teams.items() if maker.option(factor)]
        if isinstance(given, Mapping):
            for label in given:
                check_choice(f"A key of {name}", label, self._teams)
            refusing = [label for label in given if label not in takers]
        else:
            refusing = [label for label, maker in self._teams.items() if given and (maker.lacks(factor) or not takers)]
        if refusing:
            instead = f"give {name} by team, as {{{takers[0]!r}: [...]}}" if takers else f"leave {name} out"
            raise InputError(
                f"{name} cannot apply to {refusing[0]}, which has no parameter {factor} or sets its own. "
                f"Give it such a parameter, or {instead}."
            )

    def _values(self, factor: str, team: str) -> Sequence[Any]:
        given = getattr(self, f"{factor}s")
        values = given.get(team) if isinstance(given, Mapping) else given
        return values if values and self._teams[team].option(factor) else [None]

    def _shapes(self, team: str) -> list[tuple[str | None, int | None]]:
        return list(dict.fromkeys(product(self._values("protocol", team), self._values("size", team))))

    def _cells(self) -> Iterator[tuple[CellKey, Cell | str]]:
        """Yield each cell, or the reason why it cannot be run."""
        models: dict[str, Any] = self._models or {configured_model().model: configured_model()}
        for benchmark, (model, lm), team in product(self._benchmarks, models.items(), self._teams):
            for (protocol, size), (label, optimizer), seed in product(
                self._shapes(team), self._optimizers.items(), dict.fromkeys(self.seeds)
            ):
                place = CellKey(benchmark, team, protocol, size, None if optimizer is None else label, model, seed)
                yield place, self._cell(place, optimizer, lm.copy(rollout_id=seed) if seed else lm)

    def _cell(self, place: CellKey, optimizer: Any, lm: dspy.BaseLM) -> Cell | str:
        if isinstance(loaded := self._load(place.benchmark), str):
            return loaded
        benchmark, train, test, data = loaded
        try:
            team = self._teams[place.team].build(benchmark.signature, place, self.options, lm)
        except Exception as error:
            return error_text(error)
        if place.seed and any(agent.own_model for agent in agents_of(team).values()):
            team = copy_sharing(team)
            for agent in agents_of(team).values():
                agent.settings["rollout_id"] = place.seed
        if optimizer is None and not needs_a_pool(team):
            train, data = [], data.partition(" ")[0]
        return Cell(place, team, optimizer, lm, benchmark.metric, train, test, data, self.keep_identifiers)

    def _load(self, label: str) -> tuple[Benchmark, list[dspy.Example], list[dspy.Example], str] | str:
        """Return a benchmark, its training and test rows and their fingerprints, or why it cannot be read."""
        if label not in self._loaded:
            given = self._benchmarks[label]
            learns = any(self._optimizers.values()) or any(maker.kind is Medprompt for maker in self._teams.values())
            try:
                benchmark = load_benchmark(given) if isinstance(given, str) else given() if callable(given) else given
                train, test = benchmark.balanced_split() if learns else ([], benchmark.rows)
                train, test = sample(train, self.train_rows, 0), sample(test, self.test_rows, 0)
                train, test = (_checked_copies(benchmark, rows) for rows in (train, test))
                data = f"{fingerprint(test, benchmark.tools, is_thorough=True)} {fingerprint(train)}"
                self._loaded[label] = benchmark, train, test, data
            except Exception as error:
                self._loaded[label] = error_text(error)
        return self._loaded[label]


def _path(store: str | os.PathLike[str] | None) -> Path | None:
    return None if store is None else Path(store).expanduser()


def _checked_copies(benchmark: Benchmark, rows: Sequence[dspy.Example]) -> list[dspy.Example]:
    return mark_checked([Row.of(row) for row in checked_rows(benchmark.signature, rows, benchmark.metric)])
