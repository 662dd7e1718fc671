"""One table, as text, Markdown, LaTeX, CSV, HTML and a DataFrame."""

import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import rich.box
import rich.table
from markupsafe import Markup
from rich.console import Console
from rich.text import Text

from hmaw._util.text import printable
from hmaw.evals.reports.render.spreadsheet import as_csv

if TYPE_CHECKING:
    import pandas

T = TypeVar("T")

_UNLIMITED = 100_000  # A width at which no cell is cut.
_NUMBER = re.compile(r"[-+$]?\d|failed$|$")


@dataclass(frozen=True)
class Table:
    """`cells` are worded for a reader. `records` hold the same rows as plain numbers, for a program."""

    headings: list[str]
    cells: list[list[str]]
    records: list[dict[str, Any]]

    @classmethod
    def of(
        cls, items: Iterable[T], columns: Mapping[str, Callable[[T], Any]], records: Iterable[Mapping[str, Any]] = ()
    ) -> "Table":
        return cls.of_lines(columns, ([cell(item) for cell in columns.values()] for item in items), records)

    @classmethod
    def of_lines(
        cls, headings: Iterable[str], lines: Iterable[Iterable[Any]], records: Iterable[Mapping[str, Any]] = ()
    ) -> "Table":
        head, *cells = ([" ".join(str(cell).split()) for cell in line] for line in [headings, *lines])
        return cls(head, cells, [flat(record) for record in records])

    def to_markdown(self) -> str:
        lines = [self.headings, *self.cells]
        head, *rows = (f"| {' | '.join(map(inert, line))} |" for line in lines)
        return "\n".join([head, "|---" * len(self.headings) + "|", *rows]) + "\n"

    def to_latex(self) -> str:
        """A `tabular` for the booktabs package."""
        columns = ([line[place] for line in self.cells] for place in range(len(self.headings)))
        alignment = "".join("r" if all(map(_NUMBER.match, column)) else "l" for column in columns)
        head, *rows = (" & ".join(map(_typeset, line)) + r" \\" for line in [self.headings, *self.cells])
        body = [r"\toprule", head, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([rf"\begin{{tabular}}{{{alignment}}}", *body, r"\end{tabular}", ""])

    def to_csv(self) -> str:
        return as_csv(self.records)

    def to_dataframe(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.records)

    def to_html(self) -> Markup:
        def row(form: str, cells: Sequence[str]) -> Markup:
            return Markup("<tr>{}</tr>").format(Markup().join(Markup(form).format(cell) for cell in cells))

        rows = [row("<th>{}</th>", self.headings), *(row("<td>{}</td>", cells) for cells in self.cells)]
        return Markup('<div class="scroll mathjax_ignore tex2jax_ignore"><table>{}</table></div>').format(
            Markup().join(rows)
        )

    def _repr_html_(self) -> str:
        return str(self.to_html())

    def __str__(self) -> str:
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for heading in self.headings:
            table.add_column(Text(printable(heading)), no_wrap=True)
        for cells in self.cells:
            table.add_row(*(Text(printable(cell)) for cell in cells))
        text = io.StringIO()
        Console(file=text, width=_UNLIMITED, color_system=None, force_jupyter=False, legacy_windows=False).print(table)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def flat(record: Mapping[str, Any]) -> dict[str, Any]:
    """Split each interval in a record into two columns, low and high."""
    columns: dict[str, Any] = {}
    for name, value in record.items():
        is_interval = name == "ci" or name.endswith("_ci")
        low, high = (value or (None, None)) if is_interval else (None, None)
        columns |= {f"{name}_low": low, f"{name}_high": high} if is_interval else {name: value}
    return columns


def _typeset(text: str) -> str:
    """Escape text for LaTeX, with true minus signs."""
    from pylatexenc.latexencode import unicode_to_latex

    text = unicode_to_latex(printable(text), unknown_char_warning=False).replace("|", r"\textbar{}")
    text = re.sub(r"(?<![^ (])-(?=\d)", "$-$", text)
    text = re.sub(r"([-!?])(?=[-`])", r"\1{}", text)  # These pairs are ligatures.
    return f"{{}}{text}" if text.startswith(("[", "*")) else text  # The end of the line above would take it.


def inert(text: str) -> str:
    """Escape text for Markdown."""
    return re.sub(r"[\\|`*\[\]<>&$~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", printable(text))
