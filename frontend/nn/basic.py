"""Dense and embedding layers, and those that only move or drop data."""

import math
from typing import Any

from ...ir.errors import ArgumentError
from ...ir.types import Shape
from ..cell import Cell
from ..dtype import Type, float32
from ..initializer import Uniform, initializer
from ..ops import indexing, products, sampling, shapes
from ..ops.arguments import one_of, positive
from ..origins import blaming
from ..parameter import Parameter
from ..tensor import Tensor
from .activations import get_activation

__all__ = ["Dense", "Dropout", "Embedding", "Flatten", "Identity", "Pad"]


def weight_and_bias(
    shape: Shape, weight_init: Any, bias_init: Any, has_bias: bool, dtype: Type
) -> tuple[Parameter, Parameter | None]:
    default = Uniform(1 / math.sqrt(math.prod(shape[1:])))
    weight = Parameter(initializer(default if weight_init is None else weight_init, shape, dtype), "weight")
    if not has_bias:
        return weight, None
    return weight, Parameter(initializer(default if bias_init is None else bias_init, shape[:1], dtype), "bias")


class Dense(Cell):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: bool = True,
        activation: Any = None,
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        with blaming("Dense"):
            shape = positive(out_channels, "out_channels"), positive(in_channels, "in_channels")
            self.weight, self.bias = weight_and_bias(shape, weight_init, bias_init, has_bias, dtype)
        self.in_channels, self.out_channels, self.has_bias = in_channels, out_channels, has_bias
        self.activation = get_activation(activation) if isinstance(activation, str) else activation

    def construct(self, x: Tensor) -> Tensor:
        y = products.dense(x, self.weight, self.bias)
        return y if self.activation is None else self.activation(y)

    def extend_repr(self) -> str:
        return f"input_channels={self.in_channels}, output_channels={self.out_channels}, has_bias={self.has_bias}"


class Embedding(Cell):
    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        use_one_hot: bool = False,
        embedding_table: Any = "normal",
        dtype: Type = float32,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__()
        with blaming("Embedding"):
            shape = positive(vocab_size, "vocab_size"), positive(embedding_size, "embedding_size")
            table = initializer(embedding_table, shape, dtype).asnumpy().copy()
            if padding_idx is not None:
                if not 0 <= padding_idx < vocab_size:
                    raise ArgumentError(f"needs a padding_idx below {vocab_size}, but got {padding_idx}.")
                table[padding_idx] = 0
        self.vocab_size, self.embedding_size, self.padding_idx = vocab_size, embedding_size, padding_idx
        self.embedding_table = Parameter(Tensor(table), "embedding_table")

    def construct(self, ids: Tensor) -> Tensor:
        return indexing.gather(self.embedding_table, ids, 0)


class Dropout(Cell):
    """Keeps the fraction `keep_prob`, or drops the fraction `p`. Outside training it does nothing."""

    def __init__(self, keep_prob: float = 0.5, p: float | None = None, dtype: Type = float32) -> None:
        super().__init__()
        self.keep_prob, self.p = keep_prob, p
        with blaming("Dropout"):
            if not 0 < self._kept_fraction() <= 1:
                raise ArgumentError(f"must keep a fraction above 0 and up to 1, but got {keep_prob=} and {p=}.")

    def _kept_fraction(self) -> float:
        return self.keep_prob if self.p is None else 1 - self.p

    def construct(self, x: Tensor) -> Tensor:
        if not self.training or (fraction := self._kept_fraction()) == 1:
            return x
        return sampling.dropout(x, 1 - fraction)


class Flatten(Cell):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def construct(self, x: Tensor) -> Tensor:
        return shapes.flatten(x, start_dim=self.start_dim, end_dim=self.end_dim)


class Identity(Cell):
    def construct(self, x: Any) -> Any:
        return x


class Pad(Cell):
    def __init__(self, paddings: Any, mode: str = "CONSTANT") -> None:
        super().__init__()
        with blaming("Pad"):
            self.paddings, self.mode = paddings, one_of(mode, ("constant", "reflect", "symmetric"), "mode").upper()

    def construct(self, x: Tensor) -> Tensor:
        if self.mode == "CONSTANT":
            return shapes.pad_with_zeros(x, paddings=self.paddings)
        return shapes.mirror_pad(x, self.paddings, mode=self.mode)
