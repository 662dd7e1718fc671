"""The part of a page that says why a team fails, and lists its rows."""

from collections import Counter
from collections.abc import Iterator, Sequence

from markupsafe import Markup

from hmaw.evals.reports.export import row_record
from hmaw.evals.reports.failures import Failures, cause_of
from hmaw.evals.reports.render.page import paragraph, section
from hmaw.evals.reports.render.rows import in_lines, opened
from hmaw.evals.reports.render.table import Table
from hmaw.evals.running.outcome import Outcome

MATRIX_CLASSES = 20  # With more, only the commonest mix-ups are listed.
LINES_SHOWN = 20  # Of a table of counts.
ROWS_LISTED = 10_000
TRANSCRIPTS = 300  # For each filter. Further rows show their input, label and answer.

_OTHERS = "passed"
_LOST = "lost"


def why_it_fails(failures: Failures, heading: str = "Why it fails") -> Markup:
    if not failures.failed:
        return Markup()
    parts = [*_counts("Cause", failures.by_cause), *_counts("Began at", failures.by_agent)]
    parts += [*_counts("Wrong field", failures.by_field), *_confusion(failures)]
    if doubtful := failures.doubtful_labels:
        parts.append(Markup("<h3>Labels worth a look: {}</h3>").format(len(doubtful)))
        parts += [opened(row_record(row, 0), remark=reason) for row, reason in doubtful[:LINES_SHOWN]]
    return section(heading, *parts)


def filtered_rows(rows: Sequence[Outcome], failures: Failures, heading: str = "Rows") -> Markup:
    """The rows, the failed ones first, under radio buttons. CSS does the filtering, so the page needs no script."""
    failed = set(map(id, failures.failed))
    kinds = [cause_of(row) if id(row) in failed else _LOST if row.score is None else _OTHERS for row in rows]
    order = sorted(range(len(rows)), key=lambda place: kinds[place] == _OTHERS)[:ROWS_LISTED]
    counts = Counter(kinds[place] for place in order)
    numbers = {kind: number for number, kind in enumerate(counts)}
    button = Markup('<label><input type="radio" name="rows" value="{}"{}> {} ({})</label>')
    parts = [button.format("all", Markup(" checked"), "all", len(order))]
    parts += [button.format(numbers[kind], "", kind, count) for kind, count in counts.items()]
    rule = '.hmaw .rows:has([value="{0}"]:checked)>div:not(.kind-{0}){{display:none}}'
    parts.append(Markup("<style>{}</style>").format(Markup("".join(map(rule.format, numbers.values())))))
    for kind, number in numbers.items():
        own = [place for place in order if kinds[place] == kind]
        records = [row_record(rows[place], place) for place in own]
        lines = [*map(opened, records[:TRANSCRIPTS]), in_lines(records[TRANSCRIPTS:])]
        parts.append(
            Markup('<div class="kind-{}"><h3>{}</h3>{}</div>').format(
                number, kind.capitalize(), Markup("\n").join(lines)
            )
        )
    notes = ["Search them with your browser's Find."]
    if max(counts.values()) > TRANSCRIPTS:
        notes.append(f"The first {TRANSCRIPTS} of each kind have their transcripts.")
    if len(order) < len(rows):
        notes.append(f"These are {len(order):,} of {len(rows):,} rows.")
    return section(
        heading, paragraph(" ".join(notes)), Markup('<div class="rows">{}</div>').format(Markup().join(parts))
    )


def _counts(heading: str, counts: Counter[str]) -> Iterator[Markup]:
    if counts:
        columns = {heading: lambda pair: pair[0], "Failed rows": lambda pair: pair[1]}
        yield Table.of(counts.most_common(LINES_SHOWN), columns).to_html()


def _confusion(failures: Failures) -> Iterator[Markup]:
    confusion = failures.confusion
    if not confusion:
        return
    totals = Counter[str]()
    for (label, _), count in confusion.items():
        totals[label] += count
    labels = sorted(totals, key=lambda label: (confusion[label, label] - totals[label], label))
    yield Markup("<h3>By class</h3>")
    if len(labels) <= MATRIX_CLASSES:
        headings = ["Label ↓ Answer →", *labels, "other", "Failed"]
        cells = []
        for label in labels:
            counts = [confusion[label, answer] for answer in labels]
            counts.append(totals[label] - sum(counts))
            failed = f"{totals[label] - confusion[label, label]} of {totals[label]}"
            cells.append([label, *(str(count or "·") for count in counts), failed])
        yield Table(headings, cells, []).to_html()
        return
    columns = {"Label": str, "Failed": lambda label: f"{totals[label] - confusion[label, label]} of {totals[label]}"}
    yield Table.of(labels[:LINES_SHOWN], columns).to_html()
    mix_ups = [[label, answer, str(count)] for (label, answer), count in failures.mix_ups[:LINES_SHOWN]]
    yield Table(["Label", "Taken for", "Rows"], mix_ups, []).to_html()
