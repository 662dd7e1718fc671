"""Each mechanism of the default optimisers, switched off."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from hmaw.optimizers.core import optimizer as base
from hmaw.optimizers.core import verdict as conclusion
from hmaw.optimizers.core.evaluator import gain
from hmaw.optimizers.prompts import credit, screening, search
from hmaw.optimizers.prompts import proposer as proposals


def _everyone_on_every_row(arena, challengers, best, rows, warm_up=()):
    results = {}
    for each in challengers:
        if not results or arena.cost(each, rows) <= arena.calls_left:
            results |= arena.run([each], rows)
    gains = {each: gain(runs, arena.run([best], rows)[best]) for each, runs in results.items()}
    return max(gains, key=gains.get) if max(gains.values()) > 0 else None, results


def _from_fixed_rows(self, count, real=search.Search._next_rows):
    self._is_fixed = True
    return real(self, count)


PATCHES = {
    "credit": [(credit, "findings", lambda *_: [])],
    "replicas together": [
        (search, "groups_in", lambda seed: [(name,) for name in seed]),
        (base, "stand_in", lambda team: team),
    ],
    "stand-in": [(base, "stand_in", lambda team: team)],
    "racing": [(search, "challenge", _everyone_on_every_row)],
    "fresh rows": [(search.Search, "_next_rows", _from_fixed_rows)],
    "second changes": [(proposals, "BOLDER", slice(0))],
    "screening": [(screening.ProposalFilter, "flaw", lambda *_: None)],
    "more samples": [(conclusion, "MOST_DRAWS", 1)],
}


@contextmanager
def without(mechanism):
    with ExitStack() as patches:
        for target in PATCHES[mechanism] if mechanism else ():
            patches.enter_context(patch.object(*target))
        yield
