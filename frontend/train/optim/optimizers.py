"""PyTorch's optimizers, with MindSpore's names for their state."""

from typing import Any, ClassVar

from ...ops.arithmetic import clamp, maximum, select, sign, square
from ...ops.optim import updates
from ...ops.state import assign
from ...parameter import Parameter
from ...tensor import Tensor
from .optimizer import Group, Optimizer


def _set(state: Parameter, value: Tensor) -> Tensor:
    return assign(state, value.astype(state.dtype))


class SGD(Optimizer):
    _states: ClassVar = {"accum": 0, "stat": 1}
    _counter = ""

    def __init__(
        self,
        params: Any,
        lr: Any,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, settings)

    def _update(self, group: Group, step: Any, weight: Parameter, gradient: Tensor, *state: Parameter) -> None:
        if group["momentum"]:
            options = {"dampening": float(group["dampening"]), "nesterov": group["nesterov"]}
            updates.sgd(weight, gradient, group["lr"], state[0], group["momentum"], state[1], **options)
        else:
            updates.gradient_descent(weight, group["lr"], gradient)


class Adam(Optimizer):
    _states: ClassVar = {"exp_avg": 0, "exp_avg_sq": 0, "max_exp_avg_sq": 0}
    _counter = "state_step"

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-3,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
        }
        super().__init__(params, settings)

    def _update(self, group: Group, step: Any, weight: Parameter, gradient: Tensor, *state: Parameter) -> None:
        beta1, beta2 = group["betas"]
        settings = beta1**step, beta2**step, group["lr"], beta1, beta2, self._epsilon(group, step)
        if group["amsgrad"]:
            updates.amsgrad(weight, *state, *settings, gradient)
        else:
            updates.adam(weight, *state[:2], *settings, gradient)

    def _epsilon(self, group: Group, step: Tensor) -> Any:
        """It is added before the bias is corrected, as in `nn.Adam`."""
        return group["eps"]


class AdamW(Adam):
    """The decay goes into the step rather than the gradient."""

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-3,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)

    def _decayed(self, group: Group, weight: Parameter, gradient: Tensor) -> Tensor:
        _set(weight, weight * (1 - group["lr"] * group["weight_decay"]))
        return gradient

    def _epsilon(self, group: Group, step: Tensor) -> Any:
        """It is added after the bias is corrected."""
        return group["eps"] * (1 - group["betas"][1] ** step).sqrt()


class Adamax(Optimizer):
    _states: ClassVar = {"exp_avg": 0, "exp_inf": 0}

    def __init__(
        self,
        params: Any,
        lr: Any = 2e-3,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, settings)

    def _update(self, group: Group, step: Any, weight: Parameter, gradient: Tensor, *state: Parameter) -> None:
        (beta1, beta2), (mean, largest) = group["betas"], state
        _set(mean, mean * beta1 + gradient * (1 - beta1))
        _set(largest, maximum(largest * beta2, abs(gradient) + group["eps"]))
        _set(weight, weight - group["lr"] / (1 - beta1**step) * mean / largest)


def _moments(group: Group, gradient: Tensor, *state: Parameter) -> list[Tensor]:
    new = updates.moments(state[0], state[1], gradient, *group["betas"])
    return [_set(each, value) for each, value in zip(state, new, strict=True)]


class RAdam(Optimizer):
    _states: ClassVar = {"exp_avg": 0, "exp_avg_sq": 0}

    def __init__(
        self, params: Any, lr: Any = 1e-3, betas: Any = (0.9, 0.999), eps: float = 1e-8, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    def _update(self, group: Group, step: Any, weight: Parameter, gradient: Tensor, *state: Parameter) -> None:
        (beta1, beta2), (mean, squares) = group["betas"], _moments(group, gradient, *state)
        # The difference in `length` cancels, so it is taken in float64.
        power, longest = beta2 ** step.double(), 2 / (1 - beta2) - 1
        length = longest - 2 * step * power / (1 - power)
        share = ((length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)).clamp(0)
        factor = select(length > 5, (share * (1 - power)).sqrt().float() / (squares.sqrt() + group["eps"]), 1)
        _set(weight, weight - group["lr"] * factor * mean / (1 - beta1**step))


class NAdam(Optimizer):
    _states: ClassVar = {"exp_avg": 0, "exp_avg_sq": 0, "mu_product": 1}

    def __init__(
        self,
        params: Any,
        lr: Any = 2e-3,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum_decay: float = 4e-3,
    ) -> None:
        settings = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum_decay": momentum_decay,
        }
        super().__init__(params, settings)

    def _update(self, group: Group, step: Any, weight: Parameter, gradient: Tensor, *state: Parameter) -> None:
        (beta1, beta2), (mean, squares) = group["betas"], _moments(group, gradient, *state[:2])
        now, later = (beta1 * (1 - 0.5 * 0.96 ** (each * group["momentum_decay"])) for each in (step, step + 1))
        product = _set(product := state[2], product * now)
        direction = gradient * (1 - now) / (1 - product) + mean * later / (1 - product * later)
        _set(weight, weight - group["lr"] * direction / ((squares / (1 - beta2**step)).sqrt() + group["eps"]))


