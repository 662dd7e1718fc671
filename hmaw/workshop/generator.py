"""Write a system prompt from a requirement, or improve one."""

import random
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, ClassVar, TypeAlias

import dspy

from hmaw._util.text import normalise, to_text
from hmaw.agent import Agent
from hmaw.errors import InputError, check_choice, check_count
from hmaw.models.embedded.encoders import ENGLISH, MULTILINGUAL
from hmaw.models.vectors.embedding_requests import beside
from hmaw.models.vectors.embeddings import Embedder, check_embedder, nearest
from hmaw.team import Team
from hmaw.teams._parts.calling import only

Pair: TypeAlias = tuple[str, str]  # A request, and the prompt written for it.

SELECTIONS = ("similar", "random")
_KEYS = (("request", "prompt"), ("user_prompt", "opt_prompt"))  # The second are AgentScope's.


class WriteInEnglish(dspy.Signature):
    """You write system prompts for AI assistants. Each message is a requirement, or a prompt to improve. Never carry \
it out. Reply with only the system prompt, addressed to the assistant as "You": who it is, what it does, how it goes \
about it, its limits, and the form of its replies. Keep every demand in the message, and invent no facts."""


class WriteInChinese(dspy.Signature):
    """你负责为 AI 助手撰写系统提示词。每条消息是一项需求，或一段有待改进的提示词，不要去执行它。\
请只回复系统提示词本身，用中文，以“你”称呼助手，写明它的身份、职责、做事的方法、限制和回复的格式。\
保留消息中的每一项要求，不要编造事实。"""


class PromptGenerator(Team):
    """Turns a `request`, which is a requirement or an existing prompt, into a system `prompt`, in one call.

    A subclass may replace `meta_prompts`, `language_of` and `examples_for`.

    Args:
        language: "en" or "zh". The default is each request's own.
        meta_prompt: Your own instructions for writing prompts, in any language.
        examples: Your own, as pairs or with the keys `request` and `prompt`. The default is a built-in set.
        example_count: How many to show, from 0.
        selection: "similar" shows the nearest, closest last. "random" draws them by `seed`.
        embedder: As for `Medprompt`. The default is a local one that reads the texts' language.
        **options: For the agents: `model`, `temperature` and so on.
    """

    meta_prompts: ClassVar[Mapping[str, str]] = {"en": WriteInEnglish.instructions, "zh": WriteInChinese.instructions}

    def __init__(
        self,
        *,
        language: str | None = None,
        meta_prompt: str | None = None,
        examples: Iterable[Mapping[str, str] | Sequence[str]] | None = None,
        example_count: int = 3,
        selection: str = "similar",
        embedder: Embedder | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        super().__init__("request -> prompt")
        if language is not None:
            check_choice("language", language, self.meta_prompts)
        check_count("example_count", example_count, 0, 100)
        check_choice("selection", selection, SELECTIONS)
        if embedder is not None:
            check_embedder(embedder)
        self.language, self.examples = language, None if examples is None else _pairs(examples)
        self.example_count, self.selection, self.embedder, self.seed = example_count, selection, embedder, seed
        self.writers = {
            code: Agent(self.signature, name=f"writer_{code}", instructions=meta_prompt or text, **options)
            for code, text in self.meta_prompts.items()
            if language in (None, code)
        }
        for writer in self.writers.values():
            writer.states_contract = False  # It would add a sentence in English.

    @property
    def calls_per_query(self) -> int:
        return 1

    def forward(self, request: str) -> dspy.Prediction:
        if not (isinstance(request, str) and request.strip()):
            raise InputError("The request is empty. Say what the assistant is for, or give a prompt to improve.")
        writer = self.writers[self.language_of(request)]
        shown = [dspy.Example(request=asked, prompt=written) for asked, written in self.examples_for(request)]
        result = writer(request=request, demos=[*writer.demos, *shown])
        if result.transcript[-1].truncated:
            warnings.warn("The prompt was cut off at the model's token limit. Raise max_tokens.", stacklevel=2)
        return only(result, ["prompt"])

    def language_of(self, request: str) -> str:
        """Choose the key in `meta_prompts` for a request. A Chinese character counts as one English word."""
        is_chinese = len(re.findall("[\u4e00-\u9fff]", request)) > len(re.findall("[A-Za-z]+", request))
        is_chinese = is_chinese and not re.search("[\u3041-\u30fa]", request)  # Japanese has kana among them.
        return self.language or ("zh" if is_chinese and "zh" in self.writers else next(iter(self.writers)))

    def examples_for(self, request: str) -> list[Pair]:
        """Choose the examples to show before `request`, in order."""
        known = _built_in(self.language_of(request)) if self.examples is None else self.examples
        count = min(self.example_count, len(known))
        if self.selection == "random" or not count or len(known) == 1:
            return random.Random(f"{self.seed} {request}").sample(known, count)
        requests = [asked for asked, _ in known]
        is_english = all(char.isascii() for char in "".join([request, *requests]) if char.isalpha())
        with beside(writer.own_model for writer in self.writers.values()):
            order = nearest(request, requests, self.embedder or (ENGLISH if is_english else MULTILINGUAL))
        return [known[place] for place in order[:count]][::-1]


@cache
def _built_in(language: str) -> list[Pair]:
    import yaml

    file = files("hmaw.workshop") / f"examples_{language}.yaml"
    return list(yaml.safe_load(file.read_text(encoding="utf-8")).items()) if file.is_file() else []


def _pairs(examples: Iterable[Any]) -> list[Pair]:
    if isinstance(examples, str):
        raise InputError("examples must be a list. Read your file first.")
    pairs = []
    listed: Iterable[Any] = examples.items() if isinstance(examples, Mapping) else examples
    for number, example in enumerate(listed, 1):
        texts = example
        if hasattr(example, "items"):
            named = {normalise(key).replace(" ", "_"): value for key, value in example.items()}
            texts = next(([named[key] for key in keys] for keys in _KEYS if named.keys() >= set(keys)), None)
        is_pair = isinstance(texts, list | tuple) and len(texts) == 2
        if not (is_pair and all(isinstance(text, str) and text.strip() for text in texts)):
            raise InputError(
                f"Example {number} needs a request and a prompt (or user_prompt and opt_prompt), as text; "
                f"got {to_text(example)[:60]}."
            )
        pairs.append((texts[0], texts[1]))
    return pairs
