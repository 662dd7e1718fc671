"""Whether a reply makes the call that an API-Bank dialogue recorded."""

import re
from typing import Any

from hmaw._util.text import normalise
from hmaw.evals.benchmarks.support.api_catalogue import found_by
from hmaw.evals.benchmarks.support.calls import MAX_CHARACTERS, read_value

_PROSE = ("content", "keywords", "meeting_topic")  # Parameters that can be put in other words.


def mismatch(reply: str, recorded: dict[str, Any]) -> str | None:
    """Why the first call in `reply` is not the recorded one, if it is not."""
    reply = reply[:MAX_CHARACTERS]
    opening = re.search(r"\[\s*(\w+)\(", reply)
    if not opening or ")]" not in reply[opening.end() :]:
        return "The reply holds no call of the form [Name(key='value')]."
    if opening[1] != recorded["api_name"]:
        return "That is the wrong API."
    # Not as Python: models follow the data, which quotes lists without escaping them, as in names='['Ann']'.
    parts = re.split(r"(?:^|,)\s{0,99}(\w+)\s*=", reply[opening.end() :].partition(")]")[0].rstrip(", \n"))
    given, wanted = _filled(dict(zip(parts[1::2], parts[2::2], strict=True))), _filled(recorded["input"])
    if stray := sorted(given.keys() ^ wanted.keys()):
        return f"{stray[0]} {'is missing' if stray[0] in wanted else 'should be left out'}."
    sought = [api["name"] for api in found_by(recorded)[-1:]]
    for key, value in wanted.items():
        if value != given[key] and not (key in _PROSE and any(_overlap(given[key], text) for text in [value, *sought])):
            return f"{key} is wrong."
    return None


def _filled(arguments: dict[str, Any]) -> dict[str, Any]:
    return {key: plain for key, value in arguments.items() if (plain := _plain(value, key)) not in ("", "none")}


def _plain(value: Any, key: str) -> Any:
    """A value apart from its quotes, case and spacing, and from whether a number or a list was written as text."""
    if isinstance(value, str):
        value = value.strip()
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = re.sub(r"\\(['\"])", r"\1", value[1:-1])
        if key == "formula" or re.fullmatch(r"[\[{].*|-?[\d.]+", value, re.DOTALL):
            value = read_value(value)
    if isinstance(value, dict):
        return {str(name): _plain(item, "") for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, "") for item in value]
    if type(value) in (int, float):
        return value
    return str(value) if key in _PROSE else normalise(str(value))


def _overlap(first: Any, second: Any) -> bool:
    """Whether two texts share more than half of their words. A name such as AddAlarm counts as two."""
    spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(text)).lower() for text in (first, second))
    ours, theirs = (set(re.findall(r"\w+", text)) for text in spaced)
    return 2 * len(ours & theirs) > len(ours | theirs)
