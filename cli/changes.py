"""Sums up in one line what a pass has changed in a graph."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..ir.errors import Origin
from ..ir.graph import Graph
from ..ir.primitive import Primitive
from ..ir.types import TensorType
from .terminal import counted

MOST_PRIMITIVES = 4  # that one clause names


class NodeSummary(NamedTuple):
    """Stands for a node. Passes copy bodies, so its identity would not last. `inside` names the nodes around it."""

    prim: Primitive
    origin: Origin
    types: tuple[TensorType, ...]
    attrs: frozenset[tuple[str, str]]
    inside: tuple[str, ...]


def snapshot(graph: Graph) -> list[NodeSummary]:
    """Lists the nodes in order, with those of all bodies. Later passes do not change the list."""

    def entries(graph: Graph, inside: tuple[str, ...]) -> Iterator[NodeSummary]:
        for node in graph.ordered():
            attrs = [
                (name, repr(attr)) for name, attr in node.attrs.items() if not isinstance(attr, Graph | np.ndarray)
            ]
            yield NodeSummary(
                node.prim, node.origin, tuple(each.type for each in node.results), frozenset(attrs), inside
            )
            for body in node.bodies():
                yield from entries(body, (*inside, node.prim.name))

    return list(entries(graph, ()))


def summary(before: list[NodeSummary], after: list[NodeSummary]) -> str:
    """Returns a phrase such as "removes 2 tile; rewrites 1 matmul", or "" if the two snapshots are the same."""
    if before == after:
        return ""
    gone, new = Counter(before) - Counter(after), Counter(after) - Counter(before)
    moves = _pair_off(gone, new, "inside")
    edits = _pair_off(gone, new, "attrs")
    old_prims, new_prims = (Counter(entry.prim for entry in each.elements()) for each in (gone, new))
    clauses = [
        _clause("removes", old_prims - new_prims),
        _clause("adds", new_prims - old_prims),
        _clause("rewrites", old_prims & new_prims),
    ]
    names = sorted({name for old, fresh in edits for name, _ in old.attrs ^ fresh.attrs})
    clauses.append(_clause(f"sets {', '.join(names)} on", Counter(old.prim for old, _ in edits)))
    for direction, count in Counter(_direction(old.inside, fresh.inside) for old, fresh in moves).items():
        clauses.append(f"moves {counted(count, 'node')} {direction}")
    return "; ".join(filter(None, clauses)) or "changes the order"


def _pair_off(
    gone: Counter[NodeSummary], new: Counter[NodeSummary], field: str
) -> list[tuple[NodeSummary, NodeSummary]]:
    """Takes out of both counters the pairs of entries that differ in this field alone."""
    waiting: dict[NodeSummary, list[NodeSummary]] = {}
    for entry in reversed(list(gone.elements())):
        waiting.setdefault(entry._replace(**{field: None}), []).append(entry)
    pairs = []
    for entry in list(new.elements()):
        if alike := waiting.get(entry._replace(**{field: None})):
            pairs.append((alike.pop(), entry))
    gone.subtract(old for old, _ in pairs)
    new.subtract(fresh for _, fresh in pairs)
    return pairs


def _direction(old: Iterable[str], new: Iterable[str]) -> str:
    entered, left = Counter(new) - Counter(old), Counter(old) - Counter(new)
    return f"into {', '.join(entered)}" if entered else f"out of {', '.join(left)}"


def _clause(verb: str, counts: Counter[Primitive]) -> str:
    named = counts.most_common(MOST_PRIMITIVES)
    text = ", ".join(f"{count:,} {prim}" for prim, count in named)
    if rest := counts.total() - sum(count for _, count in named):
        text += f" and {rest:,} more"
    return f"{verb} {text}" if named else ""
