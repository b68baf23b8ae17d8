"""Normalization layers."""

from functools import cached_property
from typing import Any, ClassVar

from ...ir.errors import ArgumentTypeError
from ..distributed.communication import GlobalComm, get_group_size, get_rank, new_group
from ..dtype import Type, float32
from ..initializer import initializer
from ..ops.arguments import as_ints, positive, require
from ..ops.nn import normalization
from ..ops.nn.channels import is_channels_last
from ..ops.spellings import CLASSES
from ..parameter import Parameter
from ..tensor import Tensor
from .layer import Applied, Layer, check_rank, operator_attribute


class _Affine(Layer):
    def _add_affine(self, shape: Any, gamma_init: Any, beta_init: Any, dtype: Type, trained: bool = True) -> None:
        self.gamma = Parameter(initializer(gamma_init, shape, dtype), "gamma", requires_grad=bool(trained))
        self.beta = Parameter(initializer(beta_init, shape, dtype), "beta", requires_grad=bool(trained))

    def _add_statistics(self, size: int, momentum: float, mean_init: Any, variance_init: Any, dtype: Type) -> None:
        require(0 <= momentum <= 1, f"a momentum from 0 to 1, but got {momentum}")
        positive(size, "num_features")
        self.moving_mean = Parameter(initializer(mean_init, size, dtype), "mean", requires_grad=False)
        self.moving_variance = Parameter(initializer(variance_init, size, dtype), "variance", requires_grad=False)


class _BatchNorm(_Affine):
    """`use_batch_statistics=None` follows `training`.

    As in MindSpore, the argument `momentum` weighs the old statistics, and the attribute the new ones.
    """

    ranks: ClassVar[tuple[int, ...]]
    bn_train = cached_property(lambda self: CLASSES["BatchNorm"](True, self.eps, self.momentum, self.data_format))
    bn_infer = cached_property(lambda self: CLASSES["BatchNorm"](False, self.eps, data_format=self.data_format))
    shape, reshape, cast = map(operator_attribute, ("Shape", "Reshape", "Cast"))

    num_features: int
    eps: float = 1e-5
    momentum: float = 0.9
    affine: bool = True
    gamma_init: Any = "ones"
    beta_init: Any = "zeros"
    moving_mean_init: Any = "zeros"
    moving_var_init: Any = "ones"
    use_batch_statistics: bool | None = None
    data_format: str = "NCHW"
    dtype: Type = float32

    def __post_init__(
        self, gamma_init: Any, beta_init: Any, moving_mean_init: Any, moving_var_init: Any, dtype: Type
    ) -> None:
        is_channels_last(self.data_format)
        self._add_statistics(self.num_features, self.momentum, moving_mean_init, moving_var_init, dtype)
        self._add_affine(self.num_features, gamma_init, beta_init, dtype, self.affine)
        self.momentum, self.format = 1 - self.momentum, self.data_format

    def extend_repr(self) -> str:
        return super().extend_repr().replace(f"momentum={self.momentum!r}", f"momentum={1 - self.momentum:g}")

    def _uses_batch(self) -> bool:
        return self.training if self.use_batch_statistics is None else self.use_batch_statistics

    def construct(self, x: Tensor) -> Tensor:
        operands = check_rank(self, x, *self.ranks), self.gamma, self.beta, self.moving_mean, self.moving_variance
        return normalization.batch_norm(*operands, self._uses_batch(), self.eps, self.momentum, self.data_format)[0]


class BatchNorm1d(_BatchNorm):
    ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    ranks = (4,)


class BatchNorm3d(Layer):
    """MindSpore's checkpoints have its Parameters in a child."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.bn2d = BatchNorm2d(*args, **kwargs)

    def construct(self, x: Tensor) -> Tensor:
        return self.bn2d(check_rank(self, x, 5).flatten(start_dim=2, end_dim=3)).reshape(x.shape)


class SyncBatchNorm(_BatchNorm):
    """In training, its batch is that of all ranks, or of those in this rank's list among `process_groups`."""

    ranks, data_format = (2, 3, 4), "NCHW"

    num_features: int
    eps: float = 1e-5
    momentum: float = 0.9
    affine: bool = True
    gamma_init: Any = "ones"
    beta_init: Any = "zeros"
    moving_mean_init: Any = "zeros"
    moving_var_init: Any = "ones"
    use_batch_statistics: bool | None = None
    process_groups: Any = None
    dtype: Type = float32

    def __post_init__(
        self, gamma_init: Any, beta_init: Any, moving_mean_init: Any, moving_var_init: Any, dtype: Type
    ) -> None:
        super().__post_init__(gamma_init, beta_init, moving_mean_init, moving_var_init, dtype)
        self.group = GlobalComm.WORLD_COMM_GROUP if self.process_groups is None else _own_group(self.process_groups)

    def construct(self, x: Tensor) -> Tensor:
        if not self._uses_batch() or get_group_size(self.group) == 1:
            return super().construct(x)
        operands = check_rank(self, x, *self.ranks), self.gamma, self.beta, self.moving_mean, self.moving_variance
        return normalization.sync_batch_norm(*operands, self.eps, self.momentum, self.group)


