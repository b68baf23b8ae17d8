"""Makes a `loop` node of a step function."""

from collections.abc import Callable, Sequence
from typing import Any

from ...ir.graph import outline
from ...ir.loops import Loop
from ...ir.types import TensorType
from ...passes.simplify.loops import hoisted
from ..origins import running_operator, user_origin
from ..tensor import Tensor, Variable, base_of, wrap
from ..tracing.aliasing import bases_of, may_alias
from ..tracing.functionalizer import Link, Subtrace
from ..tracing.trace import CannotStage, Trace
from ..tracing.traced_number import Number
from ..trees import leaves, map_leaves
from .joining import JoinedType, is_same, join, kind_of, paired
from .speculation import rebuilt

MOST_TRACES = 8  # of one step, each of which finds more of its state

Step = Callable[[Any, Sequence[Tensor]], tuple[Any, Any]]
"""Takes the state and a row of each stack. Gives the next state and more rows. The state and those may be trees."""


def trace_loop(
    trace: Trace, step: Step, state: Any, stacks: Sequence[Tensor], count: int, reverse: bool, links: bool = False
) -> tuple[Any, Any]:
    """The last state, and the stacks of the rows. With `links`, they may share memory as in a Python loop.

    The step is traced until it changes just what it has been given as the loop's state.
    """
    graph, starts, written = trace.graph, leaves(state), dict[int, Tensor]()
    carried = {n: kind for n, leaf in enumerate(starts) if may_alias(leaf) and (kind := kind_of(leaf))}
    row_types = [TensorType(each.ir_type.dtype, each.ir_type.shape[1:]) for each in stacks]
    for _ in range(MOST_TRACES):
        kinds = [*carried.values(), *(JoinedType(target.ir_type, is_number=False) for target in written.values())]
        inputs = list(map(trace.placeholder, [*(type for kind in kinds for type in kind.types), *row_types]))
        with trace.subtrace() as inner:
            try:
                given = iter(inputs)
                before = [carried[n].tensor(given) if n in carried else leaf for n, leaf in enumerate(starts)]
                for target in written.values():
                    trace.set_value(target, wrap(next(given)))
                new_state, results = step(rebuilt(state, before), rows := list(map(wrap, given)))
                _check_step(inner, [*before, *rows, *starts, *stacks], leaves(results))
                after = [new for _, new in paired("the state", state, new_state)[1]]
                pairs = enumerate(zip(before, after, strict=True))
                changed = {
                    n: join("the state", *pair, copies_parameters=True) for n, pair in pairs if not is_same(*pair)
                }
                if changed == carried and inner.writes().keys() == written.keys():
                    ends, new_rows = [after[n] for n in carried], _tensors(results)
                    outputs = [*_values(trace, kinds, [*ends, *written.values()]), *map(trace.value_of, new_rows)]
                    (body,), fixed = outline(graph, [(inner.nodes(), outputs)], inputs)
                    break
                carried, written = changed, written | {key: target for key, (target, _) in inner.writes().items()}
            finally:
                graph.remove([*inner.nodes(), *(value.node for value in inputs)])
    else:
        raise CannotStage("the types of its state do not settle")

    count, origin = trace.symbols.inner(count), user_origin(running_operator.get(), trace.scope)
    first = _values(trace, kinds, [*(starts[n] for n in carried), *written.values()])
    whole = [trace.symbols.with_shape(trace.value_of(each), (count, *each.ir_type.shape[1:])) for each in stacks]
    values = iter(hoisted(graph, Loop(body, first, whole, fixed, count, reverse)).add_to(graph, origin).results)
    finals = {n: kind.tensor(values) for n, kind in carried.items()}
    for target in written.values():
        trace.set_value(target, wrap(next(values)))
    new_stacks = list(map(wrap, values))
    if links:
        sources = {id(row): [stack] for row, stack in zip(rows, stacks, strict=True)}
        sources |= {id(before[n]): [*(starts[n] for n in carried), *finals.values()] for n in carried}
        _link(trace, inner, list(zip([*ends, *new_rows], [*finals.values(), *new_stacks], strict=True)), sources)
    stacked = iter(new_stacks)
    results = map_leaves(lambda leaf: next(stacked) if isinstance(leaf, Tensor) else leaf, results)
    return rebuilt(state, [finals.get(n, leaf) for n, leaf in enumerate(starts)]), results


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def _values(trace: Trace, kinds: Sequence[JoinedType], items: Sequence[Any]) -> list[Any]:
    return [value for kind, item in zip(kinds, items, strict=True) for value in kind.values(trace, item, {})]


def _check_step(inner: Subtrace, given: Sequence[Any], results: Sequence[Any]) -> None:
    if any(id(base_of(tensor)) in inner.all_writes for tensor in _tensors(given)):
        raise CannotStage("it writes to its state or to an item")
    for leaf in results:
        kind_of(leaf)  # which refuses a size that is found in the step
        if isinstance(leaf, Number | Variable):
            raise CannotStage("it gives a number for each step")


def _link(trace: Trace, inner: Subtrace, pairs: list[tuple[Any, Tensor]], sources: dict[int, list[Any]]) -> None:
    """Each pair is what a step gives, and its result. `sources` has what a tensor of the step stands for, by its id."""
    for end, result in pairs:
        if not (may_alias(result) and isinstance(end, Tensor)):
            continue
        for base in bases_of(end, lambda _: False).values():
            for other in [base] if inner.is_outer(base) else sources.setdefault(id(base), [result]):
                is_older = not trace.has_made(other) or trace.born[id(other)] < trace.born[id(result)]
                if isinstance(other, Tensor) and is_older:
                    trace.link(result, Link(base_of(other), None))
