"""`hmaw prompt generate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from hmaw.cli import options
from hmaw.cli.flags import ModelFlags


def generate(
    *,
    request: Annotated[
        str, typer.Argument(metavar="REQUEST", help=f"A requirement, or a prompt to improve: {options.TEXT}")
    ],
    language: Annotated[
        Literal["en", "zh"] | None, options.flag("--language", "English or Chinese.", "the request's")
    ] = None,
    meta_prompt: Annotated[
        str | None, options.flag("--meta-prompt", f"How to write prompts: {options.TEXT}", "built in")
    ] = None,
    examples: Annotated[
        Path | None, options.flag("--examples", "A data file with the columns request and prompt.", "built in")
    ] = None,
    example_count: Annotated[int, options.flag("--example-count", "How many examples to show.", min=0)] = 3,
    selection: Annotated[
        Literal["similar", "random"], options.flag("--selection", "How to choose the examples.")
    ] = "similar",
    embedder: Annotated[
        str | None, options.flag("--embedder", "local, local/multilingual or provider/model.", "local, by language")
    ] = None,
    seed: options.Seed = 0,
    model: ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Write a system prompt from a requirement, or improve one."""
    from hmaw.cli import display
    from hmaw.cli.builders.models import Models
    from hmaw.cli.commands.prompt import sources
    from hmaw.evals.data.readers import read_records
    from hmaw.programs.warmup import warm_up
    from hmaw.workshop import PromptGenerator

    sources.check_stdin(request, meta_prompt)
    request = sources.text_of(request)
    generator = PromptGenerator(
        language=language,
        meta_prompt=meta_prompt and sources.text_of(meta_prompt),
        examples=read_records(examples.expanduser()) if examples else None,
        example_count=example_count,
        selection=selection,
        embedder=embedder,
        seed=seed,
    )
    generator.default_model = Models(**vars(model)).default(None)
    warm_up(generator, announce=True)
    result = generator(request=request)
    if as_json:
        display.print_json({"prompt": result.prompt, "usage": result.usage})
    else:
        display.print_exactly(result.prompt)
