"""Learn notes for a system prompt from how a conversation went."""

import re
import threading
import warnings
from collections.abc import Iterable
from typing import Any

import dspy

from hmaw._util.text import clip, normalise
from hmaw.agent import Agent
from hmaw.chat.lines import SYSTEM_ROLES, Line, as_text
from hmaw.errors import InputError, check_count
from hmaw.models.apis.failures import is_bad_reply, is_row_level
from hmaw.models.factory import as_lm
from hmaw.privacy.stand_ins import StandIns
from hmaw.prompting.notes import LONGEST, Notes
from hmaw.workshop.lines import lines_of

MOST = 3  # From one call.
LINE_LIMIT, CONVERSATION_LIMIT = 4000, 16_000  # Characters that the model is shown.


class Advise(dspy.Signature):
    """An assistant with this system prompt took part in this conversation. Find where it went wrong or was \
corrected, and write up to three notes to add to its prompt so that it does better next time. Each note is one short, \
general command that the prompt does not already give, in the prompt's language. If nothing went wrong, write none."""

    system_prompt: str = dspy.InputField()
    conversation: str = dspy.InputField()
    notes: list[str] = dspy.OutputField()


def write_notes(conversation: Any, prompt: str | None = None, *, model: str | dspy.BaseLM | None = None) -> Notes:
    """Write up to three notes that `prompt` lacks, in one call. `notes.appended_to(prompt)` adds them.

    Args:
        conversation: OpenAI-style messages, a transcript, or a team's result.
        prompt: The current system prompt. The default is the conversation's own.
        model: The model that writes them, or its name. The default is DSPy's configured model.
    """
    lines = lines_of(conversation)
    return Notes(_advise(lines, prompt_in(lines) if prompt is None else prompt, model))


def prompt_in(lines: Iterable[Line]) -> str:
    return "\n\n".join(line.text for line in lines if line.role in SYSTEM_ROLES)


class NoteTaker:
    """Adds notes to an agent while it is in use. Its next call reads them.

    Args:
        agent: Such as `team.agents["worker"]`. It is changed in place.
        after_failures: How many failures in a row, told to `record`, bring notes.
        model: The model that writes them, or its name. The default is the configured one, else the agent's.
    """

    def __init__(self, agent: Agent, *, after_failures: int = 3, model: str | dspy.BaseLM | None = None) -> None:
        if not isinstance(agent, Agent):
            raise InputError(f'agent must be an Agent, such as team.agents["worker"]; got {type(agent).__name__}.')
        check_count("after_failures", after_failures, most=100)
        self.agent, self.after_failures, self._model = agent, after_failures, as_lm(model)
        self._failures: list[list[Line]] = []
        self._lock = threading.Lock()

    def take(self, conversation: Any, feedback: str = "") -> list[str]:
        """Take notes now, and return those that were new. `feedback` says what was wrong, if you know."""
        return self._take(_with_feedback(conversation, feedback))

    def record(self, conversation: Any, *, ok: bool, feedback: str = "") -> list[str]:
        """Count a success or a failure. After enough failures in a row, take notes from them all, and return those.

        If the notes cannot be written, it warns, and tries again at the next failure.
        """
        failure = [] if ok else _with_feedback(conversation, feedback)
        with self._lock:
            self._failures = [] if ok else [*self._failures, failure][-self.after_failures :]
            if len(self._failures) < self.after_failures:
                return []
            failures, self._failures = self._failures, []
        try:
            return self._take([line for lines in failures for line in lines])
        except (dspy.AdapterParseError, dspy.LMError) as error:
            if not (is_bad_reply(error) or is_row_level(error)):
                raise
            with self._lock:
                self._failures = failures + self._failures
            warnings.warn(f"No notes were taken, because of {type(error).__name__}.", stacklevel=2)
            return []

    def _take(self, lines: list[Line]) -> list[str]:
        agent = self.agent
        prompt = "\n\n".join(filter(None, [agent.role, agent.task, agent.notes.appended_to(agent.instructions)]))
        notes = _advise(lines, prompt, self._model or dspy.settings.lm or agent.own_model)
        with self._lock:
            return agent.notes.add(*notes)


def _with_feedback(conversation: Any, feedback: str) -> list[Line]:
    return lines_of(conversation) + ([Line("feedback", feedback)] if feedback else [])


def _advise(lines: list[Line], prompt: str, model: str | dspy.BaseLM | None) -> list[str]:
    said = [Line(line.role, clip(line.text, LINE_LIMIT)) for line in lines if line.role not in SYSTEM_ROLES]
    if not said:
        raise InputError("This conversation holds only a system prompt. Add what was said.")
    text = as_text(said)
    if len(text) > CONVERSATION_LIMIT:
        warnings.warn(f"Notes are taken from the last {CONVERSATION_LIMIT:,} characters only.", stacklevel=3)
    adviser = Agent(Advise, name="adviser", model=model, task_tools=False)
    notes = adviser(system_prompt=prompt or "(none)", conversation=text[-CONVERSATION_LIMIT:]).notes
    known = {normalise(said.strip("-* ")).rstrip("。") for said in re.split(r"\n|(?<=[.!?])\s|(?<=。)", prompt)}
    fresh = [note for note in notes if len(note) <= LONGEST and normalise(note).rstrip("。") not in known]
    return list(Notes(_without_identifiers(fresh[:100], prompt, text), limit=100))[:MOST]


def _without_identifiers(notes: list[str], prompt: str, conversation: str) -> list[str]:
    """Drop the notes that hold one. A stand-in would make a false instruction, and no score would show that."""
    stand_ins = StandIns(prompt)
    stand_ins.learn(conversation)
    kept = [note for note in notes if stand_ins.replace(note) == note]
    if len(kept) < len(notes):
        warnings.warn("A note was left out, because it held an e-mail address or another identifier.", stacklevel=4)
    return kept
