"""`hmaw prompt compare`."""

import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

import typer

from hmaw.cli import options
from hmaw.cli.flags import LimitFlags, ModelFlags
from hmaw.errors import InputError

if TYPE_CHECKING:
    from hmaw.workshop import Dialogue


def compare(
    *,
    prompts: Annotated[list[str], typer.Argument(metavar="PROMPT...", help=f"Each system prompt: {options.TEXT}")],
    query: Annotated[list[str] | None, options.flag("--query", "A query. Repeat for more.", "none")] = None,
    queries: Annotated[
        str | None, options.flag("--queries", "A data file, a text file with one on each line, or -.", "none")
    ] = None,
    inputs: options.Input = None,
    judge: Annotated[bool, options.flag("--judge", "Have a judge rank the prompts.")] = False,
    judge_model: options.JudgeModel = None,
    judge_api_base: options.JudgeApiBase = None,
    judge_logprobs: options.JudgeLogprobs = None,
    model: ModelFlags,
    limits: LimitFlags,
    as_json: options.Json = False,
) -> None:
    """Show several system prompts' replies side by side.

    With no queries it holds a live dialogue, until `exit` or the end of input.
    """
    import hmaw
    from hmaw._util.progress import say
    from hmaw._util.text import clip
    from hmaw.cli import display
    from hmaw.cli.builders.models import Models
    from hmaw.cli.commands.prompt import sources
    from hmaw.judge import Judge
    from hmaw.programs.warmup import fetch_models
    from hmaw.workshop import Dialogue, compare_prompts
    from hmaw.workshop.dialogue import named

    is_live, judge = not (query or queries), bool(judge or judge_model or judge_api_base)
    if is_live and (judge or sources.STDIN in prompts):
        raise InputError(f"{'A ranking' if judge else 'A prompt from standard input'} needs --query or --queries.")
    sources.check_stdin(*prompts, queries)
    names = [
        source if sources.is_file(source) and prompts.count(source) == 1 else letter
        for letter, source in named(prompts).items()
    ]
    texts = dict(
        zip(names if len(set(names)) == len(names) else named(prompts), map(sources.text_of, prompts), strict=True)
    )
    asked = [*(query or ()), *(sources.queries_in(queries, inputs or ()) if queries else ())]
    models = Models(**vars(model))
    lm = models.default(None)
    referee = Judge(**models.judge_options(judge_model, judge_api_base, judge_logprobs)) if judge else None
    fetch_models([lm], announce=True)
    say("".join(f"{name}: {clip(' '.join(text.split()), 70) or '(none)'}\n" for name, text in texts.items()))
    with hmaw.limits(**vars(limits)):
        if is_live:
            return _converse(Dialogue(texts, model=lm), as_json)
        result = compare_prompts(texts, asked, model=lm, judge=referee, concurrency=limits.concurrency, progress=True)
    return display.print_result(result, as_json)


def _converse(dialogue: "Dialogue", as_json: bool) -> None:
    from hmaw._util.progress import say
    from hmaw.cli import display
    from hmaw.errors import RunError
    from hmaw.views import columns

    failures: list[Exception] = []
    for text in _typed():
        replies = dialogue.say(text)
        failures += [reply.failure or RunError(reply.error) for reply in replies.values() if reply.error]
        is_on_screen = sys.stdin.isatty() and (as_json or sys.stdout.isatty())
        table = columns.Columns("" if is_on_screen else text, list(replies), [list(map(str, replies.values()))])
        print(columns.to_text(table), end="\n\n", file=sys.stderr if as_json else sys.stdout, flush=True)
    if failures and not any(dialogue.histories.values()):
        raise failures[0]
    if as_json:
        display.print_json({"prompts": dialogue.prompts, "histories": dialogue.histories, "usage": dialogue.usage})
    say(f"Spent {dialogue.usage}.")


def _typed() -> Iterator[str]:
    """Each line that is not blank, until `exit` or the end of input."""
    from hmaw._util.progress import say

    if is_person := sys.stdin.isatty():
        say("Type a message. End with exit or Ctrl-D.")
        with suppress(ImportError):
            import_module("readline")  # It gives `input` line editing.
    elif isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8", errors="replace")  # A pipe is not in the console's code page.
    while True:
        try:
            line = input("> " if is_person and sys.stdout.isatty() else "").removeprefix("\ufeff").strip()
        except EOFError:
            return say("") if is_person else None
        if line.lower() == "exit":
            return None
        if line:
            yield line
