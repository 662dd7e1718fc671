"""Remember which agent each conversation is with. A client sends back a reply's text, but not who wrote it."""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from hmaw.chat.lines import read_message

MOST_REMEMBERED = 100_000


class Speakers:
    """The agents that wrote the latest replies, by a hash of each conversation up to that reply."""

    def __init__(self) -> None:
        self._agents = OrderedDict[bytes, str]()

    def note(self, messages: Sequence[Mapping[str, Any]], reply: str, agent: str) -> None:
        key = _key([*messages, {"role": "assistant", "content": reply}])
        self._agents[key] = agent
        self._agents.move_to_end(key)
        if len(self._agents) > MOST_REMEMBERED:
            self._agents.popitem(last=False)

    def last_in(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """Name the agent that wrote the last reply. It is empty if that is unknown."""
        ends = [place for place, message in enumerate(messages, 1) if message.get("role") == "assistant"]
        return self._agents.get(_key(messages[: ends[-1]]), "") if ends else ""


def _key(messages: Sequence[Mapping[str, Any]]) -> bytes:
    """Only what was said counts, since a client may change its system prompt from turn to turn."""
    said = [read_message(message).text.strip() for message in messages if message.get("role") in ("user", "assistant")]
    return hashlib.sha256(json.dumps(said).encode()).digest()
