"""Decides what a traced function really calls: the twin of a user's function, and in a trial nothing with an effect."""

import builtins
import functools
import inspect
import math
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from ..tensor import Tensor, active_trace
from ..tracing import traced_number
from ..tracing.symbolic_sizes import BUILTINS
from ..tracing.trace import CannotStage
from ..versioned import Versioned
from .conversion import converted_function

_BUILTINS = "abs all any bool dict divmod enumerate float getattr hasattr int isinstance len list max min pow range"
_NUMPY = "arange array asarray eye full linspace ones prod zeros"
_HARMLESS = {
    *(id(getattr(builtins, name)) for name in f"{_BUILTINS} reversed round slice str sum super tuple type zip".split()),
    *(id(getattr(np, name)) for name in _NUMPY.split()),
}
_READING_METHODS = "astype construct copy count get index items keys reshape tolist values"
_IN_THE_CALLERS_FRAME = set(map(id, (eval, exec, globals, locals, vars)))
_OWN = tuple(
    f"cellc.frontend.{name}" for name in ("control", "jit.compiled", "nn", "ops", "tensor", "transforms", "v1")
)


def callee(function: Any) -> Any:
    trace = active_trace()
    if not trace or not trace.stages:
        return function
    if trace.symbols.in_use and any(function is each for each in BUILTINS):
        return _with_plain_numbers(BUILTINS[function])
    if isinstance(function, functools.partial):
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    plain, owner = (function.__func__, function.__self__) if isinstance(function, MethodType) else (function, None)
    if not isinstance(plain, FunctionType | type) and owner is None:
        plain, owner = inspect.getattr_static(type(function), "__call__", None), function
    if isinstance(plain, FunctionType) and trace.guard_builder.is_users(plain):
        if twin := converted_function(plain):
            return twin if owner is None else MethodType(twin, owner)
        reason = f"Python cannot find the source of {plain.__qualname__} as it is running"
        trace.obstacle = reason
    elif _is_harmless(function, plain):
        return _with_plain_numbers(function) if trace.has_numbers and not _takes_tensors(function, plain) else function
    else:
        reason = f"it calls {getattr(function, '__name__', type(function).__name__)}, which may have an effect"
    if trace.speculating:
        raise CannotStage(reason)
    needs_numbers = trace.has_numbers and id(function) not in _IN_THE_CALLERS_FRAME
    return _with_plain_numbers(function) if needs_numbers else function


def _with_plain_numbers(function: Any) -> Any:
    """Code that knows nothing of tensors gets the number that it expects."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(
            *map(traced_number.plain, args), **{name: traced_number.plain(value) for name, value in kwargs.items()}
        )

    return call


def _takes_tensors(function: Any, plain: Any) -> bool:
    is_ours = (getattr(plain, "__module__", None) or "").startswith("cellc.")
    return is_ours or any(function is each for each in (abs, sum, super))


def _is_harmless(function: Any, plain: Any) -> bool:
    if isinstance(function, MethodType | BuiltinFunctionType) and id(function) not in _HARMLESS:
        owner = function.__self__
        is_container = isinstance(owner, dict | list | np.ndarray | np.generic | Versioned)
        reads = is_container and function.__name__ in _READING_METHODS.split()
        return reads or owner is math or isinstance(owner, Tensor | str | tuple | int | float)
    if isinstance(function, np.ufunc) or (isinstance(function, type) and issubclass(function, np.generic | Exception)):
        return True
    module = getattr(plain, "__module__", None) or ""
    is_a_cell = module == "cellc.frontend.cell" and plain is not function
    return id(function) in _HARMLESS or module.startswith(_OWN) or is_a_cell
