"""The sections of a page that show rows: why they failed, and which changed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from markupsafe import Markup

from hmaw.evals.reports.export import row_record
from hmaw.evals.reports.failures import Failures, failure_kind
from hmaw.evals.reports.render.page import paragraph, section
from hmaw.evals.reports.render.rows import Record, in_lines, moved, opened
from hmaw.evals.reports.render.table import Table
from hmaw.evals.reports.scores import Evaluated
from hmaw.evals.running.outcome import Outcome

MATRIX_CLASSES = 20  # With more, only the commonest mix-ups are listed.
LINES_SHOWN = 20  # Of a table of counts.
ROWS_LISTED = 10_000
TRANSCRIPTS = 300  # For each filter. Further rows show their input, label and answer.

_PASSED = "passed"
_LOST = "lost"


def failures_of(evaluation: Evaluated, against: Evaluated | None = None) -> Failures:
    return Failures(evaluation.rows, evaluation.top, against.rows if against else ())


def failure_sections(
    evaluation: Evaluated, heading: str = "Why it fails", against: Evaluated | None = None
) -> Iterator[Markup]:
    failures = failures_of(evaluation, against)
    yield _why_it_fails(failures, heading)
    yield _filtered_rows(evaluation.rows, failures)


def moved_rows(before: Evaluated, after: Evaluated) -> Markup:
    """Render the rows whose score rose, and those whose score fell."""
    pairs = list(zip(before.rows, after.rows, strict=True))
    gains = {place: (new.score or 0) - (old.score or 0) for place, (old, new) in enumerate(pairs)}

    def records(places: list[int]) -> list[list[Record]]:
        return [[row_record(outcome, place) for outcome in pairs[place]] for place in places[:LINES_SHOWN]]

    return section("Rows that changed", *moved(gains, records))


def _why_it_fails(failures: Failures, heading: str) -> Markup:
    if not failures.failed:
        return Markup()
    parts = [*_counts("Cause", failures.by_cause), *_counts("Began at", failures.by_agent)]
    parts += [*_counts("Wrong field", failures.by_field), *_confusion(failures)]
    if doubtful := failures.doubtful_labels:
        parts.append(Markup("<h3>Labels worth a look: {}</h3>").format(len(doubtful)))
        parts += [opened(row_record(row, 0), remark=reason) for row, reason in doubtful[:LINES_SHOWN]]
    return section(heading, *parts)


def _filtered_rows(rows: Sequence[Outcome], failures: Failures) -> Markup:
    """List the rows, failed ones first, with radio buttons that filter them by CSS and need no script."""
    kinds = [failure_kind(row) if failures.has_failed(row) else _LOST if row.score is None else _PASSED for row in rows]
    order = sorted(range(len(rows)), key=lambda place: kinds[place] == _PASSED)[:ROWS_LISTED]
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
        "Rows", paragraph(" ".join(notes)), Markup('<div class="rows">{}</div>').format(Markup().join(parts))
    )


def _counts(heading: str, counts: Counter[str]) -> Iterator[Markup]:
    if counts:
        yield Table.of_lines([heading, "Failed rows"], counts.most_common(LINES_SHOWN)).to_html()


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
    mix_ups = [[label, answer, str(count)] for (label, answer), count in failures.mix_ups[:LINES_SHOWN]]
    yield Table(["Label", "Taken for", "Rows"], mix_ups, []).to_html()
