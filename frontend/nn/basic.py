"""Dense and embedding layers, and those that only move or drop data."""

import math
from functools import cached_property
from typing import Any

from ...ir.types import Shape
from ..control.calls import callee
from ..dtype import Type, float32
from ..initializer import Uniform, initializer
from ..ops.arguments import as_axis, one_of, positive, require
from ..ops.index import gathers
from ..ops.linalg import products
from ..ops.nn import embeddings
from ..ops.optim import lookups
from ..ops.random import distributions
from ..ops.random import sampling as channel_sampling
from ..ops.shape import shapes, slices
from ..ops.spellings import CLASSES, Primitive
from ..origins import blaming
from ..parameter import Parameter
from ..tensor import Tensor
from .activations import get_activation
from .layer import Layer, operator_attribute
from .mathematics import limited_norm


def weight_and_bias(
    shape: Shape, weight_init: Any, bias_init: Any, biases: int, dtype: Type, fan_in: int = 0
) -> tuple[Parameter, Parameter | None]:
    default = Uniform(1 / math.sqrt(fan_in or math.prod(shape[1:])))
    weight = Parameter(initializer(default if weight_init is None else weight_init, shape, dtype), "weight")
    if not biases:
        return weight, None
    return weight, Parameter(initializer(default if bias_init is None else bias_init, biases, dtype), "bias")


def embedding_rows(init: Any, rows: int, columns: int, dtype: Type, blank_row: int | None = None) -> Tensor:
    table = initializer(init, (positive(rows, "number of rows"), positive(columns, "embedding size")), dtype)
    if blank_row is None:
        return table
    require(0 <= blank_row < rows, f"a padding_idx below {rows}, but got {blank_row}")
    table = table.copy() if table is init else table
    table[blank_row] = 0
    return table


class Dense(Layer):
    matmul, bias_add = operator_attribute("MatMul", transpose_b=True), operator_attribute("BiasAdd")
    reshape, shape_op = operator_attribute("Reshape"), operator_attribute("Shape")

    in_channels: int
    out_channels: int
    weight_init: Any = None
    bias_init: Any = None
    has_bias: bool = True
    activation: Any = None
    dtype: Type = float32

    def __post_init__(self, weight_init: Any, bias_init: Any, activation: Any, dtype: Type) -> None:
        shape = positive(self.out_channels, "out_channels"), positive(self.in_channels, "in_channels")
        biases = shape[0] if self.has_bias else 0
        self.weight, self.bias = weight_and_bias(shape, weight_init, bias_init, biases, dtype)
        self.activation = get_activation(activation) if isinstance(activation, str) else activation
        self.activation_flag = self.activation is not None

    def construct(self, x: Tensor) -> Tensor:
        y = products.dense(x, self.weight, self.bias if self.has_bias else None)
        return y if self.activation is None else self.activation(y)


class BiDense(Layer):
    in1_channels: int
    in2_channels: int
    out_channels: int
    weight_init: Any = None
    bias_init: Any = None
    has_bias: bool = True
    dtype: Type = float32

    def __post_init__(self, weight_init: Any, bias_init: Any, dtype: Type) -> None:
        shape = tuple(positive(getattr(self, name), name) for name in ("out_channels", "in1_channels", "in2_channels"))
        biases = shape[0] if self.has_bias else 0
        self.weight, self.bias = weight_and_bias(shape, weight_init, bias_init, biases, dtype, fan_in=shape[1])

    def construct(self, input1: Tensor, input2: Tensor) -> Tensor:
        return embeddings.bidense(input1, input2, self.weight, self.bias)


class Embedding(Layer):
    gather, one_hot, array_mul = map(operator_attribute, ("Gather", "OneHot", "MatMul"))
    expand, get_shp, reshape, reshape_flat = map(operator_attribute, ("ExpandDims", "Shape", "Reshape", "Reshape"))
    shp_flat = (-1,)

    vocab_size: int
    embedding_size: int
    use_one_hot: bool = False
    embedding_table: Any = "normal"
    dtype: Type = float32
    padding_idx: int | None = None

    def __post_init__(self, embedding_table: Any) -> None:
        table = embedding_rows(embedding_table, self.vocab_size, self.embedding_size, self.dtype, self.padding_idx)
        self.embedding_table = Parameter(table, "embedding_table")

    def construct(self, ids: Tensor) -> Tensor:
        return gathers.gather(self.embedding_table, ids, 0)


