"""The arguments and flags that several commands share."""

from typing import Annotated, Any

import typer

CONCURRENCY = 8
TEAMS = (
    "A team file, JSON or YAML, or one of: single, hierarchy, independent, sequential, centralized, decentralized, "
    "network, debate, refinement, council, medprompt, editorial, reflective."
)


def _flag(name: str, text: str, default: str | bool = True, **more: Any) -> Any:
    """`default` words a default that is not a plain value."""
    return typer.Option(name, help=text, show_default=default, **more)


Data = Annotated[str, typer.Argument(metavar="DATA", help="A CSV, JSON or JSON Lines file, or 'sample'.")]
Input = Annotated[list[str] | None, _flag("--input", "A column that the team reads. Repeat for more.", "inferred")]
Label = Annotated[str | None, _flag("--label", "The column with the right answer.", "inferred")]
Metric = Annotated[str, _flag("--metric", "'exact' (normalised exact match), or your own as module:function.")]
Limit = Annotated[int | None, _flag("--limit", "Use this many rows, drawn at random.", "all", min=1)]
Seed = Annotated[int, _flag("--seed", "Fixes which rows are drawn, and a search's choices.")]

Team = Annotated[str, _flag("--team", TEAMS)]
Task = Annotated[str | None, _flag("--task", "The job, in words.", "none")]
Signature = Annotated[
    str | None, _flag("--signature", "Typed inputs and outputs, such as 'text -> stars: int'.", "inferred")
]
Size = Annotated[
    int | None,
    _flag("--size", "The number of agents.", "4; 3 for hierarchy, refinement and council; 5 for medprompt"),
]
Rounds = Annotated[
    int | None,
    _flag(
        "--rounds",
        "The most rounds, hand-offs or revisions.",
        "2 for decentralized; 3 for centralized, debate and editorial; 6 for network; 1 for reflective",
    ),
]
Protocol = Annotated[
    str | None,
    _flag("--protocol", "How agents write to each other: freeform, semi-structured or structured.", "freeform"),
]
Setting = Annotated[
    str | None, _flag("--setting", "A hierarchy's titles: company, government, university or temple.", "company")
]
GuidanceTokens = Annotated[
    int | None,
    _flag(
        "--guidance-tokens",
        "The most that a hierarchy's guiding layer may write.",
        "no limit; on a local model 64, or 16 where the answer is a label",
        min=1,
    ),
]

Model = Annotated[
    str | None,
    _flag("--model", "local, provider/model, or a name that --api-base knows.", "the team file's, else local"),
]
ApiBase = Annotated[
    str | None, _flag("--api-base", "An OpenAI-compatible server. Its key is HMAW_API_KEY or OPENAI_API_KEY.", "none")
]
Temperature = Annotated[float | None, _flag("--temperature", "For --model.", "the provider's; 0 for local", min=0)]
MaxTokens = Annotated[
    int | None, _flag("--max-tokens", "The longest reply from --model.", "the provider's; 256 for local", min=1)
]
NoThinking = Annotated[bool, _flag("--no-thinking", "Turn a reasoning model's thinking off.")]
NoCache = Annotated[bool, _flag("--no-cache", "Neither reuse replies nor keep them.")]

Concurrency = Annotated[int, _flag("--concurrency", "The most requests in flight.", min=1)]
MaxCalls = Annotated[int | None, _flag("--max-calls", "The most requests to send.", "no limit", min=1)]
MaxCost = Annotated[float | None, _flag("--max-cost", "US dollars after which no request is sent.", "no limit")]

NoTrack = Annotated[bool, _flag("--no-track", "Record no MLflow run.")]
Json = Annotated[bool, _flag("--json", "Print the result as JSON.")]
