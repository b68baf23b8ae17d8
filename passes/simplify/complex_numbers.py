"""Rewrites arithmetic on complex numbers as that on their two parts.

Kernels then see complex values only in memory.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ...ir import primitives as prims
from ...ir.builder import Term, terms
from ...ir.graph import Graph, Node, Value
from ...ir.primitive import Kind, Primitive
from ...ir.types import BOOL, COMPLEX, DType, part_dtype

Parts = tuple[Term, Term]


def split_complex(graph: Graph) -> None:
    known: dict[Value, Parts] = {}

    def parts(x: Term) -> Any:
        return x if x.dtype not in COMPLEX else known.get(x.value) or _unstacked(x.apply(prims.AS_REAL))

    for node in graph.ordered():
        is_computed = node.operands and node.prim.kind is not Kind.STRUCTURE
        if is_computed and any(value.dtype in COMPLEX for value in (*node.operands, node.result)):
            if node.prim in (prims.SCATTER, prims.UPDATE_SLICE):
                graph.replace(node, _update_pairs(graph, node, parts).value)
                continue
            operands = [parts(Term(graph, node, value)) for value in node.operands]
            result = _RULES[node.prim](*operands, **node.attrs) if node.prim in _RULES else _each_part(node, operands)
            whole = _stacked(result).apply(prims.AS_COMPLEX) if isinstance(result, tuple) else result
            known |= {whole.value: result} if isinstance(result, tuple) else {}
            graph.replace(node, whole.value)


def _update_pairs(graph: Graph, node: Node, parts: Callable[[Term], Parts]) -> Term:
    """An update of some elements leaves the others as the pairs that they are in memory, so it can be in place."""
    base, *others = terms(graph, node, node.operands)
    others = [_stacked(parts(each)) if each.dtype in COMPLEX else each for each in others]
    return base.apply(prims.AS_REAL).apply(node.prim, *others, **node.attrs).apply(prims.AS_COMPLEX)


def _unstacked(x: Term) -> Parts:
    real, imaginary = (x.along(len(x.shape) - 1, part, 1).reshape(x.shape[:-1]) for part in (0, 1))
    return real, imaginary


def _stacked(parts: Parts) -> Term:
    real, imaginary = (each.reshape((*each.shape, 1)) for each in parts)
    return real.apply(prims.CONCAT, imaginary, axis=len(parts[0].shape))


def _each_part(node: Node, operands: Sequence[Any]) -> Parts:
    """For what is linear: movement, sums and choices."""

    def part(number: int) -> Term:
        first, *others = (each[number] if isinstance(each, tuple) else each for each in operands)
        return first.apply(node.prim, *others, **node.attrs)

    return part(0), part(1)


def _product(prim: Primitive) -> Callable[[Parts, Parts], Parts]:
    return lambda x, y: (
        x[0].apply(prim, y[0]) - x[1].apply(prim, y[1]),
        x[0].apply(prim, y[1]) + x[1].apply(prim, y[0]),
    )


def _divide(x: Parts, y: Parts) -> Parts:
    """The divisor is scaled first, so that its square neither overflows nor vanishes."""
    scale = y[0].apply(prims.ABS).apply(prims.MAXIMUM, y[1].apply(prims.ABS))
    is_zero = scale.equals(0)
    c, d = scale.constant(1).where(is_zero, y[0] / scale), scale.constant(0).where(is_zero, y[1] / scale)
    real, imaginary = (each / (c * c + d * d) / scale for each in _product(prims.MUL)(x, (c, -d)))
    return real, imaginary


def _equal(x: Parts, y: Parts) -> Term:
    return x[0].equals(y[0]) & x[1].equals(y[1])


def _cast(x: Any, *, dtype: DType) -> Term | Parts:
    if dtype == BOOL:
        return x[0].cast(BOOL) | x[1].cast(BOOL)
    real, imaginary = x if isinstance(x, tuple) else (x, x.full(0))
    return real.cast(part_dtype(dtype)), imaginary.cast(part_dtype(dtype))


_RULES: dict[Primitive, Callable[..., Term | Parts]] = {
    prims.AS_COMPLEX: _unstacked,
    prims.AS_REAL: _stacked,
    prims.CAST: _cast,
    prims.DIV: _divide,
    prims.EQUAL: _equal,
    prims.NOT_EQUAL: lambda x, y: ~_equal(x, y),
    prims.MATMUL: _product(prims.MATMUL),
    prims.MUL: _product(prims.MUL),
}
