"""Every team, the tool loop and drafting, once each on the embedded model. It shows that they run, not how well.

python -m tests.benchmarks.smoke.teams [NAME ...]
"""

import sys
import time
from typing import Literal

import dspy

import hmaw


class Quiz(dspy.Signature):
    """Answer the question. Keep everything you write to one short sentence."""

    question: str = dspy.InputField()
    answer: Literal["A", "B", "C"] = dspy.OutputField()


def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


QUESTION = "Which planet is largest?\nA. Mars\nB. Jupiter\nC. Venus"
SOLVED = [
    {"question": "Which planet is hottest?\nA. Venus\nB. Mars\nC. Neptune", "answer": "A"},
    {"question": "Which animal barks?\nA. Cat\nB. Cow\nC. Dog", "answer": "C"},
    {"question": "Which gas do plants take in?\nA. Helium\nB. Carbon dioxide\nC. Neon", "answer": "B"},
]
TEAMS = {
    "independent": lambda: hmaw.Independent(Quiz, size=3, temperature=0.7),
    "selfconsistency": lambda: hmaw.SelfConsistency(Quiz, size=3, temperature=0.7),
    "refinement": lambda: hmaw.Refinement(Quiz, size=2, temperature=0.7),
    "sequential": lambda: hmaw.Sequential(Quiz, size=3),
    "centralized": lambda: hmaw.Centralized(Quiz, size=3, rounds=2),
    "decentralized": lambda: hmaw.Decentralized(Quiz, size=2, temperature=0.7),
    "network": lambda: hmaw.Network(Quiz, size=2, max_hops=3),
    "debate": lambda: hmaw.Debate(Quiz, rounds=2),
    "council": lambda: hmaw.Council(Quiz, models=["local", "local/360m", "local"], temperature=0.7),
    "medprompt": lambda: hmaw.Medprompt(Quiz, size=3, examples=2).compile(SOLVED),
    "editorial": lambda: hmaw.Editorial(Quiz, revisions=1),
    "reflective": lambda: hmaw.Reflective(Quiz),
    "no-prompting": lambda: hmaw.NoPrompting(Quiz),
    "zero-shot-cot": lambda: hmaw.ZeroShotCoT(Quiz),
    "rephrase-and-respond": lambda: hmaw.RephraseAndRespond(Quiz),
    "meta-prompting": lambda: hmaw.MetaPrompting(Quiz),
    "static-expert": lambda: hmaw.StaticExpert(Quiz),
    "dynamic-expert": lambda: hmaw.DynamicExpert(Quiz),
    "multi-persona": lambda: hmaw.MultiPersona(Quiz),
    "semi-structured": lambda: hmaw.Sequential(Quiz, size=3, protocol="semi-structured"),
    "structured": lambda: hmaw.Sequential(Quiz, size=3, protocol="structured"),
    "structured peers": lambda: hmaw.Decentralized(Quiz, size=2, protocol="structured", temperature=0.7),
    "drafted": lambda: hmaw.draft_roles(hmaw.Sequential(Quiz, size=2)),
    "tools": lambda: hmaw.Single("question -> answer: int", tools=[multiply], tool_steps=3),
}


def main(names):
    dspy.configure(lm=hmaw.lm("local", cache=False))
    print("| Team | Answer | Calls | Failed turns | Messages well formed | Seconds |")
    for name in names or TEAMS:
        team, started = TEAMS[name](), time.monotonic()
        result = team(question="What is 1234 times 5678?" if name == "tools" else QUESTION)
        transcript, seconds = result.transcript, time.monotonic() - started
        print(transcript, end="\n\n", file=sys.stderr)
        rate = "" if transcript.parse_rate is None else f"{transcript.parse_rate:.0%}"
        cells = name, result.answer, result.usage.calls, len(transcript.failures), rate, round(seconds)
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
