"""Undoes the primitives that only rearrange elements, so that a weight can be read from its packed form."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .types import Shape


class Movement(NamedTuple):
    """A `reshape`, a `transpose`, or a `slice` with steps of 1."""

    primitive: str
    attrs: dict[str, Any]


def inverses(primitive: str, attrs: dict[str, Any], shapes: Sequence[Shape]) -> list[list[Movement]] | None:
    """Returns the movements that give each operand back from the result, or None for any other primitive.

    `shapes` are the operands'. The value that `pad` fills with is left out.
    """
    shape = shapes[0] if shapes else ()
    match primitive:
        case "copy":
            return [[]]
        case "reshape":
            return [[Movement("reshape", {"shape": shape})]]
        case "transpose":
            return [[Movement("transpose", {"axes": tuple(map(attrs["axes"].index, range(len(shape))))})]]
        case "pad":
            return [[_window([before for before, _ in attrs["padding"]], shape)]]
        case "concat":
            starts, parts = [0] * len(shape), []
            for each in shapes:
                parts.append([_window(starts, each)])
                starts[attrs["axis"]] += each[attrs["axis"]]
            return parts
    return None


def _window(starts: Sequence[int], sizes: Shape) -> Movement:
    return Movement("slice", {"starts": tuple(starts), "sizes": sizes, "steps": (1,) * len(sizes)})
