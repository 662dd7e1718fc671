"""HotpotQA (Yang et al., 2018): questions that need two pages, which the team must find with its tools."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dspy

from hmaw.errors import InputError
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.benchmarks.support.corpus import Corpus, read_pages
from hmaw.evals.data.download import Upstream, hub_records
from hmaw.evals.data.readers import Record
from hmaw.evals.metrics import answer_of, verdict
from hmaw.evals.metrics.labelled import overlap, plain_words
from hmaw.evals.rows.examples import make_row
from hmaw.evals.rows.workspace import Workspace

ROWS = Upstream("hotpot_dev_*.json", lambda: hub_records("hotpotqa/hotpot_qa", "distractor", "validation"))
_ALL_OR_NOTHING = (["yes"], ["no"], ["noanswer"])


class Answer(dspy.Signature):
    """Answer a question whose facts lie in two or more encyclopedia pages."""

    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="a few words, or yes or no, with no explanation")


def load(data: Path | None, *, corpus: Path | None = None) -> Benchmark:
    """The tools search the paragraphs of all the rows, or your own `corpus`."""
    pages: dict[str, str] = {}

    def row(record: Record) -> dspy.Example:
        context = record.get("context", [])  # Pairs in the original files, and two lists on the hub.
        pairs = zip(context["title"], context["sentences"], strict=True) if isinstance(context, dict) else context
        pages.update((title, "".join(sentences)) for title, sentences in pairs)
        name = record.get("_id", record.get("id"))
        return make_row({"question": record["question"]}, answer=record["answer"], **({"id": name} if name else {}))

    rows = ROWS.rows(data, row)
    library = Corpus(read_pages(corpus.expanduser()) if corpus else pages)

    @contextmanager
    def tools(_: dspy.Example) -> Iterator[Workspace]:
        if not library.pages:
            raise InputError("These rows have no paragraphs to search. Give some with --option corpus=PATH.")
        yield Workspace([library.search, library.page])

    return Benchmark(rows, Answer, same_words, tools=tools)


def same_words(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """The official exact match, with the official F1 beside it."""
    given, wanted = plain_words(answer_of(prediction)), plain_words(example.answer)
    if given == wanted:
        return verdict(1, "Right.", f1=1.0)
    f1 = 0.0 if given in _ALL_OR_NOTHING or wanted in _ALL_OR_NOTHING else overlap(given, wanted)
    return verdict(0, f"{'The wording differs' if f1 else 'Wrong'}: the right answer is {example.answer}.", f1=f1)
