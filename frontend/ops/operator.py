"""The record that defines an operator. Its class, its function and its Tensor method all come from it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...ir.errors import CellcError
from ...ir.primitive import recorder
from ...ir.primitives import RESHAPE
from ...ir.primitives.checks import common_dtype
from ...ir.types import ALL, COMPLEX, F32, HALVES, DType
from ..context import GRAPH_MODE, Placement, settings
from ..jit.compiled import Compiled
from ..origins import running_operator, user_origin
from ..tensor import Tensor, active_trace, apply, as_dtype
from ..trees import leaves, map_leaves
from .calling import Convention
from .replays import Replays
from .spellings import publish


class Random:
    """In a sample, a tensor of random numbers; by default of the dtype under test."""

    def __init__(self, *shape: int, dtype: DType | None = None, low: float = -4, high: float = 5) -> None:
        self.shape, self.dtype, self.low, self.high = shape, dtype, low, high


class Sample:
    """Arguments with which the tests call an operator, eagerly and compiled."""

    def __init__(self, *args: Any, **attrs: Any) -> None:
        self.args, self.attrs = args, attrs


class Operator:
    """A composition of primitives. See `operator`."""

    def __init__(
        self,
        name: str,
        body: Callable[..., Any],
        samples: Sequence[Sample],
        dtypes: Sequence[DType],
        wide: bool,
        basic: bool = False,
    ) -> None:
        self.basic = basic
        self.name, self.body, self.samples, self.dtypes, self.wide = name, body, samples, dtypes, wide
        self.complex_body: Callable[..., Any] | None = None  # see `complex_numbers`
        self.convention = Convention(body)
        self.__name__, self.__doc__, self.__signature__ = name, body.__doc__, self.convention.signature
        self._compiled = Compiled(self.run, general=True)
        self._replays = Replays(self._run_checked)

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def __call__(self, *args: Any, **attrs: Any) -> Any:
        bare = settings["mode"] == GRAPH_MODE and not recorder.get() and not running_operator.get()
        if bare and any(isinstance(leaf, Tensor) for leaf in leaves(args)):
            return self._run_compiled(args, attrs)
        return self.run(*args, **attrs)

    def _run_compiled(self, args: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
        try:
            return self._compiled.run(args, attrs)
        except CellcError as error:
            error.origin = user_origin(self.name)  # the graph remembers the line that first called it
            raise error.with_traceback(None) from None

    def run(self, *args: Any, **attrs: Any) -> Any:
        """At once, or into the active trace. On a GPU there is no NumPy, so "at once" is a graph of its own."""
        if trace := active_trace():
            if not running_operator.get() and trace.symbols.in_use:
                return trace.symbols.accommodate(lambda: self._run_checked(*args, **attrs))
            return self._run_checked(*args, **attrs)
        if Placement.gpu:
            return self._run_compiled(args, attrs)
        return self._run_checked(*args, **attrs) if running_operator.get() else self._replays(args, attrs)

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
                return self.complex_body(*operands, **attrs)
            if dtype not in self.dtypes and not (dtype in COMPLEX and self.dtypes is ALL):  # its primitives decide
                common_dtype([first.ir_type], self.dtypes)
            if self.wide and dtype in HALVES:
                return _recast(self.body(*_recast(operands, dtype, F32), **attrs), F32, dtype)
        result = self.body(*operands, **attrs)
        if isinstance(result, Tensor) and id(result) in map(id, (first, *operands)):
            return apply(RESHAPE, result, shape=result.shape)  # a tensor of its own, though nothing was done
        return result


def _recast(tree: Any, source: DType, target: DType) -> Any:
    def recast(leaf: Any) -> Any:
        return as_dtype(leaf, target) if isinstance(leaf, Tensor) and leaf._data.dtype == source else leaf

    return map_leaves(recast, tree)


OPERATORS: list[Operator] = []


def operator(
    spellings: str, *samples: Sample, dtypes: Sequence[DType] = ALL, wide: bool = False, basic: bool = False
) -> Callable[[Callable[..., Any]], Operator]:
    """Define an operator. The body's keyword-only parameters are those of its class's constructor.

    spellings  `Add` is a class, `add` a function and `.add` a Tensor method. Errors use the first; if that ends in
               `!`, it is used for nothing else
    dtypes     those of the first operand that it accepts
    wide       whether 16-bit floats are widened, so that only the result is rounded
    basic      whether other operators are built on it. The tests spend their costliest checks on those
    """

    def define(body: Callable[..., Any]) -> Operator:
        names = spellings.split()
        OPERATORS.append(record := Operator(names[0].strip(".!"), body, samples, dtypes, wide, basic))
        for name in names:
            if not name.endswith("!"):
                publish(name, record)
        return record

    return define


basic_operator = partial(operator, basic=True)
