"""A CrewAI crew as a team."""

import copy
import re
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from hmaw._util.text import to_json, to_text
from hmaw.bridges.external import External, current_recorder, require
from hmaw.bridges.prompts import Prompt
from hmaw.bridges.recorder import Recorder
from hmaw.bridges.turns import assistant_message
from hmaw.errors import InputError
from hmaw.signatures import Signature

_PLACEHOLDER = re.compile(r"\{[A-Za-z_][\w-]*\}")


class _Backstory(Prompt):
    def _placeholders_in(self, text: str) -> list[str]:
        return _PLACEHOLDER.findall(text)

    def _safe(self, text: str, kept: list[str] | None = None) -> str:
        """CrewAI has no way to escape a placeholder, so spaces break any that is not `kept`."""
        return _PLACEHOLDER.sub(lambda found: found[0] if found[0] in (kept or ()) else f"{{ {found[0][1:-1]} }}", text)


class CrewAI(External):
    """Each agent's prompt is its backstory, under its role's name. Roles, goals and tasks stay as they are.

    Args:
        crew: A `Crew`, a `CrewBase` class, or a function that builds a crew.
        signature: Its inputs fill the crew's placeholders, by name, or a lone one fills a lone placeholder.
        output: Takes the answer from the `CrewOutput`. The default is its typed output, or else its text.
        **options: As for `External`.
    """

    holder = _Backstory

    def __init__(
        self,
        crew: Any,
        signature: str | Signature = "question -> answer",
        *,
        output: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        kind = require("crewai", "crewai").Crew
        crew = crew() if callable(crew) else crew
        crew = crew.crew() if getattr(crew, "is_crew_class", False) else crew
        if not isinstance(crew, kind):
            raise InputError(f"crew must be a Crew, or a function that builds one; got {type(crew).__name__}.")
        template = _copy(crew)
        agents = _agents(template)
        prompts = {role: agent.backstory for role, agent in agents.items()}
        roles = {role: f"Its goal: {agent.goal}" for role, agent in agents.items()}
        last = next((role for role, agent in agents.items() if agent is template.tasks[-1].agent), None)
        self._build = partial(_build, template)
        options = {"roles": roles, "answerer": last, **options}
        super().__init__(prompts, partial(_run, template, output), signature, reports_calls=True, **options)

    def export(self) -> Any:
        """A copy of the crew with these backstories."""
        return self._build(self.prompts)


def _copy(crew: Any) -> Any:
    """A crew that has run holds its last inputs in place of its placeholders."""
    clone = crew.copy()
    members = [*crew.agents, crew.manager_agent, *crew.tasks], [*clone.agents, clone.manager_agent, *clone.tasks]
    for original, twin in zip(*members, strict=True):
        for field in ("role", "goal", "backstory", "description", "expected_output", "output_file"):
            if text := getattr(original, f"_original_{field}", None):
                setattr(twin, field, text)
        if getattr(twin, "_input_description", None):
            twin._input_description = twin.description
    return clone


def _agents(crew: Any) -> dict[str, Any]:
    members = [agent for agent in (crew.manager_agent, *crew.agents) if agent]
    agents = {agent.role.strip(): agent for agent in members}
    if len(agents) < len(members):
        raise InputError("Two of this crew's agents have the same role. Give each its own.")
    return agents


def _build(template: Any, prompts: dict[str, str]) -> Any:
    crew = template.copy()
    for role, agent in _agents(crew).items():
        agent.backstory = prompts[role]
    return crew


def _run(template: Any, output: Callable[[Any], Any] | None, prompts: dict[str, str], /, **query: Any) -> Any:
    from crewai.utilities.llm_utils import create_llm

    crew, recorder, wanted = _build(template, prompts), current_recorder(), template.fetch_inputs()
    if len(query) == len(wanted) == 1:
        query = dict.fromkeys(wanted, *query.values())
    if (wanted - query.keys() or not wanted) and not crew.before_kickoff_callbacks:  # Those may fill some.
        names = ", ".join(sorted(wanted)) or "none"
        raise InputError(f"The signature's inputs must fill the crew's placeholders, which are: {names}.")
    # Every kickoff would otherwise empty the one store that `crewai replay` reads.
    crew._task_output_handler = SimpleNamespace(reset=lambda: None, update=lambda *_, **__: None)
    crew.stream = False
    for role, agent in _agents(crew).items():
        agent.llm = _watched(agent.llm, role, recorder)
    for name in ("manager_llm", "planning_llm"):
        if getattr(crew, name):
            setattr(crew, name, _watched(create_llm(getattr(crew, name)), name.removesuffix("_llm"), recorder))
    result = crew.kickoff(inputs=to_json(query))
    return output(result) if output else result.pydantic or result.json_dict or result.raw


def _watched(original: Any, agent: str, recorder: Recorder) -> Any:
    """A copy of the model that reports its calls. CrewAI's own hooks are global, and would mix runs up."""
    llm = copy.copy(original)

    def call(messages: Any, *values: Any, **options: Any) -> Any:
        once = copy.copy(original)
        once._token_usage, once.stop = dict.fromkeys(original._token_usage, 0), llm.stop
        with recorder.call(agent, messages, original.model) as made:
            reply = once.call(messages, *values, **options)
            usage = once.get_token_usage_summary()
            made.end(_message(reply), usage.prompt_tokens, usage.completion_tokens)
        return reply

    object.__setattr__(llm, "call", call)
    return llm


def _message(reply: Any) -> Any:
    """A reply is text, a Pydantic object, or the provider's own tool calls."""
    if not isinstance(reply, list):
        return to_text(reply)
    calls = [call for call in to_json(reply) if isinstance(call, dict)]
    named = [(call.get("id", ""), call.get("function") or call) for call in calls]
    return assistant_message("", [(key, f.get("name", ""), f.get("arguments", f.get("input"))) for key, f in named])
