"""What a graph may give: the interpreter's result, and how far from it each element may be.

Almost all primitives are exact, and must agree to the bit. The room that docs/semantics.md leaves (the order of sums,
fused multiply-add, the inline functions' last places) is carried through the graph as an interval round each element.
A fixed tolerance would raise false alarms where such a value is compared or cancelled, and hide faults elsewhere.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from ml_dtypes import finfo

from cellc.ir import primitives as prims
from cellc.ir.errors import BoundsError
from cellc.ir.primitive import Kind
from cellc.ir.sizes import resolved
from cellc.ir.types import BOOL, COMPLEX, F64, FLOATS, HALVES, computed_as, sizes_given

APPROXIMATE = prims.EXP, prims.EXPM1, prims.LOG, prims.LOG1P, prims.TANH, prims.ERF, prims.SIN, prims.COS, prims.POW
LAST_PLACES = 8  # the inline functions' error, and NumPy's own
EXACT_BELOW = 2.0**18  # sums of whole numbers, with room for Winograd's quarters

_WINDOWS = {prims.DYNAMIC_SLICE: 1, prims.UPDATE_SLICE: 2, prims.UPDATE_STRIDED: 2}  # operands before their starts


class Undecided(Exception):
    """A branch, an index or a size depends on a value that is in doubt."""


class Bound(NamedTuple):
    """`doubt` is 0 for an exact element, and infinite for one that may be anything. The rest holds for all elements:

    loose_zeros  a zero may have either sign
    rounded      it comes from a product that was rounded, which a fused multiply-add would not do
    overflowed   the same, for one that overflowed
    mass         the largest sum of magnitudes that went into it
    """

    value: np.ndarray
    doubt: np.ndarray
    loose_zeros: bool = False
    rounded: bool = False
    overflowed: bool = False
    mass: float = 0.0

    def fault(self, actual):
        """How an array differs from what is allowed, or "" if it does not."""
        if (actual.shape, actual.dtype) != (self.value.shape, self.value.dtype):
            return f"is {actual.dtype}{actual.shape}, not {self.value.dtype}{self.value.shape}"
        with np.errstate(all="ignore"):
            wrong = _distance(actual, self.value) > self.doubt
            if actual.dtype in FLOATS and not self.loose_zeros:
                wrong |= (self.doubt == 0) & (actual == 0) & (np.signbit(actual) != np.signbit(self.value))
        if not wrong.any():
            return ""
        at = tuple(map(int, np.argwhere(wrong)[0])) if actual.ndim else ()
        allowed = f"{self.value[at]} ± {self.doubt[at]:.2g}"
        return f"has {wrong.sum()} of {wrong.size} elements wrong: at {at} it is {actual[at]}, not {allowed}"


def exactly(array):
    return Bound(array, np.zeros(array.shape))


def bounds(graph, arrays, seen=None):
    """One for each output, or BoundsError if the graph must raise that. `seen` is filled with those of all values."""
    sizes = sizes_given([value.type for value in graph.inputs], [array.shape for array in arrays])
    try:
        with np.errstate(all="ignore"):
            return _run(graph, list(map(exactly, arrays)), sizes, {} if seen is None else seen)
    except BoundsError:
        return BoundsError


def _run(graph, inputs, sizes, known):
    known.update(zip(graph.inputs, inputs, strict=True))
    for node in graph.ordered():
        operands = [known[operand] for operand in node.operands]
        attrs = {name: resolved(attr, sizes) for name, attr in node.attrs.items()}
        if node.prim is prims.COND:
            results = _run(attrs["then" if _certain(operands[0]) else "otherwise"], operands[1:], sizes, {})
        elif node.prim is prims.WHILE:
            test, *results = operands[: len(node.results) + 1]
            while _certain(test):
                test, *results = _run(attrs["body"], results + operands[len(results) + 1 :], sizes, {})
        elif node.prim is prims.LOOP:
            results = _loop(operands, sizes, [resolved(each.type, sizes) for each in node.results], **attrs)
        elif node.prim.kind is Kind.STRUCTURE:
            if node.prim is prims.MEASURE:
                sizes[attrs["name"]] = int(_certain(operands[0]))
            results = operands[: len(node.results)]
        else:
            results = [_apply(node.prim, operands, attrs)]
        known.update(zip(node.results, results, strict=True))
    return [known[output] for output in graph.outputs]


def _loop(operands, sizes, types, *, body, count, carried, sliced, reverse):
    state, steps = operands[:carried], {}
    for step in reversed(range(count)) if reverse else range(count):
        rows = [x._replace(value=x.value[step, ...], doubt=x.doubt[step, ...]) for x in operands[carried:][:sliced]]
        outputs = _run(body, [*state, *rows, *operands[carried + sliced :]], sizes, {})
        state, steps[step] = outputs[:carried], outputs[carried:]
    if not count:
        return [*state, *(exactly(np.empty(each.shape, each.dtype)) for each in types[carried:])]
    columns = zip(*map(steps.get, range(count)), strict=True)
    lifted = ([x._replace(value=x.value[None], doubt=x.doubt[None]) for x in column] for column in columns)
    return [*state, *(_apply(prims.CONCAT, column, {"axis": 0}) for column in lifted)]


def _certain(x):
    if x.doubt.any():
        raise Undecided
    return x.value


def _apply(prim, operands, attrs):
    values = [_certain(each) if prim is prims.CHECK_INDEX else each.value for each in operands]
    y = np.asarray(prim.eager(*values, **attrs))
    result = Bound(y, None, *map(max, zip(*(x[2:] for x in operands), strict=True)))
    op = "add" if prim.kind is Kind.CONTRACTION else attrs.get("op", prim.name)
    if _is_inexact(y.dtype) and (op in ("minimum", "maximum") or (op == "add" and prim is not prims.ADD)):
        result = result._replace(loose_zeros=True)
    if prim.kind is Kind.VIEW or prim in (*_WINDOWS, prims.CONCAT, prims.COPY, prims.AS_COMPLEX, prims.CHECK_INDEX):
        result = result._replace(doubt=_moved(prim, operands, attrs))
    elif prim in (prims.GATHER, prims.ARGSORT) or (prim is prims.SCATTER and operands[1].doubt.any()):
        result = result._replace(doubt=_chosen(prim, operands, attrs))
    elif prim.kind is Kind.MAP:
        result = _elementwise(prim, operands, attrs, result)
    else:
        result = _combined(prim, op, operands, attrs, result)
    doubt = np.nan_to_num(np.broadcast_to(result.doubt, y.shape).astype(F64), nan=math.inf, posinf=math.inf)
    if not _is_inexact(y.dtype):
        return Bound(y, np.where(doubt > 0, math.inf, 0))
    may_overflow = (doubt > 0) & (_magnitude(y) + doubt > float(finfo(y.dtype).max))
    return result._replace(doubt=np.where(may_overflow, math.inf, doubt))


def _is_inexact(dtype):
    return dtype in FLOATS + COMPLEX


def _wide(x):
    return x.astype(np.complex128 if x.dtype in COMPLEX else F64)


def _magnitude(x):
    """Of its finite elements."""
    return np.nan_to_num(abs(_wide(x)), nan=0, posinf=0)


def _distance(a, b):
    if not _is_inexact(a.dtype):
        return np.where(a == b, 0, math.inf)
    if a.dtype in COMPLEX:
        return np.maximum(_distance(a.real, b.real), _distance(a.imag, b.imag))
    a, b = _wide(a), _wide(b)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(abs(a - b), nan=math.inf, posinf=math.inf))


def _rounding(dtype, magnitude, places):
    """That many last places while it is computed, and one more where it is stored in half as many bits."""
    pairs = [(finfo(computed_as(dtype)), places), (finfo(dtype), dtype in HALVES)]
    return sum(n * (float(info.eps) * magnitude + float(info.smallest_subnormal)) for info, n in pairs)


def _moved(prim, operands, attrs):
    if not any(x.doubt.any() for x in operands):
        return 0
    if prim in (prims.AS_REAL, prims.AS_COMPLEX):
        return operands[0].doubt[..., None] if prim is prims.AS_REAL else operands[0].doubt.sum(-1)
    moved = _WINDOWS.get(prim, len(operands))
    return prim.eager(*(x.doubt for x in operands[:moved]), *map(_certain, operands[moved:]), **attrs)


def _chosen(prim, operands, attrs):
    """Where data gives the positions."""
    if prim is prims.ARGSORT:
        return operands[0].doubt.sum(attrs["axis"], keepdims=True)
    if prim is prims.SCATTER:
        return math.inf
    x, indices = operands
    lost = indices.doubt.reshape(indices.doubt.shape + (1,) * (x.value.ndim - attrs["axis"] - 1))
    return prim.eager(x.doubt, indices.value, **attrs) + lost


def _elementwise(prim, operands, attrs, result):
    y, (a, *_, b) = result.value, [operands[0], *operands]
    if prim is prims.SELECT:
        return result._replace(doubt=a.doubt + np.where(a.value, operands[1].doubt, b.doubt))
    if a.value.dtype in COMPLEX:
        return result._replace(doubt=_of_complex(prim, operands, y), loose_zeros=True)
    doubt = _at_corners(prim, operands, attrs, y)
    if prim in APPROXIMATE and y.dtype in FLOATS:
        doubt = doubt + _rounding(y.dtype, _magnitude(y) + doubt, LAST_PLACES) * np.isfinite(y)
    if prim is prims.SCALE_SHIFT:  # the scale may move into a product's weights
        x, scale, shift = (_magnitude(each.value) for each in operands)
        doubt = doubt + _rounding(y.dtype, np.maximum(x, a.mass) * scale + shift, 64)
        doubt = np.where(np.isfinite(operands[1].value) & (a.mass * scale < float(finfo(y.dtype).max)), doubt, math.inf)
    if prim in (prims.MUL, prims.DIV, prims.POW) and y.dtype in FLOATS:  # passes make a `mul` of some of the others
        is_exact = prim is prims.MUL and _is_whole(a) and _is_whole(b) and (_magnitude(y) < EXACT_BELOW).all()
        overflowed = bool((np.isinf(y) & np.isfinite(a.value) & np.isfinite(b.value) & (b.value != 0)).any())
        result = result._replace(rounded=result.rounded or not is_exact, overflowed=result.overflowed or overflowed)
    return result._replace(doubt=doubt, loose_zeros=result.loose_zeros or bool((doubt > 0).any()))


def _of_complex(prim, operands, y):
    doubt = sum(x.doubt for x in operands)
    if prim not in (prims.MUL, prims.DIV):
        return doubt + (doubt > 0) * _rounding(y.dtype, _magnitude(y), 1) if y.dtype in COMPLEX else doubt
    # NumPy's formulas differ from cellc's in where they overflow.
    a, b = ((x.value == 0) | (abs(np.log(_magnitude(x.value))) < 20) for x in operands)
    return np.where(a & b & np.isfinite(y) & (doubt == 0), _rounding(y.dtype, _magnitude(y), LAST_PLACES), math.inf)


def _at_corners(prim, operands, attrs, y):
    """Each primitive is monotonic in each operand, apart from the cases that are named here."""

    def ends(x):
        is_narrow = x.value.dtype in FLOATS and x.doubt.any()
        return [(_wide(x.value) + sign * x.doubt).astype(x.value.dtype) for sign in (-1, 1)] if is_narrow else [x.value]

    def may_be_zero(x):
        return (abs(_wide(x.value)) <= x.doubt) & ((x.doubt > 0) | x.loose_zeros)

    a, b, total = operands[0], operands[-1], sum(x.doubt for x in operands)
    unknown = np.isinf(total)
    if prim in (prims.DIV, prims.POW) and y.dtype in FLOATS:
        unknown = unknown | may_be_zero(b if prim is prims.DIV else a)
    if not total.any():
        return np.where(unknown, math.inf, 0)
    if prim in (prims.SIN, prims.COS):
        return total
    if prim is prims.POW:
        unknown = unknown | ((b.doubt > 0) & ~(a.value > 0))
    elif prim in (prims.EQUAL, prims.NOT_EQUAL):
        unknown = unknown | ((total > 0) & (_distance(*np.broadcast_arrays(a.value, b.value)) <= total))
    elif prim is prims.REM:
        unknown = total > 0
    elif prim is prims.CAST and y.dtype not in FLOATS + COMPLEX:
        unknown = (total > 0.25) | ((total > 0) & may_be_zero(a) & (y.dtype == BOOL))
    corners = (np.asarray(prim.eager(*corner, **attrs)) for corner in itertools.product(*map(ends, operands)))
    return np.where(unknown, math.inf, np.max([_distance(corner, y) for corner in corners], 0))


def _is_whole(x):
    return not x.rounded and not x.doubt.any() and bool(np.array_equal(wide := _wide(x.value), np.rint(wide), True))


def _combined(prim, op, operands, attrs, result):
    """Reductions, scans, scatters and products."""
    y, terms = result.value, operands[::2] if prim is prims.SCATTER else operands
    is_doubted = any(x.doubt.any() for x in terms)

    def over(arrays, op=op):
        """The same node, on other terms."""
        first, *others = (np.asarray(each, F64) for each in arrays)
        rows = [operands[1].value] if prim is prims.SCATTER else []
        return np.asarray(prim.eager(first, *rows, *others, **attrs | ({"op": op} if "op" in attrs else {})))

    if not _is_inexact(y.dtype) or op not in ("add", "mul"):
        if not is_doubted or prim.kind is Kind.CONTRACTION:
            return result._replace(doubt=math.inf if is_doubted else 0)
        return result._replace(doubt=over((x.doubt for x in terms), op if op == "set" else "maximum"))

    limits, sizes = finfo(computed_as(y.dtype)), [_magnitude(x.value) for x in terms]
    largest = [size + x.doubt for size, x in zip(sizes, terms, strict=True)]
    mass = extent = over(largest)
    unknown = result.overflowed | (~np.isfinite(y) & (is_doubted or y.dtype in COMPLEX))
    if op == "mul":  # a part of a product may leave the range, where the whole does not
        extent = over(np.maximum(each, 1) for each in largest)
        unknown |= over(np.where(each > 0, np.minimum(each, 1), 1) for each in sizes) < 4 * float(limits.tiny)
    elif prim is prims.CONV and sizes[1].shape[2:] == (3, 3):  # Winograd's error goes by a window's largest weight
        extent = over([largest[0], largest[1].max((2, 3), keepdims=True) + np.zeros((3, 3))])
    unknown |= ~(extent < float(limits.max) / 16)
    is_exact = all(map(_is_whole, terms)) & (extent < EXACT_BELOW)
    unknown |= np.isinf(y) & ~is_exact & (extent > float(finfo(y.dtype).max) / 2)
    count = over(map(np.ones_like, sizes), "add")
    error = mass - over(sizes) + _rounding(y.dtype, mass if op == "mul" else extent, count + 2)
    if prim is prims.SCATTER:  # a GPU's atomic addition flushes subnormal numbers
        error += count * float(limits.tiny)
    doubt = np.where(unknown, math.inf, np.where(is_exact | ~np.isfinite(y), 0, error))
    return result._replace(doubt=doubt, mass=max(result.mass, float(_magnitude(extent).max(initial=0))))
