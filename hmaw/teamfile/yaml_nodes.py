"""Read YAML into nodes that know their lines, so that an error can name its place."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from hmaw._util.files import read_bytes
from hmaw.errors import InputError

SIZE_LIMIT, VALUE_LIMIT, DEPTH_LIMIT = 1 << 20, 20_000, 32
_PLAIN = {f"tag:yaml.org,2002:{tag}" for tag in ("bool", "float", "int", "null")}
_ALLOWED = _PLAIN | {f"tag:yaml.org,2002:{tag}" for tag in ("map", "merge", "seq", "str", "timestamp", "value")}


class PlacedError(InputError):
    """An error that already names its file and line."""


@dataclass(frozen=True)
class Node:
    """A value in the document, with the line of its key."""

    node: yaml.Node
    path: Path
    line: int

    def mistake(self, message: str) -> PlacedError:
        return PlacedError(f"{self.path}, line {self.line}: {message}")

    @property
    def is_text(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    def text(self) -> str:
        """The value as it is written, so that `no` and `007` stay text."""
        if not self.is_text:
            raise self.mistake("expected text. Put it in quotes if it holds a colon or begins with a bracket.")
        return self.node.value

    def items(self) -> list["Node"]:
        if not self.is_list:
            raise self.mistake("expected a list, such as [a, b].")
        return [Node(item, self.path, item.start_mark.line + 1) for item in self.node.value]

    def entries(self, allowed: Collection[str] | None = None) -> dict[str, "Node"]:
        if not isinstance(self.node, yaml.MappingNode):
            raise self.mistake("expected keys with values, such as `kind: debate`.")
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, node in self.node.value:
            value = Node(node, self.path, key.start_mark.line + 1)
            name = Node(key, self.path, value.line).text()
            if key.tag.endswith(":merge"):
                merged = value.entries(allowed) | merged
            elif name in own:
                raise value.mistake(f"{name} is given twice. Remove one.")
            elif allowed is not None and name not in allowed:
                raise value.mistake(f"{name} is not a key here. {suggestion(name, allowed)}")
            else:
                own[name] = value
        return merged | own

    def data(self) -> Any:
        """The value as plain data."""
        if self.is_list:
            return [item.data() for item in self.items()]
        if not self.is_text:
            return {key: value.data() for key, value in self.entries().items()}
        try:
            return yaml.SafeLoader("").construct_object(self.node) if self.node.tag in _PLAIN else self.text()
        except (LookupError, ValueError):
            raise self.mistake("this value cannot be read.") from None


def suggestion(name: str, allowed: Collection[str]) -> str:
    close = difflib.get_close_matches(name.lower(), allowed, 1, 0.7)
    return f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(allowed)}."


def read(path: Path) -> Node:
    try:
        root = yaml.compose(read_bytes(path, SIZE_LIMIT), yaml.SafeLoader)
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{path} is not UTF-8 or UTF-16 text, at position {error.position}. Save it as UTF-8."
        ) from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = "Indent with spaces, and quote text that holds a colon."
        raise InputError(f"{path}, line {line}: this is not valid YAML ({error.problem}). {remedy}") from error
    except RecursionError:
        raise InputError(f"{path} is nested more than {DEPTH_LIMIT} deep.") from None
    if root is None:
        raise InputError(
            f"{path} is empty. Begin it with a line such as `kind: debate`, or `teams: [single]` for a study."
        )
    _check(root, path)
    return Node(root, path, root.start_mark.line + 1)


def _check(root: yaml.Node, path: Path) -> None:
    """Refuse tags, and aliases that would multiply a small file without end."""
    waiting, count = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        here, count = Node(node, path, node.start_mark.line + 1), count + 1
        if node.tag not in _ALLOWED:
            raise here.mistake("this YAML takes no tags. Put text that begins with ! in quotes.")
        if depth > DEPTH_LIMIT or count > VALUE_LIMIT:
            raise here.mistake(f"the limits are {DEPTH_LIMIT} levels and {VALUE_LIMIT:,} values, aliases included.")
        if not here.is_text:
            children = node.value if here.is_list else [part for pair in node.value for part in pair]
            waiting += [(child, depth + 1) for child in children]
