"""`Model`: the loops that train and evaluate a network."""

from contextvars import ContextVar
from typing import Any

from ...ir.errors import ArgumentError, ArgumentTypeError
from ..cell import Cell
from ..distributed.parallel import get_auto_parallel_context
from ..distributed.replicas import of_all_replicas
from ..nn.wrappers import WithEvalCell
from ..ops.arguments import positive
from ..origins import blaming
from .batches import DatasetHelper, batch_count, sunk_steps
from .callbacks.base import InternalCallbackParam, RunContext, _CallbackManager, _handle_loss, as_callbacks
from .metrics import Loss, get_metrics
from .precision import build_train_network

_interrupted: ContextVar[dict[Cell, bool] | None] = ContextVar("interrupted", default=None)
"""While a Model trains: the modes that Cells had before an evaluation, which they get back before the next step."""


def _stop_training(network: Cell) -> Cell:
    if (modes := _interrupted.get()) is not None:
        for _, cell in network.cells_and_names():
            modes.setdefault(cell, cell.training)
    network.set_train(False)
    return network


def _resume_training() -> None:
    modes = _interrupted.get() or {}
    while modes:
        cell, cell.training = modes.popitem()


def _is_stopping(context: RunContext) -> bool:
    """If one rank of a data-parallel job is asked to stop, all do."""
    if any(of_all_replicas(context.get_stop_requested(), "Model.train")):
        context.request_stop()
    return context.get_stop_requested()


def _need_equal_steps(own: int) -> None:
    counts = of_all_replicas(own, "the start of Model.train")
    if len({count for count in counts if count >= 0}) > 1:
        hint = "Give the source num_shards and shard_id, and a TFRecordDataset shard_equal_rows=True as well."
        raise ArgumentError(f"needs as many batches on each rank, but their datasets have {counts}.", hint)


