"""Cells that make a training or evaluation step of a network."""

from typing import Any

from ..cell import Cell
from ..ops.state import assign
from ..parameter import Parameter
from ..tensor import Tensor
from ..transforms.gradients import GradOperation, value_and_grad
from .basic import Identity
from .optimizers import Optimizer

__all__ = ["ParameterUpdate", "TrainOneStepCell", "WithEvalCell", "WithLossCell"]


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
            outputs, label = outputs.float(), label.float() if label.dtype.numpy.kind == "f" else label
        return self._loss_fn(outputs, label), outputs, label


class TrainOneStepCell(Cell):
    """Returns the loss from before the step. `sens` scales the gradients. `grad` and `weights` serve subclasses."""

    def __init__(
        self, network: Cell, optimizer: Optimizer, sens: float | None = None, return_grad: bool = False
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.optimizer, self.weights = network, optimizer, optimizer.parameters
        self.sens, self.return_grad = 1.0 if sens is None else sens, return_grad
        self.grad, self.grad_reducer = GradOperation(get_by_list=True, sens_param=True), Identity()

    def construct(self, *inputs: Any) -> Any:
        loss, gradients = value_and_grad(self.network, None, self.weights)(*inputs)
        gradients = self.grad_reducer(tuple(each * self.sens for each in gradients) if self.sens != 1 else gradients)
        self.optimizer(gradients)
        return (
            (loss, {each.name: g for each, g in zip(self.weights, gradients, strict=True)})
            if self.return_grad
            else loss
        )


class ParameterUpdate(Cell):
    def __init__(self, param: Parameter) -> None:
        super().__init__(auto_prefix=False)
        self._param = param

    def construct(self, x: Tensor) -> Tensor:
        assign(self._param, x)
        return x
