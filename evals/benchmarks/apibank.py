"""API-Bank (Li et al., 2023): write the next API call of a dialogue, scored against the recorded call."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dspy

from hmaw._util.text import to_text
from hmaw.errors import InputError, check_count
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.benchmarks.support.api_catalogue import SEARCH, describe_apis
from hmaw.evals.benchmarks.support.api_dialogues import Dialogue, read_dialogues
from hmaw.evals.benchmarks.support.api_matching import mismatch
from hmaw.evals.benchmarks.support.git import cloned
from hmaw.evals.data.download import hub_file
from hmaw.evals.metrics import answer_of, verdict
from hmaw.evals.rows.examples import make_row


class NextCall(dspy.Signature):
    """Write the API call that the assistant should make next in a dialogue. The year is 2023 unless it says otherwise.
    Write a date as YYYY-MM-DD and a time as YYYY-MM-DD HH:MM:SS, unless the API asks for another form."""

    apis: str = dspy.InputField()
    dialogue: str = dspy.InputField()
    call: str = dspy.OutputField(desc="as in [Name(key='value', other='value')]")


def load(data: Path | None, *, level: int | None = None) -> Benchmark:
    """One task for each recorded call.

    Args:
        level: Keep only the tasks where the APIs are given (1), must be searched for (2), or must also be planned (3).
    """
    if level is not None:
        check_count("level", level, most=3)
    if data is None:
        data = cloned("AlibabaResearch/DAMO-ConvAI", "Give a copy with --data.", only="api-bank") / "api-bank"
        plans = [hub_file("liminghao1630/API-Bank", "test-data/level-3.json")] if level in (None, 3) else []
        dialogues = [dialogue for path in [data / "lv1-lv2-samples", *plans] for dialogue in read_dialogues(path)]
    else:
        dialogues = read_dialogues(data)
    root = next((folder for folder in [data, *data.absolute().parents] if (folder / "lv1-lv2-samples").is_dir()), data)
    # Every dialogue informs the descriptions, so that a task reads the same whichever part of the data is loaded.
    known = read_dialogues(root / "lv1-lv2-samples") if (root / "lv1-lv2-samples").is_dir() else dialogues
    apis = describe_apis(root, [call for dialogue in known for call in dialogue.calls])
    rows = [row for dialogue in dialogues if level in (None, dialogue.level) for row in _rows(dialogue, apis)]
    if not rows:
        raise InputError(f"{data} holds no API-Bank task{f' of level {level}' if level else ''}. Name its folder.")
    return Benchmark(rows, NextCall, same_call)


def same_call(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    fault = mismatch(answer_of(prediction), example.recorded)
    return verdict(0, f"{fault} The right call: {example.call}") if fault else verdict(1, "Right.")


def _rows(dialogue: Dialogue, apis: dict[str, str]) -> Iterator[dspy.Example]:
    offered = sorted({call["api_name"] for call in dialogue.calls}) if dialogue.level == 1 else [SEARCH]
    lines, ids = list[str](), iter(dialogue.ids)
    for turn in dialogue.turns:
        if not isinstance(turn, str):
            call = f"[{turn['api_name']}({', '.join(f'{key}={value!r}' for key, value in turn['input'].items())})]"
            inputs = {"apis": "\n".join(apis[name] for name in offered), "dialogue": "\n".join(lines)}
            yield make_row(inputs, id=next(ids), call=call, recorded=turn)
            turn = f"API: {call} returned {to_text(turn['output'])}"
        lines.append(turn)
