"""The models that the flags ask for."""

import logging
from dataclasses import dataclass
from typing import Any

import dspy

from hmaw.cli.flags import ModelFlags
from hmaw.errors import InputError, check_positive
from hmaw.models import factory
from hmaw.models.embedded.weights import is_local
from hmaw.models.pace import Rates
from hmaw.models.prices import Price
from hmaw.team import Team
from hmaw.teamfile.models import read_model, withheld_settings, write_model
from hmaw.teamfile.replacing import replace_models


@dataclass(frozen=True)
class Models(ModelFlags):
    def __post_init__(self) -> None:
        check_positive("--request-timeout", self.request_timeout)
        check_positive("--max-outage", self.max_outage)
        self._given_prices()
        self.new_names()
        logging.getLogger("dspy").setLevel(logging.ERROR)  # What it warns of, the commands report themselves.

    def build(self, name: str, api_base: str | None, **settings: Any) -> dspy.LM:
        settings = {"thinking": False if self.no_thinking else None} | settings
        return self._connected(factory.lm_on(name, api_base, **settings))

    def new_names(self) -> dict[str, str]:
        """Parse --replace-model into a mapping from old names to new."""
        names = {}
        for text in self.replacements or ():
            old, _, new = (part.strip() for part in text.partition("="))
            if not (old and new) or old in names:
                raise InputError(f"--replace-model takes OLD=NEW, once for each old model; got {text!r}.")
            names[old] = new
        return names

    def move(self, team: Team) -> Team:
        """Apply --replace-model to a team that has just been loaded, or built by the user's code."""
        if self.replacements:
            replace_models(team, self.new_names(), self.api_base)
        return team

    def equip(self, team: Team) -> None:
        """Apply --api-base, and the flags about reaching and paying for a model, to the agents' own models."""
        agents = [(agent, agent.own_model) for agent in team.agents.values() if agent.own_model is not None]
        equipped = {lm: self._equipped(lm) for _, lm in agents}
        for agent, lm in agents:
            agent.model = equipped[lm]

    def connect(self, team: Team) -> None:
        """Apply only the flags about reaching and paying for a model. A team that names no default gets --model."""
        team.default_model = self._connected(team.default_model) if team.default_model else self.default(None)
        for agent in team.agents.values():
            agent.model = agent.own_model and self._connected(agent.own_model)

    def for_role(self, role: str, name: str | None, base: str | None, like: Team | None = None) -> dspy.BaseLM:
        """Build the model of --ROLE-model and --ROLE-api-base. The default is the model of the team `like`."""
        if not name:
            default = self.default(like.default_model if like else None)
            if not base:
                return default
            name = default.model
        if is_local(name) and base:
            raise InputError(f"--{role}-api-base needs --{role}-model too: a local model has no server.")
        return self.build(name, None if base == "provider" else base or self.api_base)

    def reflector(self, name: str | None, base: str | None, like: Team | None = None) -> dspy.BaseLM | None:
        """Build the reflection model, if a flag asks for one."""
        return self.for_role("reflection", name, base, like) if name or base else None

    def judge_options(
        self, name: str | None, base: str | None, logprobs: bool | None = None, like: Team | None = None
    ) -> dict[str, Any]:
        lm = self.for_role("judge", name, base, like)
        return {"model": lm, "logprobs": is_local(lm.model) if logprobs is None else logprobs}

    def _equipped(self, lm: dspy.BaseLM) -> dspy.BaseLM:
        record = write_model(lm)
        if self.api_base and not record.api_base and not is_local(record.name):
            return self.build(record.name, self.api_base, **record.settings, **withheld_settings(record, lm))
        return self._connected(lm)

    def _connected(self, lm: dspy.BaseLM, *, is_default: bool = False) -> dspy.BaseLM:
        rates = Rates(self.requests_per_minute, self.tokens_per_minute, self.max_outage)
        lm = rates.set_on(lm.copy(cache=not self.no_cache))
        prices = self._given_prices()
        if price := prices.get(lm.model) or (prices.get("") if is_default or lm.model == self.name else None):
            price.set_on(lm)
        return factory.with_timeout(lm, self.request_timeout) if self.request_timeout else lm

    def _given_prices(self) -> dict[str, Price]:
        """Parse --price into prices by model name. A price given with no name is under ""."""
        prices = {}
        for text in self.prices or ():
            name, _, amounts = text.rpartition("=")
            try:
                prices[name] = Price.of([float(amount) for amount in amounts.split(",")])
            except ValueError:
                form = "dollars for a million tokens in and out, as 0.5,2 or MODEL=0.5,2"
                raise InputError(f"--price takes {form}; got {text!r}.") from None
        return prices

    def default(self, saved: dspy.BaseLM | None) -> dspy.BaseLM:
        """Build a team's default model: --model, else the one `saved` in a team file, else the embedded one."""
        flags = {"temperature": self.temperature, "max_tokens": self.max_tokens}
        settings = {key: value for key, value in flags.items() if value is not None}
        if self.name:
            return self.build(self.name, self.api_base, **settings)
        if self.api_base and (saved is None or is_local(saved.model)):
            raise InputError("--api-base needs --model too: the name under which that server offers its model.")
        if saved is None:
            return self.build("local", None, **settings)
        record = write_model(saved)
        record.settings |= settings
        if self.api_base and self.api_base.rstrip("/") != record.api_base:
            record.api, record.api_base = "hmaw", self.api_base
        if self.no_thinking and record.api == "hmaw":
            record.thinking = False
        elif self.no_thinking:
            record.settings["reasoning_effort"] = "none"
        lm = read_model(record, self.api_base, **withheld_settings(record, saved))
        return self._connected(lm, is_default=True)
