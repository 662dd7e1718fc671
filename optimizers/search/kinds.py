"""The kinds of component that a search for prompts may change."""

import dspy

from hmaw.agent import Agent
from hmaw.optimizers.core.candidate import Kind
from hmaw.prompting.pool import Pool

Demos = tuple[dspy.Example, ...]


class Instructions(Kind):
    name = "instructions"

    def key(self, value: str) -> str:
        return value.strip()

    def show(self, value: str) -> str:
        return value


class Demonstrations(Kind):
    name = "demos"

    def read(self, agent: Agent) -> Demos:
        return tuple(agent.demos)

    def key(self, value: Demos) -> str:
        return super().key([dict(demo.items()) for demo in value])

    def describe_change(self, old: Demos, new: Demos) -> str:
        kept = set(map(id, old)).issuperset(map(id, new))
        return f"{len(new)} of its {len(old)} demonstrations" if kept else self.describe(new)

    def describe(self, value: Demos) -> str:
        return f"{len(value)} new demonstration{'' if len(value) == 1 else 's'}"


class ToolDescriptions(Kind):
    name = "tool_descriptions"

    def apply(self, agent: Agent, value: dict[str, str]) -> None:
        agent.tool_descriptions = dict(value)

    def show(self, value: dict[str, str]) -> str:
        return "\n".join(f"The tool {name}: {description}" for name, description in value.items())


class Pools(Kind):
    name = "pool"

    def key(self, value: Pool | None) -> str:
        return value.digest if value else ""

    def describe(self, value: Pool | None) -> str:
        return repr(value) if value else "no pool"


class TokenLimits(Kind):
    name = "max_tokens"

    def read(self, agent: Agent) -> int | None:
        return agent.settings.get(self.name)

    def apply(self, agent: Agent, value: int | None) -> None:
        agent.settings[self.name] = value

    def describe(self, value: int | None) -> str:
        return f"a limit of {value} tokens"


KINDS = (Instructions(), Demonstrations(), ToolDescriptions(), Pools(), TokenLimits())
