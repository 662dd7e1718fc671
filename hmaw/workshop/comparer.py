"""Several system prompts on the same queries."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, TypeVar

import dspy

from hmaw._util.concurrency import fan_out
from hmaw._util.progress import counter, is_wanted
from hmaw.errors import InputError, RunError
from hmaw.judge import Judge
from hmaw.models.factory import as_lm
from hmaw.models.limits.gate import Gate
from hmaw.usage import Usage
from hmaw.views import columns
from hmaw.workshop.dialogue import Prompts, Reply, answer, check_query, named
from hmaw.workshop.ranking import Ranking, win_shares

T = TypeVar("T")


@dataclass(frozen=True)
class PromptComparison:
    """The replies side by side. Print it, or leave it last in a notebook's cell.

    Attributes:
        replies: For each query, each prompt's reply by name.
        ranking: None without a judge, or if it could judge no query.
        usage: The whole cost, the judge's included.
    """

    prompts: dict[str, str]
    queries: list[str]
    replies: list[dict[str, Reply]]
    ranking: Ranking | None
    usage: Usage

    def to_dict(self) -> dict[str, Any]:
        rows = [
            {"query": query, "replies": {name: reply.to_dict() for name, reply in replies.items()}}
            for query, replies in zip(self.queries, self.replies, strict=True)
        ]
        ranking = self.ranking and asdict(self.ranking)
        return {"prompts": self.prompts, "rows": rows, "ranking": ranking, "usage": self.usage.to_dict()}

    def __str__(self) -> str:
        return "\n\n".join([*map(columns.to_text, self._tables()), self._footer()])

    def _repr_html_(self) -> str:
        return columns.to_html(self._tables(), self._footer())

    def _tables(self) -> list[columns.Columns]:
        tables = [
            columns.Columns(query, list(replies), [list(map(str, replies.values()))])
            for query, replies in zip(self.queries, self.replies, strict=True)
        ]
        if self.ranking:
            rows = [
                [name, f"{score:.1%}", "{:.1%} to {:.1%}".format(*self.ranking.intervals[name])]
                for name, score in self.ranking.scores.items()
            ]
            tables.append(columns.Columns("The judge's ranking", ["Prompt", "Wins", "95% interval"], rows, even=False))
        return tables

    def _footer(self) -> str:
        return (f"{self.ranking.conclusion}\n" if self.ranking else "") + f"Spent {self.usage}."


def compare_prompts(
    prompts: Prompts,
    queries: Iterable[str],
    *,
    model: str | dspy.BaseLM | None = None,
    judge: Judge | None = None,
    concurrency: int = 8,
    progress: bool | None = None,
) -> PromptComparison:
    """Send each query under each prompt, which goes as the system message, unaltered.

    Args:
        prompts: By name, or a list, which is named A, B and so on. An empty one sends no system message.
        queries: Each starts a conversation of its own.
        model: The model, or its name. The default is DSPy's configured model.
        judge: Ranks the prompts, at two calls for each pair of replies. It sees the query, and never the prompts.
        concurrency: The most requests in flight at once.
        progress: Whether to show progress. The default is to show it in a terminal or a notebook.
    """
    prompts, queries, lm = named(prompts), [queries] if isinstance(queries, str) else list(queries), as_lm(model)
    for query in queries or [""]:
        check_query(query)
    if judge is not None and not (isinstance(judge, dspy.Module) and len(prompts) > 1):
        raise InputError("A ranking needs an hmaw.judge.Judge, and at least two prompts.")
    run = partial(_run, width=concurrency, shown=is_wanted(progress))
    with Gate(concurrency=concurrency).applied() as gate, dspy.context(lm=lm or dspy.settings.lm):
        said = run(
            "Answering", [partial(answer, prompt, (), query, lm) for query in queries for prompt in prompts.values()]
        )
        if all(reply.text is None for reply in said):
            raise said[0].failure or RunError("Every reply was empty. Raise max_tokens, or turn thinking off.")
        replies = [dict(zip(prompts, said[at:], strict=False)) for at in range(0, len(said), len(prompts))]
        rows = zip(queries, replies, strict=True)
        judged = run("Judging", [partial(win_shares, judge, *row) for row in rows]) if judge else []
    shares = [row for row in judged if row]
    if len(shares) < len(judged):
        missed = f"{len(judged) - len(shares)} of {len(judged)} queries"
        warnings.warn(f"The ranking leaves out {missed}, where a reply or a verdict failed.", stacklevel=2)
    return PromptComparison(prompts, queries, replies, Ranking.of(shares) if shares else None, gate.usage)


def _run(title: str, calls: Sequence[Callable[[], T]], width: int, shown: bool) -> list[T]:
    def counted(call: Callable[[], T]) -> T:
        result = call()
        advance()
        return result

    with counter(title, len(calls), shown) as advance:
        return fan_out([partial(counted, call) for call in calls], width)
