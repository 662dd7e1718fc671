"""What a choice among whole teams found."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from hmaw.evals.reports.render.page import paragraph, picture, section
from hmaw.evals.reports.render.table import Table
from hmaw.evals.reports.scores import gain_text, score_text
from hmaw.optimizers.reports.optimization import Optimization
from hmaw.stats import Interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class Design:
    """One team's result on the rows that it was chosen by, so the best score overstates.

    Attributes:
        n: The rows that it lasted for.
        gain: Over the baseline, on those rows.
        calls: For one query, on average.
        cost: The same in US dollars, or None if the price is unknown.
    """

    name: str
    score: float
    ci: Interval
    n: int
    gain: float
    gain_ci: Interval
    calls: float
    cost: float | None
    is_baseline: bool
    is_recommended: bool


@dataclass(kw_only=True)
class Selection(Optimization):
    """The report of `TeamSearch`, `Pruner` or `CascadeFitter`. `before` and `gain` refer to the baseline design.

    Attributes:
        designs: Every team that ran, the recommended one first.
        recommendation: In one sentence.
    """

    designs: list[Design] = field(repr=False)
    recommendation: str

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"designs": [asdict(design) for design in self.designs]}

    @property
    def table(self) -> Table:
        """The designs, by score and cost."""
        columns: dict[str, Callable[[Design], Any]] = {
            "Design": lambda design: design.name + " (recommended)" * design.is_recommended,
            "Rows": lambda design: design.n,
            "Score": lambda design: score_text(design),
            "Gain, in points": lambda design: (
                "baseline" if design.is_baseline else gain_text(design.gain, design.gain_ci, "")
            ),
            "Calls a query": lambda design: f"{design.calls:.1f}",
        }
        columns |= {"Cost a query": lambda design: f"${design.cost:.3g}"} if self._is_priced else {}
        return Table.of(self.designs, columns, [asdict(design) for design in self.designs])

    def plot(self) -> "Figure":
        """Score against cost for one query, with 95% intervals, as a Matplotlib figure."""
        from hmaw.evals.reports.render.charts import Point, score_against_cost

        longest = max((design.n for design in self.designs), default=0)
        points = [
            Point(
                design.name,
                (design.cost or 0) if self._is_priced else design.calls,
                design.score,
                design.ci,
                "recommended" if design.is_recommended else "ran to the end" if design.n == longest else "fewer rows",
            )
            for design in self.designs
        ]
        return score_against_cost(points, "US dollars" if self._is_priced else "Calls")

    @property
    def _is_priced(self) -> bool:
        return all(design.cost is not None for design in self.designs) and any(design.cost for design in self.designs)

    _title = "Choice of team"

    def _summary(self) -> Iterator[Markup]:
        yield Markup("<p><b>{}</b></p>").format(self.recommendation)
        yield from super()._summary()
        if self.designs:
            note = "These are the rows that the designs were chosen by, so the best scores overstate."
            plot = picture(self.plot(), "Each design's score against its cost")
            yield section("Score against cost", plot, self.table.to_html(), paragraph(note))

    def __str__(self) -> str:
        table = [str(self.table)] if self.designs else []
        return "\n\n".join([*table, self.recommendation, super().__str__()])
