"""A few odd rows cost a warning. Where half or more are odd, the fault is the file's, and it is refused."""

import warnings
from collections.abc import Sequence

from hmaw.errors import InputError

NAMED = 3  # The faults that a warning spells out.


def leave_out(faults: Sequence[str], kept: int) -> None:
    """Report the `faults`, each a sentence that names its row, of rows that are left out beside `kept` others."""
    if not faults:
        return
    if len(faults) >= kept:
        raise InputError(faults[0])
    more = f" And so on, for {len(faults) - NAMED} more." if len(faults) > NAMED else ""
    warnings.warn(f"Left out {len(faults)} row(s). {' '.join(faults[:NAMED])}{more}", stacklevel=3)
