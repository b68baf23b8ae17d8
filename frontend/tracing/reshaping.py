"""Reshapes that are a view in some calls and a copy in others, by the path that was taken or by run-time sizes.

`x.T.reshape(-1)` of an `f32[N,3]` is a view where N is 1. The graph makes a copy. Only if the function could tell,
which takes a write, does the graph require sizes for which it is one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from ...ir.conditions import Condition
from ...ir.graph import Value
from ...ir.sizes import symbols_in
from ...ir.walks import reachable
from ..tensor import Tensor, base_of, layout_of, view_of, wrap
from ..views import Layout, Step, View, copy_conditions
from .functionalizer import Functionalizer, Link, Reshaping, links_of


def unsure_reshape(trace: Functionalizer, x: Tensor, step: Step, value: Value) -> Tensor | None:
    """The step's result, unless the layout of x tells for every call whether that is a view."""
    layouts = _possible_layouts(x)
    are_views = {layout is not None and step.layout(layout, value.shape) is not None for layout in layouts}
    can_ask = not (trace.reusable or trace.speculating or trace.mapping)  # and could not start again at a later write
    if len(are_views) > 1:
        if can_ask:
            return None if (actual := trace.as_the_caller_has_it(x)) is x else view_of(actual, step)
        trace.link(result := wrap(value), Link(base_of(x), None))
        return result
    if True in are_views or not trace.symbols.in_use or not (conditions := _copy_conditions(x, layouts, step)):
        return None
    if can_ask and (names := symbols_in(conditions) - trace.symbols.fixed.keys()):
        trace.symbols.fix(names)
        return view_of(x, step)
    trace.link(result := wrap(value), Link(x, None, reshaping=Reshaping(step, conditions, value.node.origin)))
    return result


def _possible_layouts(x: Tensor) -> list[Layout | None]:
    def sources(tensor: Tensor) -> list[Tensor]:
        # An unknown link holds for views too, and says nothing of shapes.
        return [link.source for link in links_of(tensor) if link.test is not None]

    found: list[Layout | None] = [layout_of(x)]
    for source in reachable(sources(base_of(x)), sources, id):
        layout = layout_of(source)
        for each in x._data.chain() if type(x._data) is View else ():
            layout = layout and each.step.layout(layout, each.shape)
        found.append(layout)
    return found


def _copy_conditions(x: Tensor, layouts: list[Layout | None], step: Step) -> list[Condition]:
    base = base_of(x)
    if base._strides is not None and symbols_in(layout_of(base).shape):  # those strides are one call's
        return [Condition(x.ir_type.size, "==", 0)]
    earlier = [each for link in links_of(base) if link.reshaping for each in link.reshaping.conditions]
    return [*earlier, *(each for layout in layouts if layout for each in copy_conditions(layout, step))]


def assume_copy(trace: Functionalizer, reshaping: Reshaping, written: Tensor) -> None:
    """For a write on one side of a reshape. What no later line and no caller sees needs no requirement."""
    neighbours = defaultdict[int, list[Tensor]](list)
    for tensor in trace.linked_tensors():
        for link in links_of(tensor):
            neighbours[id(tensor)].append(base_of(link.source))
            neighbours[id(base_of(link.source))].append(tensor)
    family = {id(each): each for each in reachable([written], lambda each: neighbours[id(each)], id)}
    others = [each for each in family.values() if each is not written]
    is_reshaped_again = any(
        id(view.base) in family and links_of(view.base) and view.needs_strides() for view in trace.symbolic_views
    )
    if is_reshaped_again or not all(map(trace.is_local, others)):
        trace.require_copy(reshaping)
    for tensor in filter(trace.is_local, others):
        trace.stale.setdefault(trace.born[id(tensor)], []).append(reshaping)


def _reshapes(trace: Functionalizer) -> list[tuple[Tensor, Tensor, Reshaping]]:
    """Each tensor that may be a view, with its source. That link is its only one."""
    links = ((tensor, link) for tensor in trace.linked_tensors() for link in links_of(tensor))
    return [(tensor, link.source, link.reshaping) for tensor, link in links if link.reshaping]


def resolve_reshapes(trace: Functionalizer) -> None:
    """In a trace for one call the sizes are known, so each of these is a view or is not."""
    for tensor, source, reshaping in _reshapes(trace):
        actual = view_of(source, reshaping.step)
        is_view = base_of(actual) is base_of(source)
        if is_view and any(reshaping is each for missed in trace.stale.values() for each in missed):
            trace.restart("it writes to a tensor that a reshape shares for these sizes")
        vars(tensor)["_links"] = (Link(actual, True),) if is_view else links_of(actual)
    if not _reshapes(trace):
        trace.stale.clear()


def end_reshapes(trace: Functionalizer, is_seen: Callable[[Tensor, Tensor], bool]) -> bool:
    """At the end of a trace, makes them all copies. Returns whether there were any.

    `is_seen` takes one and its source, and says whether the caller could tell.
    """
    found = _reshapes(trace)
    for tensor, source, reshaping in found:
        if is_seen(tensor, source):
            trace.require_copy(reshaping)
    for tensor, _, _ in found:
        vars(tensor)["_links"] = ()
    return bool(found)
