"""`Model`: the loops that train and evaluate a network."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ...ir.errors import ArgumentError
from ..cell import Cell
from ..nn.wrappers import WithEvalCell
from ..ops.arguments import one_of, only_default, positive
from ..origins import blaming
from .callbacks import Arguments, RunContext, notify
from .datasets import Dataset, as_list
from .metrics import BY_NAME, Loss
from .precision import build_train_network


class Model:
    """Without a `loss_fn` the network gives the loss, and without an `optimizer` it takes the step too."""

    def __init__(
        self,
        network: Cell,
        loss_fn: Any = None,
        optimizer: Any = None,
        metrics: Any = None,
        eval_network: Cell | None = None,
        eval_indexes: Any = None,
        amp_level: str = "O0",
        boost_level: str = "O0",
        **options: Any,
    ) -> None:
        with blaming("Model"):
            named = metrics
            if not isinstance(named, dict):
                named = {name: BY_NAME[one_of(name, list(BY_NAME), "metric")]() for name in metrics or ()}
            if named and eval_network is None and loss_fn is None:
                raise ArgumentError("needs a loss_fn or an eval_network for its metrics.")
        self.predict_network = network
        self.train_network = build_train_network(network, optimizer, loss_fn, amp_level, boost_level, **options)
        self.eval_network = WithEvalCell(network, loss_fn) if eval_network is None else eval_network
        self._metrics, self._indexes = named, (0, 1, 2) if eval_network is None else eval_indexes
        self._shared = {
            "network": network,
            "loss_fn": loss_fn,
            "optimizer": optimizer,
            "train_network": self.train_network,
        }

    @contextmanager
    def _running(
        self, mode: str, dataset: Dataset, callbacks: Any, **arguments: Any
    ) -> Iterator[tuple[RunContext, Callable[[str], None]]]:
        listed = [] if callbacks is None else as_list(callbacks)
        arguments |= {
            "mode": mode,
            "batch_num": dataset.get_dataset_size(),
            "list_callback": listed,
            "dataset_sink_mode": False,
        }
        if not arguments["batch_num"]:
            with blaming(f"Model.{mode}"):
                raise ArgumentError("got a dataset without rows.")
        start = {"cur_step_num": 0, "cur_epoch_num": 0, "net_outputs": None}
        context = RunContext(Arguments(self._shared | start | arguments))
        with ExitStack() as stack:
            for callback in listed:
                stack.enter_context(callback)
            notify(listed, "begin", context)
            yield context, lambda event: notify(listed, event, context)
            notify(listed, "end", context)

    def train(
        self,
        epoch: int,
        train_dataset: Dataset,
        callbacks: Any = None,
        dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
    ) -> None:
        self.fit(epoch, train_dataset, callbacks=callbacks, sink_size=sink_size, initial_epoch=initial_epoch)

    def fit(
        self,
        epoch: int,
        train_dataset: Dataset,
        valid_dataset: Dataset | None = None,
        valid_frequency: Any = 1,
        callbacks: Any = None,
        dataset_sink_mode: bool = False,
        valid_dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
    ) -> None:
        """`valid_frequency` is a number of epochs, or a list of them."""
        with blaming("Model.train"):
            only_default(sink_size=(sink_size, -1))
            if not 0 <= initial_epoch < positive(epoch, "epoch"):
                raise ArgumentError(f"needs an initial_epoch from 0 to below {epoch}, but got {initial_epoch}.")
        checked = valid_frequency
        if isinstance(valid_frequency, int):
            checked = range(valid_frequency, epoch + 1, valid_frequency)
        running = self._running("train", train_dataset, callbacks, epoch_num=epoch, train_dataset=train_dataset)
        with running as (context, tell):
            arguments = context.original_args()
            for number in range(initial_epoch + 1, epoch + 1):
                arguments.cur_epoch_num = number
                self.train_network.set_train(True)
                tell("epoch_begin")
                for row in train_dataset:
                    arguments.update(cur_step_num=arguments.cur_step_num + 1, train_dataset_element=row)
                    tell("step_begin")
                    arguments.net_outputs = self.train_network(*row)
                    tell("step_end")
                    if context.get_stop_requested():
                        break
                arguments.pop("metrics", None)
                if valid_dataset is not None and number in checked:
                    arguments.metrics = self.eval(valid_dataset)
                tell("epoch_end")
                if context.get_stop_requested():
                    break

    def eval(self, valid_dataset: Dataset, callbacks: Any = None, dataset_sink_mode: bool = False) -> dict[str, Any]:
        if not self._metrics:
            with blaming("Model.eval"):
                raise ArgumentError("needs a Model that was given metrics.")
        self.eval_network.set_train(False)
        for metric in self._metrics.values():
            metric.clear()
        running = self._running("eval", valid_dataset, callbacks, eval_network=self.eval_network, cur_epoch_num=1)
        with running as (context, tell):
            arguments = context.original_args()
            tell("epoch_begin")
            for row in valid_dataset:
                arguments.cur_step_num += 1
                tell("step_begin")
                outputs = arguments.net_outputs = self.eval_network(*row)
                tell("step_end")
                for metric in self._metrics.values():
                    places = self._indexes and (self._indexes[:1] if isinstance(metric, Loss) else self._indexes[1:])
                    metric.update(*([outputs[place] for place in places] if places else outputs))
            arguments.metrics = {name: metric.eval() for name, metric in self._metrics.items()}
            tell("epoch_end")
        return arguments.metrics

    def predict(self, *predict_data: Any) -> Any:
        return self.predict_network.set_train(False)(*predict_data)
