"""Let stored pickles find the modules that have moved since they were written."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each module that a release's pickles can name, and the one that now holds its classes and functions.
MOVED = {
    "assistant": "teams.assistant",
    "conversation": "chat.conversation",
    "evals.classes": "evals.analysis.classes",
    "evals.conversations": "evals.benchmarks.from_logs",
    "evals.examples": "evals.rows.examples",
    "evals.outcome": "evals.running.outcome",
    "evals.reports.results": "evals.reports.comparison",
    "evals.workspace": "evals.rows.workspace",
    "media": "chat.media",
    "member": "members.member",
    "notes": "prompting.notes",
    "optimizers.core.attempts": "optimizers.reports.attempts",
    "optimizers.core.distillation": "optimizers.reports.distillation",
    "optimizers.core.lessons": "optimizers.reports.lessons",
    "optimizers.core.report": "optimizers.reports.optimization",
    "optimizers.credit": "optimizers.reports.attempts",
    "optimizers.report": "optimizers.reports.optimization",
    "optimizers.selection": "optimizers.structure.report",
    "pool": "prompting.pool",
    "program": "programs.program",
    "protocols": "prompting.protocols",
    "provenance": "members.provenance",
    "recording": "turns.recording",
    "tools.toolbox": "chat.tool_call",
    "voting": "answers.voting",
}


class MovedModules:
    """An entry for `sys.meta_path`. It imports a moved module only when a pickle asks for its old name."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        package, _dot, module = name.partition(".")
        return ModuleSpec(name, self) if package == "hmaw" and module in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"hmaw.{MOVED[module.__name__.removeprefix('hmaw.')]}")
