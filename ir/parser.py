"""Reads the text that `printer` writes. Every node is type-checked as it is read."""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from . import primitives
from .attributes import signature
from .errors import CellcError, IRError, Origin
from .frozen import FrozenGraph
from .graph import INPUT, NOWHERE, RETURN, Graph, Node, Value
from .primitive import PRIMITIVES, Primitive
from .printer import PLAIN_NAME, VERSION
from .sizes import symbols_in
from .types import (
    BOOL,
    COMPLEX,
    DTYPES,
    INTEGERS,
    MAX_BYTES,
    TensorType,
    extremes,
    parse_type,
    part_dtype,
    read_sizes,
    sizes_given,
)

MAX_TEXT = 1 << 28  # characters
MAX_NESTING = 100  # of bodies
MAX_TUPLE_NESTING = 8
MAX_DIGITS = 400  # no dtype holds a whole number that long

_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_TOKEN = re.compile(
    rf"""[ \t\r\ufeff]*+ (?:\#.*+)?
    (?: (?P<newline>\n) | (?P<value>%(?:\d+|{PLAIN_NAME}|{_STRING})) | (?P<type>\w++\[[^]\n]*+\])
      | (?P<number>-?(?:\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|inf\b|nan\b)) | (?P<name>\w+) | (?P<string>{_STRING})
      | (?P<size>{{[^}}\n]*+}}) | (?P<mark>.) | (?P<end>\Z) )""",
    re.VERBOSE | re.ASCII,
)
# The file's name must be one that the operating system can look up.
_PLACE = re.compile(r"([^\0\ud800-\udc7f\udd00-\udfff]*):([0-9]{1,9})")
_NAMED = {"True": True, "False": False, "None": None, **DTYPES}
T = TypeVar("T")


class _Token(NamedTuple):
    kind: str
    text: str
    offset: int


class _Scope(NamedTuple):
    """A graph that is being read, with the values and the run-time sizes that its next node may use."""

    graph: Graph
    values: dict[str, Value]
    symbols: set[str]
    depth: int


def thaw(frozen: FrozenGraph) -> Graph:
    return parse(frozen.text, frozen.constants)


def parse(text: str, constants: Mapping[str, np.ndarray] | None = None) -> Graph:
    """`constants` holds those that the text leaves out, by their digests."""
    if len(text) > MAX_TEXT:
        raise IRError(f"the text has {len(text):,} characters, but the limit is {MAX_TEXT:,}.")
    return _Parser(text, constants or {}).file()


def _constant(elements: Any, type: TensorType) -> np.ndarray:
    """A complex number is written as its two parts."""
    if symbols_in(type):
        raise IRError(f"needs fixed sizes, but is said to be {type}.")
    if isinstance(elements, np.ndarray):
        if (elements.dtype, elements.size) != (type.dtype, type.size):
            raise IRError(f"is said to be {type}, but is stored as {elements.size} of {elements.dtype}.")
        return elements.reshape(type.shape)
    elements = elements if isinstance(elements, list) else [elements]
    dtype = part_dtype(type.dtype) if type.dtype in COMPLEX else type.dtype
    if len(elements) * dtype.itemsize != type.nbytes:
        raise IRError(f"needs {type.nbytes // dtype.itemsize} numbers for {type}, but has {len(elements)}.")
    kinds = (bool,) if dtype == BOOL else (int,) if dtype in INTEGERS else (int, float)
    low, high = extremes(dtype)
    if wrong := [each for each in elements if each.__class__ not in kinds or each < low or each > high]:
        raise IRError(f"cannot have {wrong[0]!r} as an element of {type}.")
    try:
        with np.errstate(over="raise"):
            numbers = list(map(float, elements)) if float in kinds else elements
            return np.array(numbers, dtype).view(type.dtype).reshape(type.shape)
    except ArithmeticError:
        raise IRError(f"has a number that {type} cannot hold.") from None


def _unquoted(string: str) -> str:
    return json.loads(string) if "\\" in string else string[1:-1]


