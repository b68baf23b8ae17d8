"""The callbacks that report how a run goes."""

import math
import time
from numbers import Real
from typing import Any

from ...ops.arguments import positive
from ...origins import blaming
from ..summary import SummaryRecord
from .base import Callback, RunContext, _handle_loss, step_in_epoch


class LossMonitor(Callback):
    """It stops the training at a loss that is not finite. With 0, it prints nothing."""

    def __init__(self, per_print_times: int = 1) -> None:
        with blaming("LossMonitor"):
            self._per_print_times = per_print_times and positive(per_print_times, "per_print_times")
        self._last_print_time = 0

    def step_end(self, run_context: RunContext) -> None:
        arguments = run_context.original_args()
        place = f"epoch: {arguments.get('cur_epoch_num', 1)} step: {step_in_epoch(arguments)}"
        if not math.isfinite(loss := _handle_loss(arguments.net_outputs)):
            raise ValueError(f"In {place}, the loss is {loss}, so the training stops.")
        if self._per_print_times and arguments.cur_step_num % self._per_print_times == 0:
            self._last_print_time = arguments.cur_step_num
            print(f"{place}, loss is {loss}", flush=True)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        self.epoch_end(run_context)
        if metrics := (arguments := run_context.original_args()).get("metrics"):
            print(f"Eval result: epoch {arguments.cur_epoch_num}, metrics: {metrics}")


class TimeMonitor(Callback):
    """`data_size` stands for the number of steps where that is unknown. `data_time` adds the waits for each batch."""

    def __init__(self, data_size: int | None = None, data_time: bool = False) -> None:
        self.data_size, self.data_time = data_size, data_time
        self.epoch_time = self._waiting_since = time.time()
        self._waited = 0.0

    def epoch_begin(self, run_context: RunContext) -> None:
        self.epoch_time = self._waiting_since = time.time()
        self._waited = 0.0

    def step_begin(self, run_context: RunContext) -> None:
        self._waited += time.time() - self._waiting_since

    def step_end(self, run_context: RunContext) -> None:
        self._waiting_since = time.time()

    def epoch_end(self, run_context: RunContext) -> None:
        arguments, spent = run_context.original_args(), (time.time() - self.epoch_time) * 1e3
        steps = arguments.batch_num if arguments.get("batch_num", 0) > 0 else self.data_size or 1
        line = f"{arguments.get('mode', '').title()} epoch time: {spent:.3f} ms, per step time: {spent / steps:.3f} ms"
        if self.data_time:
            line += f", per step data time: {self._waited * 1e3 / steps:.3f} ms"
        print(line, flush=True)


class History(Callback):
    """Each epoch's last loss, as "net_output", and its metrics."""

    def __init__(self) -> None:
        self.epoch: dict[str, list[int]] = {"epoch": []}
        self.history: dict[str, list[Any]] = {}

    def begin(self, run_context: RunContext) -> None:
        History.__init__(self)

    def epoch_end(self, run_context: RunContext) -> None:
        arguments = run_context.original_args()
        self.epoch["epoch"].append(arguments.get("cur_epoch_num", 1))
        for name, value in {"net_output": _handle_loss(arguments.net_outputs), **arguments.get("metrics", {})}.items():
            self.history.setdefault(name, []).append(value)


class SummaryCollector(Callback):
    """Records the loss and the summary operators at the first step and every `collect_freq`, and all metrics.

    Of `collect_specified_data`, only "collect_metric" has an effect. The options after it have none.
    """

    def __init__(
        self,
        summary_dir: Any,
        collect_freq: int = 10,
        num_process: int = 32,
        collect_specified_data: dict[str, Any] | None = None,
        keep_default_action: bool = True,
        custom_lineage_data: Any = None,
        collect_tensor_freq: int | None = None,
        max_file_size: int | None = None,
        export_options: Any = None,
    ) -> None:
        with blaming("SummaryCollector"):
            self._summary_dir, self._collect_freq = summary_dir, positive(collect_freq, "collect_freq")
        self._collects_metrics = (collect_specified_data or {}).get("collect_metric", keep_default_action)
        self._record, self._step = SummaryRecord(summary_dir), 0

    def on_train_step_end(self, run_context: RunContext) -> None:
        arguments = run_context.original_args()
        self._step = arguments.cur_step_num
        if self._step == 1 or self._step % self._collect_freq == 0:
            self._record.set_mode("train")
            if self._collects_metrics:
                self._record.add_value("scalar", "loss", _handle_loss(arguments.net_outputs))
            self._record.record(self._step)

    def on_eval_end(self, run_context: RunContext) -> None:
        self._record.set_mode("eval")
        for name, value in run_context.original_args().metrics.items():
            if self._collects_metrics and isinstance(value, Real):
                self._record.add_value("scalar", name, value)
        self._record.record(self._step)
