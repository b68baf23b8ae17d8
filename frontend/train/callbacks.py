"""What `Model` calls as it trains."""

import itertools
import math
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...backends.runtime import random
from ...ir.errors import ArgumentError
from ..files.checkpoints import FORMATS, save_checkpoint, update_random_state
from ..ops.arguments import one_of, only_default, positive
from ..origins import blaming
from ..trees import leaves

__all__ = ["Callback", "CheckpointConfig", "History", "LossMonitor", "ModelCheckpoint", "RunContext", "TimeMonitor"]


class Arguments(dict[str, Any]):
    """`cur_epoch_num`, `cur_step_num`, `net_outputs` and the rest, also as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"A callback's arguments have no {name!r}. They have {', '.join(self)}.")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class RunContext:
    def __init__(self, original_args: Arguments) -> None:
        self._arguments, self._stop = original_args, False

    def original_args(self) -> Arguments:
        return self._arguments

    def request_stop(self) -> None:
        self._stop = True

    def get_stop_requested(self) -> bool:
        return self._stop


class Callback:
    """A subclass defines any of `on_train_EVENT` and `on_eval_EVENT`, or the older `EVENT`, each taking a RunContext.

    The events are begin, epoch_begin, step_begin, step_end, epoch_end and end.
    """

    def __enter__(self) -> "Callback":
        return self

    def __exit__(self, *_: object) -> None:
        pass


def notify(callbacks: list[Callback], event: str, context: RunContext) -> None:
    phase = context.original_args().mode
    for callback in callbacks:
        if handler := getattr(callback, f"on_{phase}_{event}", None) or getattr(callback, event, None):
            handler(context)


def _step_in_epoch(arguments: Arguments) -> int:
    return (arguments.cur_step_num - 1) % arguments.batch_num + 1


def _loss(arguments: Arguments) -> float:
    return float(np.mean(np.asarray(leaves(arguments.net_outputs)[0])))


class LossMonitor(Callback):
    """It stops the training at a loss that is not finite. With 0, it prints nothing."""

    def __init__(self, per_print_times: int = 1) -> None:
        with blaming("LossMonitor"):
            self.every = per_print_times and positive(per_print_times, "per_print_times")

    def on_train_step_end(self, run_context: RunContext) -> None:
        arguments = run_context.original_args()
        place = f"epoch: {arguments.cur_epoch_num} step: {_step_in_epoch(arguments)}"
        if not math.isfinite(loss := _loss(arguments)):
            raise ValueError(f"In {place}, the loss is {loss}, so the training stops.")
        if self.every and arguments.cur_step_num % self.every == 0:
            print(f"{place}, loss is {loss}", flush=True)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        if metrics := (arguments := run_context.original_args()).get("metrics"):
            print(f"Eval result: epoch {arguments.cur_epoch_num}, metrics: {metrics}")


class TimeMonitor(Callback):
    def __init__(self, data_size: int | None = None) -> None:
        self.start = 0.0

    def on_train_epoch_begin(self, run_context: RunContext) -> None:
        self.start = time.perf_counter()

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        spent, steps = (time.perf_counter() - self.start) * 1e3, run_context.original_args().batch_num
        print(f"Train epoch time: {spent:.3f} ms, per step time: {spent / steps:.3f} ms", flush=True)


class History(Callback):
    """Each epoch's last loss, as "net_output", and its metrics."""

    def on_train_begin(self, run_context: RunContext) -> None:
        self.epoch, self.history = {"epoch": []}, defaultdict[str, list[float]](list)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        arguments = run_context.original_args()
        self.epoch["epoch"].append(arguments.cur_epoch_num)
        for name, value in {"net_output": _loss(arguments), **arguments.get("metrics", {})}.items():
            self.history[name].append(value)


