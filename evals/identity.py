"""Which rows are the same, which belong together, and on which side of a split each falls."""

import hashlib
import json
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import dspy

from hmaw import _context
from hmaw._util.text import to_text
from hmaw.evals.examples import offered_inputs
from hmaw.provenance import Provenance, provenance_of
from hmaw.signatures import Signature

HASH_LENGTH = 12  # Hexadecimal digits.
TEST_SHARE = 0.5

_STOPS = ".,;:!?\u3002\u3001\u061f\u0964"


def row_hash(row: dspy.Example, signature: Signature | None = None) -> str:
    """Shared by rows whose inputs differ only in case, spacing, or punctuation at the end of a word.

    Team files hold these hashes, so the rule cannot change without a new format version.
    """
    offered = offered_inputs(row)
    read = [name for name in offered if signature and name in signature.input_fields]
    return _hash([_words(to_text(offered[name])) for name in sorted(read or offered)])


def group_of(row: dspy.Example) -> str | None:
    """The value in the column that `load` was given as `group`."""
    return vars(row).get("_group")


def group_hash(row: dspy.Example, signature: Signature | None = None) -> str:
    """Shared by the rows of one group. A row in none forms one with its near-duplicates."""
    group = group_of(row)
    return row_hash(row, signature) if group is None else _hash(group)


def sources_of(row: dspy.Example, signature: Signature | None) -> list[str]:
    """The hashes by which a pool knows a row and its group."""
    return list(dict.fromkeys([row_hash(row, signature), group_hash(row, signature)]))


def scoring(row: dspy.Example, signature: Signature | None) -> AbstractContextManager[None]:
    """Within this, no pool shows `row`, a near-duplicate of it, or a row of its group."""
    return _context.SCORED_ROW.set(partial(sources_of, row, signature))


def position(row: dspy.Example, signature: Signature | None = None, seed: int = 0) -> float:
    """From 0 up to 1, and decided by the row's group alone. Test rows are those below `TEST_SHARE`."""
    return int(_hash([group_hash(row, signature), seed]), 16) / 16**HASH_LENGTH


def are_among(rows: Sequence[dspy.Example], hashes: Collection[str], signature: Signature | None) -> list[bool]:
    """Whether each row has one of the `hashes`, or is in a group with a row that has."""
    if not hashes:
        return [False] * len(rows)
    found = [row_hash(row, signature) in hashes for row in rows]
    groups = {group_of(row) for row, is_found in zip(rows, found, strict=True) if is_found} - {None}
    return [is_found or group_of(row) in groups for row, is_found in zip(rows, found, strict=True)]


def hashes_of(rows: Iterable[dspy.Example], signature: Signature | None) -> frozenset[str]:
    return frozenset(row_hash(row, signature) for row in rows)


def rows_used_by(*teams: dspy.Module) -> Provenance:
    """Their provenance. Their demonstrations count as learned too, whoever chose them."""
    used, signature = provenance_of(*teams), getattr(teams[0], "signature", None)
    demos = [demo for team in teams for _, each in team.named_sub_modules(dspy.Predict) for demo in each.demos]
    shown = hashes_of(map(dspy.Example, demos), signature) if signature else frozenset[str]()
    return replace(used, learned=used.learned | shown)


def _words(text: str) -> list[str]:
    words = unicodedata.normalize("NFC", text).casefold().split()
    return [bare for word in words if (bare := word.rstrip(_STOPS))] or words


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:HASH_LENGTH]
