"""How an operator's arguments reach its body. The body's annotations say what is done to each."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Annotated, Any, TypeAlias

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError
from ...ir.primitives.checks import common_dtype
from ...ir.types import F32, F64, I64, STORED, extremes
from ..dtype import of_scalar, promote, promote_with_scalar
from ..tensor import Tensor, as_dtype, constant
from ..tracing.symbolic_sizes import TracedSize, as_number
from ..tracing.traced_number import Number, plain

# A parameter annotated `Tensor` must be one. These ask for more:
Tensors: TypeAlias = Annotated[Sequence[Tensor], "a tuple or list of one or more Tensors, of one dtype"]
Matching: TypeAlias = Annotated[Tensor, "a Tensor of the first operand's dtype"]
Promoted: TypeAlias = Annotated[Tensor, "a Tensor or a number; all of these are brought to one dtype"]
Compared: TypeAlias = Annotated[Tensor, "like Promoted, but a number that does not fit stays out of range"]
Unwrapped: TypeAlias = Annotated[Tensor, "like Promoted, but a number that does not fit makes them all float32"]

Positive: TypeAlias = Annotated[int, "an attribute that is 1 or more"]

# MindSpore's functions, methods and releases name the same arguments differently. If a body has two, the later wins.
_SYNONYMS = (
    ("axis", "dim", "dims", "input_perm"),
    ("keep_dims", "keepdims", "keepdim"),
    ("a", "m", "A", "dividend", "tensor", "input", "x", "input_x"),
    ("x2", "tensor2", "other", "y", "exponent", "divisor"),
    ("tensors", "inputs", "tup"),
    ("mat1", "mat", "batch1", "vec1"),
    ("mat2", "vec", "batch2", "vec2"),
    ("axis0", "dim0"),
    ("axis1", "dim1"),
    ("axis2", "dim2"),
    ("split_size_or_sections", "split_size"),
    ("min", "clip_value_min"),
    ("max", "clip_value_max"),
    ("shift", "shifts"),
    ("padding", "padding_value"),
    ("block_size", "block_shape"),
)
_ATTRIBUTE_TYPES = {
    int: (int, np.integer, TracedSize),
    float: (int, float, np.number),
    bool: (bool, np.bool_),
    str: (str,),
}


class Convention:
    """A body's positional parameters are its operands, and its keyword-only ones its attributes."""

    def __init__(self, body: Callable[..., Any]) -> None:
        self.signature = inspect.signature(body, eval_str=True)
        parameters = self.signature.parameters
        self.attributes = [each for each in parameters.values() if each.kind is each.KEYWORD_ONLY]
        self._operands = [each for each in parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD]
        self._variadic = len(self.attributes) + len(self._operands) < len(parameters)
        self._needs_attributes = any(each.default is each.empty for each in self.attributes)
        self._names = {name: own for group in _SYNONYMS for own in group if own in parameters for name in group}
        self._names |= {name: name for name in parameters}
        numbered = list(enumerate(self._operands))
        self._checked = [(n, each) for n, each in numbered if each.annotation in (Tensor, Tensors, Matching)]
        self._promoted = [n for n, each in numbered if each.annotation in (Promoted, Compared, Unwrapped)]

    def prepare(self, args: Sequence[Any], keywords: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        operands = list(args)
        if keywords or len(args) != len(self._operands) or self._needs_attributes:
            operands, keywords = self._bind(args, keywords)
        for position, parameter in self._checked:
            _check(parameter, operands[position], operands[0])
        if self._promoted:
            manner = self._operands[self._promoted[0]].annotation
            promoted = promote_all([operands[position] for position in self._promoted], manner)
            for position, tensor in zip(self._promoted, promoted, strict=True):
                operands[position] = tensor
        return operands, keywords

    def respelled(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """Under the body's own names."""
        if unknown := keywords.keys() - self._names.keys():
            raise ArgumentTypeError(f"has no argument {min(unknown)!r} in cellc.")
        return {self._names[name]: value for name, value in keywords.items()}

    def _bind(self, args: Sequence[Any], keywords: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """As a function, an operator also takes its attributes by position."""
        named = self.respelled(keywords)
        count = len(args) if self._variadic else len(self._operands)
        extra = dict(zip((each.name for each in self.attributes), args[count:], strict=False))
        try:
            bound = self.signature.bind(*args[:count], *args[count + len(extra) :], **extra, **named)
        except TypeError as error:
            raise ArgumentTypeError(f"was called wrongly: {error}.") from None
        given = [each.name for each in self.attributes if each.name in bound.arguments]
        bound.arguments.update({name: plain(bound.arguments[name]) for name in given})
        bound.apply_defaults()
        self.check_attributes(bound.kwargs)
        return list(bound.args), bound.kwargs

    def check_attributes(self, values: dict[str, Any]) -> None:
        for each in self.attributes:
            kind = int if each.annotation is Positive else each.annotation
            if not isinstance(value := values[each.name], _ATTRIBUTE_TYPES.get(kind, object)):
                raise ArgumentTypeError(f"needs {kind.__name__} for {each.name!r}, but got {value!r}.")
            if each.annotation is Positive and values[each.name] < 1:
                raise ArgumentError(f"needs a positive {each.name}, but got {value}.")


def _check(parameter: inspect.Parameter, value: Any, first: Any) -> None:
    many = parameter.annotation is Tensors
    if many and not isinstance(value, tuple | list):
        raise ArgumentTypeError(f"needs a tuple or list of Tensors, but got {type(value).__name__}.")
    if many and not value:
        raise ArgumentError("needs one Tensor or more, but got none.")
    items: Any = value if many else [value]
    for item in items:
        if not isinstance(item, Tensor):
            raise _not_a_tensor(f"a Tensor as {parameter.name!r}", item)
    if parameter.annotation is not Tensor:
        common_dtype([each.ir_type for each in (items if many else [first, *items])], STORED)


def _not_a_tensor(wanted: str, value: Any) -> ArgumentTypeError:
    hint = "Wrap it: Tensor(array)." if isinstance(value, np.ndarray) else ""
    return ArgumentTypeError(f"needs {wanted}, but got {type(value).__name__}.", hint)


def promote_all(operands: Sequence[Any], manner: Any = Promoted) -> list[Tensor]:
    values = [
        each.item() if isinstance(each, np.generic) else as_number(each) if isinstance(each, TracedSize) else each
        for each in operands
    ]
    numbers = [value for value in values if not isinstance(value, Tensor)]
    for number in numbers:
        if not isinstance(number, int | float | complex):
            raise _not_a_tensor("Tensors or numbers", number)
    dtypes = [value._data.dtype for value in values if isinstance(value, Tensor) and type(value) is not Number]
    varying = [value._data.dtype for value in values if type(value) is Number]
    if varying and not dtypes:  # among Python's numbers, a float has 64 bits
        dtypes = varying + [F64 for number in numbers if isinstance(number, float)]
    like = numbers + [dtype.type(0).item() for dtype in varying]
    dtype = reduce(promote_with_scalar, like, reduce(promote, dtypes or [of_scalar(numbers[0])]))
    exact = manner is not Promoted
    dtype = I64 if exact and varying and dtype.kind in "iu" and dtype.itemsize < 8 else dtype
    if exact and numbers and dtype.kind != "c":
        lowest, highest = extremes(dtype)
        if any(number < lowest or number > highest for number in numbers):
            dtype = F32
            if manner is Compared:  # rounding could make it equal to an element
                values = [each if isinstance(each, Tensor) else math.copysign(math.inf, each) for each in values]
    return [as_dtype(value, dtype) if isinstance(value, Tensor) else constant(value, dtype) for value in values]
