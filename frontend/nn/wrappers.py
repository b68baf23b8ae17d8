"""Cells that make a training or evaluation step of a network."""

import itertools
from typing import Any

import numpy as np

from ...ir.errors import ArgumentTypeError
from ...ir.types import F32, I32
from ..cell import Cell
from ..control.calls import callee
from ..distributed.communication import get_group_size
from ..distributed.parallel import FirstCall, get_auto_parallel_context, is_data_parallel
from ..distributed.replicas import start_alike
from ..ops.arguments import positive, require
from ..ops.arithmetic import maximum, select
from ..ops.collectives import ReduceOp, all_reduce, all_reduce_in_buckets
from ..ops.shape.creation import ones_like
from ..ops.shape.shapes import stack
from ..ops.spellings import CLASSES
from ..ops.state import assign
from ..origins import blaming
from ..parameter import Parameter, ParameterTuple
from ..tensor import Tensor
from ..tracing.trace import active_trace
from ..transforms.gradients import GradOperation, jvp, value_and_grad, vjp
from ..transforms.vmap import HyperMap
from ..trees import leaves, map_leaves
from .basic import Identity
from .layer import Layer
from .optimizer import Optimizer

__all__ = [
    "DistributedGradReducer", "DynamicLossScaleUpdateCell", "FixedLossScaleUpdateCell", "ForwardValueAndGrad", "Jvp",
    "ParameterUpdate", "TrainOneStepCell", "TrainOneStepWithLossScaleCell", "VirtualDatasetCellTriple", "Vjp",
    "WithEvalCell", "WithGradCell", "WithLossCell", "_VirtualDatasetCell",
]  # fmt: skip


class WithLossCell(Cell):
    def __init__(self, backbone: Cell, loss_fn: Any) -> None:
        super().__init__(auto_prefix=False)
        self._backbone, self._loss_fn = backbone, loss_fn

    @property
    def backbone_network(self) -> Cell:
        return self._backbone

    def construct(self, data: Any, label: Any) -> Any:
        return self._loss_fn(self._backbone(data), label)


class WithEvalCell(Cell):
    def __init__(self, network: Cell, loss_fn: Any, add_cast_fp32: bool = False) -> None:
        super().__init__(auto_prefix=False)
        self._network, self._loss_fn, self.add_cast_fp32 = network, loss_fn, add_cast_fp32

    def construct(self, data: Any, label: Tensor) -> tuple[Any, Any, Tensor]:
        outputs = self._network(data)
        if self.add_cast_fp32:
            outputs, label = outputs.float(), label.float() if label.dtype.numpy.kind not in "biu" else label
        return self._loss_fn(outputs, label), outputs, label


