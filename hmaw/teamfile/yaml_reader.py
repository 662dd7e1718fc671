"""A team from a few lines of YAML. docs/team-files.md describes them."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import dspy

from hmaw.agent import STRATEGIES, Agent
from hmaw.errors import InputError, check_choice
from hmaw.members.member import Member
from hmaw.models.apis.settings import SETTINGS, check_setting
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import Signature, build, instructions_of
from hmaw.team import Headcount, Team
from hmaw.teamfile.fields import parse_signature
from hmaw.teamfile.models import record_for
from hmaw.teamfile.resolver import Resolver
from hmaw.teamfile.yaml_nodes import Node, PlacedError, suggestion
from hmaw.teams import KINDS, kind_named, options_of
from hmaw.teams.factory import Factory

_OWN_KEYS = ("kind", "signature", "task", "api_base", "message_fields")
_FOR_AGENTS = ("model", "instructions", "strategy", "tools", "tool_steps", "template", "frozen", *SETTINGS)
_AGENT_KEYS = ("name", "signature", "role", "demos", "api_base", *_FOR_AGENTS)
_TIERS = ("cheap", "costly")  # A cascade's. Each is a model's name, or a member.
_TEXTS = ("name", "instructions", "role", "setting", "embedder")
_SWITCHES = ("frozen", "reverse", "shared", "stop_early", "stop_on_consensus", "stop_when_settled")


class YamlTeamReader:
    """Builds the team that a document describes, from built-in classes and the caller's `resolver` alone."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver, self._headcount = resolver, Headcount()

    def team(
        self,
        value: Node,
        signature: Signature,
        name: str | None = None,
        base: str | None = None,
        more: Mapping[str, Any] | None = None,
    ) -> Team:
        """Build the team at `value`.

        Args:
            signature: Used unless `value` has its own. So is `base`, the address of its models' server.
            name: Its name, if it is a member of another team.
            more: Options to add to those in `value`.
        """
        entries = value.entries()
        if "kind" not in entries:
            raise value.mistake(f"a team needs a kind, one of: {', '.join(KINDS)}.")
        factory = self._factory(entries["kind"])
        own = [*options_of(factory.kind), *_FOR_AGENTS] if factory.kind and factory.is_built_in else factory.options
        entries = value.entries(dict.fromkeys([*_OWN_KEYS, *own, *(["model"] if name is None else [])]))
        signature, base = (
            self._signature(entries, signature),
            entries["api_base"].text() if "api_base" in entries else base,
        )
        tiers = [key for key in _TIERS if key in entries and not entries[key].is_text]
        options = self._options({key: entry for key, entry in entries.items() if key not in (*_OWN_KEYS, *tiers)}, base)
        options |= {key: self._member(entries[key], signature, key, base) for key in tiers}
        default = options.pop("model", None) if name is None else None
        if fields := entries.get("message_fields"):
            with placed(fields):
                options["protocol"] = Protocol(
                    options.get("protocol", "freeform"), **{k: v.data() for k, v in fields.entries().items()}
                )
        if members := entries.get("agents"):
            options["agents"] = self._members(members, signature, base)
        with placed(value, entries):
            team = factory(signature, **({"name": name} if name else {}) | dict(more or {}) | options)
            self._headcount.add(team)
        team.default_model = default
        return team

    def _factory(self, value: Node) -> Factory:
        """A built-in team, or one of the caller's classes."""
        own = {name: kind for name, kind in self._resolver.classes.items() if issubclass(kind, Team)}
        if (kind := kind_named(value.text()) or own.get(value.text())) is None:
            remedy = f"{suggestion(value.text(), [*KINDS, *own])} Your own class needs its name here, and --module."
            raise value.mistake(f"no team is of this kind. {remedy}")
        return Factory(kind)

    def _members(self, value: Node, signature: Signature, base: str | None) -> list[Member]:
        """A list of members, or names with a member or just instructions under each."""
        if value.is_list:
            return [self._member(item, signature, "", base) for item in value.items()]
        return [self._member(entry, signature, name, base) for name, entry in value.entries().items()]

    def _member(self, value: Node, signature: Signature, name: str, base: str | None) -> Member:
        if value.is_text:
            with placed(value):
                return (
                    Agent(signature, name=name, instructions=value.text())
                    if name
                    else Agent(signature, name=value.text())
                )
        if "kind" in value.entries():
            return self.team(value, signature, name, base)
        entries = value.entries(_AGENT_KEYS)
        base = entries.pop("api_base").text() if "api_base" in entries else base
        signature = self._signature(entries, signature)
        options = self._options(
            {key: entry for key, entry in entries.items() if key not in ("signature", "demos")}, base
        )
        with placed(value, entries):
            agent = Agent(signature, **{"name": name or "agent", **options})
        for demo in entries["demos"].items() if "demos" in entries else ():
            fields = demo.entries([*agent.predict.signature.fields])
            texts = [key for key, field in signature.fields.items() if field.annotation is str]
            agent.demos.append(dspy.Example({key: v.text() if key in texts else v.data() for key, v in fields.items()}))
        return agent

    def _signature(self, entries: dict[str, Node], inherited: Signature) -> Signature:
        signature = inherited
        if given := entries.get("signature"):
            with placed(given):
                signature = parse_signature(given.text(), self._resolver.classes)
        task = entries["task"].text() if "task" in entries else instructions_of(inherited)
        return build(signature.fields, task)

    def _options(self, entries: dict[str, Node], base: str | None) -> dict[str, Any]:
        options = {}
        for key, entry in entries.items():
            with placed(entry):
                options[key] = None if key == "agents" else self._option(key, entry, base)
        return options

    def _option(self, key: str, value: Node, base: str | None) -> Any:
        def model(entry: Node) -> dspy.BaseLM:
            return self._resolver.model(record_for(entry.text(), base))

        readers: dict[str, Callable[[], Any]] = {
            "model": lambda: model(value),
            "chair_model": lambda: model(value),
            **dict.fromkeys(_TIERS, lambda: model(value)),
            "checker": lambda: (
                value.data() if isinstance(value.data(), bool) else self._resolver.function(value.text())
            ),
            "models": lambda: (
                list(map(model, value.items()))
                if value.is_list
                else {name: model(entry) for name, entry in value.entries().items()}
            ),
            "tools": lambda: [self._resolver.function(item.text()) for item in value.items()],
            "equivalent": lambda: self._resolver.function(value.text()),
        }
        if key == "strategy":
            check_choice(key, value.text(), STRATEGIES)
            return STRATEGIES[value.text()]
        if key in readers or key in _TEXTS:
            return readers.get(key, value.text)()
        if key in _SWITCHES and not isinstance(value.data(), bool):
            raise InputError(f"{key} must be true or false; got {value.data()!r}.")
        check_setting(key, value.data())
        return value.data()


@contextmanager
def placed(value: Node, entries: dict[str, Node] | None = None) -> Iterator[None]:
    """Give an error the line of the first of `entries` that it names, or else `value`'s."""
    try:
        yield
    except PlacedError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        named = [entries[word] for word in re.findall(r"\w+", str(error)) if entries and word in entries]
        raise [*named, value][0].mistake(str(error)) from error
