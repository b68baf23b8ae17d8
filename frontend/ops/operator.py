"""The record that defines an operator. Its class, its function and its Tensor method all come from it."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Annotated, Any, ClassVar, TypeAlias

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError, CellcError
from ...ir.primitive import recorder
from ...ir.primitives import RESHAPE
from ...ir.primitives.checks import common_dtype
from ...ir.types import ALL, F16, F32, DType, extremes
from ..context import GRAPH_MODE, settings
from ..dtype import of_scalar, promote, promote_with_scalar
from ..jit import Compiled
from ..origins import blaming, running_operator, user_origin
from ..tensor import Tensor, apply, as_dtype, constant
from ..trees import leaves, map_leaves
from ..versioned import Versioned

# A parameter's annotation says what is done to its argument before the body sees it. A `Tensor` is checked.
Promoted: TypeAlias = Annotated[Tensor, "a Tensor or a number; all of these are brought to one dtype"]
Compared: TypeAlias = Annotated[Tensor, "like Promoted, but a number that does not fit stays out of range"]
Tensors: TypeAlias = Annotated[Sequence[Tensor], "a tuple or list of one or more Tensors"]

OPERATORS: list[Operator] = []
CLASSES: dict[str, type[Primitive]] = {}
FUNCTIONS: dict[str, Operator] = {}


class Random:
    """In a sample, a tensor of random numbers; by default of the dtype under test."""

    def __init__(self, *shape: int, dtype: DType | None = None, low: float = -4, high: float = 5) -> None:
        self.shape, self.dtype, self.low, self.high = shape, dtype, low, high


class Sample:
    """Arguments with which the tests call an operator, eagerly and compiled, in each of its dtypes."""

    def __init__(self, *args: Any, **attrs: Any) -> None:
        self.args, self.attrs = args, attrs


@dataclass(eq=False)
class Operator:
    """A composition of primitives. The body's keyword-only parameters are those of the class's constructor.

    dtypes  those of the first operand that it accepts
    wide    whether float16 operands are widened, so that only the result is rounded
    """

    name: str
    body: Callable[..., Any]
    dtypes: Sequence[DType]
    wide: bool
    samples: Sequence[Sample]
    signature: inspect.Signature = field(init=False)

    def __post_init__(self) -> None:
        self.signature = inspect.signature(self.body, eval_str=True)
        parameters = self.signature.parameters.values()
        self.attributes = [each for each in parameters if each.kind is each.KEYWORD_ONLY]
        self.operands = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        self.variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        self.promoted = [n for n, each in enumerate(self.operands) if each.annotation in (Promoted, Compared)]
        self.checked = [(n, each) for n, each in enumerate(self.operands) if each.annotation in (Tensor, Tensors)]
        self.compiled = Compiled(self.run)
        self.__name__, self.__doc__ = self.name, self.body.__doc__

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def __call__(self, *args: Any, **attrs: Any) -> Any:
        bare = settings["mode"] == GRAPH_MODE and not recorder.get() and not running_operator.get()
        if not bare or not any(isinstance(leaf, Tensor) for leaf in leaves(args)):
            return self.run(*args, **attrs)
        try:
            return self.compiled.run(args, attrs)
        except CellcError as error:
            error.origin = user_origin(self.name)  # the graph remembers the line that first called it
            raise error.with_traceback(None) from None

    def run(self, *args: Any, **attrs: Any) -> Any:
        """At once, or into the active trace."""
        token = None if running_operator.get() else running_operator.set(self.name)
        try:
            return self._run(list(args), attrs)
        except CellcError as error:
            raise error.at(user_origin(running_operator.get())).with_traceback(None) from None
        finally:
            if token:
                running_operator.reset(token)

    def _run(self, args: list[Any], attrs: dict[str, Any]) -> Any:
        if attrs or len(args) != len(self.operands):
            args, attrs = self._bind(args, attrs)
        for position, parameter in self.checked:
            _check_tensors(parameter, args[position])
        if self.promoted:
            exact = self.operands[self.promoted[0]].annotation is Compared
            for position, tensor in zip(
                self.promoted, promote_all([args[n] for n in self.promoted], exact), strict=True
            ):
                args[position] = tensor
        first = args[0][0] if self.checked and self.operands[0].annotation is Tensors else args[0] if args else None
        dtype = first._data.dtype if isinstance(first, Tensor) else None
        if isinstance(first, Tensor) and dtype not in self.dtypes:
            common_dtype([first.ir_type], self.dtypes)
        if self.wide and dtype == F16:
            return _recast(self.body(*_recast(args, F16, F32), **attrs), F32, F16)
        result = self.body(*args, **attrs)
        # A result is a tensor of its own, even where nothing was done.
        given = result is first or (isinstance(result, Tensor) and any(result is arg for arg in args))
        return apply(RESHAPE, result, shape=result.shape) if given and isinstance(result, Tensor) else result

    def _bind(self, args: list[Any], attrs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """As a function, an operator also takes its attributes by position."""
        count = len(args) if self.variadic else len(self.operands)
        extra = dict(zip((each.name for each in self.attributes), args[count:], strict=False))
        try:
            bound = self.signature.bind(*args[:count], *args[count + len(extra) :], **extra, **attrs)
        except TypeError as error:
            raise ArgumentTypeError(f"was called wrongly: {error}.") from None
        bound.apply_defaults()
        check_attributes(self.attributes, bound.kwargs)
        return list(bound.args), bound.kwargs


def _recast(tree: Any, source: DType, target: DType) -> Any:
    def recast(leaf: Any) -> Any:
        return as_dtype(leaf, target) if isinstance(leaf, Tensor) and leaf._data.dtype == source else leaf

    return map_leaves(recast, tree)


def _check_tensors(parameter: inspect.Parameter, value: Any) -> None:
    many = parameter.annotation is Tensors
    if many and not isinstance(value, tuple | list):
        raise ArgumentTypeError(f"needs a tuple or list of Tensors, but got {type(value).__name__}.")
    if many and not value:
        raise ArgumentError("needs one Tensor or more, but got none.")
    for item in value if many else [value]:
        if not isinstance(item, Tensor):
            raise _not_a_tensor(f"a Tensor as {parameter.name!r}", item)


def _not_a_tensor(wanted: str, value: Any) -> ArgumentTypeError:
    hint = "Wrap it: Tensor(array)." if isinstance(value, np.ndarray) else ""
    return ArgumentTypeError(f"needs {wanted}, but got {type(value).__name__}.", hint)


def check_attributes(parameters: Sequence[inspect.Parameter], values: dict[str, Any]) -> None:
    accepted = {int: (int, np.integer), float: (int, float, np.number), bool: (bool, np.bool_), str: (str,)}
    for each in parameters:
        if each.annotation in accepted and not isinstance(value := values[each.name], accepted[each.annotation]):
            raise ArgumentTypeError(f"needs {each.annotation.__name__} for {each.name!r}, but got {value!r}.")


def promote_all(operands: Sequence[Any], exact: bool = False) -> list[Tensor]:
    values = [each.item() if isinstance(each, np.generic) else each for each in operands]
    for value in values:
        if not isinstance(value, Tensor | int | float):
            raise _not_a_tensor("Tensors or numbers", value)
    numbers = [value for value in values if not isinstance(value, Tensor)]
    dtypes = [value._data.dtype for value in values if isinstance(value, Tensor)] or [of_scalar(numbers[0])]
    dtype = reduce(promote_with_scalar, numbers, reduce(promote, dtypes))
    lowest, highest = extremes(dtype) if exact and numbers else (-math.inf, math.inf)
    if any(number < lowest or number > highest for number in numbers):
        dtype, values = F32, [each if isinstance(each, Tensor) else math.copysign(math.inf, each) for each in values]
    return [as_dtype(value, dtype) if isinstance(value, Tensor) else constant(value, dtype) for value in values]


class Primitive(Versioned):
    """The base of the operator classes, such as `ops.MatMul`. It is MindSpore's name; the IR's primitives differ."""

    operator: ClassVar[Operator]
    constructor: ClassVar[inspect.Signature]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        values = {each.name: each.default for each in self.operator.attributes}
        if args or kwargs or inspect.Parameter.empty in values.values():
            with blaming(type(self).__name__):
                try:
                    values |= self.constructor.bind(*args, **kwargs).arguments
                except TypeError as error:
                    raise ArgumentTypeError(f"was constructed wrongly: {error}.") from None
                check_attributes(self.operator.attributes, values)
        vars(self).update(values)

    def __call__(self, *args: Any) -> Any:
        return self.operator(*args, **{each.name: vars(self)[each.name] for each in self.operator.attributes})

    def __repr__(self) -> str:
        return f"Prim[{self.name}]"

    @property
    def name(self) -> str:
        return type(self).__name__

    def add_prim_attr(self, name: str, value: Any) -> Primitive:
        setattr(self, name, value)
        return self


def operator(
    spellings: str, *samples: Sample, dtypes: Sequence[DType] = ALL, wide: bool = False
) -> Callable[[Callable[..., Any]], Operator]:
    """Define an operator under each of its spellings: `Add` is a class, `add` a function, `.add` a Tensor method.

    Errors use the first spelling. One that ends in `!` is for cellc's own layers, and is not exported.
    """

    def define(body: Callable[..., Any]) -> Operator:
        names = spellings.split()
        record = Operator(names[0].strip(".!"), body, dtypes, wide, samples)
        OPERATORS.append(record)
        for name in names:
            if name.startswith("."):
                _define_method(name[1:], record)
            elif name[0].isupper() and not name.endswith("!"):
                constructor = inspect.Signature(
                    [each.replace(kind=each.POSITIONAL_OR_KEYWORD) for each in record.attributes]
                )
                members = {"operator": record, "constructor": constructor, "__doc__": body.__doc__}
                CLASSES[name] = type(name, (Primitive,), members | {"__module__": f"{__package__}.classes"})
            elif not name.endswith("!"):
                FUNCTIONS[name] = record
        return record

    return define


_REFLECTED = {"add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"}


def _define_method(name: str, record: Operator) -> None:
    """Outside a compiled function, methods run at once in either mode: `x[i]` in a loop should not compile."""

    def method(self: Tensor, *args: Any, **attrs: Any) -> Any:
        return record.run(self, *args, **attrs)

    def binary(self: Tensor, other: Any, reflected: bool = False) -> Any:
        if name in ("__eq__", "__ne__") and not isinstance(
            other, Tensor | int | float | np.generic | np.ndarray | list
        ):
            return NotImplemented
        other = Tensor(other) if isinstance(other, list | tuple) else other
        return record.run(other, self) if reflected else record.run(self, other)

    is_binary = name.startswith("__") and name.strip("_") in _REFLECTED | {"eq", "ne", "lt", "le", "gt", "ge"}
    setattr(Tensor, name, binary if is_binary else method)
    if is_binary and name.strip("_") in _REFLECTED:
        setattr(Tensor, f"__r{name[2:]}", lambda self, other: binary(self, other, reflected=True))
