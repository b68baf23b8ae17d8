"""Learning rates that change: as Cells of the step, and as lists that are made from those."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError
from ..cell import Cell
from ..ops.arguments import positive
from ..origins import blaming
from ..tensor import Tensor, untracked

__all__ = [
    "CosineDecayLR", "ExponentialDecayLR", "InverseDecayLR", "LearningRateSchedule", "NaturalExpDecayLR",
    "PolynomialDecayLR", "WarmUpLR",
]  # fmt: skip


class LearningRateSchedule(Cell):
    """A subclass defines `construct(global_step)`."""

    def construct(self, global_step: Any) -> Tensor:
        return self.at(Tensor(global_step).float())

    def at(self, step: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define construct.")

    def _steps(self, count: int) -> int:
        with blaming(type(self).__name__):
            return positive(count, "number of steps")


class _Decay(LearningRateSchedule):
    def __init__(self, learning_rate: float, decay_rate: float, decay_steps: int, is_stair: bool = False) -> None:
        super().__init__()
        self.learning_rate, self.decay_rate, self.is_stair = learning_rate, decay_rate, is_stair
        self.decay_steps = self._steps(decay_steps)

    def periods(self, step: Tensor) -> Tensor:
        return step // self.decay_steps if self.is_stair else step / self.decay_steps


class ExponentialDecayLR(_Decay):
    def at(self, step: Tensor) -> Tensor:
        return self.learning_rate * self.decay_rate ** self.periods(step)


class NaturalExpDecayLR(_Decay):
    def at(self, step: Tensor) -> Tensor:
        return self.learning_rate * (-self.decay_rate * self.decay_steps * self.periods(step)).exp()


class InverseDecayLR(_Decay):
    def at(self, step: Tensor) -> Tensor:
        return self.learning_rate / (1 + self.decay_rate * self.periods(step))


class CosineDecayLR(LearningRateSchedule):
    def __init__(self, min_lr: float, max_lr: float, decay_steps: int) -> None:
        super().__init__()
        self.min_lr, self.max_lr, self.decay_steps = min_lr, max_lr, self._steps(decay_steps)

    def at(self, step: Tensor) -> Tensor:
        angle = math.pi * step.minimum(self.decay_steps) / self.decay_steps
        return self.min_lr + 0.5 * (self.max_lr - self.min_lr) * (1 + angle.cos())


class PolynomialDecayLR(LearningRateSchedule):
    def __init__(
        self,
        learning_rate: float,
        end_learning_rate: float,
        decay_steps: int,
        power: float,
        update_decay_steps: bool = False,
    ) -> None:
        super().__init__()
        self.learning_rate, self.end_learning_rate = learning_rate, end_learning_rate
        self.power, self.update_decay_steps = power, update_decay_steps
        self.decay_steps = self._steps(decay_steps)

    def at(self, step: Tensor) -> Tensor:
        length = self.decay_steps * ((step / self.decay_steps).ceil().maximum(1) if self.update_decay_steps else 1)
        share = (1 - step.minimum(length) / length).pow(self.power)
        return (self.learning_rate - self.end_learning_rate) * share + self.end_learning_rate


class WarmUpLR(LearningRateSchedule):
    def __init__(self, learning_rate: float, warmup_steps: int) -> None:
        super().__init__()
        self.learning_rate, self.warmup_steps = learning_rate, self._steps(warmup_steps)

    def at(self, step: Tensor) -> Tensor:
        return self.learning_rate * step.minimum(self.warmup_steps) / self.warmup_steps


def _by_epoch(schedule: LearningRateSchedule, total_step: int, step_per_epoch: int) -> list[float]:
    epochs = np.arange(schedule._steps(total_step)) // schedule._steps(step_per_epoch)
    return schedule.at(untracked(epochs.astype(np.float64))).tolist()


def _listed(kind: type[_Decay]) -> Any:
    def rates(
        learning_rate: float,
        decay_rate: float,
        total_step: int,
        step_per_epoch: int,
        decay_epoch: int,
        is_stair: bool = False,
    ) -> list[float]:
        return _by_epoch(kind(learning_rate, decay_rate, decay_epoch, is_stair), total_step, step_per_epoch)

    return rates


def cosine_decay_lr(
    min_lr: float, max_lr: float, total_step: int, step_per_epoch: int, decay_epoch: int
) -> list[float]:
    return _by_epoch(CosineDecayLR(min_lr, max_lr, decay_epoch), total_step, step_per_epoch)


def polynomial_decay_lr(
    learning_rate: float,
    end_learning_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    power: float,
    update_decay_epoch: bool = False,
) -> list[float]:
    schedule = PolynomialDecayLR(learning_rate, end_learning_rate, decay_epoch, power, update_decay_epoch)
    return _by_epoch(schedule, total_step, step_per_epoch)


def warmup_lr(learning_rate: float, total_step: int, step_per_epoch: int, warmup_epoch: int) -> list[float]:
    return _by_epoch(WarmUpLR(learning_rate, warmup_epoch), total_step, step_per_epoch)


def piecewise_constant_lr(milestone: Sequence[int], learning_rates: Sequence[float]) -> list[float]:
    lengths = np.diff([0, *milestone])
    if len(milestone) != len(learning_rates) or (lengths <= 0).any():
        with blaming("piecewise_constant_lr"):
            raise ArgumentError(
                f"needs rising milestones and a rate for each, but got {milestone} and {learning_rates}."
            )
    return np.repeat(learning_rates, lengths).tolist()


LISTS = {each.__name__: each for each in (cosine_decay_lr, piecewise_constant_lr, polynomial_decay_lr, warmup_lr)} | {
    "exponential_decay_lr": _listed(ExponentialDecayLR),
    "natural_exp_decay_lr": _listed(NaturalExpDecayLR),
    "inverse_decay_lr": _listed(InverseDecayLR),
}
