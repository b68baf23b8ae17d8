"""Tells from a score's masks alone that its key has no weight, so that a kernel need not read that key or its value.

Such a key is hidden. It still counts in a row whose largest score is not above LOW_PEAK, since there every key may be
hidden, or the others may be no better.
"""

from functools import cache, partial, reduce

from ...ir import scalar
from ...ir.scalar import Scalar, value_of, walk
from ...ir.types import BOOL, FLOATS

HIDDEN = -8192.0  # a ceiling at or below this hides its key
LOW_PEAK = HIDDEN / 2

# A large bias need not be a mask: in a squared distance, the product makes up for it. So of the numbers that are added
# from data, only these count: -10000, also as bfloat16 rounds it, the lowest float16, and -1e9 or less.
_MASK_VALUES, _MASK_LIMIT = (-10000.0, -9984.0, -65504.0), -9.9e8


def visibility(score: Scalar, product: Scalar) -> Scalar | None:
    """Whether the key is not hidden, as an expression that does not need the product. None if no key is hidden."""
    dtype, varying = score.dtype, {product}
    for each in walk([score], known=[product]):
        if not varying.isdisjoint(each.inputs()):
            varying.add(each)
    number, zero = partial(scalar.const, dtype=dtype), scalar.const(0, dtype)

    def added(a: Scalar, b: Scalar) -> Scalar:
        return a if b is zero else b if a is zero else scalar.make("add", dtype, a, b)

    def chosen(test: Scalar, a: Scalar, b: Scalar) -> Scalar:
        return a if a is b else scalar.make("select", dtype, test, a, b)

    @cache
    def ceiling(x: Scalar) -> Scalar:
        """The most that `x` can be, if whatever varies with the product counts as 0."""
        if x not in varying:
            return scalar.cast(x, dtype)
        a, b = (x.args * 2)[-2:] if x.args else (x, x)
        factor = value_of(b) or (value_of(a) if x.op == "mul" else 0) or 0
        match x.op:
            case "cast" if a.dtype in FLOATS:
                return ceiling(a)
            case "select" if x.args[0] not in varying:
                return chosen(x.args[0], ceiling(a), ceiling(b))
            case "add":
                return added(*(ceiling(each) if each in varying else as_mask(each) for each in x.args))
            case "sub" if b not in varying:
                return added(ceiling(a), as_mask(scalar.make("neg", b.dtype, b)))
            case "mul" | "div" if factor > 0 and (inner := ceiling(a if a in varying else b)) is not zero:
                return scalar.make(x.op, dtype, inner, number(factor))
            case "maximum":
                return scalar.make("maximum", dtype, ceiling(a), ceiling(b))
        return zero

    @cache
    def as_mask(x: Scalar) -> Scalar:
        """A term of the score, with 0 wherever it is negative and yet no mask."""
        if x.op == "cast" and x.args[0].dtype in FLOATS and x.dtype.itemsize > x.args[0].dtype.itemsize:
            return as_mask(x.args[0])
        if x.op == "select":
            return chosen(x.args[0], *map(as_mask, x.args[1:]))
        if x.op == "const":
            return number(value_of(x))
        x = scalar.cast(x, dtype)
        tests = [("less", x, number(_MASK_LIMIT)), ("less", zero, x), *(("equal", x, number(n)) for n in _MASK_VALUES)]
        found = [scalar.make(op, BOOL, *sides) for op, *sides in tests]
        return chosen(reduce(partial(scalar.make, "logical_or", BOOL), found), x, zero)

    if not (most := ceiling(score)).vars:
        return None
    return scalar.make("logical_not", BOOL, scalar.make("less_equal", BOOL, most, number(HIDDEN)))


def visibility_given_peak(score: Scalar, product: Scalar, peak: Scalar) -> Scalar | None:
    """Whether the key counts, where its row's largest score is known already."""
    is_high = scalar.make("less", BOOL, scalar.const(LOW_PEAK, peak.dtype), peak)
    visible = visibility(score, product)
    return visible and scalar.make("logical_or", BOOL, visible, scalar.make("logical_not", BOOL, is_high))
