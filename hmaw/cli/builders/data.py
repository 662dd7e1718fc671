"""The data that the flags ask for."""

import inspect
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

import dspy

from hmaw import teamfile
from hmaw.chat.conversation import conversation_input
from hmaw.cli.builders.imports import import_object
from hmaw.cli.builders.metrics import Metrics
from hmaw.cli.builders.teachers import Teachers
from hmaw.cli.builders.teams import ASSISTANT, Teams
from hmaw.cli.flags import DataFlags
from hmaw.errors import InputError
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.benchmarks import NAMES, load_benchmark
from hmaw.evals.benchmarks.from_data import benchmark_of
from hmaw.evals.benchmarks.from_logs import load_conversations
from hmaw.evals.reports.export import check_destination
from hmaw.evals.reports.render import page
from hmaw.evals.rows.sampling import sample
from hmaw.signatures import Signature, build
from hmaw.team import Team
from hmaw.teams import kind_named
from hmaw.teams.assistant import Assistant


@dataclass(frozen=True)
class Data(DataFlags):
    """The DATA argument: a benchmark's name, which `path` and `settings` apply to, or the user's own data.

    It may also be the user's own `Benchmark`, or a function that returns one, as module:attribute.
    """

    @property
    def is_benchmark(self) -> bool:
        """Whether the source has its own signature and metric."""
        return self.source in NAMES or names_benchmark(self.source)

    def with_teams(
        self, teams: Teams, sources: list[str], metrics: Metrics, teacher: Teachers | None = None
    ) -> tuple[list[Team], Benchmark]:
        """Build the teams in `sources`, and read the data for them. A team file supplies the signature and model."""
        opened = teams.open(sources)
        saved = next((team for team in opened if isinstance(team, Team)), None)
        takes_logs = ASSISTANT in opened or (saved and conversation_input(saved.signature))
        if self.turns or (takes_logs and not names_benchmark(self.source)):
            seed, benchmark = self._conversations(opened, metrics)
            opened = [seed if team == ASSISTANT else team for team in opened]
        else:
            lent = saved.signature if saved else teacher.signature if teacher else None
            signature = teams.typed_signature or (None if self.is_benchmark else lent)
            benchmark = self.read(metrics, teams.task, signature, is_taught=bool(teacher and teacher.is_given))
        built = [teams.build(team, benchmark.signature, saved) for team in opened]
        teams.prompted(built[0])
        policy = "" if self.source in NAMES or kind_named(sources[-1]) else _policy_of(built[-1])
        return built, metrics.equip(benchmark, teams, built[0], policy)

    def _conversations(self, opened: list[Team | str], metrics: Metrics) -> tuple[Assistant, Benchmark]:
        """Read logs, and return them with their assistant. Any other team gets its system prompt as the task."""
        flags = {"--input": self.inputs, "--label": self.label, "--data": self.path, "--option": self.settings}
        if given := [flag for flag, value in flags.items() if value]:
            raise InputError(f"{given[0]} does not apply to conversations. Leave it out.")
        assistant = next((team for team in reversed(opened) if isinstance(team, Assistant)), None)
        where = {"group": self.group, "part": self.part, "encoding": self.encoding}
        logs = load_conversations(self.source, assistant, turns=self.turns, metric=metrics.named(), **where)
        return logs.seed, Benchmark(logs.rows, build(logs.seed.signature.fields, logs.seed.system_prompt), logs.metric)

    def read(
        self,
        metrics: Metrics,
        task: str | None = None,
        signature: str | Signature | None = None,
        is_taught: bool = False,
    ) -> Benchmark:
        if self.turns:
            return self._conversations([], metrics)[1]
        metric = metrics.named()
        if not self.is_benchmark:
            self._refuse({"--data": self.path, "--option": self.settings}, f"a benchmark ({', '.join(NAMES)})")
            if re.fullmatch(r"[\w-]+", self.source) and (near := get_close_matches(self.source.lower(), NAMES, 1)):
                raise InputError(f"{self.source!r} is neither a benchmark nor a data file. Did you mean {near[0]}?")
            columns = self.inputs or ()
            return benchmark_of(
                self.source,
                inputs=columns,
                label=self.label,
                group=self.group,
                part=self.part,
                encoding=self.encoding,
                task=task,
                signature=signature,
                metric=metric,
                is_taught=is_taught,
            )
        flags = {"--input": self.inputs, "--label": self.label, "--part": self.part, "--signature": signature}
        self._refuse(flags | {"--encoding": self.encoding, "--group": self.group}, "your own data")
        if strays := [option for option in self.settings or () if not re.match(r"(?!data=|name=)\w+=", option)]:
            raise InputError(f"--option takes a benchmark's own option, as NAME=VALUE; got {strays[0]!r}.")
        if self.source in NAMES:
            options = dict(pair.split("=", 1) for pair in self.settings or ())
            benchmark = load_benchmark(self.source, self.path, **options)
        else:
            self._refuse({"--data": self.path, "--option": self.settings}, "a published benchmark")
            benchmark = _own_benchmark(self.source)
        signature = build(benchmark.signature.fields, task) if task else benchmark.signature
        return replace(benchmark, signature=signature, metric=metric or benchmark.metric)

    def rows(self, benchmark: Benchmark, split: str, limit: int | None, seed: int) -> list[dspy.Example]:
        """Draw the rows of a split. `seed` affects which are drawn, and never the split itself."""
        if split == "all" and not self.test_ids:
            rows = benchmark.rows
        elif split == "train":
            rows = benchmark.split(test_ids=self.test_ids).train
        else:
            rows = benchmark.select(self.test_ids) if self.test_ids else benchmark.split().test
        if not rows:
            raise InputError(f"No rows are left for --split {split}. Give more data, or fewer --test-ids.")
        return sample(rows, limit, seed)

    def training_rows(
        self, benchmark: Benchmark, split: str | None, limit: int | None, seed: int
    ) -> list[dspy.Example]:
        """Draw the rows to optimise on. An optimiser makes its own holdout, so by default that is all of a file."""
        if split == "all" and self.test_ids:
            raise InputError("--split all would optimise on the rows of --test-ids. Leave one out.")
        has_test_set = self.source in NAMES or self.test_ids or (not split and benchmark.training())
        return self.rows(benchmark, split or ("train" if has_test_set else "all"), limit, seed)

    def warn_if_seen(self, benchmark: Benchmark, split: str, sources: list[str]) -> None:
        """Warn where a team file may have been optimised on some of the benchmark rows that are about to score it."""
        is_risky = self.source in NAMES and split == "all" and not self.test_ids
        if is_risky and any(Path(source).is_file() for source in sources) and not benchmark.training():
            warnings.warn(f"If this team was optimised on {self.source}, add --split test.", stacklevel=2)

    def check_out(self, out: Path | None, *others: str | Path) -> None:
        """Check that the rows' results can be written to `out`, before they are paid for."""
        if out:
            check_destination(out.expanduser())
            self._protect(out.expanduser(), *others)

    def check_reports(self, paths: list[Path] | None, *others: str | Path | None) -> None:
        for path in paths or ():
            page.check_destination(path.expanduser())
            self._protect(path.expanduser(), *filter(None, others))

    def check_team_out(self, out: Path) -> None:
        teamfile.check_destination(out)
        self._protect(out)

    def _protect(self, out: Path, *others: str | Path) -> None:
        for given in filter(None, (self.source, self.path, self.test_ids, *others)):
            if out.exists() and Path(given).expanduser().exists() and out.samefile(Path(given).expanduser()):
                raise InputError(f"--out would overwrite the data, {given}. Name another file.")

    def _refuse(self, flags: Mapping[str, object], meant_for: str) -> None:
        if given := [flag for flag, value in flags.items() if value]:
            raise InputError(f"{given[0]} is for {meant_for}, and {self.source} is not that. Leave it out.")


def names_benchmark(source: str) -> bool:
    """Whether `source` is module:attribute. With a slash it may be a hub id's "owner/name:config" instead."""
    match = re.fullmatch(r"([\w./]+):\w+", source)
    if not match or Path(source).exists():
        return False
    return "/" not in source or Path(f"{match[1].removesuffix('.py')}.py").is_file()


def _own_benchmark(source: str) -> Benchmark:
    found = import_object(source, "benchmark")
    if inspect.isfunction(found) and all(
        each.default is not each.empty for each in inspect.signature(found).parameters.values()
    ):
        found = found()
    if not isinstance(found, Benchmark):
        raise InputError(
            f"{source} must be a hmaw.evals.Benchmark, or a function of no arguments that returns one; "
            f"got {type(found).__name__}."
        )
    return found


def _policy_of(team: Team) -> str:
    """The instructions of the agent that answers. An assistant's come with its conversations."""
    speaker = team.speaker
    return "" if conversation_input(team.signature) else getattr(speaker, "instructions", "")
