"""Optimizers. Their state has MindSpore's names, so checkpoints go both ways."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError
from ...ir.types import F32, I32
from ..cell import Cell
from ..ops.arguments import only_default
from ..ops.arithmetic import select
from ..ops.state import assign
from ..origins import blaming
from ..parameter import Parameter, ParameterTuple
from ..tensor import Tensor
from .schedules import LearningRateSchedule

__all__ = ["SGD", "Adagrad", "Adam", "AdamWeightDecay", "Momentum", "Optimizer", "RMSProp"]


class _Rates(LearningRateSchedule):
    """One for each step. The last goes on."""

    def __init__(self, rates: Any, name: str) -> None:
        super().__init__()
        self.learning_rate = Parameter(np.array(rates, F32), name, requires_grad=False)

    def construct(self, global_step: Tensor) -> Tensor:
        return self.learning_rate[global_step.minimum(len(self.learning_rate) - 1)]


def _rate(given: Any, name: str) -> Parameter | Cell:
    if isinstance(given, Cell):
        return given
    rates = np.array(given if isinstance(given, Tensor | int | float | np.ndarray | np.generic) else list(given), F32)
    if rates.ndim > 1 or not rates.size or (rates < 0).any():
        raise ArgumentError(f"needs a learning rate of 0 or more, or one for each step, but got {given}.")
    return _Rates(rates, name) if rates.ndim else Parameter(rates, name, requires_grad=False)


def _check(condition: bool, wanted: str) -> None:
    if not condition:
        raise ArgumentError(f"needs {wanted}.")


class Optimizer(Cell):
    """`parameters` are Parameters, or groups: dicts of "params", and perhaps an "lr" and a "weight_decay".

    A subclass defines `step`, or else a whole `construct`.
    """

    def __init__(self, learning_rate: Any, parameters: Any, weight_decay: Any = 0.0, loss_scale: float = 1.0) -> None:
        super().__init__(auto_prefix=False)
        with blaming(type(self).__name__):
            given = list(parameters)
            _check(bool(given) and loss_scale > 0, "at least one Parameter, and a positive loss_scale")
            self.is_group = isinstance(given[0], dict)
            groups = given if self.is_group else [{"params": given}]
            self.global_step = Parameter(np.zeros(1, I32), "global_step", requires_grad=False)
            self.loss_scale, self.is_group_lr = loss_scale, any("lr" in group for group in groups)
            self.learning_rate = _rate(learning_rate, "learning_rate")
            settings = self._read_groups(groups, weight_decay)
            self.parameters = ParameterTuple(settings)
        self._rates, self._decays = (tuple(each[part] for each in settings.values()) for part in (0, 1))

    def _read_groups(self, groups: list[Any], weight_decay: Any) -> dict[Parameter, tuple[Any, Any]]:
        settings: dict[Parameter, tuple[Any, Any]] = {}
        for number, group in enumerate(groups):
            if not isinstance(group, dict) or group.keys() - {"params", "lr", "weight_decay", "order_params"}:
                raise ArgumentTypeError(f"needs groups of 'params', 'lr' and 'weight_decay', but got {group!r:.80}.")
            rate, decay = self.learning_rate, group.get("weight_decay", weight_decay)
            _check(isinstance(decay, Cell) or decay >= 0, "a weight_decay of 0 or more")
            if "lr" in group:
                setattr(self, name := f"learning_rate_group_{number}", rate := _rate(group["lr"], name))
            for parameter in ParameterTuple(group.get("params", ())):
                _check(parameter not in settings, f"{parameter.name} only once")
                settings[parameter] = rate, decay
        for group in groups:
            order = list(group.get("order_params", settings))
            _check(
                sorted(map(id, order)) == sorted(map(id, settings)), "order_params to list the Parameters of all groups"
            )
            settings = {parameter: settings[parameter] for parameter in order}
        return settings

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        """The Parameters are the network's, and keep its names."""

    def _now(self, setting: Any) -> Any:
        return setting(self.global_step[0]).reshape(()) if isinstance(setting, Cell) else setting

    def get_lr(self) -> Any:
        return tuple(map(self._now, self._rates)) if self.is_group_lr else self._now(self.learning_rate)

    def scale_grad(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(each / self.loss_scale if self.loss_scale != 1 else each for each in gradients)

    def decay_weight(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Before `scale_grad`."""
        triples = zip(gradients, self.parameters, self._decays, strict=True)
        return tuple(g + p * (self._now(decay) * self.loss_scale) if decay else g for g, p, decay in triples)

    def construct(self, gradients: Sequence[Tensor]) -> bool:
        with blaming(type(self).__name__):
            count = len(self.parameters)
            _check(isinstance(gradients, tuple | list) and len(gradients) == count, f"a tuple of {count} gradients")
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                _check(gradient.shape == parameter.shape, f"a gradient of shape {parameter.shape} for {parameter.name}")
        rates = {id(rate): self._now(rate) for rate in dict.fromkeys(self._rates)}
        for number, gradient in enumerate(self.prepared(gradients)):
            parameter = self.parameters[number]
            assign(parameter, parameter - self.step(number, gradient, rates[id(self._rates[number])]))
        assign(self.global_step, self.global_step + 1)
        return True

    def prepared(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.scale_grad(self.decay_weight(gradients))

    def step(self, number: int, gradient: Tensor, rate: Tensor) -> Tensor:
        """What to subtract from that Parameter."""
        raise NotImplementedError(f"{type(self).__name__} does not define construct.")

    def _require(self, condition: bool, wanted: str) -> None:
        with blaming(type(self).__name__):
            _check(condition, wanted)


def _average(state: Parameter, new: Tensor, decay: float) -> Tensor:
    return assign(state, state * decay + new * (1 - decay))


class Momentum(Optimizer):
    def __init__(
        self,
        params: Any,
        learning_rate: Any,
        momentum: float,
        weight_decay: Any = 0.0,
        loss_scale: float = 1.0,
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._require(momentum >= 0, "a momentum of 0 or more")
        self.momentum, self.use_nesterov = Parameter(np.array(momentum, F32), "momentum", False), use_nesterov
        self.moments = self.parameters.clone("moments", "zeros")

    def step(self, number: int, gradient: Tensor, rate: Tensor) -> Tensor:
        moment = assign(self.moments[number], self.moments[number] * self.momentum + gradient)
        return rate * (gradient + moment * self.momentum if self.use_nesterov else moment)


class SGD(Optimizer):
    def __init__(
        self,
        params: Any,
        learning_rate: Any = 0.1,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: Any = 0.0,
        nesterov: bool = False,
        loss_scale: float = 1.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._require(min(momentum, dampening) >= 0, "a momentum and a dampening of 0 or more")
        self._require(not nesterov or (momentum > 0 and not dampening), "a momentum and no dampening for nesterov")
        self.momentum = Parameter(np.array(momentum, F32), "momentum", False)
        self.has_momentum, self.dampening, self.nesterov = momentum > 0, dampening, nesterov
        self.accum, self.stat = self.parameters.clone("accum", "zeros"), self.parameters.clone("stat", "ones")

    def step(self, number: int, gradient: Tensor, rate: Tensor) -> Tensor:
        """`stat` is 1 until the first step, which is not dampened."""
        if not self.has_momentum:
            return rate * gradient
        accum, stat = self.accum[number], self.stat[number]
        accum = assign(accum, select(stat > 0, gradient, accum * self.momentum + gradient * (1 - self.dampening)))
        assign(stat, stat * 0)
        return rate * (gradient + accum * self.momentum if self.nesterov else accum)


class Adam(Optimizer):
    def __init__(
        self,
        params: Any,
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        use_locking: bool = False,
        use_nesterov: bool = False,
        weight_decay: Any = 0.0,
        loss_scale: float = 1.0,
        use_amsgrad: bool = False,
        use_lazy: bool = False,
        use_offload: bool = False,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._require(0 < beta1 < 1 and 0 < beta2 < 1 and eps > 0, "betas between 0 and 1, and a positive eps")
        with blaming("Adam"):
            only_default(use_lazy=(use_lazy, False), use_offload=(use_offload, False))
        self.beta1, self.beta2, self.eps, self.use_nesterov = beta1, beta2, eps, use_nesterov
        self.beta1_power, self.beta2_power = (Parameter(np.ones((), F32), f"beta{n}_power", False) for n in (1, 2))
        self.moment1, self.moment2 = (self.parameters.clone(f"moment{n}", "zeros") for n in (1, 2))
        self.vhat = self.parameters.clone("vhat", "zeros") if use_amsgrad else None

    def prepared(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        assign(self.beta1_power, self.beta1_power * self.beta1)
        assign(self.beta2_power, self.beta2_power * self.beta2)
        return super().prepared(gradients)

    def step(self, number: int, gradient: Tensor, rate: Tensor) -> Tensor:
        mean = _average(self.moment1[number], gradient, self.beta1)
        square = _average(self.moment2[number], gradient * gradient, self.beta2)
        if self.vhat:
            square = assign(self.vhat[number], self.vhat[number].maximum(square))
        direction = mean * self.beta1 + gradient * (1 - self.beta1) if self.use_nesterov else mean
        return rate * (1 - self.beta2_power).sqrt() / (1 - self.beta1_power) * direction / (square.sqrt() + self.eps)


class AdamWeightDecay(Optimizer):
    """The decay goes into the step rather than the gradient. As in MindSpore, the moments' bias is not corrected."""

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay)
        self._require(0 < beta1 < 1 and 0 < beta2 < 1 and eps > 0, "betas between 0 and 1, and a positive eps")
        self.beta1, self.beta2, self.eps = beta1, beta2, eps
        self.moments1, self.moments2 = (self.parameters.clone(f"adam_{name}", "zeros") for name in "mv")

    def prepared(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        return gradients

    def step(self, number: int, gradient: Tensor, rate: Tensor) -> Tensor:
        mean = _average(self.moments1[number], gradient, self.beta1)
        update = mean / (_average(self.moments2[number], gradient * gradient, self.beta2).sqrt() + self.eps)
        return rate * (
            update + self.parameters[number] * self._now(decay) if (decay := self._decays[number]) else update
        )


class RMSProp(Optimizer):
    def __init__(
        self,
        params: Any,
        learning_rate: Any = 0.1,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        loss_scale: float = 1.0,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._require(
            min(decay, momentum) >= 0 and epsilon > 0, "a decay and a momentum of 0 or more, and a positive epsilon"
        )
        self.decay, self.momentum, self.epsilon = decay, momentum, epsilon
        self.mg = self.parameters.clone("mean_grad", "zeros") if centered else None
        self.ms, self.moment = self.parameters.clone("mean_square", "ones"), self.parameters.clone("moment", "zeros")

    def step(self, number: int, gradient: Tensor, rate: Tensor) -> Tensor:
        spread = _average(self.ms[number], gradient * gradient, self.decay)
        if self.mg:
            spread = spread - _average(self.mg[number], gradient, self.decay).square()
        return assign(
            self.moment[number], self.moment[number] * self.momentum + rate * gradient / (spread + self.epsilon).sqrt()
        )


class Adagrad(Optimizer):
    def __init__(
        self,
        params: Any,
        accum: float = 0.1,
        learning_rate: Any = 0.001,
        update_slots: bool = True,
        loss_scale: float = 1.0,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._require(accum >= 0, "an accum of 0 or more")
        self.accum, self.update_slots = self.parameters.clone("accum", accum), update_slots

    def step(self, number: int, gradient: Tensor, rate: Tensor) -> Tensor:
        accum = self.accum[number]
        total = assign(accum, accum + gradient * gradient) if self.update_slots else accum
        return rate * select(total > 0, gradient / total.sqrt(), 0)
