"""How often the embedded model, as a judge, prefers the output that LLMBar's annotators preferred.

    python -m tests.benchmarks.quality.llmbar FILE [PAIRS]

FILE is Dataset/LLMBar/Natural/dataset.json of princeton-nlp/LLMBar. PAIRS draws a seeded sample. One run gives both
figures: by the words that the model wrote, and by their probabilities.
"""

import json
import random
import sys
import time
from pathlib import Path
from statistics import fmean

import hmaw
from hmaw.judge import Judge
from hmaw.stats import mean_interval


def main(path, count=None):
    pairs = json.loads(Path(path).read_text(encoding="utf-8"))
    pairs = random.Random(0).sample(pairs, len(pairs))[: count and int(count)]
    judge, started, verdicts = Judge(hmaw.lm("local"), logprobs=True), time.perf_counter(), []
    for pair in pairs:
        better, worse = pair[f"output_{pair['label']}"], pair[f"output_{3 - pair['label']}"]
        verdicts.append(judge(request=pair["input"], answer=better, baseline=worse))
        print(f"{len(verdicts)} of {len(pairs)}: {verdicts[-1].score}", file=sys.stderr)

    read = [verdict for verdict in verdicts if verdict.score is not None]
    words = [[turn.outputs.get("better") for turn in verdict.transcript] for verdict in read]
    figures = {
        "Accuracy by probabilities": [verdict.score for verdict in read],
        "Accuracy by words, over both orders": [
            ((ahead == "first") + (behind == "second")) / 2 for ahead, behind in words
        ],
        "The orders' words agree": [float(verdict.agreed) for verdict in read],
        'The word is "first"': [both.count("first") / 2 for both in words],
    }
    for name, scores in figures.items():
        low, high = mean_interval(scores)
        print(f"{name}: {fmean(scores):.1%} ({low:.1%} to {high:.1%})")
    usage = sum((verdict.usage for verdict in verdicts), hmaw.Usage())
    minutes = (time.perf_counter() - started) / 60
    print(f"{len(read)} pairs, and {len(verdicts) - len(read)} unreadable; {usage}; {minutes:.1f} min")


if __name__ == "__main__":
    main(*sys.argv[1:])
