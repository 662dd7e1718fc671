"""promptfoo's tests, whose column __expected, or list `assert`, holds an assertion such as "contains: repairs"."""

import re
from typing import Any

from hmaw.errors import InputError
from hmaw.evals.data.columns import IDS, REMARKS
from hmaw.evals.data.layouts.table import DataTable
from hmaw.evals.metrics import contains, exact_match
from hmaw.evals.rows.cells import is_blank, structured

_METRICS = {"equals": exact_match, "contains": contains, "icontains": contains}
_ONE_WORD = (
    "equals|i?contains|regex|javascript|python|ruby|fn|eval|grade|similar|levenshtein|factuality|classifier|moderation"
    "|latency|cost|bleu|gleu|meteor|perplexity|pi|guardrails|trajectory|webhook|file"
)
_FAMILIES = "is|i?contains|llm|model|answer|context|rouge|perplexity|starts|word|select|max|finish|trace|conversation"
# An assertion has a known name, or else a name with a hyphen and then a colon. Any other cell is a text to equal.
_ASSERTION = re.compile(
    rf"((?:not-)?(?:{_ONE_WORD}|(?:{_FAMILIES})-[a-z-]+|(?-i:[a-z]+(?:-[a-z\d]+)+)(?=[:(])))"
    r"(?:\([\d.]+\))?(?::\s*(.*)|$)",
    re.DOTALL | re.IGNORECASE,
)


def read(table: DataTable) -> None:
    """Make the asserted text the label, and the columns that do not begin with __ the inputs."""
    asserted = [name for name, heading in table.headings.items() if re.fullmatch(r"__expected\d*", heading.lower())]
    renamed = [] if asserted else table.values("expected")  # A spreadsheet's user may have tidied the header.
    if renamed and all(isinstance(cell, str) and re.match("(?i:i?contains|equals):", cell) for cell in renamed):
        asserted.append("expected")
    listed = table.values("assert_")
    if listed and all(isinstance(each, list) and all(isinstance(one, dict) for one in each) for each in listed):
        asserted.append("assert_")
    if not asserted or (table.labels and table.labels[0] not in asserted):
        return
    label, *others = table.labels or asserted
    if others:
        raise InputError(f"{table.origin} has several of promptfoo's __expected columns. Name one with --label.")
    for number, row in enumerate(table.rows, 1):
        if is_blank(row.get(label)):
            continue
        kind, text = _assertion(structured(row[label]) if label == "assert_" else row[label])
        if kind not in _METRICS or table.metric not in (None, _METRICS[kind]):
            raise InputError(
                f"Row {number} of {table.origin} has promptfoo's assertion {kind!r} in {table.headings[label]}. hmaw "
                "reads a column that is all equals, or all contains. Split the file, or write plain labels "
                "and a metric of your own."
            )
        row[label], table.metric = text, _METRICS[kind]
    table.labels = [label]
    variables = [name for name, heading in table.headings.items() if not heading.startswith("__")]
    table.inputs = table.inputs or [
        name for name in variables if name not in (*asserted, *IDS, *REMARKS, "description")
    ]


def _assertion(cell: Any) -> tuple[str, Any]:
    """Return an assertion's kind, and the text that it asks for."""
    if isinstance(cell, list) and all(isinstance(each, dict) for each in cell):
        return " and ".join(str(each.get("type")) for each in cell), cell[0].get("value") if cell else None
    stated = _ASSERTION.fullmatch(str(cell))
    is_word = stated and stated[2] is None and stated[0].isalpha() and stated[0] not in ("moderation", "guardrails")
    return (stated[1].lower(), stated[2]) if stated and not is_word else ("equals", cell)
