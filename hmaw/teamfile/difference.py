"""How two teams differ, agent by agent."""

import difflib
from typing import Any

from hmaw._util.text import clip, sentences, to_text
from hmaw.prompting.pool import Pool
from hmaw.team import Team
from hmaw.teamfile.schema import TEXT_KEYS
from hmaw.teamfile.writer import Writer
from hmaw.views.terminal import print_section

_LISTS = {"demos": "Demonstrations", "notes": "Notes", "tools": "Tools"}
ITEMS_SHOWN = 10


def difference(first: Team, second: Team) -> dict[str, Any]:
    """What differs, as `[first's, second's]`, by the keys of a team file. An agent that only one has is None there."""
    ours, theirs = (Writer().document(team).model_dump(exclude_none=True) for team in (first, second))
    prompts = [_prompts(each) for each in (ours, theirs)]
    agents = {}
    for name in prompts[0] | prompts[1]:
        before, after = prompts[0].get(name), prompts[1].get(name)
        agents[name] = _changed(before, after) if before and after else {"agent": [before, after]}
    return {"team": _changed(_shape(ours), _shape(theirs)), "agents": agents}


def print_difference(changes: dict[str, Any], names: tuple[str, str]) -> None:
    print_section(f"- {names[0]}\n+ {names[1]}", "\n".join(_lines(changes["team"])))
    if not changes["team"]:
        print()
    for name, changed in changes["agents"].items():
        if "agent" in changed:
            print_section(name, "", f"only in {names[changed['agent'][0] is None]}")
        else:
            print_section(name, "\n".join(_lines(changed)), "" if changed else "the same")


def _prompts(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Its agents and its plain predictors. A pool stands as its settings, its size and a hash."""
    records = document["agents"] | document.get("predictors", {})
    for record in records.values():
        if pool := record.get("pool"):
            held = Pool(pool)
            record["pool"] = f"{held!r}, by {pool['embedder']} ({held.digest[:8]})"
    return records


def _shape(document: dict[str, Any]) -> dict[str, Any]:
    """A team's options and a program's numbers. The signature and the members show in the agents."""
    team, program = document["team"], document.get("program", {})
    options = {key: value for key, value in team["options"].items() if key not in ("agents", "signature")}
    for path, numbers in program.get("numbers", {}).items():
        options |= {f"{path}.{name}".lstrip("."): number for name, number in numbers.items()}
    shape = {"kind": team["kind"], "default_model": team.get("default_model"), "frozen": program.get("frozen") or None}
    return shape | options


def _changed(before: dict[str, Any], after: dict[str, Any]) -> dict[str, list[Any]]:
    return {key: [before.get(key), after.get(key)] for key in before | after if before.get(key) != after.get(key)}


def _lines(changed: dict[str, list[Any]]) -> list[str]:
    lines = []
    for key, (before, after) in changed.items():
        title = key.replace("_", " ").capitalize()
        if key in TEXT_KEYS:
            steps = difflib.unified_diff((before or "").splitlines(), (after or "").splitlines(), lineterm="", n=1)
            lines += [f"{title}:", *(f"{step[0]} {step[1:]}" for step in list(steps)[2:] if step[0] != "@")]
        elif key in _LISTS:
            before, after = before or [], after or []
            lines.append(f"{_LISTS[key]}: {len(before)} → {len(after)}")
            for sign, items, others in (("-", before, after), ("+", after, before)):
                own = [f"{sign} {_brief(item)}" for item in items if item not in others]
                lines += own[:ITEMS_SHOWN] + [f"{sign} and {len(own) - ITEMS_SHOWN} more"] * (len(own) > ITEMS_SHOWN)
        else:
            lines += [
                f"{title}:",
                *(f"{sign} {to_text(v)}" for sign, v in (("-", before), ("+", after)) if v is not None),
            ]
    return lines


def _brief(item: Any) -> str:
    values = item.values() if isinstance(item, dict) else [item]
    return " → ".join(clip(" ".join(to_text(value).split()), 160 // len(values)) for value in values)


def unified(before: str, after: str) -> str:
    """The difference between two instructions, in unified form, with a sentence to a line. Empty if there is none."""
    old, new = sentences(before), sentences(after)
    return "\n".join(difflib.unified_diff(old, new, "before", "after", n=len(old), lineterm=""))