def _own_group(lists: Any) -> str:
    """A rank that is in none of them is alone."""
    if not isinstance(lists, list | tuple) or not all(isinstance(each, list | tuple) for each in lists):
        raise ArgumentTypeError(f"needs a list of lists of ranks as its process_groups, but got {lists!r}.")
    ranks, size, own = [rank for each in lists for rank in each], get_group_size(), get_rank()
    are_valid = len(set(ranks)) == len(ranks) and set(ranks) <= set(range(size))
    require(are_valid, f"process_groups of different ranks from 0 to {size - 1}, but got {lists}")
    return new_group(next((each for each in lists if own in each), [own]))


class InstanceNorm1d(_Affine):
    """It always uses each sample's own statistics. In training it tracks them, with the weight `momentum`."""

    rank = 3
    num_features: int
    eps: float = 1e-5
    momentum: float = 0.1
    affine: bool = True
    gamma_init: Any = "ones"
    beta_init: Any = "zeros"
    dtype: Type = float32

    def __post_init__(self, gamma_init: Any, beta_init: Any, dtype: Type) -> None:
        self._add_statistics(self.num_features, self.momentum, "zeros", "ones", dtype)
        self._add_affine(self.num_features, gamma_init, beta_init, dtype, self.affine)

    def construct(self, x: Tensor) -> Tensor:
        tracked = (self.moving_mean, self.moving_variance) if self.training else (None, None)
        operands = check_rank(self, x, self.rank), self.gamma, self.beta, *tracked
        return normalization.instance_norm(*operands, epsilon=self.eps, momentum=self.momentum)[0]


class InstanceNorm2d(InstanceNorm1d):
    rank = 4


class InstanceNorm3d(InstanceNorm1d):
    rank = 5


class LayerNorm(_Affine):
    layer_norm = operator_attribute("LayerNorm", "begin_norm_axis", "begin_params_axis", "epsilon")

    normalized_shape: Any
    begin_norm_axis: int = -1
    begin_params_axis: int = -1
    gamma_init: Any = "ones"
    beta_init: Any = "zeros"
    epsilon: float = 1e-7
    dtype: Type = float32

    def __post_init__(self, gamma_init: Any, beta_init: Any, dtype: Type) -> None:
        self.normalized_shape = as_ints(self.normalized_shape, "normalized_shape")
        self._add_affine(self.normalized_shape, gamma_init, beta_init, dtype)

    def construct(self, x: Tensor) -> Tensor:
        axes = self.begin_norm_axis, self.begin_params_axis
        return normalization.layer_norm(x, self.gamma, self.beta, *axes, self.epsilon)[0]


class GroupNorm(_Affine):
    num_groups: int
    num_channels: int
    eps: float = 1e-5
    affine: bool = True
    gamma_init: Any = "ones"
    beta_init: Any = "zeros"
    dtype: Type = float32

    def __post_init__(self, gamma_init: Any, beta_init: Any, dtype: Type) -> None:
        channels, groups = positive(self.num_channels, "num_channels"), positive(self.num_groups, "num_groups")
        require(not channels % groups, f"channels that divide into {groups} groups, but got {channels}")
        self._add_affine(channels, gamma_init, beta_init, dtype, self.affine)

    def construct(self, x: Tensor) -> Tensor:
        return normalization.group_norm(x, self.num_groups, self.gamma, self.beta, self.eps)


class LRN(Applied):
    function = normalization.lrn
    depth_radius: int = 5
    bias: float = 1.0
    alpha: float = 1.0
    beta: float = 0.5
    norm_region: str = "ACROSS_CHANNELS"
