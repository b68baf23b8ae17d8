"""The optimizers that are used less."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir.types import F16, F32, computed_as
from ..ops.arithmetic import clamp, maximum, select, sign, square
from ..ops.optim import lamb_lars, lookups, sparse_updates, updates
from ..ops.state import assign
from ..parameter import Parameter, ParameterTuple
from ..tensor import Tensor, converted
from .optimizer import Optimizer, fused_update
from .optimizers import Adam

__all__ = [
    "ASGD", "FTRL", "LARS", "AdaFactor", "AdaMax", "Adadelta", "AdamOffload", "Lamb", "LazyAdam", "ProximalAdagrad",
    "Rprop",
]  # fmt: skip


class LazyAdam(Adam):
    """Adam, which moves only those rows of a sparse table that were looked up."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"use_lazy": True})


class AdamOffload(Adam):
    """Adam. Its state stays on the device."""


class AdaMax(Optimizer):
    def __init__(
        self,
        params: Any,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: Any = 0.0,
        loss_scale: float = 1.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._set_betas(beta1, beta2, eps)
        self.beta1_power = Parameter(np.ones(1, F32), "beta1_power", False)
        self.moment1, self.moment2 = (self.parameters.clone(f"moment{n}", "zeros") for n in (1, 2))

    def _prepared(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        assign(self.beta1_power, self.beta1_power * self.beta1)
        return super()._prepared(gradients)

    def _update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        settings = self.beta1_power, rate, self.beta1, self.beta2, self.eps
        updates.adamax(weight, self.moment1[number], self.moment2[number], *settings, gradient)


class Adadelta(Optimizer):
    def __init__(
        self,
        params: Any,
        learning_rate: Any = 1.0,
        rho: float = 0.9,
        epsilon: float = 1e-6,
        loss_scale: float = 1.0,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._require(0 <= rho <= 1 and epsilon >= 0, "a rho from 0 to 1, and an epsilon of 0 or more")
        self.rho, self.epsilon = rho, epsilon
        self.accum, self.accum_update = (self.parameters.clone(name, "zeros") for name in ("accum", "accum_update"))

    def _update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        updates.adadelta(weight, self.accum[number], self.accum_update[number], rate, self.rho, self.epsilon, gradient)


class FTRL(Optimizer):
    def __init__(
        self,
        params: Any,
        initial_accum: float = 0.1,
        learning_rate: Any = 0.001,
        lr_power: float = -0.5,
        l1: float = 0.0,
        l2: float = 0.0,
        use_locking: bool = False,
        loss_scale: float = 1.0,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._require(min(initial_accum, l1, l2, -lr_power) >= 0, "initial_accum, l1, l2 and -lr_power of 0 or more")
        self.l1, self.l2, self.lr_power = l1, l2, lr_power
        if not self.is_group:
            self.decay_flags = (True,) * len(self.parameters)
        self.moments = self.parameters.clone("moments", initial_accum)
        self.linear = self.parameters.clone("linear", "zeros")

    def _update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        state = weight, self.moments[number], self.linear[number]
        with lookups.only_looked_up(gradient, *state):
            sparse_updates.ftrl(*state, gradient, rate, self.l1, self.l2, self.lr_power)


class ProximalAdagrad(Optimizer):
    def __init__(
        self,
        params: Any,
        accum: float = 0.1,
        learning_rate: Any = 0.001,
        l1: float = 0.0,
        l2: float = 0.0,
        use_locking: bool = False,
        loss_scale: float = 1.0,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._require(min(accum, l1, l2) >= 0, "accum, l1 and l2 of 0 or more")
        self.accum, self.l1, self.l2 = self.parameters.clone("accum", accum), l1, l2

    def _update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        with lookups.only_looked_up(gradient, weight, self.accum[number]):
            sparse_updates.proximal_adagrad(weight, self.accum[number], rate, self.l1, self.l2, gradient)


class ASGD(Optimizer):
    """`ax` is the average of the weights since the step t0. `eta` and `mu` are the next step's rate and share."""

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 0.1,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay)
        self.lambd, self.alpha, self.t0 = lambd, alpha, t0
        self.mu, self.eta = (
            ParameterTuple(Parameter(np.array(start, F32), f"{name}_{each.name}", False) for each in self.parameters)
            for name, start in (("mu", 1), ("eta", 0))
        )
        self.ax = self.parameters.clone("ax_", "zeros")

    def _update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        steps, average = self.global_step[0] + 1.0, self.ax[number]
        eta = select(steps == 1, rate, self.eta[number])
        assign(weight, weight * (1 - self.lambd * eta) - eta * gradient)
        assign(average, average + (weight - average) * self.mu[number])
        assign(self.eta[number], rate / (1 + self.lambd * rate * steps) ** self.alpha)
        assign(self.mu[number], 1 / maximum(steps - self.t0, 1))


class Rprop(Optimizer):
    """Each element has a step size, which grows while its gradient keeps its sign. The learning rate is the first."""

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 0.1,
        etas: Any = (0.5, 1.2),
        step_sizes: Any = (1e-6, 50.0),
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay)
        self._require(len(etas) == 2 and 0 < etas[0] < 1 < etas[1], "one eta between 0 and 1, and one above 1")
        self._require(len(step_sizes) == 2 and step_sizes[0] <= step_sizes[1], "the least and the largest step size")
        self.etas, self.step_sizes = tuple(etas), tuple(step_sizes)
        self.prev, self.step_size = (self.parameters.clone(name, "zeros") for name in ("prev", "step_size"))

    def _update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        turn = sign(gradient) * sign(self.prev[number])
        size = select(self.global_step[0] == 0, rate, self.step_size[number])
        size = clamp(size * select(turn == 0, 1, select(turn < 0, *self.etas)), *self.step_sizes)
        gradient = assign(self.prev[number], select(turn < 0, 0, gradient))
        assign(weight, weight - sign(gradient) * assign(self.step_size[number], size))


def _sum_of_squares(x: Tensor) -> Tensor:
    return square(converted(x, computed_as(x.dtype.numpy))).sum()


class Lamb(Optimizer):
    def __init__(
        self,
        params: Any,
        learning_rate: Any,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay)
        self._set_betas(beta1, beta2, eps)
        self.moments1, self.moments2 = (self.parameters.clone(f"lamb_{name}", "zeros") for name in "mv")

    def _prepared(self, gradients: Sequence[Tensor]) -> Sequence[Any]:
        return list(zip(self.gradients_centralization(gradients), self._decays(), strict=True))

    def _update(self, number: int, weight: Parameter, gradient: Any, rate: Tensor) -> None:
        gradient, decay = gradient
        state, steps = (self.moments2[number], self.moments1[number], weight), self.global_step[0] + 1.0
        settings = self.beta1, 1 - self.beta1, self.beta2, 1 - self.beta2, self.eps
        direction = lamb_lars.lamb_direction(gradient, *state, *settings, steps, 1, 0 if decay is None else decay)[0]
        lamb_lars.lamb_step(_sum_of_squares(weight).sqrt(), _sum_of_squares(direction).sqrt(), rate, direction, weight)


def _is_scaled(parameter: Parameter) -> bool:
    return "LayerNorm" not in parameter.name and "bias" not in parameter.name


class LARS(Optimizer):
    """Scales each gradient that passes the filter, and has another optimizer take the step."""

    def __init__(
        self,
        optimizer: Optimizer,
        epsilon: float = 1e-5,
        coefficient: float = 0.001,
        use_clip: bool = False,
        lars_filter: Callable[[Parameter], bool] = _is_scaled,
    ) -> None:
        super().__init__(0.0, optimizer.parameters)
        self.opt, self.options = optimizer, (epsilon, coefficient, use_clip)
        del self.learning_rate  # a Parameter, which a schedule could not replace
        self.global_step, self.learning_rate = optimizer.global_step, optimizer.learning_rate
        self.is_group, self.is_group_lr = optimizer.is_group, optimizer.is_group_lr
        self.dynamic_lr, self.weight_decay = optimizer.dynamic_lr, optimizer.weight_decay
        self.decay_flags, self.reciprocal_scale = optimizer.decay_flags, optimizer.reciprocal_scale
        # The decay and the loss scale belong before the scaling, so this takes them over.
        self.exec_weight_decay, optimizer.exec_weight_decay = optimizer.exec_weight_decay, False
        self.need_scale, optimizer.need_scale = optimizer.need_scale, False
        self.lars_flag = tuple(map(lars_filter, self.parameters))

    @fused_update
    def construct(self, gradients: Sequence[Tensor]) -> Any:
        def scaled(gradient: Tensor, weight: Parameter, decay: Any, rate: Any, is_scaled: bool) -> Tensor:
            if not is_scaled:
                return gradient
            norms = _sum_of_squares(weight), _sum_of_squares(gradient)
            decay = 0 if decay is None else decay * self.reciprocal_scale
            return lamb_lars.lars_gradient(weight, gradient, *norms, decay, rate, *self.options)

        rates = self._for_each(self.opt.get_lr())
        given = self.scale_grad(gradients), self.parameters, self._decays(), rates, self.lars_flag
        return self.opt(tuple(map(scaled, *given)))


def _root_mean_square(x: Tensor) -> Tensor:
    return square(x).mean().sqrt()


class AdaFactor(Optimizer):
    """It keeps a matrix's second moments as means over rows and over columns. `compression` keeps them in float16."""

    def __init__(
        self,
        params: Any,
        learning_rate: Any = None,
        eps: Any = (1e-30, 1e-3),
        clip_threshold: float = 1.0,
        decay_rate: float = 0.8,
        beta1: float | None = 0.9,
        weight_decay: Any = 0.0,
        scale_parameter: bool = True,
        relative_step: bool = True,
        warmup_init: bool = False,
        compression: bool = False,
        loss_scale: float = 1.0,
    ) -> None:
        super().__init__(0.0 if learning_rate is None else learning_rate, params, weight_decay, loss_scale)
        self._require((learning_rate is None) == relative_step, "either a learning_rate or relative_step=True")
        self._require(relative_step or not warmup_init, "relative_step=True for warmup_init")
        self._require(len(eps) == 2 and clip_threshold > 0, "two values of eps, and a positive clip_threshold")
        self.eps, self.clip_threshold, self.decay_rate, self.beta1 = tuple(eps), clip_threshold, decay_rate, beta1
        self.scale_parameter, self.relative_step, self.warmup_init = scale_parameter, relative_step, warmup_init
        self.decay_flags = self.decay_flags if self.is_group else (True,) * len(self.parameters)

        def state(prefix: str, shape: Callable[[Any], Any]) -> ParameterTuple:
            dtype = F16 if compression else F32
            return ParameterTuple(
                Parameter(np.zeros(shape(each.shape), dtype), prefix + each.name, False) for each in self.parameters
            )

        self.exp_avg = state("exp_avg.", lambda shape: shape) if beta1 else None
        self.exp_avg_sq_row = state("exp_avg_sq_row_", lambda shape: shape[:-1] if len(shape) > 1 else 1)
        self.exp_avg_sq_col = state("exp_avg_sq_col_", lambda shape: shape[:-2] + shape[-1:] if len(shape) > 1 else 1)
        self.exp_avg_sq = state("exp_avg_sq_", lambda shape: 1 if len(shape) > 1 else shape)
        self.step = Parameter(np.zeros(1, F32), "afactor_step", False)

    def _prepared(self, gradients: Sequence[Tensor]) -> Sequence[Any]:
        assign(self.step, self.step + 1)
        return list(zip(self.scale_grad(gradients), self._decays(), strict=True))

    def _update(self, number: int, weight: Parameter, gradient: Any, rate: Tensor) -> None:
        def averaged(state: Parameter, new: Tensor, kept: Any) -> Tensor:
            mean = state.float() * kept + new * (1 - kept)
            assign(state, mean.astype(state.dtype))
            return mean

        (gradient, decay), step, values = gradient, self.step[0], weight.float()
        if self.relative_step:
            rate = step.rsqrt().minimum(1e-6 * step if self.warmup_init else 1e-2)
        if self.scale_parameter:
            rate = rate * maximum(_root_mean_square(values), self.eps[1])
        squares, kept = square(gradient.float()) + self.eps[0], 1 - step**-self.decay_rate
        if weight.ndim > 1:
            rows = averaged(self.exp_avg_sq_row[number], squares.mean(-1), kept)
            columns = averaged(self.exp_avg_sq_col[number], squares.mean(-2), kept)
            change = gradient * (rows / rows.mean(-1, True)).rsqrt()[..., None] * columns.rsqrt()[..., None, :]
        else:
            change = gradient * averaged(self.exp_avg_sq[number], squares, kept).rsqrt()
        change = rate * change / maximum(_root_mean_square(change) / self.clip_threshold, 1)
        if self.exp_avg:
            change = averaged(self.exp_avg[number], change, self.beta1)
        if decay is not None:
            change = change + values * rate * decay * self.reciprocal_scale
        assign(weight, (values - change).astype(weight.dtype))
