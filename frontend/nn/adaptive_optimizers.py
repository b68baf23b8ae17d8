"""The optimizers that are used less."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir.types import F32, computed_as
from ..ops.arithmetic import clamp, maximum, select, sign, square
from ..ops.optim import lamb_lars, sparse_updates, updates
from ..ops.state import assign
from ..parameter import Parameter, ParameterTuple
from ..tensor import Tensor, converted
from .optimizers import Adam, Optimizer

__all__ = ["ASGD", "FTRL", "LARS", "AdaMax", "Adadelta", "AdamOffload", "Lamb", "LazyAdam", "ProximalAdagrad", "Rprop"]


class LazyAdam(Adam):
    """With dense gradients, it is Adam."""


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

    def prepared(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        assign(self.beta1_power, self.beta1_power * self.beta1)
        return super().prepared(gradients)

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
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

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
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
        self.moments = self.parameters.clone("moments", initial_accum)
        self.linear = self.parameters.clone("linear", "zeros")

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        state = weight, self.moments[number], self.linear[number]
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

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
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

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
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

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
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

    def prepared(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        return gradients

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        state, steps = (self.moments2[number], self.moments1[number], weight), self.global_step[0] + 1.0
        settings = self.beta1, 1 - self.beta1, self.beta2, 1 - self.beta2, self.eps
        direction = lamb_lars.lamb_direction(gradient, *state, *settings, steps, 1, self._now(self._decays[number]))[0]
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
        self.global_step, self.learning_rate = optimizer.global_step, optimizer.learning_rate
        self._rates, self.is_group_lr = optimizer._rates, optimizer.is_group_lr
        # The decay and the loss scale belong before the scaling, so this takes them over.
        self._decays, optimizer._decays = optimizer._decays, self._decays
        self.loss_scale, optimizer.loss_scale = optimizer.loss_scale, 1.0
        self.lars_flag = tuple(map(lars_filter, self.parameters))

    def construct(self, gradients: Sequence[Tensor]) -> bool:
        def scaled(gradient: Tensor, weight: Parameter, decay: Any, rate: Any, is_scaled: bool) -> Tensor:
            if not is_scaled:
                return gradient
            norms = _sum_of_squares(weight), _sum_of_squares(gradient)
            return lamb_lars.lars_gradient(weight, gradient, *norms, self._now(decay), self._now(rate), *self.options)

        given = self.scale_grad(gradients), self.parameters, self._decays, self._rates, self.lars_flag
        return self.opt(tuple(map(scaled, *given)))