class EmbeddingLookup(Layer):
    """An index that is out of range gives zeros."""

    vocab_size: int
    embedding_size: int
    param_init: Any = "normal"
    target: str = "CPU"
    slice_mode: str = "batch_slice"
    manual_shapes: Any = None
    max_norm: float | None = None
    sparse: bool = True
    dtype: Type = float32

    def __post_init__(self, param_init: Any) -> None:
        one_of(self.target, ("cpu", "device"), "target")
        table = embedding_rows(param_init, self.vocab_size, self.embedding_size, self.dtype)
        self.embedding_table = Parameter(table, "embedding_table")
        if self.sparse:
            lookups.declare_sparse(self.embedding_table)

    def construct(self, indices: Tensor) -> Tensor:
        lookups.note(self.embedding_table, indices)
        rows = gathers.embedding_lookup(self.embedding_table, indices, 0)
        return rows if self.max_norm is None else limited_norm(rows, self.max_norm, -1)


class Dropout(Layer):
    """Keeps the fraction `keep_prob`, or drops the fraction `p`. Outside training it does nothing."""

    keep_prob: Any = 0.5
    p: float | None = None
    dtype: Type = float32

    def __post_init__(self) -> None:
        require(0 < self._kept_fraction() <= 1, f"to keep a fraction above 0 and up to 1, not {self._kept_fraction()}")

    def _kept_fraction(self) -> float:
        return self.keep_prob if self.p is None else 1 - self.p

    @cached_property
    def dropout(self) -> Primitive:
        return CLASSES["Dropout"](self._kept_fraction())

    def construct(self, x: Tensor) -> Tensor:
        if not self.training or (fraction := self._kept_fraction()) == 1:
            return x
        return distributions.dropout(x, 1 - fraction)


class Dropout1d(Layer):
    """Drops whole channels."""

    function = channel_sampling.dropout1d
    p: float = 0.5

    def __post_init__(self) -> None:
        require(0 <= self.p <= 1, f"a p from 0 to 1, but got {self.p}")
        self.keep_prob = 1 - self.p

    def construct(self, x: Tensor) -> Tensor:
        return self.function(x, self.p) if self.training and self.p else x


class Dropout2d(Dropout1d):
    function = channel_sampling.dropout2d


class Dropout3d(Dropout1d):
    function = channel_sampling.dropout3d


class Flatten(Layer):
    start_dim: int = 1
    end_dim: int = -1

    def construct(self, x: Tensor) -> Tensor:
        return shapes.flatten(x, start_dim=self.start_dim, end_dim=self.end_dim)


class Unflatten(Layer):
    axis: int
    unflattened_size: Any

    def construct(self, x: Tensor) -> Tensor:
        with blaming("Unflatten"):
            axis = as_axis(x, self.axis)
        return shapes.reshape(x, (*x.shape[:axis], *self.unflattened_size, *x.shape[axis + 1 :]))


class Identity(Layer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """It ignores its arguments, so that it can stand in for any layer."""
        super().__init__()

    def construct(self, x: Any) -> Any:
        return x


class OneHot(Layer):
    axis: int = -1
    depth: int = 1
    on_value: float = 1.0
    off_value: float = 0.0
    dtype: Type = float32

    def construct(self, indices: Tensor) -> Tensor:
        values = Tensor(self.on_value, self.dtype), Tensor(self.off_value, self.dtype)
        return gathers.one_hot(indices, self.depth, *values, axis=self.axis)


class TimeDistributed(Layer):
    """Applies a layer to each step: one by one, or at once with the steps merged into the axis `reshape_with_axis`."""

    layer: Any
    time_axis: int
    reshape_with_axis: int | None = None

    def construct(self, inputs: Tensor) -> Tensor:
        with blaming("TimeDistributed"):
            time = as_axis(inputs, self.time_axis)
            batch = None if self.reshape_with_axis is None else as_axis(inputs, self.reshape_with_axis)
            require(inputs.ndim >= 3 and batch != time, "3 axes or more, and a reshape_with_axis that is not time's")
        if batch is None:
            return shapes.stack([callee(self.layer)(step) for step in slices.unstack(inputs, axis=time)], axis=time)
        others = [axis for axis in range(inputs.ndim) if axis != time]
        place = others.index(batch)
        paired = shapes.transpose(inputs, (*others[: place + 1], time, *others[place + 1 :]))
        merged = callee(self.layer)(paired.flatten(start_dim=place, end_dim=place + 1))
        result = merged.reshape(*merged.shape[:place], *paired.shape[place : place + 2], *merged.shape[place + 1 :])
        order = [axis for axis in range(result.ndim) if axis != place + 1]
        return shapes.transpose(result, (*order[:time], place + 1, *order[time:]))
