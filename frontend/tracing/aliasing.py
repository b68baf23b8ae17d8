"""Tensors that share memory in some calls only.

After `y = a if test else b`, the graph has a value of its own for y, but a write to y must reach a or b, and a write to
those may reach y. So y is linked to both, and each write is passed along the links with a `select`. What nothing reads
is swept away with all other dead nodes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np

from ...backends.runtime.buffers import Array, overlap
from ...ir.errors import UnsupportedError
from ...ir.graph import Value
from ...ir.primitive import bind
from ...ir.primitives import AND, NOT, OR, SELECT
from ...ir.sizes import is_measured, symbols_in
from ..origins import user_origin
from ..parameter import Parameter
from ..tensor import Tensor, array_of, base_of, layout_of, steps_of
from ..views import View
from .traced_number import Number

if TYPE_CHECKING:
    from .trace import Subtrace, Trace


class Link(NamedTuple):
    """A tensor is its `source` when the `test` is `expected`. The test is True for always, and None for unknown."""

    source: Tensor
    test: Tensor | bool | None
    expected: bool = True


def links_of(tensor: Tensor) -> tuple[Link, ...]:
    return vars(tensor).get("_links", ())


def may_alias(leaf: Any) -> TypeGuard[Tensor]:
    """A number cannot be written to, and a Parameter that a path ends with is copied."""
    return isinstance(leaf, Tensor) and not isinstance(leaf, Number | Parameter)


def roots_of(inner: Subtrace, leaf: Any) -> dict[int, Tensor]:
    """By id, the bases that a tensor may lie in. Links are followed as far as the edge of the subtrace."""
    found, pending = dict[int, Tensor](), [leaf] if may_alias(leaf) else []
    while pending:
        if id(base := base_of(pending.pop())) not in found:
            found[id(base)] = base
            pending += [] if inner.is_outer(base) else [link.source for link in links_of(base)]
    return found


def link_ends(
    trace: Trace, inner: Subtrace, ends: Sequence[tuple[Tensor, Any]], test: Tensor, expected: bool = True
) -> None:
    """Each of these tensors is what stands beside it, from the subtrace, when the test is as expected."""
    owners: dict[int, Tensor] = {}  # by a base that was made in the subtrace, the first tensor that may lie in it
    for tensor, leaf in ends:
        if not may_alias(tensor) or not may_alias(leaf):
            continue
        if inner.is_outer(base_of(leaf)) and (inner.is_outer(leaf) or _is_fixed(leaf)):
            trace.link(tensor, Link(leaf, test, expected))
            continue
        for key, root in roots_of(inner, leaf).items():
            if (source := root if inner.is_outer(root) else owners.setdefault(key, tensor)) is not tensor:
                trace.link(tensor, Link(source, None))


def _is_fixed(view: Tensor) -> bool:
    """Whether a view can be taken again outside the subtrace that took it."""
    return not layout_of(view).shifts and not any(map(is_measured, symbols_in(steps_of(view))))


def propagate(trace: Trace, written: Tensor) -> None:
    """Pass a write to a base on: back to all that it may be, and from those to all that may be one of them."""
    linked = trace.linked_tensors()
    reached: dict[int, Value | None] = {id(written): None}  # the bases, with the condition for each if there is one
    for tensor in reversed(linked):
        for link in links_of(tensor) if id(tensor) in reached else ():
            if type(view := link.source._data) is View and view.is_read_only:
                trace.restart("it writes to a tensor that may be a broadcast")
            condition = _combined(AND, reached[id(tensor)], _condition(trace, link))
            key = id(_copy(trace, tensor, link.source, condition))
            if key in reached:
                condition = reached[key] and condition and _combined(OR, reached[key], condition)
            reached[key] = condition
    changed = set(reached)
    for tensor in linked:
        if id(tensor) in reached and reached[id(tensor)] is None:
            continue
        for link in links_of(tensor):
            if id(base_of(link.source)) in changed:
                changed.add(id(_copy(trace, link.source, tensor, _condition(trace, link))))


def _condition(trace: Trace, link: Link) -> Value | None:
    if link.test is None:
        trace.restart("it writes to a tensor that may share memory with another after a branch or loop")
    if not isinstance(link.test, Tensor):
        return None
    return trace.value_of(link.test) if link.expected else bind(NOT, trace.value_of(link.test))


def _combined(prim: Any, a: Value | None, b: Value | None) -> Value | None:
    return bind(prim, a, b) if a and b else a or b


def _copy(trace: Trace, source: Tensor, target: Tensor, condition: Value | None) -> Tensor:
    new = trace.value_of(source)
    return trace.store(target, bind(SELECT, condition, new, trace.value_of(target)) if condition else new)


def held_by(roots: Iterable[Any]) -> set[int]:
    """The ids of these tensors, and of all that they keep alive."""
    found, pending = set[int](), list(roots)
    while pending:
        if isinstance(tensor := pending.pop(), Tensor) and id(tensor) not in found:
            found.add(id(tensor))
            pending += [each for link in links_of(tensor) for each in (link.source, link.test)]
            if type(view := tensor._data) is View:
                pending += [view.base, *(position for position, _ in view.layout.shifts)]
    return found


def shared_bases(written: Mapping[Any, Tensor], inputs: Mapping[Any, Tensor]) -> dict[int, Tensor]:
    """By id, the bases in which a written tensor may overlap an input that has another key. All are the caller's.

    Two bases overlap only if they were made from one array of another library, and no graph can follow that.
    """
    found, others = {}, [(key, each, base_of(each)) for key, each in {**inputs, **written}.items()]
    counts = Counter(id(base) for _, _, base in others)
    plain = [each for each in others if not isinstance(each[2], Parameter) and isinstance(each[2]._data, Array)]
    for own_key, target in written.items():
        if isinstance(base := base_of(target), Parameter):
            candidates = [each for each in others if each[2] is base] if counts[id(base)] > 1 else []
        else:
            candidates = plain if isinstance(base._data, Array) else []
            base._own()
        for key, other, other_base in candidates:
            if key != own_key and _may_overlap(target, other):
                if other_base is not base:
                    message = "A compiled function cannot write to a Tensor that shares an array with another input."
                    raise UnsupportedError(message, "Make one a view of the other.").at(user_origin())
                found[id(base)] = base
    return found


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    if all(isinstance(base_of(each)._data, np.ndarray) for each in (a, b)):
        return bool(np.may_share_memory(array_of(a), array_of(b)))
    return overlap(*(array_of(each if layout_of(each).is_contiguous else base_of(each)) for each in (a, b)))
