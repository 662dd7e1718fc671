"""promptfoo's tables, whose column __expected holds an assertion such as "contains: repairs"."""

import re

from hmaw.errors import InputError
from hmaw.evals.data.cells import is_blank
from hmaw.evals.data.layouts.table import Table
from hmaw.evals.metrics import contains, exact_match

_METRICS = {"equals": exact_match, "contains": contains, "icontains": contains}
# A cell that opens like none of promptfoo's assertions is a text to equal.
_ASSERTION = re.compile(
    r"((?:not-)?(?:(?:is|i?contains|llm|model|answer|context|rouge|perplexity|starts|word)-[a-z-]+|equals|i?contains"
    r"|regex|javascript|python|fn|eval|grade|similar|levenshtein|factuality|classifier|moderation|latency|cost|bleu"
    r"|webhook|file))(?:\([\d.]+\))?(?::\s*(.*)|$)",
    re.DOTALL | re.IGNORECASE,
)


def read(table: Table) -> None:
    """The asserted text becomes the label. The columns that do not begin with __ are the inputs."""
    asserted = [name for name, heading in table.headings.items() if re.fullmatch(r"__expected\d*", heading.lower())]
    if not asserted or (table.labels and table.labels[0] not in asserted):
        return
    label, *others = table.labels or asserted
    if others:
        raise InputError(f"{table.origin} has several of promptfoo's __expected columns. Name one with --label.")
    for number, row in enumerate(table.rows, 1):
        if is_blank(row.get(label)):
            continue
        stated = _ASSERTION.fullmatch(str(row[label]))
        kind, text = (stated[1].lower(), stated[2]) if stated else ("equals", row[label])
        if kind not in _METRICS or table.metric not in (None, _METRICS[kind]):
            raise InputError(
                f"Row {number} of {table.origin} has promptfoo's assertion {kind!r} in {table.headings[label]}. hmaw "
                "reads a column that is all equals, or all contains. Split the file, or rename that column and "
                "write a metric for it."
            )
        row[label], table.metric = text, _METRICS[kind]
    table.labels = [label]
    table.inputs = table.inputs or [name for name, heading in table.headings.items() if not heading.startswith("__")]
