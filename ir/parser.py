"""Reads the text that `printer` writes. Every node is type-checked as it is read."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from . import primitives
from .errors import CellcError, IRError, Origin
from .graph import INPUT, NOWHERE, RETURN, Graph, Value
from .primitive import PRIMITIVES
from .printer import PLAIN_NAME, VERSION
from .sizes import parse_sizes
from .types import COMPLEX, DTYPES, TensorType, parse_type, part_dtype

MAX_NESTING = 32

_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_TOKEN = re.compile(
    rf"""(?P<skip>[ \t\r\ufeff]+|\#.*) | (?P<newline>\n) | (?P<value>%(?:\d+|{PLAIN_NAME}|{_STRING}))
    | (?P<type>\w+\[[^]\n]*\]) | (?P<number>-?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|inf\b|nan\b)) | (?P<name>\w+)
    | (?P<string>{_STRING}) | (?P<size>{{[^}}\n]*}}) | (?P<mark>.)""",
    re.VERBOSE | re.ASCII,
)
_NAMED = {"True": True, "False": False, "None": None, **DTYPES}
T = TypeVar("T")


class _Token(NamedTuple):
    kind: str
    text: str
    offset: int


def parse(text: str, constants: Mapping[str, np.ndarray] | None = None) -> Graph:
    """`constants` holds those that the text leaves out, by their digests."""
    return _Parser(text, constants or {}).file()


def _constant(numbers: Any, type: TensorType) -> np.ndarray:
    """A complex number is written as its two parts."""
    if type.dtype in COMPLEX and not isinstance(numbers, np.ndarray):
        numbers = np.asarray(numbers, part_dtype(type.dtype)).view(type.dtype)
    return np.asarray(numbers, type.dtype).reshape(type.shape)


class _Parser:
    def __init__(self, text: str, constants: Mapping[str, np.ndarray]) -> None:
        self.text, self.constants = text, constants
        matches = (match for match in _TOKEN.finditer(text) if match.lastgroup != "skip")
        self.tokens = [_Token(str(match.lastgroup), match[0], match.start()) for match in matches]
        self.tokens += [_Token("newline", "\n", len(text)), _Token("end", "", len(text))]
        self.tokens.reverse()

    @property
    def next(self) -> _Token:
        return self.tokens[-1]

    def error(self, token: _Token, message: str) -> IRError:
        line, column = self.text.count("\n", 0, token.offset) + 1, token.offset - self.text.rfind("\n", 0, token.offset)
        return IRError(f"line {line}, column {column}: {message}")

    def accept(self, text: str) -> bool:
        return self.next.text == text and bool(self.tokens.pop())

    def expect(self, kind: str, text: str = "") -> _Token:
        if self.next.kind != kind or text not in ("", self.next.text):
            found = repr(self.next.text) if self.next.text.strip() else "the end of the line"
            raise self.error(self.next, f"expected {repr(text) if text else f'a {kind}'}, but found {found}.")
        return self.tokens.pop()

    def skip_blank_lines(self) -> None:
        while self.accept("\n"):
            pass

    def end_line(self) -> None:
        self.expect("newline")
        self.skip_blank_lines()

    def items(self, item: Callable[[], T], close: str) -> list[T]:
        """A list with commas. Inside brackets it may span lines."""
        items: list[T] = []
        while True:
            if close in ")]":
                self.skip_blank_lines()
            if self.accept(close):
                return items
            items.append(item())
            if self.next.text != close:
                self.expect("mark", ",")

    def file(self) -> Graph:
        self.skip_blank_lines()
        if self.accept("version"):
            if (version := self.expect("number")).text != str(VERSION):
                raise self.error(version, f"this cellc reads IR of version {VERSION}, not {version.text}.")
            self.end_line()
        self.expect("name", "graph")
        graph = self.graph(0)
        if self.next.kind != "end":
            raise self.error(self.next, "the text goes on after the graph's return.")
        return graph

    def graph(self, depth: int) -> Graph:
        self.check_depth(depth)
        graph = Graph()
        values: dict[str, Value] = {}
        self.expect("mark", "(")
        for weight, (name, type) in self.items(lambda: (self.accept("weight"), self.declaration()), ")"):
            label = json.loads(name.text[1:]) if name.text[1] == '"' else name.text[1:]
            self.define(values, name, graph.add_input(type, label, weight))
        self.expect("mark", ":")
        self.end_line()
        while not self.accept("return"):
            if self.next.kind == "end":
                raise self.error(self.next, "the graph has no return.")
            self.statement(graph, values, depth)
        graph.set_outputs(self.items(lambda: self.use(values), "\n"))
        self.skip_blank_lines()
        return graph

    def check_depth(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self.error(self.next, f"the text nests more than {MAX_NESTING} levels deep.")

    def declaration(self) -> tuple[_Token, TensorType]:
        name = self.expect("value")
        self.expect("mark", ":")
        token = self.expect("type")
        try:
            return name, parse_type(token.text)
        except CellcError as error:
            raise self.error(token, error.message) from None

    def define(self, values: dict[str, Value], name: _Token, value: Value) -> None:
        if values.setdefault(name.text, value) is not value:
            raise self.error(name, f"{name.text} is defined twice.")

    def use(self, values: dict[str, Value]) -> Value:
        if (name := self.expect("value")).text not in values:
            raise self.error(name, f"{name.text} is not defined.")
        return values[name.text]

    def statement(self, graph: Graph, values: dict[str, Value], depth: int) -> None:
        results = [] if self.next.text in PRIMITIVES else self.items(self.declaration, "=")
        name = self.expect("name")
        if (prim := PRIMITIVES.get(name.text)) is None or prim in (INPUT, RETURN):
            raise self.error(name, f"there is no primitive {name.text!r}.")
        operands: list[Value] = []
        attrs: dict[str, Any] = {}

        def argument() -> None:
            if self.next.kind == "value":
                operands.append(self.use(values))
            else:
                key = self.expect("name").text
                self.expect("mark", "=")
                attrs[key] = self.literal(0)

        self.expect("mark", "(")
        self.items(argument, ")")
        origin = self.origin()
        self.end_line()
        while self.next.kind == "name" and self.next.text not in PRIMITIVES:
            key = self.expect("name").text
            attrs[key] = self.graph(depth + 1)
        stated = [type for _, type in results]
        try:
            if prim is primitives.CONST:
                with np.errstate(over="raise"):
                    attrs["value"] = _constant(attrs["value"], stated[0])
            node = graph.append(prim, operands, attrs, origin)
        except CellcError as error:
            raise self.error(name, f"{prim} {error.message}") from None
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            detail = f"it lacks {error}" if isinstance(error, KeyError) else re.sub(r"^\S+\(\)", "it", str(error))
            raise self.error(name, f"{prim} has wrong operands or attributes: {detail}.") from None
        if (inferred := [result.type for result in node.results]) != stated:
            raise self.error(name, f"{prim} gives {', '.join(map(str, inferred))}, not {', '.join(map(str, stated))}.")
        for (token, _), result in zip(results, node.results, strict=True):
            self.define(values, token, result)

    def origin(self) -> Origin:
        if not self.accept("@"):
            return NOWHERE
        operator, scope, place = (self.expect("string") for _ in range(3))
        file, _, line = json.loads(place.text).rpartition(":")
        if not line.isdecimal():
            raise self.error(place, 'a place is written "file:line".')
        return Origin(json.loads(operator.text), json.loads(scope.text), file, int(line))

    def literal(self, depth: int) -> Any:
        self.check_depth(depth)
        token = self.next
        if self.accept("("):
            return tuple(self.items(lambda: self.literal(depth + 1), ")"))
        if self.accept("["):
            return self.items(lambda: self.literal(depth + 1), "]")
        if token.kind == "string":
            return json.loads(self.tokens.pop().text)
        if token.kind == "size":
            try:
                (size,) = parse_sizes(self.tokens.pop().text[1:-1])
            except ValueError:
                raise self.error(token, f"{token.text} is not a size.") from None
            return size
        if token.text in _NAMED:
            return _NAMED[self.tokens.pop().text]
        if self.accept("elided"):
            _, digest, _ = self.expect("mark", "("), json.loads(self.expect("string").text), self.expect("mark", ")")
            if digest not in self.constants:
                raise self.error(token, "this constant was left out of the text. Print the graph with its constants.")
            return self.constants[digest]
        text = self.expect("number").text
        return int(text) if text.lstrip("-").isdecimal() else float(text)
