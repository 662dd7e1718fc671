"""The `hmaw` command. Each command imports DSPy only once it runs, so that `--help` is quick."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

import hmaw
from hmaw.cli import failures
from hmaw.cli.commands import prompt
from hmaw.cli.commands.ask import ask
from hmaw.cli.commands.compile import compile_team
from hmaw.cli.commands.eval import evaluate
from hmaw.cli.commands.explain import explain
from hmaw.cli.commands.export import export_team
from hmaw.cli.commands.judge import judge
from hmaw.cli.commands.optimize import optimize
from hmaw.cli.commands.run import run_rows
from hmaw.cli.commands.score import score
from hmaw.cli.commands.serve import serve
from hmaw.cli.commands.show import show
from hmaw.cli.commands.study import study
from hmaw.cli.commands.undo import undo
from hmaw.cli.flags import expanded
from hmaw.cli.help import HeadedCommand
from hmaw.errors import RunError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
COMMANDS: dict[str, Callable[..., None]] = {
    "ask": ask,
    "run": run_rows,
    "eval": evaluate,
    "score": score,
    "explain": explain,
    "optimize": optimize,
    "judge": judge,
    "compile": compile_team,
    "study": study,
    "show": show,
    "undo": undo,
    "export": export_team,
    "serve": serve,
}
for _name, _command in COMMANDS.items():
    app.command(_name, cls=HeadedCommand)(expanded(_command))
app.add_typer(prompt.app, name="prompt")


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Ask a team of LLM agents, score it, and optimise its prompts.

    Exits with 1 when a run fails, 2 for bad input, and 3 where eval's gate fails. Set HMAW_DEBUG=1 to see tracebacks.
    """
    if version or context.invoked_subcommand is None:
        print(f"hmaw {hmaw.__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit code."""
    try:
        with failures.brief_warnings():
            return app(list(arguments), prog_name="hmaw", standalone_mode=False) or 0
    except SystemExit as error:  # Only hmaw decides its exit code.
        return failures.report(RunError(f"The command was cut short by a call of sys.exit({error.code!r})."))
    except Exception as error:
        if os.environ.get("HMAW_DEBUG"):
            raise
        return failures.report(error)


def main() -> None:
    # DSPy and MLflow create a great many objects as they load. By default, Python spends much of a short
    # command's time searching those for cycles: again and again while they load, and once more as it exits.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    code = run(sys.argv[1:])
    if code == failures.INTERRUPTED:
        print("\nInterrupted.", file=sys.stderr)
    if code:
        # Requests may still be in flight, and an orderly exit would wait for them.
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        os._exit(code)
