"""The simulated model that writes instructions. It reads every optimiser's request in the same way.

It cannot tell which agent is at fault. It picks one failed case, or any case where it is shown no feedback, and seven
times in ten adds the rule for that topic; half as often, a second one. So more cases in a request teach it no more.
Each rewrite has a new wording, which usually does harm, and may lose a rule. One in twenty repeats the current
instructions, and one in twenty copies a case.
"""

import random
import re
from collections import Counter

from tests.benchmarks.simulated.model import RULE
from tests.benchmarks.simulated.task import CASE, QUESTION

CURRENT = re.compile(r"(?:current|basic)[_ ]instructions?(?:>|:| ## \]\])\s*(.*)", re.IGNORECASE)
BLOCK = re.compile(r"Current block:\n(?:\(none\))?(.*)")
FAILED = re.compile(r"Wrong: in this case on (\w+),")


class Writer:
    """A script for `ScriptedLM`."""

    def __init__(self, seed):
        self.seed, self.calls, self.tokens, self._samples = seed, 0, 0, Counter()

    def __call__(self, chat):
        self._samples[chat.text] += 1
        rng = random.Random(f"{self.seed} {self._samples[chat.text]} {chat.text}")
        outputs = re.findall(r"^\d+\. `(\w+)`", chat.system.partition("Your output fields are:")[2], re.MULTILINE)
        text = self._rewrite(chat.last, rng)
        fields = {name: text if "instruction" in name else "It is about colours." for name in outputs}
        if "JSON object" in chat.last:
            reply = fields
        else:
            reply = "\n".join(f"<{name}>{value}</{name}>" for name, value in fields.items()) or text
        self.calls += 1
        self.tokens += len(chat.text.split()) + len(str(reply).split())
        return reply

    def _rewrite(self, request, rng):
        current = found[1] if (found := BLOCK.search(request) or CURRENT.search(request)) else ""
        cases = CASE.findall(request.replace(current, ""))
        topics = FAILED.findall(request) or ([] if "Right." in request else [topic for _, topic in cases])
        fault = rng.random()
        if fault < 0.05 and current:
            return current
        rules = [topic for topic in RULE.findall(current) if rng.random() >= 0.05]
        rules += [rng.choice(topics) for chance in (0.7, 0.35) if topics and rng.random() < chance]
        sentences = [f"On {topic}, consult the {topic} table." for topic in dict.fromkeys(rules)]
        if fault > 0.95 and cases:
            number, topic = rng.choice(cases)
            sentences.append("Remember: " + QUESTION.format(number=number, topic=topic))
        return " ".join(["Do your part.", *sentences, f"Wording {rng.getrandbits(32):x}."])
