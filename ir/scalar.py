"""The computation of one element, as an expression over indices.

A primitive's `element` rule builds these. Fusion reads them to learn which elements a node needs, and back ends
turn them into loops. Equal expressions are one object, so work that they share is done once.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from .index import At, Index, Lookup, Var, free_vars, index_of, listed_vars, span
from .sizes import Size
from .types import BOOL, F32, HALVES, I64, DType, Shape, computed_as, extremes
from .walks import postorder


@dataclass(frozen=True, eq=False, repr=False)
class Scalar:
    """`op` is an elementwise operation on `args`, or one of these:

    const     `detail` holds the bytes
    position  `index`, as an int64
    within    whether `0 <= index < detail`
    load      element `index` of buffer `detail`; zero, and no access, where the mask in `args` is false
    store     writes `args[0]` to element `index` of buffer `detail`
    pair      the two parts of a complex number, which are stored one by one
    reduce    combines `args[0]` over the variables `over` with the operation `detail`
    """

    op: str
    dtype: DType
    args: tuple[Scalar, ...]
    index: Index
    detail: Any
    over: tuple[Var, ...]
    vars: frozenset[Var]

    def inputs(self) -> list[Scalar]:
        if not self.index.terms:
            return [*self.args]
        return [*self.args, *(atom.value for atom in self.index.atoms() if isinstance(atom, Lookup))]


_interned: WeakValueDictionary[Hashable, Scalar] = WeakValueDictionary()
_NOWHERE = Index()


def make(
    op: str, dtype: DType, *args: Scalar, index: Index = _NOWHERE, detail: Hashable = None, over: tuple[Var, ...] = ()
) -> Scalar:
    key = (op, dtype, args, index, detail, over)
    if (known := _interned.get(key)) is not None:
        return known
    return _interned.setdefault(key, Scalar(*key, index.vars.union(*(arg.vars for arg in args)).difference(over)))


def const(value: Any, dtype: DType) -> Scalar:
    return make("const", dtype, detail=np.array(value, dtype).tobytes())


def number(size: int) -> Scalar:
    return make("position", I64, index=Index(size)) if isinstance(size, Size) else const(size, I64)


def value_of(x: Scalar) -> Any:
    """The number, if this is a constant."""
    return np.frombuffer(x.detail, x.dtype).item() if x.op == "const" else None


def cast(x: Scalar, dtype: DType) -> Scalar:
    if x.op == "const" and x.dtype in HALVES and dtype == F32:
        return const(value_of(x), dtype)
    return x if x.dtype == dtype else make("cast", dtype, x)


def compute(op: str, dtype: DType, *args: Scalar) -> Scalar:
    """Arithmetic, which for float16 is done in float32 and rounded."""
    return cast(make(op, computed_as(dtype), *(cast(arg, computed_as(arg.dtype)) for arg in args)), dtype)


def inside(at: Sequence[Index], shape: Sequence[int]) -> Scalar | None:
    """Whether a position lies in `shape`; None where it always does."""
    mask = None
    for index, size in zip(at, shape, strict=True):
        if not index.within(size):
            test = make("within", BOOL, index=index, detail=size)
            mask = test if mask is None else make("logical_and", BOOL, mask, test)
    return mask


def where(mask: Scalar | None, x: Scalar, otherwise: Scalar) -> Scalar:
    is_done = x.op == "load" and x.args == (mask,) and otherwise.op == "const" and not any(otherwise.detail)
    return x if mask is None or is_done else make("select", x.dtype, mask, x, otherwise)


def lookup(position: Scalar, size: int) -> Index:
    """An index from data. It is clamped, so that no graph, however wrong, reaches outside a buffer."""
    if size in (0, 1):
        return Index()
    capped = make("minimum", I64, cast(position, I64), number(size - 1))
    return Index(0, {Lookup(make("maximum", I64, capped, const(0, I64)), size): 1})


def identity(op: str, dtype: DType) -> Any:
    """The value that a reduction by `op` starts from."""
    lowest, highest = extremes(dtype)
    return {"add": 0, "mul": 1, "maximum": lowest, "minimum": highest}[op]


def reduction(op: str, dtype: DType, at: At, sizes: Sequence[int], term: Callable[[At], Scalar]) -> Scalar:
    """Combine `term` over `sizes`, for the element at `at`."""
    wide = computed_as(dtype)
    start = const(identity(op, wide), wide)
    if 0 in sizes:
        return cast(start, dtype)
    # Named by depth alone: reductions side by side then share their variables, and so their common terms.
    depth = 1 + max((var.depth for var in free_vars(at)), default=0)
    inner = span("r" * depth, sizes, depth)
    value, over = cast(term(inner), wide), listed_vars(inner)
    return cast(make("reduce", wide, value, detail=op, over=over) if over else make(op, wide, start, value), dtype)


@dataclass(frozen=True)
class Operand:
    """A tensor as an `element` rule sees it. Reading outside its shape is safe and gives an arbitrary value."""

    dtype: DType
    shape: Shape
    read: Callable[[At], Scalar]

    def __getitem__(self, at: Iterable[Index]) -> Scalar:
        return const(0, self.dtype) if 0 in self.shape else self.read(tuple(at))

    def broadcast(self, at: At) -> Scalar:
        """The element that NumPy's broadcasting puts at `at`."""
        aligned = zip(at[len(at) - len(self.shape) :], self.shape, strict=True)
        return self[(index if size != 1 else Index() for index, size in aligned)]


def walk(roots: Iterable[Scalar], known: Container[Scalar] = ()) -> list[Scalar]:
    """Everything that `roots` need, inputs first, stopping at what is `known`."""
    return postorder(list(roots), Scalar.inputs, lambda scalar: scalar not in known)


def substitute(
    roots: Sequence[Scalar], values: Mapping[Var, Index], replaced: Mapping[Scalar, Scalar] | None = None
) -> list[Scalar]:
    """Give variables new values, and put other expressions in the place of some."""
    new = dict(replaced or {})
    for old in walk(roots, known=new):
        over = listed_vars(values.get(var, index_of(var)) for var in old.over)
        index = old.index.substitute(values, new) if old.index.terms else old.index
        new[old] = make(old.op, old.dtype, *(new[arg] for arg in old.args), index=index, detail=old.detail, over=over)
    return [new[root] for root in roots]
