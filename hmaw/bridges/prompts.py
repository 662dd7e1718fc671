"""An outside agent's prompt, in the form that optimisers work on and in the form that its framework takes."""

import re
from string import Formatter

import dspy

from hmaw._util.text import to_text
from hmaw.agent import Agent
from hmaw.errors import InputError
from hmaw.signatures import Signature


class Placeholders(dspy.Signature):
    """Its instructions are a template, in which these are filled in and must stay: {names}"""


class Prompt(Agent):
    """Holds one outside agent's instructions, demonstrations and notes. Its framework makes the calls.

    Args:
        is_template: Whether the text is filled in by `str.format`. The default is whether it has a placeholder.
    """

    runs_here = False

    def __init__(self, signature: str | Signature, name: str, text: str, role: str, is_template: bool | None) -> None:
        self._placeholders = list(dict.fromkeys(self._placeholders_in(text)))
        self._is_template = bool(self._placeholders) if is_template is None else is_template
        if self._is_template and self._placeholders:
            role = f"{role} {Placeholders.instructions.format(names=', '.join(self._placeholders))}".strip()
        super().__init__(signature, name=name, instructions=text, role=role)
        self.restore(text)

    def restore(self, text: str) -> None:
        """Set the prompt as the framework has it. `self.text` returns it exactly until the instructions change."""
        self.instructions, self.demos = text, []
        self._given, self._held = text, self.instructions

    @property
    def text(self) -> str:
        """The instructions, then any notes and demonstrations. A template stays one, with all its placeholders."""
        text = self._given if self.instructions == self._held else self._safe(self.instructions, self._placeholders)
        if self._is_template and self.instructions != self._held:
            lost = [name for name in self._placeholders if name not in self._placeholders_in(text)]
            text += "".join(f"\n\n{re.split('[!:}]', name[1:])[0].capitalize() or 'Input'}: {name}" for name in lost)
        shown = ["\n".join(f"{name}: {to_text(value)}" for name, value in demo.items()) for demo in self.demos]
        extras = [self.notes.appended_to(""), *(["Examples:", *shown] if shown else [])]
        return text + "".join(f"\n\n{self._safe(extra)}" for extra in extras if extra)

    def _placeholders_in(self, text: str) -> list[str]:
        """List the placeholders that `str.format` would fill. Text that it cannot parse, such as JSON, has none."""
        try:
            fields = [field for _, *field in Formatter().parse(text) if field[0] is not None]
        except ValueError:
            return []
        if not all(re.fullmatch(r"(\w[\w.\[\]]*)?", name or "") for name, _, _ in fields):
            return []
        return [f"{{{name}{f'!{way}' if way else ''}{f':{form}' if form else ''}}}" for name, form, way in fields]

    def _safe(self, text: str, kept: list[str] | None = None) -> str:
        """Escape a template's braces by doubling them. Given `kept`, leave those placeholders and doubled braces."""
        if not self._is_template:
            return text
        tokens = "|".join([*([] if kept is None else [*map(re.escape, kept), r"\{\{", r"\}\}"]), "([{}])"])
        return re.sub(tokens, lambda found: found[0] * (2 if found[1] else 1), text)

    @property
    def is_rewritten(self) -> bool:
        return self.text != self._given

    def forward(self, *values: object, **inputs: object) -> dspy.Prediction:
        raise InputError(f"{self.name} runs only in its own framework. Call its team.")


def longest_fixed_part(prompt: str) -> str:
    """Return the longest text between placeholders, by which this prompt can be recognised in a request."""
    return max((part.strip() for part in re.split(r"\{[^{}]*\}|[{}]+", prompt)), key=len)