@dataclass
class CheckpointConfig:
    """Seconds count only without steps. `append_info` lists "epoch_num", "step_num" and dicts of further entries."""

    save_checkpoint_steps: int | None = 1
    save_checkpoint_seconds: float | None = 0
    keep_checkpoint_max: int | None = 5
    keep_checkpoint_per_n_minutes: int | None = 0
    integrated_save: bool = True
    async_save: Any = False
    saved_network: Any = None
    append_info: Any = None
    enc_key: Any = None
    enc_mode: str = "AES-GCM"
    exception_save: bool = False
    crc_check: bool = False
    remove_redundancy: bool = False
    format: str = "ckpt"

    def __post_init__(self) -> None:
        with blaming("CheckpointConfig"):
            only_default(keep_checkpoint_per_n_minutes=(self.keep_checkpoint_per_n_minutes or 0, 0))
            only_default(enc_key=(self.enc_key, None), exception_save=(self.exception_save, False))
            self.format = one_of(self.format, FORMATS, "format")
            if not self.save_checkpoint_steps and not self.save_checkpoint_seconds:
                raise ArgumentError("needs save_checkpoint_steps or save_checkpoint_seconds.")
            names = [each for each in self.append_info or () if not isinstance(each, dict)]
            if any(name not in ("epoch_num", "step_num") for name in names):
                raise ArgumentError(f"can append 'epoch_num', 'step_num' and dicts, but got {self.append_info}.")


class ModelCheckpoint(Callback):
    """Saves the network with its optimizer as `PREFIX-EPOCH_STEP.ckpt`. It removes no file of an earlier run."""

    def __init__(self, prefix: str = "CKP", directory: Any = None, config: CheckpointConfig | None = None) -> None:
        self.config, self.folder = config or CheckpointConfig(), Path(directory or ".").absolute()
        if not prefix or Path(prefix).name != prefix:
            with blaming("ModelCheckpoint"):
                raise ArgumentError(f"needs a prefix without a folder in it, but got {prefix!r}.")
        self.prefix, self.latest_ckpt_file_name = prefix, ""
        self._kept: deque[Path] = deque()
        self._random_state: object = None  # the latest file's

    def on_train_begin(self, run_context: RunContext) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        taken = {path.name.rpartition("-")[0] for path in self.folder.iterdir()}
        numbered = (f"{self.prefix}_{number}" for number in itertools.count(1))
        self._name = next(name for name in itertools.chain([self.prefix], numbered) if name not in taken)
        self._last = run_context.original_args().cur_step_num, time.monotonic()

    def on_train_step_end(self, run_context: RunContext) -> None:
        arguments, (step, moment), config = run_context.original_args(), self._last, self.config
        if steps := config.save_checkpoint_steps:
            is_due = arguments.cur_step_num - step >= steps
        else:
            is_due = time.monotonic() - moment >= (config.save_checkpoint_seconds or 0)
        if is_due:
            self._save(arguments)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        """Rows that were dropped, or a validation, may have drawn since the last step. The next epoch starts here."""
        is_current = run_context.original_args().cur_step_num == self._last[0]
        if is_current and Path(self.latest_ckpt_file_name).is_file() and self._random_state != random.get_state():
            update_random_state(self.latest_ckpt_file_name)

    def on_train_end(self, run_context: RunContext) -> None:
        if run_context.original_args().cur_step_num != self._last[0]:
            self._save(run_context.original_args())

    def _save(self, arguments: Arguments) -> None:
        config, extra = self.config, {}
        counts = {"epoch_num": arguments.cur_epoch_num, "step_num": arguments.cur_step_num}
        for each in config.append_info or ():
            extra |= each if isinstance(each, dict) else {each: counts[each]}
        path = self.folder / f"{self._name}-{arguments.cur_epoch_num}_{_step_in_epoch(arguments)}.{config.format}"
        network = arguments.train_network if config.saved_network is None else config.saved_network
        save_checkpoint(network, path, append_dict=extra, crc_check=config.crc_check)
        self._kept.append(path)
        self._random_state = random.get_state()
        while config.keep_checkpoint_max and len(self._kept) > config.keep_checkpoint_max:
            self._kept.popleft().unlink(missing_ok=True)
        self._last, self.latest_ckpt_file_name = (arguments.cur_step_num, time.monotonic()), str(path)


CLASSES = {
    kind.__name__: kind
    for kind in (Callback, RunContext, LossMonitor, TimeMonitor, History, CheckpointConfig, ModelCheckpoint)
}
