"""The generator, the comparer and the notes, once each on the embedded model. It shows that they run, not how well.

python -m tests.benchmarks.smoke.workshop
"""

import time

import dspy

import hmaw
from hmaw.judge import Judge
from hmaw.workshop import NoteTaker, PromptGenerator, compare_prompts

CHAT = [
    {"role": "user", "content": "How far is Ghent from Bruges?"},
    {"role": "assistant", "content": "About 25 miles."},
    {"role": "user", "content": "I told you before: always use kilometres, never miles."},
]


def timed(title, call):
    started, result = time.monotonic(), call()
    print(f"{title}, {time.monotonic() - started:.0f} s:\n{result}\n", flush=True)
    return result


def main():
    dspy.configure(lm=hmaw.lm("local", cache=False))
    prompt = timed("English", lambda: PromptGenerator()("A guide to Belgian cities").prompt)
    timed("Chinese", lambda: PromptGenerator(example_count=2)("帮小学生改作文").prompt)
    prompts, queries = [prompt, "Reply only with a joke."], ["Name one sight in Ghent.", "Where is Bruges?"]
    brief = hmaw.lm("local", cache=False, max_tokens=48)
    timed("Compared", lambda: compare_prompts(prompts, queries, model=brief, judge=Judge(logprobs=True)))
    guide = hmaw.Agent("question -> answer", instructions="You are a brief travel guide.", max_tokens=48)
    timed("Notes", lambda: NoteTaker(guide).take(CHAT))
    timed("With them", lambda: guide(question="How far is Paris from Lille?").answer)


if __name__ == "__main__":
    main()
