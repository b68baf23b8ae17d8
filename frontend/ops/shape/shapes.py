"""Operators that rearrange a tensor's axes, join tensors, or ask for a shape."""

import math
from typing import Any

from ....ir import primitives as prims
from ....ir.conditions import assume
from ....ir.errors import ArgumentError, ArgumentTypeError
from ....ir.graph import Value
from ....ir.primitives.movement import with_item
from ....ir.types import I64, STORED
from ...tensor import Tensor, along_steps, apply, base_of, constant, layout_of, view_of, wrap
from ...tracing.trace import active_trace
from ...views import Broadcast, Contiguous, Reshape, Transpose
from ..arguments import as_axis, as_ints, as_size, one_of, require_positive, unpacked
from ..calling import Tensors
from ..operator import Operator, Random, Sample, basic_operator
from ..spellings import publish

X = Random(2, 3, 20)


@basic_operator("Shape shape", Sample(X))
def shape_of(input: Tensor) -> tuple[int, ...]:
    return input.shape


@basic_operator("TensorShape DynamicShape dyn_shape", Sample(X))
def tensor_shape(input: Tensor) -> Tensor:
    return constant(input.shape, I64)


@basic_operator("Rank rank", Sample(X))
def rank(input: Tensor) -> int:
    return input.ndim


@basic_operator("Size size numel", Sample(X))
def size_of(input: Tensor) -> int:
    return input.size


@basic_operator("DType dtype", Sample(X))
def dtype_of(input: Tensor) -> Any:
    return input.dtype


@basic_operator("Identity identity .copy .__pos__", Sample(X))
def identity(input: Tensor) -> Tensor:
    return input


@basic_operator(".contiguous", Sample(X), view=True)
def contiguous(input: Tensor) -> Tensor:
    if not active_trace():
        return input if layout_of(input).is_contiguous else identity(input)
    result = view_of(input, Contiguous())
    return input if base_of(result) is base_of(input) else result


@basic_operator("IdentityN", Sample([X, X]))
def identities(x: Any) -> tuple[Tensor, ...]:
    return tuple(map(identity, x))


