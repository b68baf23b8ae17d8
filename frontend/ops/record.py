"""An operator, and how a call of it runs: eagerly, compiled or into a trace."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from types import FunctionType
from typing import Any

from ...ir.errors import CellcError
from ...ir.primitive import recorder
from ...ir.primitives import WITH_GRADIENT
from ...ir.primitives.checks import common_dtype
from ...ir.types import ALL, COMPLEX, F32, HALVES, DType
from ..context import GRAPH_MODE, Placement, settings
from ..eager import calls
from ..eager.calls import UNSERVED
from ..jit.graph_breaks import run_once
from ..origins import running_operator, user_origin
from ..parameter import Parameter
from ..tensor import Tensor, as_dtype, wrap
from ..tracing.functionalizer import links_of
from ..tracing.trace import Trace, active_trace
from ..trees import is_sequence, leaves, map_items, map_leaves
from ..views import View
from .calling import Convention


class Random:
    """In a sample, a tensor of random numbers; by default of the dtype under test."""

    def __init__(self, *shape: int, dtype: DType | None = None, low: float = -4, high: float = 5) -> None:
        self.shape, self.dtype, self.low, self.high = shape, dtype, low, high


class Sample:
    """Arguments with which the tests call an operator, eagerly and compiled."""

    def __init__(self, *args: Any, **attrs: Any) -> None:
        self.args, self.attrs = args, attrs


class Operator:
    """A composition of primitives. `operator.operator` makes one, and explains its arguments."""

    is_immutable = True  # so a trace needs no guards on it

    def __init__(
        self,
        name: str,
        body: Callable[..., Any],
        samples: Sequence[Sample] = (),
        dtypes: Sequence[DType] = ALL,
        *,
        wide: bool = False,
        basic: bool = False,
        view: bool = False,
        in_place: bool = False,
    ) -> None:
        self.name, self.body, self.samples, self.dtypes = name, body, samples, dtypes
        self.wide, self.basic, self.view, self.in_place = wide, basic, view, in_place
        self.complex_body: Callable[..., Any] | None = None  # see `complex_numbers`
        self.__name__, self.__doc__ = name, body.__doc__

    # A program uses few of the operators, so each makes these at its first use.

    @cached_property
    def convention(self) -> Convention:
        return Convention(self.body)

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return self.convention.signature

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def __deepcopy__(self, memo: Any) -> "Operator":
        return self

    def __call__(self, *args: Any, **attrs: Any) -> Any:
        """In GRAPH_MODE, a call outside any trace is compiled."""
        is_bare = settings["mode"] == GRAPH_MODE and not recorder.get() and not running_operator.get()
        return self._call(args, attrs, is_bare and any(isinstance(leaf, Tensor) for leaf in leaves(args)))

    def run(self, *args: Any, **attrs: Any) -> Any:
        """A call that is eager in either mode."""
        return self._call(args, attrs, False)

    def _call(self, args: tuple[Any, ...], attrs: dict[str, Any], is_compiled: bool) -> Any:
        """The graph from an earlier call serves where there is one. Otherwise the body runs."""
        if trace := active_trace():
            is_own_node = not (trace.stages or running_operator.get() or (self.in_place and trace.differentiating))
            result = calls.record(trace, self, self._run_checked, args, attrs) if is_own_node else UNSERVED
            if result is UNSERVED:
                result = self._record(trace, args, attrs)
        elif (is_compiled or Placement.gpu) and not self.view:
            if (result := calls.run(self, self._run_checked, args, attrs, True)) is UNSERVED:
                result = run_once(lambda: self._run_checked(*args, **attrs))
        elif running_operator.get() or (result := calls.run(self, self._run_checked, args, attrs, False)) is UNSERVED:
            result = self._run_checked(*args, **attrs)
        return self._finished(result) if self.in_place else result

    # MindSpore's are functions, and libraries check that an activation is one. cellc itself asks `type`.
    __class__ = property(lambda self: FunctionType)  # pyright: ignore
    __code__ = __call__.__code__

    def _finished(self, result: Any) -> Any:
        """Of a Parameter that it has updated, the caller gets the new value. Eagerly that costs no copy."""
        return map_leaves(lambda leaf: _new_value(leaf) if isinstance(leaf, Parameter) else leaf, result)

    def _record(self, trace: Trace, args: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
        if trace.symbols.in_use and not running_operator.get():
            return trace.symbols.accommodate(lambda: self._run_checked(*args, **attrs))
        return self._run_checked(*args, **attrs)

    def _run_checked(self, /, *args: Any, **attrs: Any) -> Any:
        token = None if running_operator.get() else running_operator.set(self.name)
        try:
            return self._run(*self.convention.prepare(args, attrs))
        except CellcError as error:
            raise error.at(user_origin(running_operator.get())).with_traceback(None) from None
        finally:
            if token:
                running_operator.reset(token)

    def _run(self, operands: list[Any], attrs: dict[str, Any]) -> Any:
        first = next(iter(leaves(operands[:1])), None)
        if isinstance(first, Tensor):
            if (dtype := first._data.dtype) in COMPLEX and self.complex_body:
                return _unshared(self.complex_body(*operands, **attrs), first, operands)
            if dtype not in self.dtypes and not (dtype in COMPLEX and self.dtypes is ALL):  # its primitives decide
                common_dtype([first.ir_type], self.dtypes)
            if self.wide and dtype in HALVES:
                result = _recast(self.body(*_recast(operands, dtype, F32), **attrs), F32, dtype)
                return _unshared(result, first, operands)
        result = self.body(*operands, **attrs)
        return result if self.view or self.in_place else _unshared(result, first, operands)


def _new_value(parameter: Parameter) -> Tensor:
    """To a gradient the Parameter stays one variable, but this value depends on the update's operands."""
    trace = active_trace()
    if trace and trace.differentiating and (node := trace.value_of(parameter).node).prim is WITH_GRADIENT:
        return wrap(node.operands[0])
    return parameter.snapshot()


def _unshared(result: Any, first: Any, operands: list[Any]) -> Any:
    """Each tensor gets memory of its own, even where the body has done nothing or has only taken a view."""
    if not isinstance(result, Tensor):
        return map_items(lambda item: _unshared(item, first, operands), result) if is_sequence(result) else result
    is_shared = type(result._data) is View or links_of(result) or id(result) in map(id, (first, *operands))
    return Tensor.snapshot(result) if is_shared else result


def _recast(tree: Any, source: DType, target: DType) -> Any:
    def recast(leaf: Any) -> Any:
        return as_dtype(leaf, target) if isinstance(leaf, Tensor) and leaf._data.dtype == source else leaf

    return map_leaves(recast, tree)
