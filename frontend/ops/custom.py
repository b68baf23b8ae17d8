"""`ops.Custom`: an operator that the user's function computes on NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.errors import ArgumentTypeError, ShapeError, UnsupportedError
from ..control.calls import callee
from ..origins import blaming, user_origin
from ..tensor import Tensor
from ..tracing.trace import active_trace
from ..transforms.custom_gradients import with_rule
from .spellings import Primitive


class Custom(Primitive):
    """Python runs `func`, so a compiled function that uses it has a graph break. `reg_info` has no effect."""

    def __init__(
        self,
        func: Callable[..., Any],
        out_shape: Any = None,
        out_dtype: Any = None,
        func_type: str = "pyfunc",
        bprop: Callable[..., Any] | None = None,
        reg_info: Any = None,
    ) -> None:
        with blaming("Custom"):
            if func_type != "pyfunc":
                raise UnsupportedError(f'has only the `func_type` "pyfunc" in cellc, but got {func_type!r}.')
            if not callable(func):
                raise ArgumentTypeError(f"needs a function for `func`, but got {func!r}.")
        self.func, self.out_shape, self.out_dtype, self.bprop = func, out_shape, out_dtype, bprop

    def __call__(self, *args: Any) -> Any:
        if trace := active_trace():
            trace.needs_python("ops.Custom calls a Python function")
        inputs = [each if isinstance(each, Tensor) else Tensor(each) for each in args]
        found = self.func(*(each.asnumpy().copy() for each in inputs))
        arrays = list(found) if isinstance(found, tuple | list) else [found]
        shapes: Any = self.out_shape(*(each.shape for each in inputs)) if callable(self.out_shape) else self.out_shape
        dtypes: Any = self.out_dtype(*(each.dtype for each in inputs)) if callable(self.out_dtype) else self.out_dtype
        if isinstance(dtypes, tuple | list) or len(arrays) > 1:
            shapes, dtypes = shapes or [None] * len(arrays), dtypes or [None] * len(arrays)
            result = tuple(_output(*each) for each in zip(arrays, shapes, dtypes, strict=True))
        else:
            result = _output(arrays[0], shapes, dtypes)
        return with_rule(trace, self._gradients, inputs, result) if trace and trace.differentiating else result

    def _gradients(self, inputs: list[Tensor], result: Any, gradient: Any) -> Any:
        if self.bprop is None:
            raise UnsupportedError("ops.Custom needs a `bprop` to be differentiated.").at(user_origin())
        found = callee(self.bprop)(*inputs, result, gradient)
        return found if isinstance(found, tuple | list) else (found,)


def _output(array: Any, shape: Any, dtype: Any) -> Tensor:
    if shape is not None and np.size(array) != np.prod(shape):
        message = f"got the shape {np.shape(array)} from its function, but `out_shape` says {tuple(shape)}."
        raise ShapeError(message).at(user_origin("Custom"))
    return Tensor(np.array(array) if shape is None else np.reshape(array, shape).copy(), dtype)
