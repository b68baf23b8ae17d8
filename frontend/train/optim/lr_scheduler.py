"""Schedulers, whose `step` sets the learning rate of each of an optimizer's groups.

Those that scale the present rate, rather than the first, can share an optimizer, and their factors then multiply.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....ir.errors import ArgumentTypeError
from ...ops.arguments import one_of, positive, require
from ...origins import blaming
from ...parameter import Parameter
from ...tensor import Tensor
from .optimizer import Optimizer

__all__ = [
    "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "CyclicLR", "ExponentialLR", "LRScheduler",
    "LambdaLR", "LinearLR", "MultiStepLR", "MultiplicativeLR", "PolynomialLR", "ReduceLROnPlateau", "SequentialLR",
    "StepLR",
]  # fmt: skip


class _Rates:
    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            with blaming(type(self).__name__):
                raise ArgumentTypeError(f"needs one of experimental.optim's, but got {type(optimizer).__name__}.")
        self.optimizer = optimizer

    @property
    def _last_lr(self) -> list[Tensor]:
        return [Tensor(np.array(group["lr"], np.float32)) for group in self.optimizer.param_groups]

    def get_last_lr(self) -> list[Tensor]:
        return self._last_lr

    def _set(self, rates: Sequence[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            if isinstance(group["lr"], Parameter):
                group["lr"].set_data(float(rate))
            else:
                group["lr"] = float(rate)

    def _for_each(self, setting: Any, optimizer: Optimizer) -> list[Any]:
        count = len(optimizer.param_groups)
        with blaming(type(self).__name__):
            require(
                not isinstance(setting, list | tuple) or len(setting) == count, f"{count} values, one for each group"
            )
        return list(setting) if isinstance(setting, list | tuple) else [setting] * count

    def _positive(self, value: Any, what: str) -> int:
        with blaming(type(self).__name__):
            return positive(value, what)


class LRScheduler(_Rates):
    """A subclass defines `get_lr`, which gives each group's rate for `last_epoch`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        super().__init__(optimizer)
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(f"{type(self).__name__} needs an 'initial_lr' in each group, to resume at a last_epoch.")
            group.setdefault("initial_lr", float(group["lr"]))
        self.base_lrs = [float(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch: Any = last_epoch
        self.step()

    def get_lr(self) -> Sequence[Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr.")

    def step(self, epoch: Any = None) -> None:
        if epoch is None:
            self.last_epoch += 1
            self._set(self.get_lr())
        else:
            self.last_epoch = int(epoch)
            self._set(self._get_closed_form_lr())

    def _get_closed_form_lr(self) -> Sequence[Any]:
        return self.get_lr()


class _Scaling(LRScheduler):
    """`_share` of the way from a floor to the first rate is left at each epoch."""

    eta_min = 0.0

    def _share(self, epoch: int) -> float:
        raise NotImplementedError

    def get_lr(self) -> Sequence[Any]:
        before = self._share(self.last_epoch - 1) if self.last_epoch else 1
        if not before:  # nothing is left to scale
            return self._get_closed_form_lr()
        factor = self._share(self.last_epoch) / before
        return [self.eta_min + (float(rate) - self.eta_min) * factor for rate in self._last_lr]

    def _get_closed_form_lr(self) -> Sequence[Any]:
        return [self.eta_min + (rate - self.eta_min) * self._share(self.last_epoch) for rate in self.base_lrs]


class StepLR(_Scaling):
    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = self._positive(step_size, "step_size"), gamma
        super().__init__(optimizer, last_epoch)

    def _share(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class ExponentialLR(StepLR):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class MultiStepLR(_Scaling):
    def __init__(self, optimizer: Optimizer, milestones: Any, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.milestones, self.gamma = sorted(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _share(self, epoch: int) -> float:
        return self.gamma ** bisect.bisect_right(self.milestones, epoch)


class ConstantLR(_Scaling):
    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _share(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class LinearLR(_Scaling):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor, self.end_factor = start_factor, end_factor
        self.total_iters = self._positive(total_iters, "total_iters")
        super().__init__(optimizer, last_epoch)

    def _share(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * min(epoch / self.total_iters, 1)


class PolynomialLR(_Scaling):
    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = self._positive(total_iters, "total_iters"), power
        super().__init__(optimizer, last_epoch)

    def _share(self, epoch: int) -> float:
        return (1 - min(epoch / self.total_iters, 1)) ** self.power


def _cosine(fraction: float) -> float:
    return (1 + math.cos(math.pi * fraction)) / 2


class CosineAnnealingLR(_Scaling):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = self._positive(T_max, "T_max"), eta_min
        super().__init__(optimizer, last_epoch)

    def _share(self, epoch: int) -> float:
        return _cosine(epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """`step` takes a fraction of an epoch too."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0, last_epoch: int = -1
    ) -> None:
        self.T_0, self.T_mult, self.eta_min = self._positive(T_0, "T_0"), self._positive(T_mult, "T_mult"), eta_min
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: Any = None) -> None:
        epoch = self.last_epoch + 1 if epoch is None else float(epoch)
        self.T_i, self.T_cur = self.T_0, epoch % self.T_0 if self.T_mult == 1 else epoch
        while self.T_cur >= self.T_i:
            self.T_i, self.T_cur = self.T_i * self.T_mult, self.T_cur - self.T_i
        super().step(epoch)

    def get_lr(self) -> Sequence[Any]:
        return [self.eta_min + (rate - self.eta_min) * _cosine(self.T_cur / self.T_i) for rate in self.base_lrs]


class LambdaLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1) -> None:
        self.lr_lambdas = self._for_each(lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[Any]:
        return [rate * share(self.last_epoch) for rate, share in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class MultiplicativeLR(LambdaLR):
    def get_lr(self) -> Sequence[Any]:
        pairs = zip(self._last_lr, self.lr_lambdas, strict=True)
        return [float(rate) * factor(self.last_epoch) if self.last_epoch else rate for rate, factor in pairs]


class CyclicLR(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: Any,
        max_lr: Any,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
    ) -> None:
        self.least_lrs, self.max_lrs = self._for_each(base_lr, optimizer), self._for_each(max_lr, optimizer)
        self.step_size_up = self._positive(step_size_up, "step_size_up")
        self.step_size_down = self._positive(step_size_down or step_size_up, "step_size_down")
        named = {
            "triangular": (lambda cycle: 1.0, "cycle"),
            "triangular2": (lambda cycle: 0.5 ** (cycle - 1), "cycle"),
            "exp_range": (lambda epoch: gamma**epoch, "iterations"),
        }
        with blaming("CyclicLR"):
            chosen = (scale_fn, scale_mode) if scale_fn else named[one_of(mode, list(named), "mode")]
        self.scale_fn, self.scale_mode = chosen
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[Any]:
        up, down = self.step_size_up, self.step_size_down
        cycles, place = divmod(self.last_epoch, up + down)
        height = min(place / up, (up + down - place) / down)
        height *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        return [least + (most - least) * height for least, most in zip(self.least_lrs, self.max_lrs, strict=True)]


class SequentialLR(_Rates):
    """At each milestone the next scheduler takes over, from its own epoch 0."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Any, last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer)
        with blaming("SequentialLR"):
            require(all(each.optimizer is optimizer for each in schedulers), "schedulers of its own optimizer")
            require(len(milestones) == len(schedulers) - 1, "a milestone between each two schedulers")
        self._schedulers, self.milestones, self.last_epoch = list(schedulers), list(milestones), last_epoch + 1
        self._start()

    def _start(self) -> None:
        number = bisect.bisect_right(self.milestones, self.last_epoch)
        self._set(self._schedulers[number].base_lrs)
        self._schedulers[number].step(self.last_epoch - [0, *self.milestones][number])

    def step(self) -> None:
        self.last_epoch += 1
        if self.last_epoch in self.milestones:
            self._start()
        else:
            self._schedulers[bisect.bisect_right(self.milestones, self.last_epoch)].step()


class ReduceLROnPlateau(_Rates):
    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: Any = 0,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(optimizer)
        with blaming("ReduceLROnPlateau"):
            require(factor < 1, "a factor below 1")
            self.mode = one_of(mode, ("min", "max"), "mode")
            self.threshold_mode = one_of(threshold_mode, ("rel", "abs"), "threshold_mode")
        self.factor, self.patience, self.threshold, self.cooldown = factor, patience, threshold, cooldown
        self.min_lrs, self.eps = self._for_each(min_lr, optimizer), eps
        self.best = math.inf if self.mode == "min" else -math.inf
        self.last_epoch = self.wait = self.cooldown_counter = 0

    def _is_improvement(self, value: float) -> bool:
        sign = -1 if self.mode == "min" else 1
        if self.threshold_mode == "rel":
            return sign * value > sign * self.best * (1 + sign * self.threshold)
        return sign * value > sign * self.best + self.threshold

    def step(self, metrics: Any) -> None:
        self.last_epoch, self.wait = self.last_epoch + 1, self.wait + 1
        if self._is_improvement(float(metrics)):
            self.best, self.wait = float(metrics), 0
        if self.cooldown_counter:
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self.wait > self.patience:
            rates = [float(each) for each in self._last_lr]
            lower = [max(rate * self.factor, least) for rate, least in zip(rates, self.min_lrs, strict=True)]
            self._set([new if old - new > self.eps else old for old, new in zip(rates, lower, strict=True)])
            self.cooldown_counter, self.wait = self.cooldown, 0
