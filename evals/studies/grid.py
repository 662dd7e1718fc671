"""The factors of a study, and the cells that they make."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dspy

from hmaw.errors import InputError
from hmaw.signatures import Signature
from hmaw.team import Team
from hmaw.teamfile.yaml_nodes import suggestion
from hmaw.teams import KINDS, kind_named, sampling_for
from hmaw.teams.factory import Factory

SHAPES = ("protocol", "size")  # The factors that a team is built with.


class CellKey(NamedTuple):
    """A cell's value of each factor. None where a factor does not apply to its team, or seeds are pooled."""

    benchmark: str
    team: str
    protocol: str | None
    size: int | None
    optimizer: str | None
    model: str
    seed: int | None

    def __str__(self) -> str:
        return words_for(self._asdict())

    def at(self, factors: Iterable[str]) -> tuple[Any, ...]:
        """Its value of each of these factors."""
        return tuple(getattr(self, factor) for factor in factors)


@dataclass(frozen=True)
class Maker:
    """Makes one of a study's teams for a signature.

    Attributes:
        factory: The class or function behind it, which says what it takes. None for a team that is already built.
        pinned: The options that it sets for itself.
    """

    make: Callable[..., dspy.Module]
    factory: Factory | None = None
    pinned: frozenset[str] = frozenset()

    @classmethod
    def of(cls, given: Any) -> "Maker":
        """Wrap a built-in team's name, a function of the signature such as a team's class, or a built team."""
        if isinstance(given, Maker):
            return given
        if isinstance(given, dspy.Module):
            return cls(partial(_as_it_is, given))
        if isinstance(given, str):
            if (kind := kind_named(given)) is None:
                raise InputError(f"No team is named {given!r}. {suggestion(given, KINDS)}")
            given = kind
        if not callable(given):
            raise InputError(f"teams holds names, teams, or functions of a signature; got {given!r}.")
        factory = Factory(given)
        return cls(factory, factory, frozenset(factory.pinned))

    @property
    def kind(self) -> type[Team] | None:
        """The built-in team that it makes or extends, if that is known."""
        return self.factory.kind if self.factory else None

    @property
    def options(self) -> set[str]:
        """The options that a study may pass to the team."""
        return set(self.factory.options if self.factory else ()) - self.pinned

    def option(self, factor: str) -> str | None:
        """Return the team's parameter for this factor, or None if the team does not vary with it."""
        option = self.factory.option_for(factor) if self.factory else None
        is_fixed = option in self.pinned or (factor == "size" and not self.pinned.isdisjoint(("agents", "titles")))
        return None if is_fixed else option

    def lacks(self, factor: str) -> bool:
        """Tell whether a user's own team has no parameter for this factor, and so would silently ignore it."""
        return bool(self.factory and not self.factory.is_built_in and not self.factory.option_for(factor))

    def build(
        self, signature: Signature | str, place: CellKey, options: Mapping[str, Any], lm: dspy.BaseLM | None
    ) -> dspy.Module:
        allowed = self.options
        allowed -= set() if place.protocol in (None, "freeform") else {"guidance_tokens"}  # It would cut messages off.
        sampling = sampling_for(self.kind, lm) if self.factory and self.factory.is_built_in and self.kind else {}
        chosen = {key: value for key, value in (sampling | dict(options)).items() if key in allowed}
        for factor in SHAPES:
            if option := getattr(place, factor) is not None and self.option(factor):
                chosen[option] = getattr(place, factor)
        team = self.make(signature, **chosen)
        if not isinstance(team, dspy.Module):
            raise InputError(f"The team {place.team} must be a Team or another dspy.Module; got {type(team).__name__}.")
        return team


def _as_it_is(team: dspy.Module, signature: Signature) -> dspy.Module:
    return team


def words_for(values: Mapping[str, Any]) -> str:
    """Name some factors' values, as in "ring, size 3"."""
    return ", ".join(
        f"{name} {value}" if isinstance(value, int) else value for name, value in values.items() if value is not None
    )


def by_label(factor: str, given: Any, label: Callable[[Any], str]) -> dict[str, Any]:
    """Key a factor's values by label. They are given as a dictionary or as a list."""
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
