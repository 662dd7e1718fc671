"""Keep customers' identifiers out of the candidates of a search."""

from typing import Any

from hmaw.privacy.stand_ins import StandIns
from hmaw.prompting.pool import Pool


class Shipping:
    """Gives components their stand-ins. A demonstration or a pool that comes again gets the same object again."""

    def __init__(self, stand_ins: StandIns | None) -> None:
        self._stand_ins = stand_ins
        self._done: dict[int, tuple[Any, Any]] = {}  # By identity. It holds the original, so that no id is reused.

    def __call__(self, value: Any) -> Any:
        if self._stand_ins is None:
            return value
        if isinstance(value, str | dict) and not isinstance(value, Pool):
            return self._stand_ins.replace(value)
        if isinstance(value, list | tuple):
            return type(value)(map(self, value))
        if id(value) not in self._done:
            shipped = (
                value.with_stand_ins(self._stand_ins) if isinstance(value, Pool) else self._stand_ins.replace(value)
            )
            self._done[id(value)] = value, shipped
            self._done[id(shipped)] = shipped, shipped
        return self._done[id(value)][1]