class _Parser:
    """Tokens are made one at a time, so that a mistake is found without a look at the rest of the text."""

    def __init__(self, text: str, constants: Mapping[str, np.ndarray]) -> None:
        self.text, self.constants = text, constants
        self.matches = _TOKEN.finditer(text + "\n")
        self.types: dict[str, tuple[TensorType, frozenset[str]]] = {}
        self.next = _Token("start", "", 0)
        self.take()

    def take(self) -> _Token:
        token = self.next
        if match := next(self.matches, None):
            kind: Any = match.lastgroup
            self.next = _Token(kind, match[kind], match.start(kind))
        return token

    def error(self, token: _Token, message: str) -> IRError:
        offset = min(token.offset, len(self.text))
        line, column = self.text.count("\n", 0, offset) + 1, offset - self.text.rfind("\n", 0, offset)
        brief = message if len(message) <= 600 else f"{message[:400]} ... {message[-200:]}"
        return IRError(f"line {line}, column {column}: {brief}")

    def accept(self, text: str) -> bool:
        return self.next.text == text and bool(self.take())

    def expect(self, kind: str, text: str = "") -> _Token:
        if self.next.kind != kind or text not in ("", self.next.text):
            found = {"newline": "the end of the line", "end": "the end of the text"}.get(self.next.kind)
            wanted = repr(text) if text else f"a {kind}"
            raise self.error(self.next, f"expected {wanted}, but found {found or repr(self.next.text)}.")
        return self.take()

    def skip_blank_lines(self) -> None:
        while self.next.kind == "newline":
            self.take()

    def end_line(self) -> None:
        self.expect("newline")
        self.skip_blank_lines()

    def items(self, item: Callable[[], T], close: str) -> list[T]:
        """A list with commas. Inside brackets it may span lines."""
        items: list[T] = []
        spans_lines = close in ")]"
        while True:
            if spans_lines:
                self.skip_blank_lines()
            if self.accept(close):
                return items
            items.append(item())
            if spans_lines:
                self.skip_blank_lines()
            if self.next.text != close:
                self.expect("mark", ",")

    def file(self) -> Graph:
        self.skip_blank_lines()
        if self.accept("version"):
            if (version := self.expect("number")).text != str(VERSION):
                raise self.error(version, f"this cellc reads IR of version {VERSION}, not {version.text}.")
            self.end_line()
        self.expect("name", "graph")
        graph = self.graph(_Scope(Graph(), {}, set(), 0))
        if self.next.kind != "end":
            raise self.error(self.next, "the text goes on after the graph's return.")
        return graph

    def graph(self, scope: _Scope) -> Graph:
        if scope.depth > MAX_NESTING:
            raise self.error(self.next, f"the text nests more than {MAX_NESTING} bodies deep.")
        self.inputs(scope)
        while not self.accept("return"):
            if self.next.kind == "end":
                raise self.error(self.next, "the graph has no return.")
            self.statement(scope)
        scope.graph.set_outputs(self.items(lambda: self.use(scope), "\n"))
        self.skip_blank_lines()
        return scope.graph

    def inputs(self, scope: _Scope) -> None:
        self.expect("mark", "(")
        inputs = self.items(lambda: (self.accept("weight"), *self.declaration()), ")")
        if not scope.depth:
            types = [type for _, _, type, _ in inputs]
            scope.symbols.update(sizes_given(types, [type.shape for type in types]))
        for weight, name, type, symbols in inputs:
            if weight and (scope.depth or symbols):
                raise self.error(name, "a weight has fixed sizes, and is an input of the whole graph.")
            self.check_known(name, symbols, scope)
            label = _unquoted(name.text[1:]) if name.text[1] == '"' else name.text[1:]
            self.define(scope, name, scope.graph.add_input(type, label, weight))
        self.expect("mark", ":")
        self.end_line()

    def declaration(self) -> tuple[_Token, TensorType, frozenset[str]]:
        """A value's name and type, and the symbols in that."""
        name = self.expect("value")
        self.expect("mark", ":")
        if (token := self.expect("type")).text not in self.types:
            try:
                self.types[token.text] = (type := parse_type(token.text)), symbols_in(type)
            except CellcError as error:
                raise self.error(token, error.message) from None
        return name, *self.types[token.text]

    def check_known(self, token: _Token, symbols: frozenset[str], scope: _Scope) -> None:
        if unknown := symbols - scope.symbols:
            raise self.error(token, f"no dimension of an input, and no measure before this, gives {min(unknown)}.")

    def define(self, scope: _Scope, name: _Token, value: Value) -> None:
        if scope.values.setdefault(name.text, value) is not value:
            raise self.error(name, f"{name.text} is defined twice.")

    def use(self, scope: _Scope) -> Value:
        if (name := self.expect("value")).text not in scope.values:
            raise self.error(name, f"{name.text} is not defined.")
        return scope.values[name.text]

    def statement(self, scope: _Scope) -> None:
        results = [] if self.next.kind == "name" else self.items(self.declaration, "=")
        name = self.expect("name")
        if (prim := PRIMITIVES.get(name.text)) is None or prim in (INPUT, RETURN):
            raise self.error(name, f"there is no primitive {name.text!r}.")
        operands, attrs = self.arguments(prim, scope)
        origin = self.origin()
        self.end_line()
        while self.next.text in signature(prim).bodies and self.next.text not in attrs:
            symbols = set() if prim is primitives.PREPARE else set(scope.symbols)  # it runs before any call
            key = self.take().text
            attrs[key] = self.graph(_Scope(Graph(), {}, symbols, scope.depth + 1))
        try:
            node = _append(scope.graph, prim, operands, attrs, origin, [type for _, type, _ in results])
        except CellcError as error:
            raise self.error(name, f"{prim} {error.message}") from None
        for (token, _, symbols), result in zip(results, node.results, strict=True):
            self.check_known(token, symbols, scope)
            self.define(scope, token, result)
        if prim is primitives.MEASURE:
            if attrs["name"] in scope.symbols:  # the values that were made with the old size would keep their room
                raise self.error(name, f"the size {attrs['name']} is defined twice.")
            scope.symbols.add(attrs["name"])

    def arguments(self, prim: Primitive, scope: _Scope) -> tuple[list[Value], dict[str, Any]]:
        operands: list[Value] = []
        attrs: dict[str, Any] = {}

        def argument() -> None:
            if self.next.kind == "value":
                return operands.append(self.use(scope))
            if (key := self.expect("name")).text in attrs:
                raise self.error(key, f"{key.text} is given twice.")
            self.expect("mark", "=")
            attrs[key.text] = self.elements() if prim is primitives.CONST else self.literal(scope, 0)

        self.expect("mark", "(")
        self.items(argument, ")")
        return operands, attrs

    def origin(self) -> Origin:
        if not self.accept("@"):
            return NOWHERE
        operator, scope, place = self.expect("string"), self.expect("string"), self.expect("string")
        if not (match := _PLACE.fullmatch(_unquoted(place.text))):
            raise self.error(place, 'a place is written "file:line".')
        # An error quotes that line, so the text must not be able to point at any file that it likes.
        return Origin(_unquoted(operator.text), _unquoted(scope.text), os.path.basename(match[1]), int(match[2]))

    def elements(self) -> Any:
        """Of a constant."""
        token = self.next
        if self.accept("elided"):
            _, digest, _ = self.expect("mark", "("), _unquoted(self.expect("string").text), self.expect("mark", ")")
            if digest not in self.constants:
                raise self.error(token, "this constant was left out of the text. Print the graph with its constants.")
            return self.constants[digest]
        return self.items(self.scalar, "]") if self.accept("[") else self.scalar()

    def scalar(self) -> Any:
        if self.next.text in _NAMED:
            return _NAMED[self.take().text]
        if len((token := self.expect("number")).text) > MAX_DIGITS:
            raise self.error(token, f"this number has more than {MAX_DIGITS} digits.")
        return int(token.text) if token.text.lstrip("-").isdecimal() else float(token.text)

    def literal(self, scope: _Scope, depth: int) -> Any:
        token = self.next
        if self.accept("("):
            if depth == MAX_TUPLE_NESTING:
                raise self.error(token, f"the text nests more than {MAX_TUPLE_NESTING} tuples deep.")
            return tuple(self.items(lambda: self.literal(scope, depth + 1), ")"))
        if token.kind == "string":
            return _unquoted(self.take().text)
        if token.kind == "size":
            try:
                (size,) = read_sizes(self.take().text[1:-1])
            except ValueError:
                raise self.error(token, f"{token.text} is not a size.") from None
            self.check_known(token, symbols_in(size), scope)
            return size
        if isinstance(value := self.scalar(), int) and abs(value) > MAX_BYTES:
            raise self.error(token, f"{value} does not fit in 64 bits.")
        return value


def _append(
    graph: Graph, prim: Primitive, operands: list[Value], attrs: dict[str, Any], origin: Origin, types: list[TensorType]
) -> Node:
    """`types` are those that the text states for its results."""
    if prim is primitives.CONST and "value" in attrs:
        if len(types) != 1:
            raise IRError(f"has one result, not {len(types)}.")
        attrs["value"] = _constant(attrs["value"], types[0])
    if fault := signature(prim).fault(len(operands), attrs):
        raise IRError(fault)
    node = graph.append(prim, operands, attrs, origin)
    if (inferred := [result.type for result in node.results]) != types:
        given, stated = (", ".join(map(str, each)) or "nothing" for each in (inferred, types))
        raise IRError(f"gives {given}, not {stated}.")
    return node