class Model:
    """Without a `loss_fn` the network gives the loss, and without an `optimizer` it takes the step too.

    A dataset is any iterable of batches. Sinking changes nothing but the length of an epoch: see `DatasetHelper`.
    """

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
        **kwargs: Any,
    ) -> None:
        with blaming("Model"):
            if not isinstance(network, Cell):
                raise ArgumentTypeError(f"needs a Cell as its network, but got {type(network).__name__}.")
            self._metrics, self._metric_fns = metrics, get_metrics(metrics)
            if self._metric_fns and eval_network is None and loss_fn is None:
                raise ArgumentError("needs a loss_fn or an eval_network for its metrics.")
            if eval_network is not None and eval_indexes is not None and len(eval_indexes) != 3:
                raise ArgumentError(f"needs the places of the loss, the scores and the labels, not {eval_indexes}.")
        self._network, self._loss_fn, self._optimizer = network, loss_fn, optimizer
        self._amp_level, self._boost_level, self._options = amp_level, boost_level, kwargs
        self._loss_scale_manager = kwargs.get("loss_scale_manager")
        self._parallel_mode, self._device_number = map(get_auto_parallel_context, ("parallel_mode", "device_num"))
        self._train_network, self._predict_network = self._build_train_network(), network
        self._eval_network = WithEvalCell(network, loss_fn) if eval_network is None else eval_network
        self._eval_indexes = [0, 1, 2] if eval_network is None else eval_indexes

    def _build_train_network(self) -> Cell:
        levels = self._amp_level, self._boost_level
        return build_train_network(self._network, self._optimizer, self._loss_fn, *levels, **self._options)

    @property
    def train_network(self) -> Cell:
        return self._train_network

    @property
    def eval_network(self) -> Cell:
        return self._eval_network

    @property
    def predict_network(self) -> Cell:
        return self._predict_network

    def build(
        self,
        train_dataset: Any = None,
        valid_dataset: Any = None,
        sink_size: int = -1,
        epoch: int = 1,
        sink_mode: bool = True,
    ) -> None:
        """It has no effect: a network is compiled at its first step."""

    def train(
        self,
        epoch: int,
        train_dataset: Any,
        callbacks: Any = None,
        dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
    ) -> None:
        self._train(epoch, train_dataset, callbacks, initial_epoch, dataset_sink_mode, sink_size)

    def fit(
        self,
        epoch: int,
        train_dataset: Any,
        valid_dataset: Any = None,
        valid_frequency: Any = 1,
        callbacks: Any = None,
        dataset_sink_mode: bool = False,
        valid_dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
    ) -> None:
        """`valid_frequency` is a number of epochs, or a list of them."""
        with blaming("Model.fit"):
            if valid_dataset is not None and not self._metric_fns:
                raise ArgumentError("needs a Model that was given metrics, to use a valid_dataset.")
            if isinstance(every := valid_frequency, int):
                valid_frequency = range(positive(every, "valid_frequency"), epoch + 1, every)
        validated = () if valid_dataset is None else valid_frequency
        self._train(
            epoch, train_dataset, callbacks, initial_epoch, dataset_sink_mode, sink_size, valid_dataset, validated
        )

    def _arguments(self, mode: str, dataset: Any, callbacks: Any) -> InternalCallbackParam:
        return InternalCallbackParam(
            mode=mode,
            network=self._network,
            loss_fn=self._loss_fn,
            optimizer=self._optimizer,
            train_network=self._train_network,
            list_callback=as_callbacks(callbacks),
            batch_num=batch_count(dataset),
            cur_epoch_num=0,
            cur_step_num=0,
            net_outputs=None,
            dataset_sink_mode=False,
            parallel_mode=self._parallel_mode,
            device_number=self._device_number,
        )

    def _train(
        self,
        epoch: int,
        dataset: Any,
        callbacks: Any,
        first: int,
        sinks: bool,
        sink_size: int,
        valid_dataset: Any = None,
        validated: Any = (),
    ) -> None:
        with blaming("Model.train"):
            if not 0 <= first < positive(epoch, "epoch"):
                raise ArgumentError(f"needs an initial_epoch from 0 to below {epoch}, but got {first}.")
            arguments = self._arguments("train", dataset, callbacks)
            arguments.batch_num = sunk_steps(sinks, sink_size) or arguments.batch_num
            _need_equal_steps(arguments.batch_num)
        arguments.update(epoch_num=epoch - first, train_dataset=dataset, train_dataset_element=None)
        if valid_dataset is not None:
            arguments.update(valid_dataset=valid_dataset, eval_network=self._eval_network)
        context, rows = RunContext(arguments), DatasetHelper(dataset, sinks, sink_size, epoch - first)
        token = _interrupted.set({})
        self._train_network.set_train(True)
        try:
            manager: Any
            with _CallbackManager(arguments.list_callback) as manager:
                manager.on_train_begin(context)
                for arguments.cur_epoch_num in range(first + 1, epoch + 1):
                    self._train_epoch(context, manager, rows)
                    if arguments.cur_epoch_num in validated:
                        self._validate(context, manager)
                    manager.on_train_epoch_end(context)
                    if _is_stopping(context):
                        break
                manager.on_train_end(context)
        finally:
            _interrupted.reset(token)

    def _train_epoch(self, context: RunContext, manager: Any, rows: DatasetHelper) -> None:
        arguments, network = context.original_args(), self._train_network
        arguments.pop("metrics", None)
        arguments.pop("eval_results", None)
        _resume_training()
        if not network.training or not self._network.training:  # a callback has evaluated by hand
            network.set_train(True)
        manager.on_train_epoch_begin(context)
        before = arguments.cur_step_num
        for row in rows:
            arguments.update(cur_step_num=arguments.cur_step_num + 1, train_dataset_element=row)
            manager.on_train_step_begin(context)
            _resume_training()
            arguments.net_outputs = network(*row)
            manager.on_train_step_end(context)
            if _is_stopping(context):
                break
        if arguments.cur_step_num == before:
            with blaming("Model.train"):
                raise ArgumentError(f"got no rows from its dataset in epoch {arguments.cur_epoch_num}.")
        if arguments.batch_num < 0:
            arguments.batch_num = arguments.cur_step_num - before

    def _validate(self, context: RunContext, manager: Any) -> None:
        """The callbacks get the training's own context, with the validation's counts for as long as that runs."""
        arguments = context.original_args()
        kept = {name: arguments[name] for name in ("mode", "batch_num", "cur_step_num", "net_outputs")}
        arguments.update(mode="eval", batch_num=batch_count(arguments.valid_dataset), cur_step_num=0)
        try:
            self._evaluate(context, manager)
        finally:
            arguments.update(kept)

    def eval(self, valid_dataset: Any, callbacks: Any = None, dataset_sink_mode: bool = False) -> dict[str, Any]:
        with blaming("Model.eval"):
            if not self._metric_fns:
                raise ArgumentError("needs a Model that was given metrics.")
            arguments = self._arguments("eval", valid_dataset, callbacks)
        arguments.update(valid_dataset=valid_dataset, eval_network=self._eval_network, cur_epoch_num=1)
        with _CallbackManager(arguments.list_callback) as manager:
            self._evaluate(RunContext(arguments), manager)
        return arguments.metrics

    def _evaluate(self, context: RunContext, manager: Any) -> None:
        arguments, network = context.original_args(), _stop_training(self._eval_network)
        self._clear_metrics()
        manager.on_eval_begin(context)
        manager.on_eval_epoch_begin(context)
        for row in DatasetHelper(arguments.valid_dataset):
            arguments.update(cur_step_num=arguments.cur_step_num + 1, eval_dataset_element=row)
            manager.on_eval_step_begin(context)
            outputs = arguments.net_outputs = network(*row)
            manager.on_eval_step_end(context)
            self._update_metrics(outputs)
        if not arguments.cur_step_num:
            with blaming("Model.eval"):
                raise ArgumentError("got no rows from its dataset.")
        arguments.metrics = self._get_metrics()
        arguments.eval_results = dict(arguments.metrics)
        if self._eval_indexes:
            arguments.eval_results["eval_loss"] = _handle_loss(arguments.net_outputs[self._eval_indexes[0]])
        manager.on_eval_epoch_end(context)
        manager.on_eval_end(context)

    def _clear_metrics(self) -> None:
        for metric in self._metric_fns.values():
            metric.clear()

    def _update_metrics(self, outputs: Any) -> None:
        outputs, indexes = outputs if isinstance(outputs, tuple | list) else (outputs,), self._eval_indexes
        for metric in self._metric_fns.values():
            places = indexes and (indexes[:1] if isinstance(metric, Loss) else indexes[1:])
            metric.update(*([outputs[place] for place in places] if places else outputs))

    def _get_metrics(self) -> dict[str, Any]:
        return {name: metric.eval() for name, metric in self._metric_fns.items()}

    def predict(self, *predict_data: Any, backend: Any = None, config: Any = None) -> Any:
        """`backend` and `config` choose among MindSpore's runtimes, and have no effect."""
        return _stop_training(self._predict_network)(*predict_data)
