"""The simulated agents. A reply depends on the request's text, and on how often that text has been sampled.

A turn is sound if the agent's skill, which its prompt sets, exceeds the case's difficulty plus noise. An agent that has
heard no one is right if its turn is sound. One that has passes on what it heard, so errors travel downstream: a sound
turn seldom repairs a wrong claim, and an unsound one spoils a right claim.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

from tests.benchmarks.simulated.task import CASE, facts_of, normal, uniforms

RULE = re.compile(r"On (\w+), consult the (?:\w+) table\.")
WORDING = re.compile(r"Wording (\w+)\.")
CLAIM = re.compile(r"^(.+):\n  (?:\w+: )?I make it (\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Prompt:
    """What matters in a request's constant part. `harm` is in units of one costly rewrite."""

    role: str
    rules: frozenset
    shown: frozenset
    harm: float
    keys: tuple
    workers: tuple
    digest: float
    words: int


@dataclass(eq=False)
class Model:
    """
    Attributes:
        skill: On an ordinary topic, in standard deviations.
        weaknesses: The skill that a role lacks on a topic until its prompt has the rule. A demonstration gives half.
        units: The skill that one unit of harm costs each role.
        specialists: The worker whom a manager believes, by topic.
        shared: The share of a turn's variance that is its case's difficulty.
        repair: The chance that a sound turn mends a wrong claim.
        spoil: The chance that an unsound turn spoils a right one.
        conformity: The chance that a peer joins the last round's majority.
        always_harmful: Whether every changed prompt has one unit of harm. Otherwise it is drawn for each wording.
    """

    skill: float = 0.25
    weaknesses: dict = field(default_factory=dict)
    units: dict = field(default_factory=dict)
    specialists: dict = field(default_factory=dict)
    shared: float = 0.75
    repair: float = 0.0
    spoil: float = 1.0
    conformity: float = 0.6
    always_harmful: bool = False
    seed: int = 0

    def __post_init__(self):
        self.calls = self.tokens = 0
        self._samples = Counter()

    def __call__(self, chat):
        """As a script for `ScriptedLM`."""
        return self.reply(self.read(chat.messages[:-1]), chat.last)

    def read(self, messages):
        system, *demos = (message["content"] for message in messages)
        role = named[1] if (named := re.match(r"You are the (\w+)", system)) else "peer"
        rules, wording = frozenset(RULE.findall(system)), WORDING.findall(system)
        cases = [(CASE.search(asked), said) for asked, said in zip(demos[::2], demos[1::2], strict=True)]
        shown = frozenset(case[2] for case, said in cases if facts_of(case[1])[0] in said)
        harm = self._harm(wording) + self._harm([case[1] for case, _ in cases]) / 2 + bool(CASE.search(system))
        harm += 0.1 * sum((role, topic) not in self.weaknesses for topic in rules)
        return Prompt(
            role=role,
            rules=rules,
            shown=shown,
            harm=float(bool(wording or cases)) if self.always_harmful else harm,
            keys=tuple(re.findall(r"^- (\w+)", system.partition("has these keys:")[2], re.MULTILINE)),
            workers=tuple(re.findall(r"^- (\w+): ", system.partition("\n\n")[0], re.MULTILINE)),
            digest=uniforms(self.seed, system, demos)[0],
            words=sum(len(text.split()) for text in (system, *demos)),
        )

    def skill_of(self, prompt, topic):
        learned = 1 if topic in prompt.rules else 0.5 if topic in prompt.shown else 0
        lacking = (1 - learned) * self.weaknesses.get((prompt.role, topic), 0)
        return self.skill - lacking - prompt.harm * self.units.get(prompt.role, 0.1)

    def reply(self, prompt, request):
        number, topic = CASE.search(request).groups()
        right, wrong, difficulty = facts_of(number)
        self._samples[prompt.digest, request] += 1
        noise, chance, reference, _ = uniforms(prompt.digest, request, self._samples[prompt.digest, request])
        is_sound = self.shared**0.5 * difficulty + (1 - self.shared) ** 0.5 * normal(noise) < self.skill_of(
            prompt, topic
        )
        heard = {speaker: claim == right for speaker, claim in CLAIM.findall(request)}
        colour = right if self._is_right(prompt, topic, heard, is_sound, chance) else wrong
        note = f"(note {int(reference * 10**6)})."  # Real agents never write the same words twice.
        fields = {"answer": colour, "tasks": f"Look it up {note}", "workers": [] if heard else list(prompt.workers)}
        claim = f"I make it {colour} {note}"
        reply = {key: fields.get(key, claim) for key in prompt.keys} or claim
        self.calls += 1
        self.tokens += prompt.words + len(request.split()) + len(str(reply).split())
        return reply

    def _is_right(self, prompt, topic, heard, is_sound, chance):
        if not heard:
            return is_sound
        if prompt.role == "peer":
            lead = 2 * sum(heard.values()) - len(heard)
            return lead > 0 if lead and chance < self.conformity else is_sound
        believed = heard.get(self.specialists.get(topic)) if prompt.role == "manager" else None
        if list(heard.values())[-1] if believed is None else believed:
            return is_sound or chance >= self.spoil
        return is_sound and chance < self.repair

    def _harm(self, wording):
        """Seven new wordings in ten do harm, and none does good."""
        return max(0.0, 0.4 + 0.8 * normal(uniforms(self.seed, wording)[0])) if wording else 0.0
