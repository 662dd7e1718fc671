"""The identifiers that are the user's own, and get no stand-in."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import dspy

from hmaw.privacy.identifiers import ACCOUNT, CARD, EMAIL, IDENTITY, PHONE, find
from hmaw.privacy.stand_ins import StandIns

FEWEST_IN_CLASS = 3
# How many customers must have been given an address for it to be the user's own, and how many if it is a desk's.
FEWEST_TOLD, FEWEST_TOLD_OF_DESK = 10, 3
_DESK = re.compile(r"(?:support|help|helpdesk|service|care|contact|info|hello|billing|returns|sales|privacy)@")


def stand_ins_for(prompts: Iterable[Any], rows: Sequence[dspy.Example], outputs: Sequence[str]) -> StandIns:
    """Make stand-ins that spare the identifiers in a team's `prompts`, and the user's own in the rows' `outputs`."""
    stand_ins = StandIns([*prompts, *(label for name in outputs for label in _classes(rows, name))])
    stand_ins.learn(list(rows))
    stand_ins.keep_keys(_told_to_many(stand_ins, rows, outputs))
    return stand_ins


def private_labels(rows: Sequence[dspy.Example], name: str) -> set[str]:
    """Find the labels in the field `name` that hold a customer's identifier, and so are no classes however they recur.

    That is a card, bank or identity number, or any identifier that is mostly copied from the label's own row.
    """
    rows_by_label = defaultdict(list)
    for row in rows:
        rows_by_label[str(row.get(name))].append(row)
    reader, private = StandIns(), set()
    for label, own in rows_by_label.items():
        if keys := {span.key for span in find(label, name) if span.kind}:
            copies = sum(any(span.key in keys for span in reader.spans_in(row.without(name))) for row in own)
            if copies > len(own) / 2 or any(span.kind in (CARD, ACCOUNT, IDENTITY) for span in find(label)):
                private.add(label)
    return private


def _told_to_many(reader: StandIns, rows: Sequence[dspy.Example], outputs: Sequence[str]) -> list[str]:
    """Find the addresses and telephone numbers that labels give to many customers, and that few inputs hold.

    A customer is known by the row's group, else by the identifiers in its other fields. Any other row is one apart.
    """
    told, brought = defaultdict(set), defaultdict(set)
    for place, row in enumerate(rows):
        others = {name: value for name, value in row.items() if name not in outputs}
        given = frozenset(span.key for span in reader.spans_in(others) if span.kind)
        customer = vars(row).get("_group") or given or place
        for key in given:
            brought[key].add(place)
        for span in reader.spans_in({name: row.get(name) for name in outputs}):
            if span.kind in (EMAIL, PHONE) and span.key not in given:
                told[span.key].add(customer)
    fewest = {key: FEWEST_TOLD_OF_DESK if _DESK.match(key) else FEWEST_TOLD for key in told}
    return [key for key, customers in told.items() if len(customers) >= max(fewest[key], 2 * len(brought[key]))]


def _classes(rows: Sequence[dspy.Example], name: str) -> list[dict[str, str]]:
    """Find the identifiers that are classes, such as the mailbox to which a ticket is routed."""
    labelled = [row for row in rows if isinstance(row.get(name), str | int)]
    counts = Counter(str(row[name]) for row in labelled)
    if sum(count for count in counts.values() if count >= FEWEST_IN_CLASS) <= len(labelled) / 2:
        return []
    whole = {label for label in counts if any(span.end - span.start == len(label) for span in find(label, name))}
    return [{name: label} for label in whole - private_labels(labelled, name)]
