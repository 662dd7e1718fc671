"""Which rows are the same, which belong together, and on which side of a split each falls."""

import hashlib
import json
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NewType

import dspy

from hmaw._dspy import input_keys
from hmaw._util.text import normalise, to_text
from hmaw.chat.conversation import Conversation
from hmaw.evals.rows.alike import alike_sets
from hmaw.evals.rows.examples import Row, label_names, labels_for, offered_inputs
from hmaw.members.provenance import provenance_of
from hmaw.prompting.pool import SCORED_ROW, Pool
from hmaw.signatures import Signature

HASH_LENGTH = 12  # Hexadecimal digits.
TEST_SHARE = 0.5
ENDS = 4  # The messages at each end of a conversation that are compared to find near-duplicates.

_STOPS = ".,;:!?\u3002\u3001\u061f\u0964"

RowKey = NewType("RowKey", int)


def row_key(row: dspy.Example) -> RowKey:
    """Return a key for this very row, valid while the row is kept. A duplicate, or a copy, has another key."""
    return RowKey(id(row))


def row_hash(row: dspy.Example, signature: Signature | None = None) -> str:
    """Hash a row's inputs, ignoring case, spacing, and punctuation at the end of a word.

    Team files hold these hashes, so the rule cannot change without a new format version.
    """
    words = ", ".join(map(_words_as_json, _inputs_of(row, signature)))
    return hashlib.sha256(f"[{words}]".encode()).hexdigest()[:HASH_LENGTH]


def group_of(row: dspy.Example) -> str | None:
    """Return the name of a row's group, from its near-duplicates or its grouping column. None if it has none."""
    return vars(row).get("_kin") or vars(row).get("_group")


def group_hash(row: dspy.Example, signature: Signature | None = None) -> str:
    """Hash a row's group. A row with no group gets its `row_hash`."""
    return vars(row).get("_kin") or _column_hash(row, signature)


def sources_of(row: dspy.Example, signature: Signature | None) -> list[str]:
    """Return the hashes by which a pool recognises a row and its group."""
    return list(dict.fromkeys([row_hash(row, signature), _column_hash(row, signature), group_hash(row, signature)]))


def with_alike_grouped(rows: Sequence[dspy.Example], signature: Signature | None) -> list[dspy.Example]:
    """Return the rows, with near-duplicates replaced by copies that share a group.

    The group takes the least hash among its members, so their order does not matter. It joins any that they were in.
    """
    distinct = {(row_hash(row, signature), _answer_of(row, signature)): row for row in rows}
    keys = sorted(distinct)
    texts = ["\n".join(map(_ends_as_text, _inputs_of(distinct[key], signature))) for key in keys]
    sets = alike_sets(texts, [answer for _, answer in keys])
    if not sets:
        return list(rows)
    from scipy.cluster.hierarchy import DisjointSet

    hashes = [group_hash(row, signature) for row in rows]
    groups_by_row = defaultdict(list)
    for row, group in zip(rows, hashes, strict=True):
        groups_by_row[row_hash(row, signature)].append(group)
    joined = DisjointSet(hashes)
    for places in sets:
        first, *others = (group for place in places for group in groups_by_row[keys[place][0]])
        for other in others:
            joined.merge(first, other)
    kin = {group: name for groups in joined.subsets() if len(groups) > 1 for name in [min(groups)] for group in groups}
    return [Row.of(row, _kin=kin[group]) if group in kin else row for row, group in zip(rows, hashes, strict=True)]


def scoring(row: dspy.Example, signature: Signature | None) -> AbstractContextManager[None]:
    """Within this block, no pool shows `row`, a near-duplicate of it, or a row of its group."""
    return SCORED_ROW.set(partial(sources_of, row, signature))


def position(row: dspy.Example, signature: Signature | None = None, seed: int = 0) -> float:
    """Map a row's group to a number from 0 up to 1. Test rows are those below `TEST_SHARE`."""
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


def are_learned(rows: Sequence[dspy.Example], *teams: dspy.Module) -> list[bool]:
    """Tell whether a team learned from each row or a near-duplicate. Demonstrations count, whoever chose them."""
    signature = getattr(teams[0], "signature", None)
    shown = _shown_by(teams) if signature else []
    used = provenance_of(*teams)
    hashes = used.learned | hashes_of(shown, signature)
    if not hashes:
        return [False] * len(rows)
    found = are_among(with_alike_grouped([*rows, *shown], signature), hashes, signature)
    apart = used.tested - hashes  # An optimiser's holdout, which it had already checked for near-duplicates.
    return [is_found and row_hash(row, signature) not in apart for row, is_found in zip(rows, found, strict=False)]


def _shown_by(teams: Sequence[dspy.Module]) -> list[dspy.Example]:
    """List the teams' demonstrations and their pools' examples."""
    parts = [part for team in teams for _, part in team.named_sub_modules()]
    demos = [demo for part in parts if isinstance(part, dspy.Predict) for demo in part.demos]
    pools = [pool for part in parts if isinstance(pool := getattr(part, "pool", None), Pool)]
    return [dspy.Example(each) for each in [*demos, *(example for pool in pools for example in pool["examples"])]]


def _inputs_of(row: dspy.Example, signature: Signature | None) -> list[Any]:
    offered = offered_inputs(row)
    read = [name for name in offered if signature and name in signature.input_fields]
    return [offered[name] for name in sorted(read or offered)]


def _ends_as_text(value: Any) -> str:
    """Return an input as text. A long conversation gives only its first and last messages."""
    is_long = isinstance(value, Conversation) and len(value) > 2 * ENDS
    return to_text(value[:ENDS] + value[-ENDS:] if is_long else value)


def _words_as_json(value: Any) -> str:
    """Return an input's words as JSON. Rows of one conversation share a memo, so each message is read once."""
    if not (isinstance(value, Conversation) and value.memo is not None and len(value) > 1):
        return json.dumps(_words(to_text(value)))
    for place in range(len(value.memo), len(value) - 1):
        text = f"{'' if place else '['}{to_text(value[place])},"
        value.memo[place : place + 1] = [json.dumps(_words(text))[1:-1]]
    last = json.dumps(_words(f"{to_text(value[-1])}]"))[1:-1]
    return f"[{', '.join(value.memo[: len(value) - 1])}, {last}]"


def _answer_of(row: dspy.Example, signature: Signature | None) -> str:
    """Join a row's labels into one text. If none is known, every field that is not an input counts."""
    if signature:
        outputs = list(signature.output_fields)
    else:
        outputs = label_names(row) or [name for name in row if name not in (*(input_keys(row) or row), "id")]
    return " ".join(map(normalise, labels_for(outputs, row).values()))


def _column_hash(row: dspy.Example, signature: Signature | None) -> str:
    group = vars(row).get("_group")
    return row_hash(row, signature) if group is None else _hash(group)


def _words(text: str) -> list[str]:
    words = unicodedata.normalize("NFC", text).casefold().split()
    return [bare for word in words if (bare := word.rstrip(_STOPS))] or words


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:HASH_LENGTH]
