"""A team's true score under a simulated model: exact, apart from the quadrature over the cases' difficulty."""

import numpy as np
from scipy.special import ndtr

import hmaw
from tests.benchmarks.simulated.task import TOPICS

DIFFICULTIES = np.linspace(-5, 5, 201)
WEIGHTS = np.exp(-(DIFFICULTIES**2) / 2) / np.exp(-(DIFFICULTIES**2) / 2).sum()


def prompts_of(team, model):
    """Each agent's prompt as the model reads it. A manager's is that of the turn in which it answers."""
    from tests.benchmarks.simulated.shortcut import constant_part

    writes = {"manager": ("answer",)}
    return {name: model.read(constant_part(agent, writes.get(name), True)) for name, agent in team.agents.items()}


def true_score(team, model, prompts=None, topics=TOPICS):
    prompts = prompts or prompts_of(team, model)
    skills = np.array([[model.skill_of(prompt, topic) for topic in topics] for prompt in prompts.values()])
    sound = ndtr((skills[..., None] - model.shared**0.5 * DIFFICULTIES) / (1 - model.shared) ** 0.5)
    return float((_chance(team, model, dict(zip(prompts, sound, strict=True)), topics) @ WEIGHTS).mean())


def _chance(team, model, sound, topics):
    """Of a right answer, by topic and difficulty."""
    agents = list(sound.values())
    if isinstance(team, hmaw.Centralized):
        last = team.workers[-1].name
        believed = [sound[model.specialists.get(topic, last)][at] for at, topic in enumerate(topics)]
        return _relayed(np.array(believed), sound["manager"], model)
    if isinstance(team, hmaw.Decentralized):
        if team.rounds != 2:
            raise NotImplementedError
        (won, tied), pull = _majority(agents), model.conformity
        after = [_vote([pull * side + (1 - pull) * own for own in agents]) for side in (1, 0)]
        return won * after[0] + tied * _vote(agents) + (1 - won - tied) * after[1]
    if isinstance(team, hmaw.Independent):
        return _vote(agents)
    chance, *later = agents
    for stage in later:
        chance = _relayed(chance, stage, model)
    return chance


def _relayed(heard, sound, model):
    return heard * (1 - (1 - sound) * model.spoil) + (1 - heard) * sound * model.repair


def _counts(voters):
    counts = [1.0]
    for voter in voters:
        counts = [fewer * voter + same * (1 - voter) for fewer, same in zip([0, *counts], [*counts, 0], strict=True)]
    return counts


def _majority(voters):
    counts, size = _counts(voters), len(voters)
    return sum(counts[size // 2 + 1 :]), 0 if size % 2 else counts[size // 2]


def _vote(voters):
    """A tie goes to the first voter."""
    first, *others = voters
    counts, size = _counts(others), len(voters)
    return first * sum(counts[(size - 1) // 2 :]) + (1 - first) * sum(counts[size // 2 + 1 :])


def cascade_truth(cascade, model):
    """Its true score and its mean calls, where the cheap member is one agent and every prompt is the seed's."""
    sound = ndtr((model.skill - model.shared**0.5 * DIFFICULTIES) / (1 - model.shared) ** 0.5)
    costly = _chance(cascade.costly, model, dict.fromkeys(cascade.costly.agents, sound), TOPICS)
    samples, right, settled = cascade.samples, 0.0, 0.0
    for count, chance in enumerate(_counts([sound] * samples) if samples else ()):
        if max(count, samples - count) / samples >= cascade.threshold - 1e-9:
            right, settled = right + chance * (2 * count > samples), settled + chance
    calls = samples + (1 - settled) * cascade.costly.calls_per_query + 0 * sound
    return float((right + (1 - settled) * costly) @ WEIGHTS), float(calls @ WEIGHTS)
