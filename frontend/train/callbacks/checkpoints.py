"""The callbacks that save a run."""

import itertools
import math
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....backends.runtime import random
from ....ir.errors import ArgumentError
from ...distributed.parallel import is_data_parallel
from ...files.checkpoints import FORMATS, load_checkpoint, save_checkpoint, update_random_state
from ...ops.arguments import one_of, only_default, positive
from ...origins import blaming
from .base import Callback, InternalCallbackParam, RunContext, step_in_epoch

_COUNTS = ("epoch_num", "step_num")


@dataclass
class CheckpointConfig:
    """Seconds count only without steps, and minutes only without `keep_checkpoint_max`.

    `append_info` lists "epoch_num", "step_num" and dicts of further entries. A dict may say where those two start.
    """

    save_checkpoint_steps: int | None = 1
    save_checkpoint_seconds: float | None = 0
    keep_checkpoint_max: int | None = 5
    keep_checkpoint_per_n_minutes: float | None = 0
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
            only_default(enc_key=(self.enc_key, None))
            self.format = one_of(self.format, FORMATS, "format")
            policy = [each or 0 for name, each in self.get_checkpoint_policy().items() if name != "saved_network"]
            if not any(policy) or min(policy) < 0:
                raise ArgumentError("needs to be told when to save or what to keep, in numbers of 0 or more.")
            self.append_dict: dict[str, Any] = {}
            for each in self.append_info or ():
                if not isinstance(each, dict) and each not in _COUNTS:
                    raise ArgumentError(f"can append 'epoch_num', 'step_num' and dicts, but got {self.append_info}.")
                self.append_dict |= each if isinstance(each, dict) else {each: self.append_dict.get(each, 0)}

    def get_checkpoint_policy(self) -> dict[str, Any]:
        names = "save_checkpoint_steps", "save_checkpoint_seconds", "keep_checkpoint_max"
        return {name: getattr(self, name) for name in (*names, "keep_checkpoint_per_n_minutes", "saved_network")}


def _checked_prefix(prefix: Any) -> str:
    if not isinstance(prefix, str) or not prefix or Path(prefix).name != prefix:
        with blaming("ModelCheckpoint"):
            raise ArgumentError(f"needs a prefix without a folder in it, but got {prefix!r}.")
    return prefix


