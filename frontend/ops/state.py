"""Operators with an effect: assignment, and printing."""

from collections.abc import Callable, Sequence
from typing import Any

from ...ir.errors import ArgumentTypeError, ShapeError
from ...ir.types import ALL, NUMBERS, DType
from ..dtype import is_narrowing
from ..origins import outermost_call
from ..tensor import Tensor, as_dtype, without_gradient
from ..tracing.trace import active_trace
from ..trees import leaves, map_leaves
from .calling import promote_all
from .operator import Operator, Random, Sample, operator
from .shape.shapes import identity, reshape
from .spellings import CLASSES


def _assignment(spellings: str, dtypes: Sequence[DType], combine: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    @operator(spellings, Sample(Random(3, 20), Random(3, 20)), dtypes=dtypes, in_place=True)
    def body(variable: Tensor, value: Any) -> Tensor:
        """Updates the variable, and returns its new value."""
        value = value if isinstance(value, Tensor) else promote_all([variable, value])[1]
        if is_narrowing(value.dtype.numpy, variable.dtype.numpy):
            raise ArgumentTypeError(f"cannot put {value.ir_type} into {variable.ir_type}.", "Cast the value first.")
        if value.shape != variable.shape and {value.shape, variable.shape} != {(), (1,)}:
            raise ShapeError(f"cannot put {value.ir_type} into {variable.ir_type}: the shapes differ.")
        variable.assign(combine(variable, reshape(as_dtype(value, variable.dtype.numpy), variable.shape)))
        return variable

    return body


assign = _assignment("Assign assign", ALL, lambda _, value: value)
assign_add = _assignment("AssignAdd assign_add", NUMBERS, lambda old, value: old + value)
assign_sub = _assignment("AssignSub assign_sub", NUMBERS, lambda old, value: old - value)


def _add_unless_passed_in(self: Any, variable: Any, *args: Any) -> Any:
    """As MindSpore's own tests demand, the class leaves alone a plain Tensor that the caller passed into the Cell."""
    if type(variable) is Tensor and (call := outermost_call.get()):
        own = trace.original_of(variable) if (trace := active_trace()) else variable
        if any(each is variable or each is own for each in leaves((call.args, call.kwargs))):
            variable = variable.snapshot()
    return assign_add(variable, *args)


_add_unless_passed_in.__name__ = "__call__"  # which a trace knows to change nothing but tensors
CLASSES["AssignAdd"].__call__ = _add_unless_passed_in


@operator("Depend depend", Sample(Random(3), Random(2)))
def depend(value: Any, expr: Any) -> Any:
    """Effects happen in program order anyway."""
    return identity(value) if isinstance(value, Tensor) else value


@operator("GpuConvertToDynamicShape", Sample(Random(3)))
def with_dynamic_shape(input: Tensor) -> Tensor:
    """MindSpore hides the shape from its compiler with this. A shape that is known gives the same results."""
    return input


@operator("ErrorOnDynamicShapeInput", Sample(Random(3)))
def need_static_shape(input: Any) -> Any:
    if isinstance(input, Tensor) and not all(isinstance(size, int) for size in input.ir_type.shape):
        raise ShapeError(f"needs sizes that are known while compiling, but got {input.ir_type}.")
    return input


@operator("StopGradient stop_gradient", Sample(Random(3)))
def stop_gradient(value: Any) -> Any:
    return map_leaves(lambda leaf: identity(without_gradient(leaf)) if isinstance(leaf, Tensor) else leaf, value)


@operator("Print print_")
def print_values(*inputs: Any) -> None:
    if trace := active_trace():
        trace.needs_python("it prints")
    for each in inputs:
        is_tensor = isinstance(each, Tensor)
        print(Tensor.__repr__(each).replace("value= ", "value=", 1) if is_tensor else each)
