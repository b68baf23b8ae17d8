"""Optimizers. Their state has MindSpore's names, so checkpoints go both ways."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError
from ...ir.types import F32, I32
from ..cell import Cell
from ..ops.arguments import require
from ..ops.optim import updates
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


class Optimizer(Cell):
    """`parameters` are Parameters, or groups: dicts of "params", and perhaps an "lr" and a "weight_decay".

    A subclass defines `update`, or else a whole `construct`.
    """

    def __init__(self, learning_rate: Any, parameters: Any, weight_decay: Any = 0.0, loss_scale: float = 1.0) -> None:
        super().__init__(auto_prefix=False)
        with blaming(type(self).__name__):
            given = list(parameters)
            require(bool(given) and loss_scale > 0, "at least one Parameter, and a positive loss_scale")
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
            require(isinstance(decay, Cell) or decay >= 0, "a weight_decay of 0 or more")
            if "lr" in group:
                setattr(self, name := f"learning_rate_group_{number}", rate := _rate(group["lr"], name))
            for parameter in ParameterTuple(group.get("params", ())):
                require(parameter not in settings, f"{parameter.name} only once")
                settings[parameter] = rate, decay
        for group in groups:
            order = list(group.get("order_params", settings))
            is_complete = sorted(map(id, order)) == sorted(map(id, settings))
            require(is_complete, "order_params to list the Parameters of all groups")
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
            require(isinstance(gradients, tuple | list) and len(gradients) == count, f"a tuple of {count} gradients")
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                shape = parameter.shape
                require(gradient.shape == shape, f"a gradient of shape {shape} for {parameter.name}")
        rates = {id(rate): self._now(rate) for rate in dict.fromkeys(self._rates)}
        for number, gradient in enumerate(self.prepared(gradients)):
            self.update(number, self.parameters[number], gradient, rates[id(self._rates[number])])
        assign(self.global_step, self.global_step + 1)
        return True

    def prepared(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.scale_grad(self.decay_weight(gradients))

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        """Moves one of the Parameters, and the state that goes with it."""
        raise NotImplementedError(f"{type(self).__name__} does not define construct.")

    def _require(self, condition: bool, wanted: str) -> None:
        with blaming(type(self).__name__):
            require(condition, wanted)

    def _set_betas(self, beta1: float, beta2: float, eps: float) -> None:
        self._require(0 < beta1 < 1 and 0 < beta2 < 1 and eps > 0, "betas between 0 and 1, and a positive eps")
        self.beta1, self.beta2, self.eps = beta1, beta2, eps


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

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        updates.momentum(weight, self.moments[number], rate, gradient, self.momentum, self.use_nesterov)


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

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        if self.has_momentum or float(self.momentum) > 0:  # without one, the state takes no memory
            accum, stat = self.accum[number], self.stat[number]
            updates.sgd(weight, gradient, rate, accum, self.momentum, stat, self.dampening, nesterov=self.nesterov)
        else:
            updates.gradient_descent(weight, rate, gradient)


class Adam(Optimizer):
    """`use_lazy` and `use_offload` have no effect: with dense gradients, the result is the same."""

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
        self._set_betas(beta1, beta2, eps)
        self._require(not (use_amsgrad and use_nesterov), "use_amsgrad or use_nesterov to be False")
        self.use_nesterov = use_nesterov
        self.beta1_power, self.beta2_power = (Parameter(np.ones((), F32), f"beta{n}_power", False) for n in (1, 2))
        self.moment1, self.moment2 = (self.parameters.clone(f"moment{n}", "zeros") for n in (1, 2))
        self.vhat = self.parameters.clone("vhat", "zeros") if use_amsgrad else None

    def prepared(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        assign(self.beta1_power, self.beta1_power * self.beta1)
        assign(self.beta2_power, self.beta2_power * self.beta2)
        return super().prepared(gradients)

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        state = weight, self.moment1[number], self.moment2[number]
        settings = self.beta1_power, self.beta2_power, rate, self.beta1, self.beta2, self.eps
        if self.vhat:
            updates.amsgrad(*state, self.vhat[number], *settings, gradient)
        else:
            updates.adam(*state, *settings, gradient, use_nesterov=self.use_nesterov)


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
        self._set_betas(beta1, beta2, eps)
        self.moments1, self.moments2 = (self.parameters.clone(f"adam_{name}", "zeros") for name in "mv")

    def prepared(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        return gradients

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        settings = rate, self.beta1, self.beta2, self.eps, self._now(self._decays[number])
        updates.adam_weight_decay(weight, self.moments1[number], self.moments2[number], *settings, gradient)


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

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        state, settings = (self.ms[number], self.moment[number]), (self.decay, self.momentum, self.epsilon)
        if self.mg:
            updates.centered_rms_prop(weight, self.mg[number], *state, gradient, rate, *settings)
        else:
            updates.rms_prop(weight, *state, rate, gradient, *settings)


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

    def update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        updates.adagrad(weight, self.accum[number], rate, gradient, self.update_slots)
