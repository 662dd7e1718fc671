"""Run code only as far as its first request, to see that request without sending it."""

from collections.abc import Callable
from contextlib import suppress

from dspy import lm15

from hmaw import _context
from hmaw.errors import BudgetExceeded


class Withheld(BudgetExceeded):
    """A request was not sent. It ends a team's run, as a spent budget does."""


def withhold(request: lm15.Request | None) -> None:
    """Stop here if requests are being withheld. None stands for one that is no chat, such as an embedding."""
    if (withheld := _context.WITHHELD.get()) is not None:
        withheld.append(request)
        raise Withheld("Requests are being withheld.")


def first_request(run: Callable[[], object]) -> lm15.Request | None:
    """The first chat request that `run` would send through the gates, if it begins with one."""
    withheld: list[lm15.Request | None] = []
    with _context.WITHHELD.set(withheld), suppress(Withheld):
        run()
    return withheld[0] if withheld else None
