"""Normalization layers."""

from typing import Any

from ...ir.errors import ArgumentError
from ..cell import Cell
from ..dtype import Type, float32
from ..initializer import initializer
from ..ops import normalization
from ..ops.arguments import as_ints, need_rank, only_default, positive
from ..origins import blaming
from ..parameter import Parameter
from ..tensor import Tensor

__all__ = ["BatchNorm1d", "BatchNorm2d", "GroupNorm", "LayerNorm"]


class _BatchNorm(Cell):
    """`momentum` is the weight of the old statistics. `use_batch_statistics=None` follows `training`."""

    ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        data_format: str = "NCHW",
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        with blaming(type(self).__name__):
            only_default(data_format=(data_format, "NCHW"))
            size = self.num_features = positive(num_features, "num_features")
            if not 0 <= momentum <= 1:
                raise ArgumentError(f"needs a momentum from 0 to 1, but got {momentum}.")
        self.eps, self.momentum, self.use_batch_statistics = eps, momentum, use_batch_statistics
        self.moving_mean = Parameter(initializer(moving_mean_init, size, dtype), "mean", requires_grad=False)
        self.moving_variance = Parameter(initializer(moving_var_init, size, dtype), "variance", requires_grad=False)
        self.gamma = Parameter(initializer(gamma_init, size, dtype), "gamma", requires_grad=affine)
        self.beta = Parameter(initializer(beta_init, size, dtype), "beta", requires_grad=affine)

    def construct(self, x: Tensor) -> Tensor:
        if isinstance(x, Tensor) and x.ndim not in self.ranks:
            with blaming(type(self).__name__):
                need_rank(x, *self.ranks)
        training = self.training if self.use_batch_statistics is None else self.use_batch_statistics
        operands = x, self.gamma, self.beta, self.moving_mean, self.moving_variance
        return normalization.batch_norm(*operands, is_training=training, epsilon=self.eps, momentum=1 - self.momentum)[
            0
        ]

    def extend_repr(self) -> str:
        return f"num_features={self.num_features}, eps={self.eps}, momentum={self.momentum}"


class BatchNorm1d(_BatchNorm):
    ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    ranks = (4,)


class LayerNorm(Cell):
    def __init__(
        self,
        normalized_shape: Any,
        begin_norm_axis: int = -1,
        begin_params_axis: int = -1,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        epsilon: float = 1e-7,
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        with blaming("LayerNorm"):
            self.normalized_shape = as_ints(normalized_shape, "normalized_shape")
        self.begin_norm_axis, self.begin_params_axis, self.epsilon = begin_norm_axis, begin_params_axis, epsilon
        self.gamma = Parameter(initializer(gamma_init, self.normalized_shape, dtype), "gamma")
        self.beta = Parameter(initializer(beta_init, self.normalized_shape, dtype), "beta")

    def construct(self, x: Tensor) -> Tensor:
        axes = self.begin_norm_axis, self.begin_params_axis
        return normalization.layer_norm(x, self.gamma, self.beta, *axes, self.epsilon)[0]


class GroupNorm(Cell):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        with blaming("GroupNorm"):
            if positive(num_channels, "num_channels") % positive(num_groups, "num_groups"):
                raise ArgumentError(f"cannot divide {num_channels} channels into {num_groups} groups.")
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.gamma = Parameter(initializer(gamma_init, num_channels, dtype), "gamma", requires_grad=affine)
        self.beta = Parameter(initializer(beta_init, num_channels, dtype), "beta", requires_grad=affine)

    def construct(self, x: Tensor) -> Tensor:
        return normalization.group_norm(x, self.num_groups, self.gamma, self.beta, self.eps)
