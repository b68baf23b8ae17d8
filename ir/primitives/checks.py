"""Checks that the type rules share."""

from collections.abc import Sequence

from ..conditions import assume, sizes_differ
from ..errors import ArgumentTypeError, ShapeError
from ..types import DType, Shape, TensorType, short_name


def listed(types: Sequence[TensorType]) -> str:
    names = list(map(str, types[:6])) + (["more"] if len(types) > 6 else [])
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def in_brackets(types: Sequence[TensorType]) -> str:
    return f"({', '.join(map(str, types))})"


def common_dtype(types: Sequence[TensorType], allowed: Sequence[DType]) -> DType:
    dtype = types[0].dtype
    if any(other.dtype != dtype for other in types):
        raise ArgumentTypeError(f"needs operands of one dtype, but got {listed(types)}.", "Cast them to one dtype.")
    if dtype not in allowed:
        raise ArgumentTypeError(f"does not take {types[0]}: it takes {', '.join(map(short_name, allowed))}.")
    return dtype


def broadcast_dims(types: Sequence[TensorType], skip_last: int = 0) -> Shape:
    """NumPy's broadcasting of all axes but the last `skip_last`."""
    result: Shape = ()
    for operand in types:
        dims = operand.shape[: operand.rank - skip_last]
        if dims == result or not result:
            result = dims
            continue
        pairs = list(
            zip((1,) * (len(dims) - len(result)) + result, (1,) * (len(result) - len(dims)) + dims, strict=True)
        )
        for a, b in pairs:
            if a != b and 1 not in (a, b):
                raise sizes_differ(f"cannot broadcast {listed(types)}: sizes {a} and {b} differ.", [a], [b])
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def at_least(least: int, *sizes: int) -> bool:
    return all(assume(least, "<=", size) for size in sizes)


def check_axes(x: TensorType, axes: Sequence[int]) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < x.rank for axis in axes):
        raise ShapeError(f"needs distinct axes of {x}, but got {tuple(axes)}.")


def window_counts(
    x: TensorType, sizes: Sequence[int], window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> tuple[int, ...]:
    """How often a sliding window fits along each of `sizes`."""
    if not len(sizes) == len(window) == len(strides) == len(dilations) or not at_least(
        1, *window, *strides, *dilations
    ):
        raise ShapeError(f"cannot slide a window of {window} with strides {strides} and dilations {dilations} on {x}.")
    reaches = [(taps - 1) * gap + 1 for taps, gap in zip(window, dilations, strict=True)]
    if not all(assume(reach, "<=", size) for reach, size in zip(reaches, sizes, strict=True)):
        raise ShapeError(f"cannot fit a window of {tuple(reaches)} in {x}, which with padding spans {tuple(sizes)}.")
    return tuple((size - reach) // stride + 1 for size, reach, stride in zip(sizes, reaches, strides, strict=True))
