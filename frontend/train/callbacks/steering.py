"""The callbacks that change a run: they stop it, or set its learning rate."""

import math
import warnings
from collections.abc import Callable

import numpy as np

from ....ir.errors import ArgumentError
from ...distributed.replicas import of_all_replicas
from ...ops.arguments import one_of, require
from ...origins import blaming
from ...parameter import Parameter
from .base import Callback, RunContext, _handle_loss, optimizer_of

_SMALLER_IS_BETTER = ("hausdorff_distance", "mae", "mse", "loss", "perplexity", "mean_surface_distance")
_SMALLER_IS_BETTER += ("root_mean_square_distance", "eval_loss")


def _rate(callback: Callback, run_context: RunContext) -> Parameter:
    with blaming(type(callback).__name__):
        rate = optimizer_of(run_context.original_args()).learning_rate
        if not isinstance(rate, Parameter):
            raise ArgumentError(
                "needs an optimizer with one fixed learning rate, not a schedule or one for each group."
            )
    return rate


class LearningRateScheduler(Callback):
    """After each step, the function takes the rate and the step's number, and returns the next rate."""

    def __init__(self, learning_rate_function: Callable[[float, int], float]) -> None:
        self.learning_rate_function = learning_rate_function

    def step_end(self, run_context: RunContext) -> None:
        rate = _rate(self, run_context)
        shortest = float(str(rate.asnumpy()))  # 0.1, where the float32 itself is 0.10000000149
        rate.set_data(float(self.learning_rate_function(shortest, run_context.original_args().cur_step_num)))


class _Watcher(Callback):
    """Follows the training's "loss", a validation's "eval_loss", or a metric, from epoch to epoch."""

    def __init__(self, monitor: str, min_delta: float, patience: int, verbose: bool, mode: str) -> None:
        with blaming(type(self).__name__):
            self.mode = one_of(mode, ("auto", "min", "max"), "mode")
            require(patience >= 0, "a patience of 0 or more")
        self.monitor, self.min_delta, self.patience, self.verbose = monitor, abs(min_delta), patience, verbose
        self._sign = -1 if self.mode == "min" or (self.mode == "auto" and monitor in _SMALLER_IS_BETTER) else 1
        self.wait, self.best = 0, -self._sign * math.inf

    def on_train_begin(self, run_context: RunContext) -> None:
        self.wait, self.best = 0, -self._sign * math.inf

    def is_improvement(self, value: float, reference: float) -> bool:
        return self._sign * (value - reference) > self.min_delta

    def _value(self, run_context: RunContext) -> float | None:
        """The ranks of a data-parallel job take the mean of theirs, and so decide alike."""
        values = of_all_replicas(self._own_value(run_context), type(self).__name__)
        known = [each for each in values if each is not None]
        return sum(known) / len(known) if known else None

    def _own_value(self, run_context: RunContext) -> float | None:
        arguments = run_context.original_args()
        if self.monitor == "loss":
            return _handle_loss(arguments.net_outputs)
        if self.monitor in (results := arguments.get("eval_results", {})):
            return float(np.mean(results[self.monitor]))
        if results or "valid_dataset" not in arguments:
            known = ", ".join(map(repr, dict.fromkeys(["loss", *results])))
            warnings.warn(f"{type(self).__name__} cannot monitor {self.monitor!r}. There is {known}.", stacklevel=2)
        return None


class EarlyStopping(_Watcher):
    def __init__(
        self,
        monitor: str = "eval_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: bool = False,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
    ) -> None:
        super().__init__(monitor, min_delta, patience, verbose, mode)
        self.baseline, self.restore_best_weights = baseline, restore_best_weights
        self.stopped_epoch, self._best_weights = 0, {}

    def on_train_begin(self, run_context: RunContext) -> None:
        super().on_train_begin(run_context)
        self.stopped_epoch, self._best_weights = 0, {}

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        if (value := self._value(run_context)) is None:
            return
        arguments, is_better = run_context.original_args(), self.is_improvement(value, self.best)
        if self.restore_best_weights and (is_better or not self._best_weights):
            self._best_weights = {each: each.value() for each in arguments.train_network.get_parameters()}
        self.wait += 1
        if is_better:
            self.best = value
            if self.baseline is None or self.is_improvement(value, self.baseline):
                self.wait = 0
        if self.wait >= self.patience:
            self.stopped_epoch = arguments.cur_epoch_num
            run_context.request_stop()
            if self._best_weights and self.verbose:
                print("Restoring model weights from the end of the best epoch.")
            for parameter, best in self._best_weights.items():
                parameter.set_data(best)

    def on_train_end(self, run_context: RunContext) -> None:
        if self.stopped_epoch and self.verbose:
            print(f"Epoch {self.stopped_epoch:05}: early stopping")


class ReduceLROnPlateau(_Watcher):
    def __init__(
        self,
        monitor: str = "eval_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: bool = False,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        super().__init__(monitor, min_delta, patience, verbose, mode)
        with blaming("ReduceLROnPlateau"):
            require(0 < factor < 1, "a factor between 0 and 1")
        self.factor, self.cooldown, self.min_lr, self.cooldown_counter = factor, cooldown, min_lr, 0

    def on_train_begin(self, run_context: RunContext) -> None:
        super().on_train_begin(run_context)
        self.cooldown_counter = 0
        _rate(self, run_context)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        if (value := self._value(run_context)) is None:
            return
        if self.cooldown_counter:
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self.is_improvement(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience:
                self._reduce(run_context)

    def _reduce(self, run_context: RunContext) -> None:
        rate = _rate(self, run_context)
        if float(rate) > np.float32(self.min_lr):
            rate.set_data(float(max(float(rate) * self.factor, self.min_lr)))
            if self.verbose:
                epoch = run_context.original_args().cur_epoch_num
                print(f"Epoch {epoch:05}: ReduceLROnPlateau reducing learning rate to {rate.asnumpy()!s}.")
        self.cooldown_counter, self.wait = self.cooldown, 0
