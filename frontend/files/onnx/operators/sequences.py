"""Sequences and optional values inside a model. A sequence is a tuple of Tensors, so its length is known."""

from typing import Any

from .....ir.errors import ArgumentError, out_of_range
from .....ir.types import BOOL, I64
from ....ops.arguments import as_axis, positive
from ....ops.shape.shapes import concat, stack
from ....ops.shape.slices import split, unstack
from ....tensor import Tensor, constant
from ..known import number, sizes_of
from ..table import Subgraph, entry
from .shapes import cut

Items = tuple[Tensor, ...]


def _place(position: Tensor, count: int, may_be_end: bool = False) -> int:
    if not -count <= (place := number(position)) < count + may_be_end:
        raise out_of_range(place, count)
    return place + count if place < 0 else place


@entry("Identity", is_operator=False)
def identity(value: Any) -> list[Any]:
    return [value]


@entry("Optional", is_operator=False)
def optional(value: Any = None, *, type: Any = None) -> list[Any]:
    """`type` is that of a value which is not there."""
    return [value]


@entry("OptionalHasElement", is_operator=False)
def has_element(value: Any = None) -> Tensor:
    return constant(value is not None, BOOL)


@entry("OptionalGetElement", is_operator=False)
def element_of(value: Any) -> list[Any]:
    if value is None:
        raise ArgumentError("got an optional value that is empty.")
    return [value]


@entry("SequenceEmpty", is_operator=False)
def empty(*, dtype: int = 1) -> list[Items]:
    """The tensors that are added have their dtype with them."""
    return [()]


@entry("SequenceConstruct", is_operator=False)
def construct(*inputs: Tensor) -> list[Items]:
    return [inputs]


@entry("SequenceLength", is_operator=False)
def length(items: Items) -> Tensor:
    return constant(len(items), I64)


@entry("SequenceAt", is_operator=False)
def item_at(items: Items, position: Tensor) -> Tensor:
    return items[_place(position, len(items))]


@entry("SequenceInsert", is_operator=False)
def insert(items: Items, x: Tensor, position: Any = None) -> list[Items]:
    place = len(items) if position is None else _place(position, len(items), may_be_end=True)
    return [(*items[:place], x, *items[place:])]


@entry("SequenceErase", is_operator=False)
def erase(items: Items, position: Any = None) -> list[Items]:
    place = _place(constant(-1, I64) if position is None else position, len(items))
    return [items[:place] + items[place + 1 :]]


@entry("SplitToSequence", is_operator=False)
def split_to_sequence(x: Tensor, sizes: Any = None, *, axis: int = 0, keepdims: int = 1) -> list[Items]:
    """With `sizes`, ONNX ignores `keepdims`."""
    if sizes is not None and sizes.ndim:
        return [tuple(cut(x, as_axis(x, axis), sizes_of(sizes)))]
    if sizes is None and not keepdims:
        return [unstack(x, axis=axis)]
    return [split(x, 1 if sizes is None else positive(number(sizes), "split"), axis)]


@entry("ConcatFromSequence", is_operator=False)
def concat_from_sequence(items: Items, *, axis: int, new_axis: int = 0) -> Tensor:
    return (stack if new_axis else concat)(items, axis=axis)


@entry("SequenceMap", is_operator=False)
def mapped(items: Items, *others: Any, body: Subgraph) -> list[Items]:
    columns = [each if isinstance(each, tuple) else (each,) * len(items) for each in others]
    results = [body(*row) for row in zip(items, *columns, strict=True)]
    return [tuple(each[number] for each in results) for number in range(len(body.output_types))]