class TrainOneStepCell(Cell):
    """Returns the loss from before the step. `sens` scales the gradients. `grad` and `weights` serve subclasses.

    In data-parallel mode, its first call gives every rank the weights of rank 0.
    """

    _has_begun = False

    def __init__(
        self, network: Cell, optimizer: Optimizer, sens: float | None = None, return_grad: bool = False
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.optimizer, self.weights = network, optimizer, optimizer.parameters
        if isinstance(network, Cell):
            network.set_grad()
        self.sens, self.sense_flag, self.return_grad = 1.0 if sens is None else sens, sens is not None, return_grad
        self.grad, self.grad_no_sens = GradOperation(False, True, True), GradOperation(False, True)
        self.parallel_mode, self.reducer_flag = get_auto_parallel_context("parallel_mode"), is_data_parallel()
        self.grad_reducer: Any = Identity()
        if self.reducer_flag:
            self.grad_reducer = reducer = _StepsReducer(self.weights)
            self.mean, self.degree = reducer.mean, reducer.degree

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._has_begun:
            if vars(self).get("reducer_flag"):  # a subclass may have skipped this class's constructor
                start_alike(self.get_parameters() if FirstCall.broadcasts else self.weights)
            vars(self)["_has_begun"] = True
        return Cell.__call__(self, *args, **kwargs)

    def construct(self, *inputs: Any) -> Any:
        loss, gradients = value_and_grad(self.network, None, self.weights)(*inputs)
        gradients = callee(self.grad_reducer)(
            tuple(each * self.sens for each in gradients) if self.sens != 1 else gradients
        )
        self.optimizer(gradients)
        if self.return_grad:
            return loss, {each.name: gradient for each, gradient in zip(self.weights, gradients, strict=True)}
        return loss


class DistributedGradReducer(Cell):
    """Sums gradients over a group. With `mean`, it divides them by `degree`, which is the group's size by default.

    Equal steps keep weights equal only if they start so. Making a reducer therefore gives `parameters` the values of
    the group's first rank. `fusion_type` has no effect.
    """

    def __init__(
        self,
        parameters: Any,
        mean: bool | None = None,
        degree: int | None = None,
        fusion_type: int = 1,
        group: str = "hccl_world_group",
    ) -> None:
        super().__init__(auto_prefix=False)
        parameters, size = list(parameters), get_group_size(group)
        with blaming("DistributedGradReducer"):
            self.mean = bool(get_auto_parallel_context("gradients_mean") if mean is None else mean)
            self.degree, self.group = size if degree is None else positive(degree, "degree"), group
            self.allreduce_filter = tuple(not getattr(each, "layerwise_parallel", False) for each in parameters)
            self._start([each for each in parameters if isinstance(each, Parameter)])

    def _start(self, parameters: list[Parameter]) -> None:
        start_alike(parameters, self.group)

    def construct(self, grads: Any) -> Any:
        grads = tuple(grads) if isinstance(grads, ParameterTuple) else grads
        given, is_shared = leaves(grads), self.allreduce_filter
        if all(is_shared):
            is_shared = [True] * len(given)
        with blaming("DistributedGradReducer"):
            require(len(given) == len(is_shared), f"{len(is_shared)} gradients, but got {len(given)}")
        shared = [*itertools.compress(given, is_shared)]
        totals = all_reduce_in_buckets(shared, ReduceOp.AVG if self.mean else ReduceOp.SUM, self.group)
        if self.mean and self.degree != (size := get_group_size(self.group)):
            totals = [each / (self.degree / size) for each in totals]
        reduced, marks = iter(totals), iter(is_shared)
        return map_leaves(lambda own: next(reduced) if next(marks) else own, grads)


class _StepsReducer(DistributedGradReducer):
    """It leaves the start to a step's first call, so one rank can make a Model by itself, to evaluate it."""

    def _start(self, parameters: list[Parameter]) -> None:
        pass


class _VirtualDatasetCell(Cell):
    """MindSpore shards a network's inputs here. One process takes them whole."""

    def __init__(self, backbone: Cell) -> None:
        super().__init__(auto_prefix=False)
        self._backbone = backbone

    def construct(self, *inputs: Any) -> Any:
        return self._backbone(*inputs)


class VirtualDatasetCellTriple(_VirtualDatasetCell):
    pass


def all_finite(inputs: Any, status: Any = None) -> Tensor:
    """In data-parallel mode it answers for all ranks, so that all take a step or none.

    `status` is for Ascend's overflow flags, and has no effect.
    """
    own = stack([each.isfinite().all() for each in leaves(inputs)]).all()
    return all_reduce(own, op=ReduceOp.MIN) if callee(is_data_parallel)() else own


class FixedLossScaleUpdateCell(Layer):
    loss_scale_value: float

    def get_loss_scale(self) -> float:
        return self.loss_scale_value

    def construct(self, loss_scale: Parameter, overflow: Tensor) -> Tensor:
        return overflow


class DynamicLossScaleUpdateCell(FixedLossScaleUpdateCell):
    """Lowers the scale at an overflow, and raises it after `scale_window` steps without one."""

    loss_scale_value: float
    scale_factor: float
    scale_window: int

    def __post_init__(self) -> None:
        self.cur_iter = Parameter(np.array(1, I32), "current_iterator_step")
        self.last_overflow_iter = Parameter(np.array(0, I32), "last_overflow_iterator_step")

    def construct(self, loss_scale: Parameter, overflow: Tensor) -> Tensor:
        is_due = self.cur_iter - self.last_overflow_iter >= self.scale_window
        calm = select(is_due, loss_scale * self.scale_factor, loss_scale)
        assign(loss_scale, select(overflow, maximum(loss_scale / self.scale_factor, 1), calm))
        assign(self.last_overflow_iter, select(overflow | is_due, self.cur_iter, self.last_overflow_iter))
        assign(self.cur_iter, self.cur_iter + 1)
        return overflow


def step_if(condition: Tensor, optimizer: Cell, gradients: Any) -> None:
    """Takes the step, and keeps what it wrote only if the condition holds. A compiled step so needs no branch."""
    before = {each: each.value() for each in optimizer.get_parameters()}
    optimizer(gradients)
    trace = active_trace()
    for parameter, old in before.items():
        if not trace or trace.value_of(parameter) is not trace.value_of(old):  # a setting stays unwritten
            assign(parameter, select(condition, parameter, old))


class TrainOneStepWithLossScaleCell(TrainOneStepCell):
    """Returns the loss, whether a gradient overflowed, and the scale. A step that overflows changes no weight."""

    def __init__(self, network: Cell, optimizer: Optimizer, scale_sense: Any) -> None:
        super().__init__(network, optimizer)
        if not isinstance(scale_sense, Tensor | Cell):
            with blaming(type(self).__name__):
                raise ArgumentTypeError(f"needs a Tensor or a Cell as its scale_sense, but got {scale_sense!r}.")
        self.loss_scaling_manager: Any = None if isinstance(scale_sense, Tensor) else scale_sense
        manager = self.loss_scaling_manager
        first = scale_sense if manager is None else np.array(manager.get_loss_scale(), F32)
        self.scale_sense = Parameter(first, "scale_sense")
        self.hyper_map, self.base = HyperMap(), Tensor(1.0)
        self.reduce_sum, self.less_equal = CLASSES["ReduceSum"](), CLASSES["LessEqual"]()
        self.is_distributed, self.gpu_target = self.reducer_flag, False

    def set_sense_scale(self, sens: Tensor) -> None:
        self.scale_sense.set_data(sens)

    def start_overflow_check(self, pre_cond: Any, compute_input: Any) -> tuple[Tensor, Any]:
        """Returns a status for `get_overflow_status`, which needs none, and its second argument."""
        return Tensor(False), compute_input

    def get_overflow_status(self, status: Any, compute_output: Any) -> Tensor:
        return ~all_finite(compute_output)

    def process_loss_scale(self, overflow: Tensor) -> Tensor:
        """Updates the scale, and returns whether the step is to be dropped."""
        return overflow if self.loss_scaling_manager is None else self.loss_scaling_manager(self.scale_sense, overflow)

    def construct(self, *inputs: Any) -> Any:
        loss, pull_back = vjp(self.network, *inputs, weights=self.weights)
        scaled = pull_back(ones_like(loss) * self.scale_sense.astype(loss.dtype))[1]
        gradients = callee(self.grad_reducer)(tuple((each / self.scale_sense).astype(each.dtype) for each in scaled))
        overflow = self.process_loss_scale(self.get_overflow_status(None, gradients))
        step_if(~overflow, self.optimizer, gradients)
        return loss, overflow, self.scale_sense


class ForwardValueAndGrad(Cell):
    def __init__(
        self,
        network: Any,
        weights: Any = None,
        get_all: bool = False,
        get_by_list: bool = False,
        sens_param: bool = False,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.weights = network, weights
        self.get_all, self.get_by_list, self.sens_param = get_all, get_by_list, sens_param

    def construct(self, *inputs: Any) -> tuple[Any, Any]:
        """The gradients are those of `GradOperation` with the same options, but the network runs only once."""
        weights = (self.weights or ()) if self.get_by_list else ()
        value, pull_back = vjp(self.network, *inputs[: len(inputs) - self.sens_param], weights=weights)
        of_inputs, of_weights = pull_back(inputs[-1] if self.sens_param else map_leaves(ones_like, value))
        if self.get_by_list:
            return value, (of_inputs, of_weights) if self.get_all else of_weights
        return value, of_inputs if self.get_all else of_inputs[0]


class WithGradCell(Cell):
    def __init__(self, network: Cell, loss_fn: Any = None, sens: Any = None) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.weights, self.sens = network, ParameterTuple(network.trainable_params()), sens
        self.network_with_loss = network if loss_fn is None else WithLossCell(network, loss_fn)
        self.network_with_loss.set_train()

    def construct(self, *inputs: Any) -> Any:
        sens = () if self.sens is None else (self.sens,)
        return GradOperation(False, True, bool(sens))(self.network_with_loss, self.weights)(*inputs, *sens)


class Jvp(Layer):
    """The last argument has the tangents."""

    fn: Any

    def construct(self, *args: Any) -> Any:
        return jvp(self.fn, args[:-1], tuple(leaves(args[-1])))


class Vjp(Layer):
    """The last argument is the result's gradient."""

    fn: Any

    def construct(self, *args: Any) -> Any:
        value, pull_back = vjp(self.fn, *args[:-1])
        gradients = pull_back(args[-1])
        return value, gradients[0] if len(gradients) == 1 else gradients


class ParameterUpdate(Cell):
    def __init__(self, param: Parameter) -> None:
        super().__init__(auto_prefix=False)
        self._param = param

    def construct(self, x: Tensor) -> Tensor:
        assign(self._param, x)
        return x
