"""Instructions with placeholders, written as {name} or {{name}}."""

import re
from collections.abc import Mapping

# A placeholder of any common engine. An optimiser must keep these, whoever fills them.
ANY_PLACEHOLDER = re.compile(
    r"\{\{[^{}\n]+\}\}|\$?\{[A-Za-z_][\w.\[\]-]*(?:![rsa])?(?::[^{}\s]*)?\}|\{%.+?%\}|%\(\w+\)s"
)
# One that hmaw fills.
_PLACEHOLDER = re.compile(r"\{\{ *([^\W\d]\w*) *\}\}|\{([^\W\d]\w*)\}")
# Front matter, or a statement, a comment, a section or an expression of Jinja, Mustache or Handlebars.
_UNFILLED = re.compile(
    r"\A\s*--- *\n(?:(?:#.*)?\n)*+\w+:.*\n(?:.*\n)*?--- *$|\{%[^%]{0,500}%\}|\{%.*?%\}|\{#.*?#\}"
    r"|\{\{(?! *[^\W\d]\w* *\}\})[-~]? *(?:[#/^>!&$]|[^\W\d]\w*(?: *[-.|\[(+~]| if | or ))[^{}\n]*\}\}",
    re.MULTILINE,
)


def why_unfillable(template: str) -> str | None:
    """Name the first thing in `template` that is meant for another engine, and would be sent as it stands."""
    if not (found := _UNFILLED.search(template)):
        return None
    thing = "front matter" if found[0].lstrip().startswith("---") else found[0][:60]
    return f"This template has {thing}, and only {{name}} and {{{{name}}}} are filled. Render the rest first."


def placeholders_in(template: str) -> list[str]:
    return list(dict.fromkeys(match[1] or match[2] for match in _PLACEHOLDER.finditer(template)))


def filled(template: str, values: Mapping[str, str]) -> str:
    """Fill the placeholders in one pass, so that no value is expanded again. Unknown names stay as they are."""
    return _PLACEHOLDER.sub(lambda match: values.get(match[1] or match[2], match[0]), template)


def values_behind(text: str, template: str) -> dict[str, str] | None:
    """Recover the values that turned `template` into `text`. Return None if no values would."""
    text, template = text.strip(), template.strip()
    names = [match[1] or match[2] for match in _PLACEHOLDER.finditer(template)]
    first, *literals = _PLACEHOLDER.split(template)[::3]
    values: dict[str, str] = {}
    start = len(first)
    for place, (name, literal) in enumerate(zip(names, literals, strict=True), 1):
        end = len(text) - len(literal) if place == len(names) else text.find(literal, start)
        values.setdefault(name, text[start:end])
        start = end + len(literal)
    return values if filled(template, values) == text else None
