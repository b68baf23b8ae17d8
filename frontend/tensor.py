"""Tensor: an array or, while a function is traced, a value in its graph. `ops` adds the arithmetic and methods."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..backends.cuda.runtime.device import DeviceArray
from ..backends.runtime import dlpack
from ..backends.runtime.buffers import HOST, Array, Memory
from ..ir.errors import ArgumentTypeError, ShapeError, TraceError
from ..ir.primitive import Primitive, bind, recorder
from ..ir.primitives import CAST, CONCAT, RESHAPE, WITH_GRADIENT
from ..ir.primitives.elementwise import convert
from ..ir.types import BOOL, F32, FLOATS, I64, DType, Shape, TensorType, computed_as
from .context import Placement
from .dtype import TYPES, Type, to_numpy
from .origins import blaming, running_operator, user_origin
from .trees import leaves

if TYPE_CHECKING:
    from ..ir.graph import Value
    from .tracing.trace import Trace


def active_trace() -> Trace | None:
    return cast("Trace | None", recorder.get())


class Variable:
    """A size that is known only at run time, as `Tensor.shape` gives it in a trace. See `symbols`."""

    def number(self) -> Any:
        raise NotImplementedError


class Tensor:
    _data: Array | Value  # an array is contiguous
    __array_priority__ = 100  # so that `np.float32(2) * tensor` is a Tensor

    def __init__(self, input_data: Any = None, dtype: Type | None = None, shape: Any = None, init: Any = None) -> None:
        with blaming("Tensor"):
            target = None if dtype is None else to_numpy(dtype)
            if isinstance(input_data, Tensor):
                source = input_data.snapshot() if active_trace() or type(input_data) is not Tensor else input_data
                self._adopt((source if target is None else converted(source, target))._data)
            elif input_data is None and shape is not None:
                dtype_or_default = F32 if target is None else target
                if init is None:
                    self._data = _placeholder(dtype_or_default, shape)
                else:
                    self._adopt(_placed(np.array(init.generate(tuple(shape)), dtype_or_default)))
            elif _has_variables(input_data):
                self._adopt(constant(input_data, I64 if target is None else target)._data)
            else:
                self._adopt(_placed(_to_array(input_data, target)))

    def _adopt(self, data: Array | Value) -> None:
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

    @staticmethod
    def from_dlpack(source: Any) -> Tensor:
        """Shares the memory of another library's contiguous array, on the host or on a GPU."""
        with blaming("from_dlpack"):
            array = dlpack.share(source)
            _check_dtype(array, array)
            return wrap(array)

    def __dlpack__(self, **options: Any) -> Any:
        return self._lent().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return array_of(self).__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Only a plain Tensor on a GPU has one: this protocol could not keep a Parameter's copy alive."""
        if not isinstance(self._data, DeviceArray) or self._lent() is not self._data:
            raise AttributeError("Only a Tensor on a GPU, and no Parameter, has a __cuda_array_interface__.")
        return self._data.__cuda_array_interface__

    def _lent(self) -> Array:
        """What another library may write to."""
        trace = active_trace()
        return trace.array_of(self) if trace else array_of(self)

    @property
    def device(self) -> str:
        """Where the values are: "CPU", or a GPU such as "GPU:0"."""
        data = self._data
        return str(data.device) if isinstance(data, DeviceArray) else "CPU"

    @property
    def shape(self) -> Shape:
        trace = active_trace()
        if trace and trace.symbols.in_use:
            return tuple(map(trace.symbols.outer, self.ir_type.shape))
        return self._data.shape

    @property
    def dtype(self) -> Type:
        return TYPES[self._data.dtype]

    @property
    def ndim(self) -> int:
        return len(self._data.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self._data.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def ir_type(self) -> TensorType:
        trace = active_trace()
        if trace and id(self) in trace.inputs:  # the graph may serve more shapes than its array's
            return trace.inputs[id(self)][1].type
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

    def _store(self, array: Array) -> None:
        array_of(self)[...] = array

    def _read(self, memory: Memory) -> Array:
        data = self._data
        return data if type(data) is np.ndarray and memory is HOST else memory.put(array_of(self))

    def asnumpy(self) -> np.ndarray:
        """The tensor's own memory, so that a write to it reaches the tensor; from a GPU, a copy."""
        if (trace := recorder.get()) is not None:
            return np.asarray(cast("Trace", trace).array_of(self))
        return data if type(data := self._data) is np.ndarray else np.asarray(array_of(self))

    def numpy(self) -> np.ndarray:
        return self.asnumpy()

    def tolist(self) -> Any:
        return self.asnumpy().tolist()

    def item(self) -> Any:
        if self.size != 1:
            raise ShapeError(f"Only a tensor of one element is a number, but this is {self.ir_type}.").at(user_origin())
        return self.asnumpy().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.asnumpy(), dtype) if copy is None else np.array(self.asnumpy(), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self._data.dtype.kind not in "biu" or self.size != 1:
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
        if isinstance(self._data, TensorType):
            return f"Tensor(shape={list(self.shape)}, dtype={self.dtype}, value= <none>)"
        if not isinstance(self._data, Array) and not active_trace():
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
        __floordiv__ = __mod__ = __pow__ = __rpow__ = __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = __add__


def wrap(data: Array | Value) -> Tensor:
    """A Tensor around a contiguous array or a traced value, without a copy."""
    tensor = Tensor.__new__(Tensor)
    tensor._adopt(data)
    return tensor


def untracked(array: Array) -> Tensor:
    """Like `wrap`, but no trace is told of it."""
    tensor = Tensor.__new__(Tensor)
    tensor._data = array
    return tensor


def array_of(tensor: Tensor) -> Array:
    if not isinstance(data := tensor._data, Array):
        raise escaped(tensor)
    return data


def _placeholder(dtype: DType, shape: Any) -> Any:
    """A type without values, for `set_inputs`. As in MindSpore, a size that may vary is -1."""
    if not isinstance(shape, tuple | list) or not all(n is None or (type(n) is int and n >= -1) for n in shape):
        raise ArgumentTypeError(f"needs a list of sizes or None as its shape, but got {shape!r}.")
    return TensorType(dtype, tuple(-1 if size is None else size for size in shape))


def escaped(tensor: Tensor) -> TraceError:
    if isinstance(tensor._data, TensorType):
        message = "A Tensor that was made with a shape alone has no values."
        return TraceError(message, "It is for set_inputs. Give it data, or `init`.").at(user_origin())
    origin = cast("Value", tensor._data).node.origin
    subject = "got a tensor that" if running_operator.get() else "This tensor"
    message = f"{subject} was left over from compiling {origin.function} ({origin.place}), and has no value."
    return TraceError(message, "Return it from the compiled function instead.").at(user_origin(running_operator.get()))


def apply(prim: Primitive, *operands: Tensor, **attrs: Any) -> Tensor:
    """`bind`, for Tensors."""
    trace = active_trace()
    return wrap(bind(prim, *[trace.value_of(each) if trace else each._read(HOST) for each in operands], **attrs))


def with_gradient_of(value: Tensor, source: Callable[[], Tensor]) -> Tensor:
    """`value`, differentiated as `source()` would be: for an operator whose own formula gives a poor gradient."""
    if not (trace := active_trace()) or not trace.differentiating:
        return value
    operands = trace.value_of(value), trace.value_of(source())
    return wrap(trace.record_all(WITH_GRADIENT, operands, count=1, rule=None)[0])


def without_gradient(value: Tensor) -> Tensor:
    if not (trace := active_trace()):
        return value
    return wrap(trace.record_all(WITH_GRADIENT, [trace.value_of(value)], count=1, rule=None)[0])


def as_dtype(tensor: Tensor, dtype: DType) -> Tensor:
    if tensor._data.dtype == dtype:
        return tensor
    return apply(CAST, tensor, dtype=dtype)


def converted(tensor: Tensor, dtype: DType) -> Tensor:
    """`as_dtype` for code outside operators, where only an operator would reach the GPU."""
    return tensor if tensor._data.dtype == dtype else tensor.astype(TYPES[dtype])


def _placed(array: np.ndarray) -> Array:
    """In a trace, a new array is a constant, which the passes read."""
    return array if active_trace() else Placement.memory.put(array)


def constant(value: Any, dtype: DType) -> Tensor:
    """Numbers that do not fit wrap around, as in a cast."""
    if not _has_variables(value):
        return wrap(_to_array(value, dtype))
    if isinstance(value, Variable):
        return as_dtype(Tensor(value.number()), dtype)
    parts = [constant(each, dtype) for each in value]
    return apply(CONCAT, *(apply(RESHAPE, part, shape=(1, *part.shape)) for part in parts), axis=0)


def _has_variables(value: Any) -> bool:
    trace = active_trace()
    return bool(trace and trace.symbols.in_use) and any(isinstance(leaf, Variable) for leaf in leaves(value))


def _to_array(data: Any, dtype: DType | None) -> np.ndarray:
    if isinstance(data, np.ndarray | np.generic):
        array = np.array(data, order="C")
    else:
        try:
            array = np.array(data)
        except ValueError:
            raise ArgumentTypeError("needs nested lists of equal lengths.") from None
        if array.dtype == object and isinstance(data, int) and dtype is not None:  # beyond 64 bits
            array = np.array(float(data) if dtype.kind not in "biu" else data % 2**64)
        if dtype is None:
            dtype = {"b": BOOL, "i": I64, "u": I64, "f": F32}.get(array.dtype.kind)
    _check_dtype(array, data)
    with np.errstate(all="ignore"):
        return array if dtype is None or dtype == array.dtype else np.asarray(convert(array, dtype))


def _check_dtype(array: Array, data: Any) -> None:
    if array.dtype not in TYPES:
        found = f"an array of dtype {array.dtype.str}" if isinstance(data, Array) else repr(data)[:60]
        raise ArgumentTypeError(f"needs booleans or numbers in this machine's byte order, but got {found}.")


def _format_values(array: np.ndarray) -> str:
    if not array.size:
        return ""
    if not array.ndim:
        return f"{array.item():g}" if array.dtype in FLOATS else str(array)
    digits = 4 if array.itemsize == 2 else 8
    formatter: Any = {"float_kind": lambda number: f"{number: {digits + 7}.{digits}e}"}
    return np.array2string(array.astype(computed_as(array.dtype)), 1 << 20, separator=", ", formatter=formatter)
