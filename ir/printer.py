"""Graphs as text. docs/ir.md describes the format; `parser` reads it back."""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from .errors import Origin
from .graph import Graph, Value
from .types import short_name

VERSION = 1
LONGEST_CONSTANT = 256
PLAIN_NAME = r"[A-Za-z_][A-Za-z0-9_.]*"


def to_text(graph: Graph, *, origins: bool = True, constants: bool = False) -> str:
    """With `constants`, long ones are written out. Otherwise a digest stands for each, which cannot be parsed."""
    return "\n".join(_lines(graph, "graph", origins, constants))


def to_file_text(graph: Graph, *, constants: bool = False) -> str:
    return f"version {VERSION}\n{to_text(graph, constants=constants)}\n"


def _lines(graph: Graph, keyword: str, origins: bool, constants: bool) -> Iterator[str]:
    names = _input_names(graph)
    inputs = ["weight " * value.node.attrs["weight"] + f"{name}: {value.type}" for value, name in names.items()]
    yield f"{keyword}({', '.join(inputs)}):" if len(inputs) <= 8 else f"{keyword}("
    if len(inputs) > 8:
        yield from (f"        {text}," for text in inputs)
        yield "):"
    for node in graph.ordered():
        for result in node.results:
            names[result] = f"%{len(names) - len(graph.inputs)}"
        attrs = [
            f"{key}={_literal(attr, constants)}" for key, attr in node.attrs.items() if not isinstance(attr, Graph)
        ]
        results = ", ".join(f"{names[result]}: {result.type}" for result in node.results)
        call = f"{node.prim}({', '.join([*(names[operand] for operand in node.operands), *attrs])})"
        yield f"    {results} = {call}{_origin(node.origin) if origins else ''}"
        for key, attr in node.attrs.items():
            if isinstance(attr, Graph):
                yield from (f"        {line}" for line in _lines(attr, key, origins, constants))
    yield f"    return {', '.join(names[output] for output in graph.outputs)}".rstrip()


def _input_names(graph: Graph) -> dict[Value, str]:
    names: dict[Value, str] = {}
    taken: set[str] = set()
    for value in graph.inputs:
        name = value.node.attrs["name"]
        while name in taken:
            name += f".{len(names)}"
        taken.add(name)
        names[value] = "%" + (name if re.fullmatch(PLAIN_NAME, name) else json.dumps(name))
    return names


def _origin(origin: Origin) -> str:
    return f"  @ {' '.join(map(json.dumps, (origin.operator, origin.scope, origin.place)))}" if origin.line else ""


def _literal(attr: Any, constants: bool) -> str:
    match attr:
        case np.ndarray() if attr.size > LONGEST_CONSTANT and not constants:
            return f'elided("{hashlib.sha256(attr.tobytes()).hexdigest()[:32]}")'
        case np.ndarray() if attr.ndim:
            return f"[{', '.join(_literal(item, constants) for item in attr.flat)}]"
        case np.ndarray():
            return _literal(attr[()], constants)
        case np.dtype():
            return short_name(attr)
        case np.floating():
            sign = "-" * bool(np.signbit(attr))
            return sign + ("nan" if math.isnan(attr) else repr(float(np.format_float_scientific(abs(attr)))))
        case tuple():
            return f"({', '.join(_literal(item, constants) for item in attr)}{',' * (len(attr) == 1)})"
        case str():
            return json.dumps(attr)
    return str(attr)