@basic_operator("Reshape reshape", Sample(X, (4, -1)), view=True)
def reshape(input: Tensor, shape: Any) -> Tensor:
    sizes, whole = tuple(as_size(each, "shape") for each in as_ints(shape, "shape")), input.ir_type.size
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and assume(1, "<=", known) and assume(whole % known, "==", 0):
        require_positive(known)  # beside a 0, any size would fit
        sizes = tuple(whole // known if size == -1 else size for size in sizes)
    return view_of(input, Reshape(sizes))


@basic_operator("Reshape! .reshape .view", Sample(X, 6, 20), view=True)
def reshape_method(input: Tensor, *shape: Any) -> Tensor:
    return reshape(input, unpacked(shape))


@basic_operator("ExpandDims expand_dims unsqueeze .expand_dims .unsqueeze", Sample(X, -2), view=True)
def expand_dims(input: Tensor, axis: Any) -> Tensor:
    axis = as_axis(input, axis, added=1)
    return reshape(input, (*input.shape[:axis], 1, *input.shape[axis:]))


def laid_along(values: Tensor, axis: int, rank: int) -> Tensor:
    """All the values along one of `rank` axes, so that they broadcast over the others."""
    return reshape(values, with_item([1] * rank, axis, values.size))


@basic_operator("Squeeze squeeze .squeeze", Sample(Random(1, 3, 1)), Sample(Random(1, 3, 1), axis=-1), view=True)
def squeeze(input: Tensor, *, axis: Any = ()) -> Tensor:
    """Axes of another size than 1 stay."""
    axes = {as_axis(input, each) for each in as_ints(() if axis is None else axis, "axes")} or range(input.ndim)
    return reshape(input, [size for each, size in enumerate(input.shape) if each not in axes or size != 1])


@basic_operator("Flatten", Sample(X), view=True)
def flatten_class(input: Tensor) -> Tensor:
    return reshape(input, (*(input.shape[:1] or [1]), math.prod(input.shape[1:])))


@basic_operator("Flatten! flatten", Sample(X), view=True)
def flatten(input: Tensor, order: str = "C", *, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    return flatten_method(input, 0 if input.ndim <= 1 and start_dim == 1 else start_dim, end_dim, order)


@basic_operator("Flatten! .flatten .ravel", Sample(X), Sample(X, 1), view=True)
def flatten_method(input: Tensor, start_dim: Any = 0, end_dim: int = -1, *, order: str = "C") -> Tensor:
    """The order may also come first. With "F", the first axis changes fastest."""
    order, start_dim = (start_dim, 0) if isinstance(start_dim, str) else (order, start_dim)
    input = permute(input, range(input.ndim)[::-1]) if one_of(order, ("c", "f"), "order") == "f" else input
    input = input if input.ndim else reshape(input, 1)
    start, end = as_axis(input, start_dim), as_axis(input, end_dim) + 1
    if start >= end:
        raise ArgumentError(f"needs start_dim {start_dim} to come no later than end_dim {end_dim}.")
    return reshape(input, (*input.shape[:start], math.prod(input.shape[start:end]), *input.shape[end:]))


@basic_operator("Transpose TransposeView transpose permute", Sample(X, (2, 0, 1)), view=True)
def transpose(input: Tensor, input_perm: Any) -> Tensor:
    return view_of(input, Transpose(tuple(as_axis(input, axis) for axis in as_ints(input_perm, "axes"))))


@basic_operator("Transpose! .permute", Sample(X, 0, 2, 1), view=True)
def permute(input: Tensor, *axes: Any) -> Tensor:
    return transpose(input, unpacked(axes))


@basic_operator("Transpose! .transpose", Sample(X), Sample(X, (0, 2, 1)), Sample(X, -1, 1), view=True)
def transpose_method(input: Tensor, *axes: Any) -> Tensor:
    """No axes reverses them all, and two numbers swap those axes. Anything else is a permutation."""
    return swapaxes(input, *axes) if len(axes) == 2 else permute(input, *(axes or [range(input.ndim)[::-1]]))


@basic_operator("swapaxes swapdims .swapaxes .swapdims", Sample(X, 0, -1), view=True)
def swapaxes(input: Tensor, axis0: Any, axis1: Any) -> Tensor:
    a, b = as_axis(input, axis0), as_axis(input, axis1)
    return transpose(input, [b if axis == a else a if axis == b else axis for axis in range(input.ndim)])


@basic_operator("BroadcastTo broadcast_to .broadcast_to", Sample(Random(3, 1), shape=(2, -1, 20)), view=True)
def broadcast_to(input: Tensor, *, shape: Any) -> Tensor:
    sizes = as_ints(shape, "shape")
    own = (-1,) * (len(sizes) - input.ndim) + input.shape
    return view_of(input, Broadcast(tuple(b if a == -1 else a for a, b in zip(sizes, own, strict=False))))


@basic_operator(".expand_as", Sample(Random(3, 1), X), view=True)
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return broadcast_to(input, other.shape)


@basic_operator("Tile tile", Sample(X, (2, 1, 3)), Sample(Random(3), (2, 2)), Sample(X, (0,)), Sample(Random(), (5,)))
def tile(input: Tensor, dims: Any) -> Tensor:
    """The multiples may be a tuple or a Tensor, and may outnumber the axes."""
    if not isinstance(dims, tuple | Tensor):
        raise ArgumentTypeError(f"needs a tuple or a Tensor of multiples, but got {dims!r}.")
    multiples = as_ints(dims, "multiples")
    if len(multiples) > input.ndim:
        input = reshape(input, (1,) * (len(multiples) - input.ndim) + input.shape)
    return apply(prims.TILE, input, multiples=(1,) * (input.ndim - len(multiples)) + multiples)


@basic_operator("Tile! .tile", Sample(X, 2, 1, 3))
def tile_method(input: Tensor, *dims: Any) -> Tensor:
    return tile(input, as_ints(unpacked(dims), "multiples"))


@basic_operator("Concat concat cat", Sample([X, Random(2, 3, 7), X], axis=-1), Sample([X, X]))
def concat(tensors: Tensors, *, axis: int = 0) -> Tensor:
    return apply(prims.CONCAT, *tensors, axis=as_axis(tensors[0], axis))


@basic_operator("Stack Pack stack", Sample([X, X, X], axis=1), Sample([X, X], axis=-1))
def stack(tensors: Tensors, *, axis: int = 0) -> Tensor:
    if (trace := active_trace()) and not trace.gradient_hooks:
        runs = _runs_of_rows(list(map(trace.value_of, tensors)))
        if len(runs) < len(tensors):  # as the results of a `Scan` are, however many
            parts = [_rows(*run) if isinstance(run, tuple) else expand_dims(wrap(run), 0) for run in runs]
            whole = concat(parts) if len(parts) > 1 else parts[0]
            axes = [*range(1, whole.ndim)]
            axes.insert(as_axis(whole, axis), 0)
            return apply(prims.TRANSPOSE, whole, axes=tuple(axes))
    return concat([expand_dims(each, axis) for each in tensors], axis=axis)


def _runs_of_rows(values: list[Value]) -> list[Value | tuple[Value, int, int]]:
    """The values, with rows that follow each other in another value as that one, the first row and their count."""
    runs: list[Value | tuple[Value, int, int]] = []
    for value in values:
        part = value.node.operands[0] if value.node.prim is prims.RESHAPE else value
        whole = part.node.operands[0] if part.node.prim is prims.SLICE else None
        is_row = (
            whole and part.shape == (1, *value.shape) == (1, *whole.shape[1:]) and {*part.node.attrs["steps"]} == {1}
        )
        if not whole or not is_row:
            runs.append(value)
            continue
        row, last = part.node.attrs["starts"][0], runs[-1] if runs else None
        if isinstance(last, tuple) and last[0] is whole and last[1] + last[2] == row:
            runs[-1] = whole, last[1], last[2] + 1
        else:
            runs.append((whole, row, 1))
    return runs


def _rows(whole: Value, first: int, count: int) -> Tensor:
    rank = whole.type.rank
    starts, sizes = with_item((0,) * rank, 0, first), with_item(whole.shape, 0, count)
    return apply(prims.SLICE, wrap(whole), starts=starts, sizes=sizes, steps=(1,) * rank)


# On a GPU, a view that is not contiguous takes a kernel to read and to write.


def _read_on_device(base: Tensor, steps: Any) -> Tensor:
    return along_steps(base, steps)


def _write_on_device(base: Tensor, steps: Any, value: Tensor) -> None:
    along_steps(base, steps).assign(value)


publish("._read_on_device", Operator("A view", _read_on_device, dtypes=STORED))
publish("._write_on_device", Operator("Assignment", _write_on_device, dtypes=STORED, in_place=True))
