"""Sums of products over any axes. Each becomes a batch of matrix products."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

from ....ir.errors import ArgumentError, ShapeError
from ....ir.types import NUMBERS
from ...tensor import Tensor
from ..arguments import as_axis, as_int, as_ints, need_rank
from ..calling import Matching, Promoted, promote_all
from ..operator import Operator, Random, Sample, operator
from ..reduce.reductions import accumulated, reduce
from ..shape.diagonals import diagonal
from ..shape.rearranging import roll
from ..shape.shapes import broadcast_to, expand_dims, reshape, transpose
from .products import batch_product, matmul, matrix_product

Labelled = tuple[Tensor, list[Hashable]]  # a label for each axis
X, MATRIX, VECTOR = Random(2, 3, 4), Random(3, 4), Random(4)


def _arranged(operand: Labelled, *groups: Sequence[Hashable]) -> Tensor:
    """One axis for each group of labels. Axes that are in none are summed."""
    (x, labels), wanted = operand, [label for group in groups for label in group]
    sizes = dict(zip(labels, x.shape, strict=True))
    if summed := [axis for axis, label in enumerate(labels) if label not in wanted]:
        x, labels = reduce("add", x, summed, keep_dims=False), [label for label in labels if label in wanted]
    shape = [math.prod(sizes[label] for label in group) for group in groups]
    return reshape(transpose(x, [labels.index(label) for label in wanted]), shape)


def _contracted(a: Labelled, b: Labelled, kept: Sequence[Hashable]) -> Labelled:
    shared = [label for label in a[1] if label in b[1]]
    sizes = dict(zip(a[1], a[0].shape, strict=True))
    for label, size in zip(b[1], b[0].shape, strict=True):
        if sizes.setdefault(label, size) != size:
            raise ShapeError(
                f"cannot pair the axes of {a[0].ir_type} and {b[0].ir_type}: sizes {sizes[label]} and {size} differ."
            )
    batch, inner = ([label for label in shared if (label in kept) == stays] for stays in (True, False))
    rows, columns = ([label for label in own[1] if label in kept and label not in shared] for own in (a, b))
    left, right = _arranged(a, batch, rows, inner), _arranged(b, batch, inner, columns)
    labels = batch + rows + columns
    return reshape(batch_product(left, right) if inner else left * right, [sizes[label] for label in labels]), labels


def _labels(term: str, rank: int) -> list[Hashable]:
    """The axes of an ellipsis are numbered from its end, which aligns them for broadcasting."""
    before, ellipsis, after = term.partition("...")
    spare = rank - len(before + after)
    if spare < 0 or (spare and not ellipsis):
        raise ShapeError(f"cannot label {rank} axes with {term!r}.")
    return [*before, *range(-spare, 0), *after]


def _distinct(x: Tensor, labels: list[Hashable]) -> Labelled:
    """A label that occurs twice means a diagonal."""
    for first, label in enumerate(labels):
        if label in labels[first + 1 :]:
            second = labels.index(label, first + 1)
            if x.shape[first] != x.shape[second]:
                raise ShapeError(f"needs axes of one size for the label {label!r}, but got {x.ir_type}.")
            others = [each for axis, each in enumerate(labels) if axis not in (first, second)]
            return _distinct(diagonal(x, 0, first, second), [*others, label])
    return x, labels


_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


@operator("Einsum", Sample([Random(2, 3, 3), X, VECTOR], equation="...ii,...ij,j->i..."), dtypes=NUMBERS, wide=True)
def einsum_of(operands: Any, *, equation: str) -> Tensor:
    """The operands are multiplied from left to right."""
    if not (match := re.fullmatch(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?", equation.replace(" ", ""))):
        raise ArgumentError(f"cannot read the equation {equation!r}.")
    if len(terms := match[1].split(",")) != len(operands):
        raise ArgumentError(f"needs {len(terms)} operands for {equation!r}, but got {len(operands)}.")
    given = [(x, _labels(term, x.ndim)) for x, term in zip(promote_all(operands), terms, strict=True)]
    sizes: dict[Hashable, int] = {}
    for x, labels in given:
        sizes |= {label: size for label, size in zip(labels, x.shape, strict=True) if sizes.get(label, 1) == 1}
    once = "".join(sorted(letter for letter in match[1] if letter.isalpha() and match[1].count(letter) == 1))
    output = "..." + once if match[2] is None else match[2]
    spare = sum(isinstance(label, int) for label in sizes) if "..." in output else 0
    result = _labels(output, len(output.replace("...", "")) + spare)
    if len(set(result)) < len(result) or not sizes.keys() >= set(result):
        raise ArgumentError(f"needs distinct labels of its operands after the arrow, but got {equation!r}.")
    parts = [_distinct(*each) for each in given]
    total, *rest = [(broadcast_to(x, [sizes[label] for label in labels]), labels) for x, labels in parts]
    for n, each in enumerate(rest, 1):
        total = _contracted(total, each, result + [label for _, labels in rest[n:] for label in labels])
    return _arranged(total, *([label] for label in result))


@operator("einsum", Sample("ij,kj", MATRIX, MATRIX), dtypes=NUMBERS)
def einsum(equation: str, *operands: Any) -> Tensor:
    is_packed = len(operands) == 1 and isinstance(operands[0], tuple | list)
    return einsum_of(operands[0] if is_packed else operands, equation)


def _paired(a: Tensor, b: Tensor, axes_a: Any, axes_b: Any, batch: int = 0) -> Tensor:
    """Sums over those pairs of axes. The first `batch` axes are shared."""
    left, right = ([as_axis(x, axis) for axis in as_ints(axes, "axes")] for x, axes in ((a, axes_a), (b, axes_b)))
    if not len(left) == len(right) == len(set(left) - set(range(batch))) == len(set(right) - set(range(batch))):
        raise ShapeError(f"cannot pair the axes {left} of {a.ir_type} with {right} of {b.ir_type}.")
    partners = dict(zip([*range(batch), *right], [*range(batch), *left], strict=True))
    labels: list[Hashable] = [partners.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    kept = [label for label in range(a.ndim + b.ndim) if label not in left]
    return _contracted((a, list(range(a.ndim))), (b, labels), kept)[0]


@operator("tensor_dot", Sample(X, Random(4, 5, 2), ((0, 2), (2, 0))), dtypes=NUMBERS)
def tensor_dot(x1: Tensor, x2: Matching, axes: Any) -> Tensor:
    """A number pairs that many last axes of x1 with the first of x2."""
    if isinstance(axes, tuple | list) and len(axes) == 2:
        return _paired(x1, x2, *axes)
    if (count := as_int(axes, "axes")) < 0:
        raise ArgumentError(f"needs a number of axes of 0 or more, but got {count}.")
    return _paired(x1, x2, range(-count, 0), range(count))


@operator("dot .dot", Sample(X, Random(2, 4, 5)), dtypes=NUMBERS)
def dot(input: Tensor, other: Matching) -> Tensor:
    """As NumPy's: over the last axis of the input, and the one before the last of the other."""
    return _paired(input, other, -1, max(other.ndim - 2, 0))


