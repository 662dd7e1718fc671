"""A command's flags under headings, with the few that a newcomer needs first."""

from typing import Any

from typer.core import TyperCommand

FEWEST_HEADED = 20  # A command with fewer flags lists them as they come.
FIRST, LAST = "Start with these", "Other options"

_FIRST_FLAGS = {
    "ask": "--team --model --api-base --summary",
    "run": "--out --team --model --api-base --max-cost",
    "eval": "--team --against --model --api-base --metric --report --dry-run",
    "explain": "--team --model --api-base --metric --reflection-model --max-calls --report --dry-run",
    "optimize": "--out --team --model --api-base --optimizer --auto --max-cost --report --dry-run",
    "judge": "--out --team --model --api-base --rubric --max-cost",
    "serve": "--port --host --api-key --model --api-base --trace",
}
# By the name of the parameter that takes a set of flags.
_HEADINGS = {
    "data": "Reading the data",
    "metric": "Scoring",
    "conditions": "Gating",
    "shape": "Building the team",
    "optimizer": "The search",
    "teacher": "A teacher",
    "limits": "Budget",
    "model": "Reaching the model",
}
# Flags that are listed with another set than their own.
_MOVED = dict.fromkeys(("--split", "--limit", "--keep-identifiers"), "data")
_MOVED |= dict.fromkeys(("--max-calls", "--max-cost", "--max-seconds", "--concurrency", "--checkpoint"), "limits")
_MOVED |= dict.fromkeys(("--challenger", "--seed"), "optimizer")


class HeadedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        if len(parameters) < FEWEST_HEADED:
            super().format_options(ctx, formatter)
            return
        sections: dict[str, list[Any]] = {heading: [] for heading in ("Arguments", FIRST, *_HEADINGS.values(), LAST)}
        for parameter in parameters:
            if record := parameter.get_help_record(ctx):
                sections[self._heading_of(parameter)].append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)

    def _heading_of(self, parameter: Any) -> str:
        if parameter.param_type_name == "argument":
            return "Arguments"
        flag = parameter.opts[0]
        if flag in _FIRST_FLAGS.get(self.name or "", "").split():
            return FIRST
        flag_set, _, field = parameter.name.partition("__")
        moved = _MOVED.get(flag)
        if moved and (moved != "optimizer" or self.name == "optimize"):
            return _HEADINGS[moved]
        return _HEADINGS.get(flag_set, LAST) if field else LAST
