"""What every report can become: one HTML file that needs no network, Markdown, LaTeX, CSV or a DataFrame."""

import base64
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from hmaw._util.files import check_writable, write_atomically
from hmaw.errors import InputError
from hmaw.evals.reports.render.table import Table

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

SUFFIXES = (".html", ".md", ".tex", ".csv")

_STYLE = Markup("""<style>
.hmaw{font:15px/1.5 system-ui,sans-serif;color:#1c2530;background:#fff;max-width:64rem;margin:auto;padding:1rem}
.hmaw h1{font-size:1.5rem}.hmaw h2{font-size:1.15rem;margin:2rem 0 .5rem}.hmaw h3{font-size:1rem;margin:1rem 0 .3rem}
.hmaw p{white-space:pre-line;overflow-wrap:anywhere}.hmaw img{max-width:100%}.hmaw .scroll{overflow-x:auto}
.hmaw table{border-collapse:collapse;font-size:.9rem;font-variant-numeric:tabular-nums}
.hmaw th,.hmaw td{padding:.3rem .7rem;text-align:left;border-bottom:1px solid #dde2e8;color:inherit}
.hmaw td{white-space:nowrap}.hmaw pre{white-space:pre-wrap;overflow-wrap:anywhere;margin:.2rem 0;color:inherit}
.hmaw details{margin:.3rem 0}.hmaw details>div{margin-left:1.2rem}.hmaw summary{cursor:pointer;overflow-wrap:anywhere}
.hmaw .scroll{margin:.8rem 0}.hmaw label{display:inline-block;margin-right:1rem}
.hmaw .lines{content-visibility:auto;contain-intrinsic-height:auto 200rem}
.hmaw dl{display:grid;grid-template-columns:10rem 1fr;gap:.2rem 1rem;padding:.6rem .9rem;background:#f5f7fa}
.hmaw dt{color:#566170;overflow-wrap:anywhere}.hmaw dd{margin:0;white-space:pre-wrap;overflow-wrap:anywhere}
.hmaw ins,.hmaw del{display:block;text-decoration:none}.hmaw ins{background:#dcf5e3}.hmaw del{background:#fde4e1}
</style>""")
_DOCUMENT = Markup("""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title></head><body>{body}</body></html>
""")


class Page:
    """The base of every report."""

    _title = "Report"

    @property
    def table(self) -> Table:
        """Its main figures."""
        raise NotImplementedError

    def _summary(self) -> Iterator[Markup]:
        """Yield the parts that a notebook shows."""
        raise NotImplementedError

    def _details(self) -> Iterator[Markup]:
        """Yield the further parts that an HTML file has."""
        return iter(())

    def to_html(self) -> str:
        """Render one page, which loads nothing and runs no script."""
        parts = [Markup("<h1>{}</h1>").format(self._title), *self._summary(), *self._details()]
        return str(_DOCUMENT.format(title=self._title, body=_framed(parts)))

    def to_markdown(self) -> str:
        return self.table.to_markdown()

    def to_latex(self) -> str:
        """Render its table as a `tabular` for the booktabs package."""
        return self.table.to_latex()

    def to_dataframe(self) -> "pandas.DataFrame":
        return self.table.to_dataframe()

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a .html file, or its table to a .md, a .tex or a .csv file."""
        check_destination(path := Path(path).expanduser())
        forms = {".html": self.to_html, ".md": self.to_markdown, ".tex": self.to_latex, ".csv": self.table.to_csv}
        write_atomically(path, forms[path.suffix.lower()]().encode(errors="backslashreplace").decode())

    def _repr_html_(self) -> str:
        return str(_framed(self._summary()))


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"A report is written to a .html, a .md, a .tex or a .csv file; got {path}.")
    check_writable(path)


def _framed(parts: Iterable[Markup]) -> Markup:
    # The classes keep a notebook from reading dollar signs as mathematics.
    return _STYLE + Markup('<div class="hmaw tex2jax_ignore mathjax_ignore">{}</div>').format(Markup("\n").join(parts))


def paragraph(text: str) -> Markup:
    return Markup("<p>{}</p>").format(text)


def section(heading: str, *parts: Markup) -> Markup:
    """Render a heading above its parts, or nothing if there are none."""
    return Markup("<h2>{}</h2>{}").format(heading, Markup("\n").join(parts)) if parts else Markup()


def folded(summary: str, *parts: Markup) -> Markup:
    return Markup("<details><summary>{}</summary><div>{}</div></details>").format(summary, Markup("\n").join(parts))


def verbatim(text: str, heading: str = "") -> Markup:
    return Markup("<h3>{}</h3>" if heading else "{}").format(heading) + Markup("<pre>{}</pre>").format(text)


def diff(heading: str, unified: str) -> Markup:
    forms: dict[str, Any] = {"+": "<ins>{}</ins>", "-": "<del>{}</del>"}
    lines = (
        Markup(forms.get(line[:1], "<div>{}</div>")).format(f"{line[:1]} {line[1:]}")
        for line in unified.splitlines()[3:]
    )
    return Markup("<h3>{}</h3><pre>{}</pre>").format(heading, Markup().join(lines))


def picture(figure: "Figure", description: str) -> Markup:
    import matplotlib

    drawing = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "hmaw"}):
        figure.savefig(drawing, format="svg", metadata={"Date": None})
    data = base64.b64encode(drawing.getvalue()).decode()
    return Markup('<img alt="{}" src="data:image/svg+xml;base64,{}">').format(description, data)
