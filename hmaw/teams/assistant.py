"""One system prompt, in a conversation."""

import warnings
from typing import Any

import dspy

from hmaw.agent import Agent
from hmaw.chat.conversation import Conversation
from hmaw.errors import InputError
from hmaw.members.member import Member
from hmaw.prompting.templates import placeholders_in, why_unfillable
from hmaw.team import Team


class Assistant(Team):
    """Writes the next `reply` in a conversation. It sends its system prompt and the `messages`, and nothing else.

    Its one agent is named "assistant".

    Args:
        system_prompt: That agent's instructions.
        template: Whether each {name} or {{name}} in the prompt is a placeholder, filled by an input of that name.
        **options: For the `Agent`: `model`, `temperature` and so on.

    Attributes:
        system_prompt: As it was given, whatever an optimiser has since added. A judge holds replies to this.
    """

    def __init__(self, system_prompt: str, *, template: bool = False, **options: Any) -> None:
        if not isinstance(system_prompt, str):
            raise InputError(f"system_prompt must be text; got {type(system_prompt).__name__}.")
        if template and (fault := why_unfillable(system_prompt)):
            warnings.warn(fault, stacklevel=2)  # No error, because a stored team may hold such a prompt.
        names = placeholders_in(system_prompt) if template else []
        if taken := [name for name in names if name in ("messages", "reply") or name.startswith("_")]:
            raise InputError(f"A placeholder cannot be named {taken[0]!r}. Rename it.")
        fields: dict[str, Any] = {"messages": (Conversation, dspy.InputField())}
        fields |= {name: (str, dspy.InputField()) for name in names}
        super().__init__(dspy.Signature(fields | {"reply": (str, dspy.OutputField())}))
        self.system_prompt = system_prompt
        self.assistant = Agent(
            self.signature, name="assistant", instructions=system_prompt, template=template, **options
        )

    def forward(self, **inputs: Any) -> dspy.Prediction:
        return self.assistant(**inputs)

    @property
    def speaker(self) -> Member:
        return self.assistant
