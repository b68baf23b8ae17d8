"""Adds to a gradient's total at the least cost: a few elements in place, and a loop's products all at once."""

from collections.abc import Collection, Mapping

from ...ir import primitives as prims
from ...ir.builder import Term
from ...ir.graph import Value
from ...ir.sizes import size_hint
from ..lowering.windows import read_window
from ..simplify.constant_folding import constant

_REARRANGING = (prims.RESHAPE, prims.TRANSPOSE)


def added(total: Term, term: Term) -> Term:
    """A term that is zero but for a window or some rows changes only those, so a loop over a tensor stays linear."""
    for dense, sparse in ((total, term), (term, total)):
        node = sparse.value.node
        if node.prim in (prims.UPDATE_SLICE, prims.SCATTER) and _is_zeros(node.operands[0]):
            operands = list(map(dense.of, node.operands[1:]))
            if node.prim is prims.UPDATE_SLICE:
                update, *starts = operands
                update = read_window(dense, update.shape, starts, **node.attrs) + update
                return dense.apply(node.prim, update, *starts, **node.attrs)
            if node.attrs["op"] == "add":
                return dense.apply(node.prim, *operands, **node.attrs)
    return total + term


def _is_zeros(value: Value) -> bool:
    known = constant(value.node.operands[0]) if value.node.prim is prims.BROADCAST else None
    return known is not None and not known.any()


def terms_of(total: Value, start: Value) -> list[Value]:
    """The values that `total` is the sum of, as far as they were added to `start` one by one. It may be the first."""
    terms: list[Value] = []
    while (
        total is not start and total.node.prim is prims.ADD and {*(x.type for x in total.node.operands)} == {total.type}
    ):
        total, term = total.node.operands
        terms.append(term)
    return [total, *reversed(terms)]


def depth_of_product(term: Value) -> int:
    """The length of the sums in a product of two matrices, or 0 for any other term."""
    node = _behind_views(term).node
    return size_hint(node.operands[1].shape[0]) if node.prim is prims.MATMUL and node.result.type.rank == 2 else 0


def sources(term: Value, stacked: Collection[Value]) -> list[Value]:
    """The values of a step from whose stacks `over_all_steps` computes a term's sum."""
    value = _behind_views(term, stacked)
    if value not in stacked and (depth_of_product(value) or _is_sum(value)):
        return [_behind_views(operand, stacked) for operand in value.node.operands]
    return [value]


def over_all_steps(term: Value, stacks: Mapping[Value, Term]) -> Term:
    """The sum of a term of each step. Of products, it is one product that is as many times as deep."""
    node = term.node
    if term not in stacks:
        if node.prim in _REARRANGING:
            return over_all_steps(node.operands[0], stacks).apply(node.prim, **node.attrs)
        if node.prim is prims.REDUCE:
            return _stack(node.operands[0], stacks).reduce([0, *(axis + 1 for axis in node.attrs["axes"])])
        a, b = (_stack(operand, stacks) for operand in node.operands)
        depth = b.shape[0] * b.shape[1]
        return a.move_axes(2, 1).reshape((depth, a.shape[1])).transpose((1, 0)) @ b.reshape((depth, b.shape[2]))
    return stacks[term].reduce([0])


def _is_sum(value: Value) -> bool:
    return value.node.prim is prims.REDUCE and value.node.attrs["op"] == "add"


def _behind_views(value: Value, stop: Collection[Value] = ()) -> Value:
    while value not in stop and value.node.prim in _REARRANGING:
        value = value.node.operands[0]
    return value


def _stack(value: Value, stacks: Mapping[Value, Term]) -> Term:
    if value in stacks:
        return stacks[value]
    whole = _stack(value.node.operands[0], stacks)
    if value.node.prim is prims.RESHAPE:
        return whole.reshape((whole.shape[0], *value.shape))
    return whole.transpose((0, *(axis + 1 for axis in value.node.attrs["axes"])))