@operator("batch_dot", Sample(X, Random(2, 4, 5)), dtypes=NUMBERS)
def batch_dot(x1: Tensor, x2: Matching, axes: Any = None) -> Tensor:
    pair = (-1, max(x2.ndim - 2, 1)) if axes is None else as_ints(axes, "axes")
    if len(pair) not in (1, 2):
        raise ArgumentError(f"needs one axis or two, but got {axes}.")
    result = _paired(x1, x2, pair[0], pair[-1], batch=1)
    return result if result.ndim > 1 else expand_dims(result, 1)


@operator("inner .inner", Sample(X, MATRIX), dtypes=NUMBERS)
def inner(input: Promoted, other: Promoted) -> Tensor:
    return _paired(input, other, -1, -1) if input.ndim and other.ndim else input * other


@operator("Ger ger outer .ger .outer", Sample(VECTOR, Random(3)))
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    need_rank(vec2, 1)
    return expand_dims(input, -1) * vec2


@operator("vecdot", Sample(X, VECTOR), dtypes=NUMBERS, wide=True)
def vecdot(x: Promoted, y: Promoted, *, axis: int = -1) -> Tensor:
    return reduce("add", accumulated(x * y, None), axis, keep_dims=False)


@operator("mv", Sample(MATRIX, VECTOR), dtypes=NUMBERS)
def mv(mat: Tensor, vec: Tensor) -> Tensor:
    need_rank(mat, 2)
    need_rank(vec, 1)
    return matmul(mat, vec)


@operator("kron", Sample(MATRIX, X))
def kron(input: Promoted, other: Promoted) -> Tensor:
    rank = max(input.ndim, other.ndim)
    a, b = ((1,) * (rank - each.ndim) + each.shape for each in (input, other))
    blocks = reshape(input, [n for size in a for n in (size, 1)])
    product = blocks * reshape(other, [n for size in b for n in (1, size)])
    return reshape(product, [m * n for m, n in zip(a, b, strict=True)])


@operator("Cross cross .cross", Sample(X, X), dtypes=NUMBERS, wide=True)
def cross(input: Tensor, other: Matching, *, dim: int | None = None) -> Tensor:
    """By default, along the first axis of size 3."""
    axis = as_axis(input, dim) if dim is not None else input.shape.index(3) if 3 in input.shape else None
    if axis is None or input.ndim != other.ndim or (input.shape[axis], other.shape[axis]) != (3, 3):
        raise ShapeError(f"needs an axis of size 3 in both of {input.ir_type} and {other.ir_type}.")
    return roll(input * roll(other, -1, axis) - roll(input, -1, axis) * other, -1, axis)


def _plus_product(name: str, product: Any, *shapes: tuple[int, ...]) -> Operator:
    sample = Sample(Random(1), *(Random(*shape) for shape in shapes), beta=2, alpha=3)

    @operator(f"{name} .{name}", sample, dtypes=NUMBERS, wide=True)
    def body(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
        """beta * input + alpha * the product. With a beta of 0 the input is not read, so NaN in it stays out."""
        need_rank(mat1, len(shapes[0]))
        need_rank(mat2, len(shapes[1]))
        result = product(mat1, mat2) * alpha
        return result + broadcast_to(input, result.shape) * beta if beta else result

    return body


_plus_product("addmm", matrix_product, (3, 4), (4, 5))
_plus_product("addmv", matmul, (3, 4), (4,))
_plus_product("addr", outer, (3,), (5,))
_plus_product("baddbmm", batch_product, (2, 3, 4), (2, 4, 5))
_plus_product("addbmm", lambda a, b: _paired(a, b, (0, 2), (0, 1)), (2, 3, 4), (2, 4, 5))
