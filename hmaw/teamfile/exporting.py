"""A team's exact requests as templates, for use without hmaw.

The team is run on stand-ins, and its requests are intercepted. Where a stand-in turns up, a template has a variable.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import dspy
from dspy import lm15

from hmaw._util.redaction import without_secrets
from hmaw.agent import TURN_HOOK, Agent
from hmaw.errors import InputError
from hmaw.models.apis.providers import SERVER, served_name
from hmaw.models.fitting.shaping import FIXED_DEMOS
from hmaw.models.limits.interception import chat_body, intercepting, withhold
from hmaw.models.server import ServerEngine
from hmaw.programs.program import Program
from hmaw.prompting.adapter import KEYS_HEADING
from hmaw.signatures import Signature
from hmaw.team import Team
from hmaw.teams import Hierarchy, Sequential, Single
from hmaw.teams.assistant import Assistant

FORMAT, VERSION = "hmaw-export", 1

_CHAINS = (Assistant, Single, Hierarchy, Sequential)  # Each agent speaks once, in a fixed order.
_STAND_IN = re.compile(r"⟦([^⟦⟧]+)⟧\n( *)⟦/\1⟧")
_TEXTS = (str, dspy.Reasoning)


def export(team: Team) -> dict[str, Any]:
    """The steps of a chain, in order. For any other team, each agent's prompt, and what could not be exported."""
    if not team.runs_here:
        raise InputError("Another framework sends this team's requests, so they cannot be exported.")
    if isinstance(team, Program):
        raise InputError("A plain DSPy program cannot be exported: its own code decides what each request holds.")
    faults = list(dict.fromkeys(_obstacles(team)))
    steps = [] if faults else _Recorder(team.agents).steps_of(team, {})
    if not faults and len(steps) != len(team.agents):
        faults.append("An agent's request depends on more than the texts that it reads, such as a typed value.")
    if faults:
        steps = [step for name, agent in team.agents.items() for step in _lone_steps(team, name, agent)]
    missing = [name for name in team.agents if name not in {step["agent"] for step in steps}]
    faults += [f"The prompt of {name}, which depends on the query." for name in missing]
    return {
        "format": FORMAT,
        "version": VERSION,
        "inputs": list(team.signature.input_fields),
        "outputs": list(team.signature.output_fields),
        "replayable": not faults,
        "not_exported": faults,
        "steps": steps,
    }


def _obstacles(team: Team) -> Iterator[str]:
    for _, member in team.named_sub_modules(Team):
        if type(member) not in _CHAINS:
            yield f"The code of {type(member).__name__}, which decides who speaks when, and what the answer is."
    for name, agent in team.agents.items():
        if agent.pool:
            yield f"The demonstrations of {name}, which are chosen for each query."
        if agent.tools:
            yield f"The tools of {name}, and the loop that calls them."
        if agent.message_field and agent.protocol.schema:
            yield "The reading of structured messages."
        if any(_is_attachment(field.annotation) for field in agent.signature.input_fields.values()):
            yield "Inputs that are not text, such as images or a history."


def _is_attachment(kind: Any) -> bool:
    return kind is dspy.History or bool(dspy.Type.extract_custom_type_from_annotation(kind))


def _lone_steps(team: Team, name: str, agent: Agent) -> list[dict[str, Any]]:
    """An agent's request outside its team. What its teammates say would be its `briefing`."""
    if any(field.annotation is dspy.History for field in agent.signature.input_fields.values()):
        return []
    bare = agent.deepcopy()
    bare.tools = []
    bare.pool = None
    reads = [speaker.name for speaker, listener in team.links() if listener is agent]
    with dspy.context(lm=dspy.settings.lm or team.default_model):
        steps = _Recorder({name: bare}).steps_of(bare, {"briefing": _stand_in("briefing")} if reads else {})
    return [step | {"reads": reads} for step in steps]


class _Recorder:
    """Turns each request of a run into a step, and answers it with stand-ins."""

    def __init__(self, agents: Mapping[str, Agent]) -> None:
        self._names = {id(agent): name for name, agent in agents.items()}
        self._steps: list[dict[str, Any]] = []

    def steps_of(self, member: Team | Agent, more: Mapping[str, str]) -> list[dict[str, Any]]:
        inputs = {name: _stand_in(name) for name in member.signature.input_fields}
        with TURN_HOOK.set(self._begin_turn, warn_on_type_mismatch=False), intercepting(self._answer):
            member(**inputs, **more)
        return self._steps

    def _begin_turn(self, agent: Agent, signature: Signature, *_: Any) -> None:
        self._agent, self._signature, self._lm = agent, signature, agent.own_model or dspy.settings.lm

    def _answer(self, request: lm15.Request | None) -> lm15.Response:
        if request is None or FIXED_DEMOS.get() is not None:
            return withhold(request)
        name, body = self._names[id(self._agent)], chat_body(request)
        *fixed, last = body.pop("messages")
        template = _STAND_IN.sub(_variable, last["content"])
        system = "".join(message["content"] for message in fixed[:1] if message["role"] == "system")
        opening = {}
        if _STAND_IN.search(system) and "{{" not in system:  # Its instructions are a template.
            opening = {"system": _STAND_IN.sub(_variable, fixed.pop(0)["content"])}
        if "⟦" in template or any(_STAND_IN.search(str(message["content"])) for message in fixed):
            return withhold(request)
        keys = (
            re.findall(r"^- (\w+)", system.rpartition(KEYS_HEADING)[2], re.MULTILINE) if KEYS_HEADING in system else []
        )
        read = (variable.rpartition(".")[0] for variable, _ in _STAND_IN.findall(last["content"]))
        step = {"agent": name, "reads": list(dict.fromkeys(filter(None, read))), **self._settings(body), **opening}
        outputs = keys or list(self._signature.output_fields)[-1:]
        step |= {"messages": fixed, "template": template, "reply": "json" if keys else "text", "outputs": outputs}
        self._steps.append(step)
        if any(field.annotation not in _TEXTS for field in self._signature.output_fields.values()):
            return withhold(request)  # No stand-in has that type. That is no loss where this is the last step.
        said = {output: _stand_in(f"{name}.{output}") for output in outputs}
        message = {"role": "assistant", "content": json.dumps(said) if keys else said[outputs[0]]}
        return lm15.response_from_openai_chat(
            {"model": request.model, "choices": [{"message": message, "finish_reason": "stop"}]}
        )

    def _settings(self, body: dict[str, Any]) -> dict[str, Any]:
        """The model, and the rest of the request as a compatible server is sent it."""
        model, engine = body.pop("model"), self._lm.engine
        body |= body.pop("extra_body", {})
        if not isinstance(engine, ServerEngine):
            return {"model": model, "settings": without_secrets(body)}
        if "max_completion_tokens" in body:
            body["max_tokens"] = body.pop("max_completion_tokens")
        thinking = {} if engine.thinking else SERVER.thinking_off
        return {"model": served_name(model), "settings": without_secrets({**thinking, **body})}


def _stand_in(name: str) -> str:
    """It has two lines, so as to show whether it is indented where it turns up."""
    return f"⟦{name}⟧\n⟦/{name}⟧"


def _variable(stand_in: re.Match[str]) -> str:
    name, indent = stand_in.groups()
    return "{{" + name + (f"|{len(indent)}" if indent else "") + "}}"
