"""For an operator that is the gradient of another, as a transposed convolution is."""

from collections.abc import Callable
from typing import Any

from ..jit.graph_breaks import run_once
from ..tensor import Tensor
from ..transforms.linearizing import Linearized


def pulled_back(function: Callable[..., Any], gradient: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
    """The gradients for a function's inputs, given that of its result. What they do not need of it never runs."""

    def pull() -> tuple[Tensor, ...]:
        linearized = Linearized(function, inputs, {}, range(len(inputs)), ())
        return tuple(linearized.pull_back(linearized.outputs, gradient)[0].values())

    return run_once(pull)
