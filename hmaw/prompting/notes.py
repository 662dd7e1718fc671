"""The notes that follow an agent's instructions."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import overload

from hmaw._util.text import normalise
from hmaw.errors import InputError, check_count

LIMIT, LONGEST = 20, 500
HEADING = "Notes:"


class Notes(Sequence[str]):
    """Short lessons, oldest first, with no two alike. Past `limit`, a new one pushes the oldest out."""

    def __init__(self, notes: Iterable[str] = (), *, limit: int = LIMIT) -> None:
        self._notes: tuple[str, ...] = ()  # Replaced whole, so that a call in flight never reads half a change.
        self.limit = limit
        self.add(*([notes] if isinstance(notes, str) else notes))

    @property
    def limit(self) -> int:
        return self._limit

    @limit.setter
    def limit(self, limit: int) -> None:
        check_count("limit", limit, most=1000)
        self._limit, self._notes = limit, self._notes[-limit:]

    def add(self, *notes: str) -> list[str]:
        """Add those of `notes` that are new, each as one line, and return them."""
        if strays := [note for note in notes if not isinstance(note, str) or len(note) > LONGEST]:
            raise InputError(f"A note is text of at most {LONGEST} characters; got {str(strays[0])[:40]!r}.")
        known, new = set(map(_essence, self)), []
        for note in notes:
            if note.strip() and _essence(note) not in known:
                known.add(_essence(note))
                new.append(" ".join(note.split()))
        self._notes = (*self._notes, *new)[-self.limit :]
        return new[-self.limit :]

    def remove(self, note: str) -> None:
        if (rest := tuple(other for other in self if _essence(other) != _essence(note))) == self._notes:
            raise InputError(f"There is no note {note!r}.")
        self._notes = rest

    def clear(self) -> None:
        self._notes = ()

    def appended_to(self, prompt: str) -> str:
        """Return `prompt` with these notes listed at its end, after any that it already has."""
        listed = "".join(f"\n- {note}" for note in self)
        heading = "" if re.search(rf"^{HEADING}(\n- .*)+\Z", prompt.rstrip(), re.MULTILINE) else f"\n\n{HEADING}"
        return f"{prompt.rstrip()}{heading}{listed}".lstrip() if listed else prompt

    @overload
    def __getitem__(self, place: int) -> str: ...

    @overload
    def __getitem__(self, place: slice) -> Sequence[str]: ...

    def __getitem__(self, place: int | slice) -> str | Sequence[str]:
        return self._notes[place]

    def __iter__(self) -> Iterator[str]:
        return iter(self._notes)

    def __len__(self) -> int:
        return len(self._notes)

    def __repr__(self) -> str:
        return f"Notes({list(self)!r})"


def _essence(note: str) -> str:
    return normalise(note).rstrip("!。")