class ModelCheckpoint(Callback):
    """Saves the network with its optimizer as `PREFIX-EPOCH_STEP.ckpt`. It removes no file of an earlier run.

    `prefix` and `directory` may be functions of the callback's arguments. Such a prefix is the file's whole name.
    """

    def __init__(self, prefix: Any = "CKP", directory: Any = None, config: CheckpointConfig | None = None) -> None:
        self._config = config or CheckpointConfig()
        self._prefix: Any = prefix if callable(prefix) else _checked_prefix(prefix)
        self._directory: Any = directory if callable(directory) else str(Path(directory or ".").absolute())
        if not callable(directory):
            Path(self._directory).mkdir(parents=True, exist_ok=True)
        self._latest_ckpt_file_name, self._name = "", ""
        self._last_triggered_step, self._last_time, self._last_time_for_keep = 0, time.monotonic(), -math.inf
        self._removable: deque[Path] = deque()
        self._random_state: object = None  # the latest file's
        self._arguments: InternalCallbackParam | None = None  # of the run that is under way

    @property
    def latest_ckpt_file_name(self) -> str:
        return self._latest_ckpt_file_name

    def __exit__(self, *err: Any) -> None:
        arguments, self._arguments = self._arguments, None
        if err and err[0] is not None and self._config.exception_save and arguments and arguments.cur_step_num:
            self._write(self._path(arguments, "_breakpoint"), arguments)

    def begin(self, run_context: RunContext) -> None:
        self._arguments, self._name = run_context.original_args(), ""
        if is_data_parallel() and not callable(self._directory) and not callable(self._prefix):
            # Ranks that share a folder choose before any of them has saved, and so choose the same name.
            self._name = self._free_name(Path(self._directory))
        self._last_triggered_step, self._last_time = (
            run_context.original_args().get("cur_step_num", 0),
            time.monotonic(),
        )

    def step_end(self, run_context: RunContext) -> None:
        self._save_ckpt(run_context.original_args())

    def epoch_end(self, run_context: RunContext) -> None:
        """Rows that were dropped, or a validation, may have drawn since the last step. The next epoch starts here."""
        is_current = run_context.original_args().cur_step_num == self._last_triggered_step
        if is_current and Path(self._latest_ckpt_file_name).is_file() and self._random_state != random.get_state():
            update_random_state(self._latest_ckpt_file_name)

    def end(self, run_context: RunContext) -> None:
        self._save_ckpt(run_context.original_args(), True)

    def _check_save_ckpt(self, cb_params: InternalCallbackParam, force_to_save: bool) -> bool:
        if cb_params.cur_step_num == self._last_triggered_step or "train_network" not in cb_params:
            return False
        if steps := self._config.save_checkpoint_steps:
            return force_to_save or cb_params.cur_step_num - self._last_triggered_step >= steps
        return force_to_save or time.monotonic() - self._last_time >= (self._config.save_checkpoint_seconds or math.inf)

    def _save_ckpt(self, cb_params: InternalCallbackParam, force_to_save: bool = False) -> None:
        if not self._check_save_ckpt(cb_params, force_to_save):
            return
        self._write(path := self._path(cb_params), cb_params)
        self._latest_ckpt_file_name, self._random_state = str(path), random.get_state()
        self._last_triggered_step, self._last_time = cb_params.cur_step_num, time.monotonic()
        self._remove_older(path)

    def _path(self, arguments: InternalCallbackParam, mark: str = "") -> Path:
        folder = Path(str(self._directory(arguments)) if callable(self._directory) else self._directory).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if callable(self._prefix):
            return folder / f"{_checked_prefix(self._prefix(arguments))}{mark}.{self._config.format}"
        self._name = self._name or self._free_name(folder)
        return folder / f"{self._name}-{arguments.cur_epoch_num}_{step_in_epoch(arguments)}{mark}.{self._config.format}"

    def _free_name(self, folder: Path) -> str:
        taken = {path.name.rpartition("-")[0] for path in folder.glob("*")}
        numbered = (f"{self._prefix}_{number}" for number in itertools.count(1))
        return next(name for name in itertools.chain([self._prefix], numbered) if name not in taken)

    def _write(self, path: Path, arguments: InternalCallbackParam) -> None:
        config, counts = self._config, (arguments.cur_epoch_num, arguments.cur_step_num)
        extra = dict(config.append_dict)
        extra |= {name: extra[name] + count for name, count in zip(_COUNTS, counts, strict=True) if name in extra}
        network = arguments.train_network if config.saved_network is None else config.saved_network
        save_checkpoint(network, path, append_dict=extra, crc_check=config.crc_check, format=config.format)

    def _remove_older(self, newest: Path) -> None:
        """By minutes, the first file of each period stays, and so does the newest."""
        most, minutes = self._config.keep_checkpoint_max, self._config.keep_checkpoint_per_n_minutes
        if newest in self._removable:
            self._removable.remove(newest)
        while (most or minutes) and len(self._removable) >= (most or 1):
            self._removable.popleft().unlink(missing_ok=True)
        if not most and minutes and self._last_time - self._last_time_for_keep >= 60 * minutes:
            self._last_time_for_keep = self._last_time
        else:
            self._removable.append(newest)


class BackupAndRestore(Callback):
    """Saves `backup.ckpt` every `save_freq` epochs, and loads it when a training begins and finds it there."""

    def __init__(self, backup_dir: Any, save_freq: Any = "epoch", delete_checkpoint: bool = True) -> None:
        with blaming("BackupAndRestore"):
            self.save_freq = 1 if save_freq == "epoch" else positive(save_freq, "save_freq")
        self.backup_dir, self.delete_checkpoint = backup_dir, delete_checkpoint
        self.backup_file = Path(backup_dir, "backup.ckpt").absolute()

    def on_train_begin(self, run_context: RunContext) -> None:
        self.backup_file.parent.mkdir(parents=True, exist_ok=True)
        if self.backup_file.exists():
            load_checkpoint(self.backup_file, run_context.original_args().train_network)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        if (arguments := run_context.original_args()).cur_epoch_num % self.save_freq == 0:
            save_checkpoint(arguments.train_network, self.backup_file)

    def on_train_end(self, run_context: RunContext) -> None:
        if self.delete_checkpoint:
            self.backup_file.unlink(missing_ok=True)
