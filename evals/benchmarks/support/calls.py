"""Read the function calls in a reply, without running any of it."""

import ast
import json
import operator
import re
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

MAX_CHARACTERS = 100_000
REPLY = "<reply>"  # The name under which a reply is parsed.
_MAX_NUMBER = 1e300
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
UNREADABLE = (ArithmeticError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError)


class Call(NamedTuple):
    """`native` marks one from a provider's tool-calling API, where the dots in a name are underscores."""

    name: str
    arguments: dict[str, Any]
    native: bool = False


def read_calls(reply: str) -> list[Call]:
    """The calls of a reply that is nothing else: `[f(x=1), g()]`, or `[{"f": {"x": 1}}]` from an API."""
    text = re.sub(r"\A\s*```(?:python|json)\b", "", reply).strip("` \t\r\n")
    try:
        if re.match(r"\[\s*\{", text):
            return [_native_call(call) for call in json.loads(text)]
        tree = _parse(f"[{text.removeprefix('[').removesuffix(']')}]")
        return [_call(node) for node in tree.elts] if isinstance(tree, ast.List) else []
    except (AttributeError, *UNREADABLE):
        return []


def read_value(text: str) -> Any:
    """The value of a literal or of arithmetic on numbers. Any other text is its own value."""
    try:
        return _value(_parse(text.strip()))
    except UNREADABLE:
        return text


@cache  # Each change of the filters makes Python repeat warnings that it has given.
def hush_syntax_warnings() -> None:
    """Python's remarks on a reply, as on an odd escape in it, are not for the user."""
    warnings.filterwarnings("ignore", module=REPLY)


def _parse(text: str) -> ast.expr:
    if len(text) > MAX_CHARACTERS:
        raise ValueError("too long")
    hush_syntax_warnings()
    return ast.parse(text, REPLY, mode="eval").body


def _native_call(call: dict[str, Any]) -> Call:
    ((name, arguments),) = call.items()
    return Call(name, dict((json.loads(arguments) if isinstance(arguments, str) else arguments).items()), native=True)


def _call(node: ast.expr) -> Call:
    if not isinstance(node, ast.Call):
        raise ValueError("not a call")
    return Call(ast.unparse(node.func), {str(keyword.arg): _value(keyword.value) for keyword in node.keywords})


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value):
            return "..." if value is ... else value
        case ast.List(items):
            return [_value(item) for item in items]
        case ast.Tuple(items):
            return tuple(_value(item) for item in items)
        case ast.Dict(keys, values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.UnaryOp(ast.USub(), operand):
            return -_number(operand)
        case ast.BinOp(left, action, right) if type(action) in _ARITHMETIC:
            first, second = _number(left), _number(right)
            _ARITHMETIC[type(action)](float(first), float(second))  # Overflows at once where integers would take hours.
            return _ARITHMETIC[type(action)](first, second)
        case ast.Call(keywords=[_, *_]):
            name, arguments, _ = _call(node)
            return {name: arguments}
        case ast.Name() | ast.Call() | ast.Subscript():  # A variable, which stands for its own name.
            return ast.unparse(node)
    raise ValueError("not a value")


def _number(node: ast.expr) -> float:
    if not (isinstance(value := _value(node), int | float) and abs(value) < _MAX_NUMBER):
        raise ValueError("not a number")
    return value
