"""The most tokens that an agent may write."""

from hmaw.agent import Agent
from hmaw.optimizers.core.candidate import Kind


class TokenLimits(Kind):
    name = "max_tokens"

    def read(self, agent: Agent) -> int | None:
        return agent.settings.get(self.name)

    def apply(self, agent: Agent, value: int | None) -> None:
        agent.settings[self.name] = value

    def describe(self, value: int | None) -> str:
        return f"a limit of {value} tokens"
