"""`mindspore.boost`: gradient accumulation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.types import I32
from ..cell import Cell
from ..nn.wrappers import step_if
from ..ops.arithmetic import select
from ..ops.shape.creation import zeros_like
from ..ops.state import assign, assign_add
from ..parameter import Parameter
from ..tensor import Tensor
from ..transforms.vmap import HyperMap

__all__ = ["GradientAccumulation", "gradient_accumulation_op", "gradient_clear_op"]


def gradient_accumulation_op(accumulation_step: int, cumulative_grad: Parameter, grad: Tensor) -> Tensor:
    return assign_add(cumulative_grad, (grad / accumulation_step).astype(cumulative_grad.dtype))


def gradient_clear_op(cumulative_grad: Parameter) -> Tensor:
    return assign(cumulative_grad, zeros_like(cumulative_grad))


class GradientAccumulation(Cell):
    """Every `max_accumulation_step` calls, the optimizer takes a step with the mean of their gradients."""

    def __init__(self, max_accumulation_step: int, optimizer: Any) -> None:
        super().__init__(auto_prefix=False)
        self._max_accumulation_step, self.optimizer, self.hyper_map = max_accumulation_step, optimizer, HyperMap()
        self.weights = optimizer.parameters
        self._grad_accumulation = self.weights.clone("grad_accumulation", "zeros")
        self._accumulation_step = Parameter(np.zeros((), I32), "accumulation_step", False)

    def construct(self, loss: Any, grads: Sequence[Tensor]) -> Any:
        for total, gradient in zip(self._grad_accumulation, grads, strict=True):
            gradient_accumulation_op(self._max_accumulation_step, total, gradient)
        is_due = assign_add(self._accumulation_step, 1) >= self._max_accumulation_step
        step_if(is_due, self.optimizer, tuple(self._grad_accumulation))
        for each in (*self._grad_accumulation, self._accumulation_step):
            assign(each, select(is_due, 0, each))
        return loss
