"""The factors of a study, and the cells that they make."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dspy

from hmaw.errors import InputError
from hmaw.signatures import Signature
from hmaw.team import Team
from hmaw.teamfile.outline import suggestion
from hmaw.teams import KINDS, kind_named, option_for, options_of, sampling_for
from hmaw.teams._parts.members import AGENT_OPTIONS


class CellKey(NamedTuple):
    """A cell's value of each factor. None where a factor does not apply to its team."""

    benchmark: str
    team: str
    protocol: str | None
    size: int | None
    optimizer: str | None
    model: str
    seed: int

    def __str__(self) -> str:
        size = f"size {self.size}" if self.size else None
        parts = [self.benchmark, self.team, self.protocol, size, self.optimizer, self.model, f"seed {self.seed}"]
        return ", ".join(filter(None, parts))


@dataclass(frozen=True)
class Maker:
    """Makes one of a study's teams for a signature.

    Attributes:
        kind: The built-in team that it makes, if that is known. Only those are given the study's options.
        pinned: The options that it sets for itself.
    """

    make: Callable[..., dspy.Module]
    kind: type[Team] | None = None
    pinned: frozenset[str] = frozenset()

    @classmethod
    def of(cls, given: Any) -> "Maker":
        """From a built-in team's name, a function of the signature such as a team's class, or a team."""
        if isinstance(given, Maker):
            return given
        if isinstance(given, dspy.Module):
            return cls(partial(_as_it_is, given))
        if isinstance(given, str):
            if (kind := kind_named(given)) is None:
                raise InputError(f"No team is named {given!r}. {suggestion(given, KINDS)}")
            return cls(kind, kind)
        if not callable(given):
            raise InputError(f"teams holds names, teams, or functions of a signature; got {given!r}.")
        function, pinned = (given.func, given.keywords) if isinstance(given, partial) else (given, {})
        return cls(given, next((kind for kind in KINDS.values() if kind is function), None), frozenset(pinned))

    def option(self, factor: str) -> str | None:
        """What the team calls this factor, if it varies with it."""
        option = self.kind and option_for(factor, self.kind)
        is_fixed = option in self.pinned or (factor == "size" and not self.pinned.isdisjoint(("agents", "titles")))
        return None if is_fixed else option

    def build(
        self, signature: Signature | str, place: CellKey, options: Mapping[str, Any], lm: dspy.BaseLM | None
    ) -> dspy.Module:
        if self.kind is None:
            return self.make(signature)
        allowed = {*options_of(self.kind), *AGENT_OPTIONS} - self.pinned
        allowed -= set() if place.protocol in (None, "freeform") else {"guidance_tokens"}  # It would cut messages off.
        chosen = {key: value for key, value in (sampling_for(self.kind, lm) | dict(options)).items() if key in allowed}
        for factor in ("protocol", "size"):
            if option := getattr(place, factor) is not None and self.option(factor):
                chosen[option] = getattr(place, factor)
        return self.make(signature, **chosen)


def _as_it_is(team: dspy.Module, signature: Signature) -> dspy.Module:
    return team


def by_label(factor: str, given: Any, label: Callable[[Any], str]) -> dict[str, Any]:
    """A factor's values, from a dictionary by label or from a list."""
    if isinstance(given, Mapping):
        return {str(key): value for key, value in given.items()}
    if not isinstance(given, list | tuple):
        raise InputError(f"{factor} must be a list, or a dictionary by label; got {given!r}.")
    labels = [label(value) for value in given]
    if repeated := [each for each in labels if labels.count(each) > 1]:
        raise InputError(f"Two of {factor} are called {repeated[0]}. Give a dictionary, with a label for each.")
    return dict(zip(labels, given, strict=True))


def name_of(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or "none"
    value = value.func if isinstance(value, partial) else value
    return getattr(value, "__name__", type(value).__name__).lower()
