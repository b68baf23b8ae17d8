"""What makes two calls able to share a compiled graph."""

import zlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError, ShapeError
from ...ir.sizes import symbol
from ...ir.types import TensorType
from ..dtype import Type
from ..origins import user_origin
from ..parameter import Parameter
from ..tensor import Tensor
from ..tracing.varying import NUMBERS, NumberArguments
from ..trees import is_mapping, is_sequence, leaves
from ..views import Layout, View

Types = Mapping[int, TensorType]
"""Those of the arguments whose sizes may vary, by id."""

SHORT_KEY = 2048
PLAIN_VALUES = (bool, int, float, complex, str, bytes, type(None), type(...), np.generic, Type)
_HASHED = frozenset([int, bool, str, type(None)])  # the commonest of those


@dataclass(frozen=True, eq=False)
class ByIdentity:
    """Keeps the object alive, so that its id is not given to another."""

    target: Any

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.target is self.target


@dataclass(frozen=True)
class _Strided:
    strides: tuple[Any, ...]


def signature_of(
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    head: Hashable,
    weights: bool,
    types: Types,
    numbers: NumberArguments | None = None,
) -> tuple[tuple[Hashable, ...], dict[int, Tensor]]:
    """A key that starts with `head`, and by their ids the distinct tensors that become the graph's arguments.

    With `weights`, a Parameter is not among them: the graph is compiled for that very one. `numbers` collects those
    of Python, and tells which of them vary.
    """
    key, tensors = [head, *kwargs], {}
    _describe((*args, *kwargs.values()) if kwargs else args, key, tensors, weights, types, numbers)
    return tuple(key), tensors


def _describe(
    values: Any,
    key: list[Hashable],
    tensors: dict[int, Tensor],
    weights: bool,
    types: Types,
    numbers: NumberArguments | None,
) -> None:
    for value in values:
        kind = type(value)
        if numbers and kind in NUMBERS and numbers.add(value):
            key += (kind, "that varies")
        elif kind in _HASHED:
            key += (kind, value)
        elif (kind is Tensor and len(value.__dict__) == 1) or (
            not weights if kind is Parameter else is_argument(value, weights)
        ):
            if (identity := id(value)) in tensors:
                key.append(list(tensors).index(identity))
            else:
                tensors[identity], data = value, value._data
                key += (kind, data.dtype, (types.get(identity, data) if types else data).shape)
                if type(data) is View and not data.layout.is_contiguous:  # which decides whether a reshape copies
                    key.append(_Strided(_pattern(data.layout) if identity in types else data.layout.strides))
                elif value._strides is not None:
                    key.append(_Strided(value._strides))
        elif isinstance(value, PLAIN_VALUES):  # 1, 1.0 and True differ, as do 0.0 and -0.0
            key += (type(value), repr(value) if isinstance(value, float | complex | np.generic) else value)
        elif is_sequence(value):
            key += (type(value), len(value))
            _describe(value, key, tensors, weights, types, numbers)
        elif is_mapping(value):
            key += (type(value), tuple((type(name), name) if type(name) is not str else name for name in value))
            _describe(value.values(), key, tensors, weights, types, numbers)
        elif isinstance(value, np.ndarray):
            key += (np.ndarray, value.dtype, value.shape, value.tobytes())
        elif isinstance(value, slice):
            key += (slice, repr(value))
        else:
            key.append(value if type(value) is ByIdentity else ByIdentity(value))


def _pattern(layout: Layout) -> tuple[Any, ...]:
    """Says of a layout what holds for other sizes too: the order of its axes, and which neighbours could merge."""
    shape, strides = layout.shape, layout.strides
    order = tuple(sorted(range(len(shape)), key=strides.__getitem__))
    merging = tuple(
        stride == size * inner for stride, size, inner in zip(strides, (*shape[1:], 1), (*strides[1:], 1), strict=True)
    )
    return order, merging


def is_plain(key: Sequence[Hashable]) -> bool:
    """Whether a signature is short, and has only tensors and plain values."""
    return len(key) <= SHORT_KEY and not any(isinstance(item, ByIdentity | bytes) for item in key)


def variable_types(declared: Sequence[Any], args: Sequence[Any]) -> Types:
    """For what `set_inputs` was given. Open sizes on one axis that are equal in this call get one symbol."""
    names: dict[tuple[int, int], int] = {}
    types = {}
    if len(declared) != len(args):
        raise ArgumentError(f"set_inputs declared {len(declared)} inputs, but the call has {len(args)}.").at(
            user_origin()
        )
    for wanted, given in zip(leaves(declared), leaves(args), strict=False):
        if not isinstance(wanted, Tensor) or not isinstance(given, Tensor):
            continue
        axes = list(enumerate(zip(wanted.shape, given.shape, strict=False)))
        if (
            wanted.dtype != given.dtype
            or wanted.ndim != given.ndim
            or any(n not in (-1, size) for _, (n, size) in axes)
        ):
            kind = ShapeError if wanted.dtype == given.dtype else ArgumentTypeError
            raise kind(f"set_inputs declared {wanted.ir_type}, but the call has {given.ir_type}.").at(user_origin())
        if -1 in wanted.shape and type(given) is Tensor:
            shape = [
                names.setdefault((axis, size), symbol(f"N{len(names)}")) if n == -1 and size else size
                for axis, (n, size) in axes
            ]
            types[id(given)] = TensorType(given.ir_type.dtype, tuple(shape))
    return types


def in_words(key: Sequence[Any]) -> str:
    """What `signature_of` put in a key."""
    words, items = [], iter(key)
    for item in items:
        if isinstance(item, ByIdentity):
            words.append(f"{type(item.target).__name__} {id(item.target):#x}")
        elif isinstance(item, _Strided):
            words[-1] += f" with the strides {item.strides}"
        elif not isinstance(item, type):
            words.append(f"{item}=" if isinstance(item, str) else "an earlier tensor again")
        elif issubclass(item, Tensor):
            words.append(str(TensorType(next(items), next(items))))
        elif item is np.ndarray:
            words.append(f"array {TensorType(next(items), next(items))} with the checksum {zlib.crc32(next(items)):x}")
        else:
            words.append(f"{item.__name__} {next(items)}")
    return ", ".join(words)


def is_argument(value: Any, weights: bool) -> bool:
    """With `weights`, a Parameter is captured instead. So is a Tensor with attributes, which then get guards."""
    return isinstance(value, Tensor) and not (weights and (isinstance(value, Parameter) or attributes_of(value)))


def attributes_of(tensor: Tensor) -> dict[str, Any]:
    """Those that the user has given it."""
    return {name: value for name, value in vars(tensor).items() if name not in Tensor._OWN_ATTRIBUTES}