class Adadelta(Optimizer):
    _states: ClassVar = {"accum": 0, "accum_update": 0}
    _counter = ""

    def __init__(
        self,
        params: Any,
        lr: Any = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, settings)

    def _update(self, group: Group, step: Any, weight: Parameter, gradient: Tensor, *state: Parameter) -> None:
        updates.adadelta(weight, *state, group["lr"], group["rho"], group["eps"], gradient)


class Adagrad(Optimizer):
    _states: ClassVar = {"accum": "initial_accumulator_value"}

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {
            "lr": lr,
            "lr_decay": lr_decay,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "eps": eps,
            "maximize": maximize,
        }
        super().__init__(params, settings)

    def _update(self, group: Group, step: Any, weight: Parameter, gradient: Tensor, *state: Parameter) -> None:
        rate = group["lr"] / (1 + (step - 1) * group["lr_decay"])
        updates.adagrad_v2(weight, *state, rate, gradient, epsilon=float(group["eps"]))


class RMSprop(Optimizer):
    _states: ClassVar = {"mean_grad": 0, "mean_square": 0, "moment": 0}
    _counter = ""

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        maximize: bool = False,
    ) -> None:
        settings = {
            "lr": lr,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "centered": centered,
            "maximize": maximize,
        }
        super().__init__(params, settings)

    def _update(self, group: Group, step: Any, weight: Parameter, gradient: Tensor, *state: Parameter) -> None:
        (mean, squares, moment), alpha = state, group["alpha"]
        variance = _set(squares, squares * alpha + square(gradient) * (1 - alpha))
        if group["centered"]:
            variance = variance - square(_set(mean, mean * alpha + gradient * (1 - alpha)))
        direction = gradient / (variance.sqrt() + group["eps"])
        if group["momentum"]:
            direction = _set(moment, moment * group["momentum"] + direction)
        _set(weight, weight - group["lr"] * direction)


class Rprop(Optimizer):
    _states: ClassVar = {"prev": 0, "step_size": 0}

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-2,
        etas: Any = (0.5, 1.2),
        step_sizes: Any = (1e-6, 50),
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "etas": etas, "step_sizes": step_sizes, "maximize": maximize})

    def _update(self, group: Group, step: Any, weight: Parameter, gradient: Tensor, *state: Parameter) -> None:
        previous, size = state
        turn = sign(gradient) * sign(previous)
        grown = select(step == 1, group["lr"], size) * select(turn == 0, 1, select(turn < 0, *group["etas"]))
        _set(size, clamp(grown, *group["step_sizes"]))
        _set(weight, weight - sign(_set(previous, select(turn < 0, 0, gradient))) * size)


class ASGD(Optimizer):
    _states: ClassVar = {"ax": 0}

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0.0,
        maximize: bool = False,
    ) -> None:
        settings = {
            "lr": lr,
            "lambd": lambd,
            "alpha": alpha,
            "t0": t0,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, settings)

    def _update(self, group: Group, step: Any, weight: Parameter, gradient: Tensor, *state: Parameter) -> None:
        (average,), rate, decay = state, group["lr"], group["lambd"]
        eta = rate / (1 + decay * rate * (step - 1)) ** group["alpha"]
        _set(weight, weight * (1 - decay * eta) - eta * gradient)
        _set(average, average + (weight - average) / maximum(step - 1 - group["t0"], 1))
