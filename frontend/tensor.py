"""Tensor: an array or, while a function is traced, a value in its graph. `ops` adds the arithmetic and methods."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..ir.errors import ArgumentTypeError, ShapeError, TraceError, UnsupportedError
from ..ir.primitive import Primitive, bind, recorder
from ..ir.primitives import CAST
from ..ir.primitives.elementwise import convert
from ..ir.types import BOOL, F32, I64, DType, Shape, TensorType
from .dtype import TYPES, Type, to_numpy
from .origins import blaming, running_operator, user_origin

if TYPE_CHECKING:
    from ..ir.graph import Value
    from .trace import Trace


def active_trace() -> Trace | None:
    return cast("Trace | None", recorder.get())


class Tensor:
    _data: np.ndarray | Value  # an array is contiguous
    __array_priority__ = 100  # so that `np.float32(2) * tensor` is a Tensor

    def __init__(self, input_data: Any = None, dtype: Type | None = None, shape: Any = None, init: Any = None) -> None:
        with blaming("Tensor"):
            target = None if dtype is None else to_numpy(dtype)
            if isinstance(input_data, Tensor):
                source = input_data.snapshot() if active_trace() or type(input_data) is not Tensor else input_data
                self._adopt((source if target is None else as_dtype(source, target))._data)
            elif input_data is None and shape is not None:
                if init is None:
                    raise UnsupportedError("needs data or `init`: a placeholder with only a shape is not supported.")
                self._adopt(np.array(init.generate(tuple(shape)), F32 if target is None else target))
            else:
                self._adopt(_to_array(input_data, target))

    def _adopt(self, data: np.ndarray | Value) -> None:
        self._data = data
        if trace := active_trace():
            trace.register(self)

    @staticmethod
    def from_numpy(array: np.ndarray) -> Tensor:
        """Shares the array's memory if that is contiguous."""
        with blaming("Tensor.from_numpy"):
            if not isinstance(array, np.ndarray):
                raise ArgumentTypeError(f"needs an ndarray, but got {type(array).__name__}.")
            _check_dtype(array, array)
            return wrap(np.require(array, requirements=["C", "A", "E"]))

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def dtype(self) -> Type:
        return TYPES[self._data.dtype]

    @property
    def ndim(self) -> int:
        return len(self._data.shape)

    @property
    def size(self) -> int:
        return self.ir_type.size

    @property
    def itemsize(self) -> int:
        return self._data.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.ir_type.nbytes

    @property
    def ir_type(self) -> TensorType:
        return TensorType(self._data.dtype, self._data.shape)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self.size

    def snapshot(self) -> Tensor:
        """The present value, in a plain Tensor of its own."""
        trace = active_trace()
        return wrap(trace.value_of(self) if trace else array_of(self).copy())

    def assign(self, value: Tensor) -> None:
        """Take on a value of the same type. In a trace, the write is held back until the call has succeeded."""
        if trace := active_trace():
            trace.write(self, value)
        else:
            self._store(array_of(value))

    def assign_value(self, value: Tensor) -> Tensor:
        self[...] = value
        return self

    def _store(self, array: np.ndarray) -> None:
        array_of(self)[...] = array

    def asnumpy(self) -> np.ndarray:
        """The tensor's own memory: a write to it reaches the tensor."""
        trace = recorder.get()
        return array_of(self) if trace is None else cast("Trace", trace).array_of(self)

    def numpy(self) -> np.ndarray:
        return self.asnumpy()

    def tolist(self) -> Any:
        return self.asnumpy().tolist()

    def item(self) -> Any:
        if self.size != 1:
            raise ShapeError(f"Only a tensor of one element is a number, but this is {self.ir_type}.").at(user_origin())
        return self.asnumpy().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.asnumpy(), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self._data.dtype.kind == "f" or self.size != 1:
            raise ArgumentTypeError(f"Only one integer can be an index, but this is {self.ir_type}.").at(user_origin())
        return int(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("A tensor without axes has no length.").at(user_origin())
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __hash__(self) -> int:
        return id(self)

    def __str__(self) -> str:
        return str(self.asnumpy())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        if not isinstance(self._data, np.ndarray) and not active_trace():
            return f"Tensor(shape={list(self.shape)}, dtype={self.dtype}, value= <left over from a trace>)"
        text = _format_values(self.asnumpy())
        return f"Tensor(shape={list(self.shape)}, dtype={self.dtype}, value={chr(10) if self.ndim > 1 else ' '}{text})"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Tensor: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __neg__(self) -> Tensor: ...
        def __add__(self, other: Any) -> Tensor: ...

        __invert__ = __abs__ = __neg__
        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = __add__


def wrap(data: np.ndarray | Value) -> Tensor:
    """A Tensor around a contiguous array or a traced value, without a copy."""
    tensor = Tensor.__new__(Tensor)
    tensor._adopt(data)
    return tensor


def untracked(array: np.ndarray) -> Tensor:
    """Like `wrap`, but no trace is told of it."""
    tensor = Tensor.__new__(Tensor)
    tensor._data = array
    return tensor


def array_of(tensor: Tensor) -> np.ndarray:
    if not isinstance(data := tensor._data, np.ndarray):
        raise escaped(tensor)
    return data


def escaped(tensor: Tensor) -> TraceError:
    origin = cast("Value", tensor._data).node.origin
    subject = "got a tensor that" if running_operator.get() else "This tensor"
    message = f"{subject} was left over from compiling {origin.function} ({origin.place}), and has no value."
    return TraceError(message, "Return it from the compiled function instead.").at(user_origin(running_operator.get()))


def apply(prim: Primitive, *operands: Tensor, **attrs: Any) -> Tensor:
    """`bind`, for Tensors."""
    trace = active_trace()
    return wrap(bind(prim, *map(trace.value_of if trace else array_of, operands), **attrs))


def as_dtype(tensor: Tensor, dtype: DType) -> Tensor:
    return tensor if tensor._data.dtype == dtype else apply(CAST, tensor, dtype=dtype)


def constant(value: Any, dtype: DType) -> Tensor:
    """Numbers that do not fit wrap around, as in a cast."""
    return wrap(_to_array(value, dtype))


def _to_array(data: Any, dtype: DType | None) -> np.ndarray:
    if isinstance(data, np.ndarray | np.generic):
        array = np.array(data, order="C")
    else:
        try:
            array = np.array(data)
        except ValueError:
            raise ArgumentTypeError("needs nested lists of equal lengths.") from None
        if array.dtype == object and isinstance(data, int) and dtype is not None:  # beyond 64 bits
            array = np.array(float(data) if dtype.kind == "f" else data % 2**64)
        if dtype is None:
            dtype = {"b": BOOL, "i": I64, "u": I64, "f": F32}.get(array.dtype.kind)
    _check_dtype(array, data)
    with np.errstate(all="ignore"):
        return array if dtype is None or dtype == array.dtype else np.asarray(convert(array, dtype))


def _check_dtype(array: np.ndarray, data: Any) -> None:
    if array.dtype.kind == "c":
        raise UnsupportedError("does not support complex numbers.")
    if array.dtype not in TYPES:
        found = f"an array of dtype {array.dtype.str}" if isinstance(data, np.ndarray) else repr(data)[:60]
        raise ArgumentTypeError(f"needs booleans, integers or floats in this machine's byte order, but got {found}.")


def _format_values(array: np.ndarray) -> str:
    if not array.size:
        return ""
    if not array.ndim:
        return f"{array.item():g}" if array.dtype.kind == "f" else str(array)
    digits = 4 if array.itemsize == 2 else 8
    formatter: Any = {"float_kind": lambda number: f"{number: {digits + 7}.{digits}e}"}
    return np.array2string(array, 1 << 20, separator=", ", formatter=formatter)
