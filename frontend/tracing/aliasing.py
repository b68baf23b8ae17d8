"""Tensors that share memory in some calls only.

After `y = a if test else b`, the graph has a value of its own for y, but a write to y must reach a or b, and a write to
those may reach y. So y is linked to both, and each write is passed along the links with a `select`. What nothing reads
is swept away with all other dead nodes.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from heapq import heappop, heappush
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from ...backends.runtime.buffers import Array, overlap
from ...ir.errors import UnsupportedError
from ...ir.graph import Value
from ...ir.primitive import bind
from ...ir.primitives import AND, NOT, OR, SELECT
from ...ir.sizes import is_measured, symbols_in
from ...ir.walks import reachable
from ..origins import user_origin
from ..parameter import Parameter
from ..tensor import Tensor, array_of, base_of, layout_of, steps_of
from ..views import View, Window
from .functionalizer import Functionalizer, Link, Subtrace, links_of
from .reshaping import assume_copy
from .traced_number import Number


def may_alias(leaf: Any) -> TypeGuard[Tensor]:
    """A number cannot be written to, and a Parameter that a path ends with is copied."""
    return isinstance(leaf, Tensor) and not isinstance(leaf, Number | Parameter)


class Alias(NamedTuple):
    """A tensor that another may be. That is so when the condition holds: a value, True for always, None for unknown."""

    source: Any
    condition: Value | bool | None


def aliases_of(trace: Functionalizer, leaf: Any, is_outer: Callable[[Tensor], bool]) -> dict[int, Alias]:
    """By id, the leaf and all that it may be. Links are followed until they reach an outer tensor, or a view."""
    found = {id(leaf): Alias(leaf, True)} if may_alias(leaf) else {}
    pending = [(0, id(leaf))] if found else []  # the latest first, since links lead to earlier tensors
    while pending:
        tensor, reached = found[heappop(pending)[1]]
        for link in () if is_outer(tensor) else links_of(tensor):
            if (key := id(link.source)) not in found:
                heappush(pending, (-trace.born.get(key, 0), key))
            earlier = found.get(key, Alias(None, False)).condition
            found[key] = Alias(link.source, _either(earlier, _both(reached, _condition(trace, link))))
    return found


def bases_of(leaf: Tensor, is_outer: Callable[[Tensor], bool]) -> dict[int, Tensor]:
    """By id, the bases that a tensor may lie in. Links are followed until they reach an outer one."""

    def linked(base: Tensor) -> list[Tensor]:
        return [] if is_outer(base) else [base_of(link.source) for link in links_of(base)]

    return {id(base): base for base in reachable([base_of(leaf)], linked, id)}


def aliases_after(
    trace: Functionalizer, inner: Subtrace, ends: Mapping[Any, Any], windows: bool = False
) -> dict[tuple[Any, Hashable], Alias]:
    """What the tensors that a subtrace ends with may be: outer tensors, or earlier ones among the ends themselves.

    An entry's key starts with the end's own. Its source is a Tensor, or the key of that earlier end. The conditions
    are computed by nodes that belong to the subtrace. With `windows`, so may the positions of a source be.
    """
    found: dict[tuple[Any, Hashable], Alias] = {}
    holders = defaultdict[int, list[Alias]](list)  # by the id of an inner tensor, the ends that may be it

    def add(end: Any, name: Hashable, source: Any, condition: Any) -> None:
        found[end, name] = Alias(source, _either(found.get((end, name), Alias(None, False)).condition, condition))

    def meet(end: Any, tensor: Tensor, condition: Any) -> None:
        if inner.is_outer(base_of(tensor)):
            add(end, name_of(tensor), tensor, condition)
            return
        for other, shared in holders[id(tensor)]:
            if other != end:
                add(end, other, other, _both(shared, condition))
        holders[id(tensor)].append(Alias(end, condition))

    for end, leaf in ends.items():
        for tensor, condition in aliases_of(trace, leaf, inner.is_outer).values():
            base = base_of(tensor)
            if condition is not None and (
                tensor is base or inner.is_outer(tensor) or (inner.is_outer(base) and _is_fixed(tensor, windows))
            ):
                meet(end, tensor, condition)
                continue
            for each in bases_of(tensor, inner.is_outer).values():
                meet(end, each, None)
    return found


def name_of(tensor: Tensor) -> Hashable:
    """The same for two views that were taken in the same way."""
    steps = (step._replace(start=id(step.start)) if isinstance(step, Window) else step for step in steps_of(tensor))
    return id(base_of(tensor)), *((type(step), step) for step in steps)


def _is_fixed(view: Tensor, windows: bool) -> bool:
    """Whether a view can be taken again outside the subtrace that took it."""
    return (windows or not layout_of(view).shifts) and not any(map(is_measured, symbols_in(steps_of(view))))


def has_unknown_links(trace: Functionalizer) -> bool:
    return any(link.test is None and not link.reshaping for each in trace.linked_tensors() for link in links_of(each))


def propagate(trace: Functionalizer, written: Tensor) -> None:
    """Pass a write to a base on: back to all that it may be, and from those to all that may be one of them."""
    linked = trace.linked_tensors()
    changed: dict[int, Any] = {id(written): True}  # the bases, each with the condition under which it has changed

    def copy(source: Tensor, target: Tensor, link: Link) -> None:
        if link.reshaping:
            assume_copy(trace, link.reshaping, base_of(source))
            return
        if link.test is None:
            trace.restart("it writes to a tensor that may share memory with another after a branch or loop")
        if type(view := target._data) is View and view.is_read_only:
            trace.restart("it writes to a tensor that may be a broadcast")
        condition, new = _both(changed[id(base_of(source))], _condition(trace, link)), trace.value_of(source)
        base = trace.store(target, new if condition is True else bind(SELECT, condition, new, trace.value_of(target)))
        changed[id(base)] = _either(changed.get(id(base), False), condition)

    for tensor in reversed(linked):
        for link in links_of(tensor) if id(tensor) in changed else ():
            copy(tensor, link.source, link)
    for tensor in linked:
        for link in links_of(tensor) if changed.get(id(tensor)) is not True else ():
            if id(base_of(link.source)) in changed:
                copy(link.source, tensor, link)


def _condition(trace: Functionalizer, link: Link) -> Any:
    if not isinstance(link.test, Tensor):
        return link.test
    return trace.value_of(link.test) if link.expected else bind(NOT, trace.value_of(link.test))


def _both(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return None
    return b if a is True else a if b is True else bind(AND, a, b)


def _either(a: Any, b: Any) -> Any:
    """`a` is False if there is nothing yet."""
    if a is False:
        return b
    if a is None or b is None:
        return None
    return True if a is True or b is True else bind(OR, a, b)


def held_by(roots: Iterable[Any]) -> set[int]:
    """The ids of these tensors, and of all that they keep alive."""

    def tensors(items: Iterable[Any]) -> list[Tensor]:
        return [each for each in items if isinstance(each, Tensor)]

    def held(tensor: Tensor) -> list[Tensor]:
        items = [each for link in links_of(tensor) for each in (link.source, link.test)]
        if type(view := tensor._data) is View:
            items += [view.base, *(position for position, _ in view.layout.shifts)]
        return tensors([*items, vars(tensor).get("is_int_if")])

    return set(map(id, reachable(tensors(roots), held, id)))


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
