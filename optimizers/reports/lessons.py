"""What a challenger was taught, and by which rows, as a report shows it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import dspy
from markupsafe import Markup

from hmaw._util.text import clip, fields_as_text
from hmaw.agent import Agent
from hmaw.chat.media import without_media
from hmaw.evals.reports.export import inputs_of
from hmaw.evals.reports.render.page import folded, paragraph, section, verbatim
from hmaw.evals.rows.examples import label_names, labels_for
from hmaw.programs.predictors import agents_of

TITLE_SHOWN = 100  # Characters of a lesson, before it is unfolded.
TEXT_SHOWN = 1000  # Characters of a case or a demonstration.


@dataclass(frozen=True)
class Lesson:
    """What one change told an agent: the new lines of its block, or an edit.

    Attributes:
        cases: The failed rows that taught it, as text. It has none if it was read from the labelled rows.
    """

    agent: str
    text: str
    cases: tuple[str, ...] = ()


def case_of(row: dspy.Example) -> str:
    labels = {name: row[name] for name in label_names(row)} or labels_for(["answer"], row)
    inputs = clip(fields_as_text(without_media(inputs_of(row, labels), {})), TEXT_SHOWN)
    return f"{inputs}\nRight answer: {clip(fields_as_text(labels), TEXT_SHOWN)}" if labels else inputs


def lessons_section(lessons: Iterable[Lesson]) -> Markup:
    def shown(lesson: Lesson) -> Markup:
        count = len(lesson.cases)
        source = (
            f"Taught by {count} failed row{'' if count == 1 else 's'}:" if count else "Read from the labelled rows."
        )
        title = f"{lesson.agent}: {clip(' '.join(lesson.text.split()), TITLE_SHOWN)}"
        return folded(title, verbatim(lesson.text), paragraph(source), *map(verbatim, lesson.cases))

    return section("Lessons, and the cases that taught them", *map(shown, lessons))


def demonstrations_section(team: dspy.Module) -> Markup:
    return section("Demonstrations", *(part for pair in agents_of(team).items() for part in _demonstrations(*pair)))


def _demonstrations(name: str, agent: Agent) -> Iterator[Markup]:
    if agent.demos:
        fields = agent.demo_fields
        demos = [without_media({key: demo[key] for key in fields if key in demo}, {}) for demo in agent.demos]
        texts = [verbatim(clip(fields_as_text(demo), TEXT_SHOWN), str(place)) for place, demo in enumerate(demos, 1)]
        yield folded(f"{name}: {len(demos)} in every request", *texts)
    if pool := agent.pool:
        yield paragraph(f"{name}: the {pool['count']} nearest to each query, from a pool of {len(pool['examples']):,}.")
