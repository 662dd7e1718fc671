import json
import re

import pytest

PARTS = {"status": "done", "summary": "", "evidence": "seen", "confidence": 0.5, "next_step": "none"}


def in_form(chat, text, **chosen):
    """A reply of the form that `chat` asks for. Every text in it is `text`, unless `chosen` has that output."""
    schema = chat.body.get("response_format", {}).get("json_schema", {}).get("schema")
    parts = PARTS | {"summary": text}
    tagged = "".join(f"<{key}>{value}</{key}>" for key, value in parts.items())
    if schema is None:
        return tagged if "in these tags" in chat.system else chosen.get("answer", text)
    if "next_step" in schema["properties"]:
        return json.dumps(parts)

    def value(name, kind):
        if f"- {name}: in these tags" in chat.system:
            return tagged
        if options := kind.get("enum") or (kind.get("const") and [kind["const"]]):
            return options[-1]
        return {"object": parts, "array": [], "boolean": False, "integer": 1}.get(kind["type"], text)

    return {name: chosen[name] if name in chosen else value(name, kind) for name, kind in schema["properties"].items()}


@pytest.fixture
def reply():
    return in_form


@pytest.fixture
def play(configure):
    """Script a team by its agents' names. `rule(name, chat)` gives some outputs as a dictionary, or a whole reply.

    What is not given is "<name> says <n>", in that agent's nth request. `lm.of(name)` lists an agent's requests.
    """

    def start(team, rule=lambda name, chat: None, **settings):
        for name, agent in team.agents.items():
            agent.role = f"[{name}] {agent.role}"

        def speaker(chat):
            return re.match(r"\[(.*?)\]", chat.system)[1]

        def script(chat):
            name = speaker(chat)
            given = rule(name, chat) or {}
            return in_form(chat, f"{name} says {len(lm.of(name))}", **given) if isinstance(given, dict) else given

        lm = configure(script, **settings)
        lm.of = lambda name: [chat for chat in list(lm.requests) if speaker(chat) == name]
        return lm

    return start


@pytest.fixture
def flow():
    """Who read what in a result, checked against what each turn was really given."""

    def reads(result):
        turns = {turn.id: turn for turn in result.transcript}
        for turn in turns.values():
            given = " ".join(map(str, turn.inputs.values()))
            for other in turns.values():
                said = re.compile(rf"(?<![.\w]){re.escape(other.agent)} says {other.round}\b")
                if said.search(other.text):
                    assert bool(said.search(given)) == (other.id in turn.reads), f"{turn.id} and {other.id}"
        return {turn.id: set(turn.reads) for turn in turns.values()}

    return reads
