"""Graphs as text. docs/ir.md describes the format; `parser` reads it back."""

import hashlib
import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from .errors import Origin
from .frozen import FrozenGraph
from .graph import Graph, Node, Value
from .sizes import Size
from .types import BF16, COMPLEX, F32, short_name

VERSION = 1
LONGEST_CONSTANT = 256
PLAIN_NAME = r"[A-Za-z_][A-Za-z0-9_.]*"


def to_text(graph: Graph, *, origins: bool = True, constants: bool = False) -> str:
    """With `constants`, long ones are written out. Otherwise a digest stands for each, which cannot be parsed."""
    return Printer(origins, constants).text(graph)


def to_file_text(graph: Graph, *, constants: bool = False) -> str:
    return f"version {VERSION}\n{to_text(graph, constants=constants)}\n"


def freeze(graph: Graph) -> FrozenGraph:
    printer = Printer()
    return FrozenGraph(f"version {VERSION}\n{printer.text(graph)}\n", printer.elided)


class Printer:
    """A value keeps its name in all that one Printer prints, so that the texts of two stages can be compared."""

    def __init__(self, origins: bool = True, constants: bool = False) -> None:
        self.origins, self.constants = origins, constants
        self.names: dict[Value, str] = {}
        self.elided: dict[str, np.ndarray] = {}
        self._counters: dict[Graph, Iterator[int]] = defaultdict(itertools.count)

    def text(self, graph: Graph) -> str:
        return "\n".join(self._lines(graph, "graph"))

    def _lines(self, graph: Graph, keyword: str) -> Iterator[str]:
        names = self.names
        for value, name in input_names(graph).items():
            names[value] = "%" + (name if re.fullmatch(PLAIN_NAME, name) else json.dumps(name))
        inputs = [f"{'weight ' if v.node.attrs['weight'] else ''}{names[v]}: {v.type}" for v in graph.inputs]
        yield f"{keyword}({', '.join(inputs)}):" if len(inputs) <= 8 else f"{keyword}("
        if len(inputs) > 8:
            yield from (f"        {text}," for text in inputs)
            yield "):"
        for node in graph.ordered():
            names.update({each: f"%{next(self._counters[graph])}" for each in node.results if each not in names})
            yield f"    {self.line(node)}"
            for key, attr in node.attrs.items():
                if isinstance(attr, Graph):
                    yield from (f"        {line}" for line in self._lines(attr, key))
        yield f"    return {', '.join(names[output] for output in graph.outputs)}".rstrip()

    def line(self, node: Node) -> str:
        """Returns its `statement`, with its origin."""
        return f"{self.statement(node)}{_origin(node.origin) if self.origins else ''}"

    def statement(self, node: Node) -> str:
        """For a node of a graph that has been printed."""
        attrs = [f"{key}={self._literal(attr)}" for key, attr in node.attrs.items() if not isinstance(attr, Graph)]
        results = ", ".join(f"{self.names[result]}: {result.type}" for result in node.results)
        call = f"{node.prim}({', '.join([*(self.names[operand] for operand in node.operands), *attrs])})"
        return f"{results} = {call}" if results else call

    def _literal(self, attr: Any) -> str:
        if isinstance(attr, np.ndarray) and attr.size > LONGEST_CONSTANT and not self.constants:
            digest = hashlib.sha256(attr.dtype.str.encode() + attr.tobytes()).hexdigest()[:32]
            self.elided[digest] = attr
            return f'elided("{digest}")'
        return _literal(attr)


def input_names(graph: Graph) -> dict[Value, str]:
    """Made distinct."""
    names: dict[Value, str] = {}
    taken: set[str] = set()
    for value in graph.inputs:
        name = value.node.attrs["name"]
        while name in taken:
            name += f".{len(names)}"
        taken.add(name)
        names[value] = name
    return names


def _origin(origin: Origin) -> str:
    return f"  @ {' '.join(map(json.dumps, (origin.operator, origin.scope, origin.place)))}" if any(origin) else ""


def _literal(attr: Any) -> str:
    match attr:
        case np.ndarray() if attr.dtype in COMPLEX:
            return _literal(np.stack([attr.real, attr.imag], -1))
        case np.ndarray() if attr.dtype == BF16:
            return _literal(attr.astype(F32))
        case np.ndarray() if attr.ndim:
            return f"[{', '.join(map(_literal, attr.ravel()))}]"
        case np.ndarray():
            return _literal(attr[()])
        case np.dtype():
            return short_name(attr)
        case np.floating():
            if math.isnan(attr):
                return "-nan" if np.signbit(attr) else "nan"
            # The parser rounds twice, through float64, for which the shortest digits are not always enough.
            short = float(np.format_float_scientific(attr))
            return repr(short if type(attr)(short) == attr else float(attr))
        case tuple():
            return f"({', '.join(map(_literal, attr))}{',' if len(attr) == 1 else ''})"
        case Size():
            return f"{{{attr}}}"
        case str():
            return json.dumps(attr)
    return str(attr)
