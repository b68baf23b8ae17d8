"""The usual optimizers. Their state has MindSpore's names, so checkpoints go both ways."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from ...ir.types import F32
from ..ops.optim import lookups, updates
from ..ops.state import assign
from ..parameter import Parameter
from ..tensor import Tensor
from .optimizer import Optimizer, opt_init_args_register

__all__ = ["SGD", "Adagrad", "Adam", "AdamWeightDecay", "Momentum", "Optimizer", "RMSProp", "opt_init_args_register"]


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
        self.params, self.moments = self.parameters, self.parameters.clone("moments", "zeros")

    def _update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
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

    def _update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        if self.has_momentum or float(self.momentum) > 0:  # without one, the state takes no memory
            accum, stat = self.accum[number], self.stat[number]
            updates.sgd(weight, gradient, rate, accum, self.momentum, stat, self.dampening, nesterov=self.nesterov)
        else:
            updates.gradient_descent(weight, rate, gradient)


class Adam(Optimizer):
    """With `use_lazy`, only the rows of a sparse table that were looked up move. `use_offload` has no effect."""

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
        self.use_nesterov, self.use_amsgrad, self.use_lazy = use_nesterov, use_amsgrad, use_lazy
        self.use_locking, self.use_offload = use_locking, use_offload
        self.beta1_power, self.beta2_power = (Parameter(np.ones((), F32), f"beta{n}_power", False) for n in (1, 2))
        self.moment1, self.moment2 = (self.parameters.clone(f"moment{n}", "zeros") for n in (1, 2))
        self.vhat = self.parameters.clone("vhat", "zeros") if use_amsgrad else None

    def _update_all(self, gradients: Sequence[Tensor], rates: Any) -> None:
        powers = self.beta1_power, self.beta2_power
        for power, beta in zip(powers, (self.beta1, self.beta2), strict=True):
            assign(power, power * beta)
        self._apply_adam(self.parameters, *powers, self.moment1, self.moment2, rates, gradients)

    def _apply_adam(
        self, params: Any, beta1_power: Any, beta2_power: Any, moment1: Any, moment2: Any, lr: Any, gradients: Any
    ) -> bool:
        """Subclasses that prepare their own gradients call this."""
        for number, (gradient, rate) in enumerate(zip(gradients, self._for_each(lr), strict=True)):
            state = params[number], moment1[number], moment2[number]
            settings = beta1_power, beta2_power, rate, self.beta1, self.beta2, self.eps
            if self.vhat:
                updates.amsgrad(*state, self.vhat[number], *settings, gradient)
                continue
            with lookups.only_looked_up(gradient, *state) if self.use_lazy else nullcontext():
                updates.adam(*state, *settings, gradient, use_nesterov=self.use_nesterov)
        return True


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

    def _prepared(self, gradients: Sequence[Tensor]) -> Sequence[Any]:
        return list(zip(self.gradients_centralization(gradients), self._decays(), strict=True))

    def _update(self, number: int, weight: Parameter, gradient: Any, rate: Tensor) -> None:
        gradient, decay = gradient
        settings = rate, self.beta1, self.beta2, self.eps, 0 if decay is None else decay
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
        self.decay, self.momentum, self.epsilon, self.centered = decay, momentum, epsilon, centered
        self.mg = self.parameters.clone("mean_grad", "zeros") if centered else None
        self.ms, self.moment = self.parameters.clone("mean_square", "ones"), self.parameters.clone("moment", "zeros")

    def _update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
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

    def _update(self, number: int, weight: Parameter, gradient: Tensor, rate: Tensor) -> None:
        updates.adagrad(weight, self.accum[number], rate, gradient, self.update_slots)
