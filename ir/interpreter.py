"""Runs a graph with NumPy: the reference for every pass and back end, and eager mode's way until a graph is hot."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from .conditions import Condition, assumptions, check_all
from .errors import CellcError, Origin
from .sizes import Values, resolved, symbols_in
from .types import Shape, sizes_given

if TYPE_CHECKING:
    from .graph import Graph, Node

Interpreter = Callable[[Sequence[np.ndarray]], list[np.ndarray]]
"""Takes a graph's inputs. Its results may be views of them, of constants or of each other."""

_sizes: ContextVar[Values] = ContextVar("sizes", default=MappingProxyType({}))  # which a body shares with its graph


def evaluate(node: Node, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """One node's results, which may be views of its operands."""
    try:
        with np.errstate(all="ignore"):
            results = _with_present_sizes(node, *operands)
    except CellcError as error:
        raise error.at(node.origin) from None
    return results if isinstance(results, list) else [np.asarray(results)]


def interpret(graph: Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return interpreter(graph)(inputs)


def interpreter(graph: Graph, contiguous: bool = False) -> Interpreter:
    """Prepares a graph for many runs. With `contiguous`, each value is laid out as `bind` does, and so has its bits."""
    nodes = graph.ordered()
    numbers = {value: n for n, value in enumerate([*graph.inputs, *(each for node in nodes for each in node.results)])}
    outputs, order = [numbers[value] for value in graph.outputs], "C" if contiguous else "K"
    later: list[Any] = [None] * (len(numbers) - len(graph.inputs))
    measures = any(node.prim.name == "measure" for node in nodes)
    steps, is_read, needs = [], set(outputs), assumptions(graph) if measures else []
    for node in reversed(nodes):
        first = numbers[node.results[0]] if node.results else 0
        if node.prim.name == "const":
            later[first - len(graph.inputs)] = constant = node.attrs["value"].view()
            constant.flags.writeable = False
            continue
        operands = [numbers[value] for value in node.operands]
        rule = partial(_checked, _rule(node), needs) if node.prim.name == "measure" else _rule(node)
        steps.append((node, rule, operands, first, [number for number in operands if number not in is_read]))
        is_read.update(operands)
    steps.reverse()

    @np.errstate(all="ignore")
    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        values = [*inputs, *later]
        read = values.__getitem__
        for node, rule, operands, first, dead in steps:
            try:
                result = rule(*map(read, operands))
            except CellcError as error:
                raise error.at(node.origin) from None
            if type(result) is list:
                values[first : first + len(result)] = result
            else:
                values[first] = np.asarray(result, order=order)
            for number in dead:
                values[number] = None
        return [*map(read, outputs)]

    types = [value.type for value in graph.inputs]
    if not symbols_in(types) and not measures:
        return run

    def run_with_sizes(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with using_sizes(sizes_given(types, [array.shape for array in inputs]) | {**_sizes.get()}):
            return run(inputs)

    return run_with_sizes


@contextmanager
def using_sizes(values: Values) -> Iterator[None]:
    """Gives `evaluate` the values of a graph's symbols."""
    token = _sizes.set(values)
    try:
        yield
    finally:
        _sizes.reset(token)


def present_shape(shape: Shape) -> Shape:
    """For an `eager` rule: a shape in its body, with the sizes of the graph that is running."""
    return resolved(shape, _sizes.get())


def _rule(node: Node) -> Callable[..., Any]:
    if node.prim.name == "measure":
        return partial(_measure, node.attrs["name"])
    if not node.attrs:
        return node.prim.eager
    if symbols_in([*node.attrs.values()]):
        return partial(_with_present_sizes, node)
    return partial(node.prim.eager, **node.attrs)


def _with_present_sizes(node: Node, *operands: np.ndarray) -> Any:
    attrs = {name: resolved(attr, _sizes.get()) for name, attr in node.attrs.items()} if _sizes.get() else node.attrs
    return node.prim.eager(*operands, **attrs)


def _measure(name: str, count: np.ndarray) -> list[np.ndarray]:
    _sizes.set({**_sizes.get(), name: int(count)})
    return []


def _checked(measure: Callable[..., Any], needs: Sequence[tuple[Condition, Origin]], count: np.ndarray) -> Any:
    """No caller can check a size from data beforehand, and NumPy might broadcast one that does not fit."""
    results = measure(count)
    check_all(needs, _sizes.get())
    return results
