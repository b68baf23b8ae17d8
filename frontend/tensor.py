"""Tensor: an array, a view of another tensor or, while a function is traced, a value in its graph.

`ops` adds the arithmetic and the methods.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import Context
from typing import TYPE_CHECKING, Any, Protocol, cast
from weakref import WeakValueDictionary

import numpy as np

from ..backends.runtime import dlpack
from ..backends.runtime.buffers import HOST, Array, Memory, is_writable, overlap
from ..backends.runtime.device_arrays import DeviceArray
from ..ir.errors import ArgumentError, ArgumentTypeError, ShapeError, TraceError
from ..ir.primitive import Primitive, bind, recorder
from ..ir.primitives import CAST, CONCAT, RESHAPE, WITH_GRADIENT
from ..ir.primitives.composite import COMPOSITE
from ..ir.sizes import Size
from ..ir.types import F32, I64, DType, Shape, TensorType, type_of
from .context import Placement
from .conversions import check_dtype, format_values, to_array
from .dtype import TYPES, Type, to_numpy
from .origins import blaming, running_operator, user_origin
from .trees import leaves
from .views import (
    Broadcast,
    Detach,
    Layout,
    Step,
    View,
    read_through,
    strided,
    with_operands,
    write_through,
)

if TYPE_CHECKING:
    from ..ir.graph import Value


class Tracer(Protocol):
    """What a Tensor, and the stand-ins for Python's numbers, need of the active trace. See `tracing`."""

    inputs: dict[int, tuple[Tensor, Value]]
    symbols: Any
    tape: Any
    differentiating: int
    mapping: int
    has_numbers: bool
    names_composites: bool

    def register(self, tensor: Tensor) -> None: ...
    def add_argument(self, tensor: Tensor, name: str) -> Tensor: ...
    def record(self, prim: Primitive, operands: tuple[Any, ...], attrs: dict[str, Any]) -> Value: ...
    def record_all(self, prim: Primitive, operands: Sequence[Value], /, **attrs: Any) -> tuple[Value, ...]: ...
    def value_of(self, tensor: Tensor) -> Value: ...
    def array_of(self, tensor: Tensor) -> Array: ...
    def lend(self, tensor: Tensor) -> np.ndarray: ...
    def write(self, target: Tensor, value: Tensor) -> None: ...
    def take_step(self, x: Tensor, step: Step) -> tuple[Value, Step]: ...
    def add_view(self, view: View, value: Value) -> None: ...
    def unsure_reshape(self, x: Tensor, step: Step, value: Value, is_view: bool) -> Tensor | None: ...


tracer = cast("Callable[[], Tracer | None]", recorder.get)


class Variable:
    """A size that is known only at run time, as `Tensor.shape` gives it in a trace. See `symbols`."""

    def number(self) -> Any:
        raise NotImplementedError


class Tensor:
    _data: Array | View | Value  # an array is contiguous
    _has_slot = False  # whether its storage is a Slot, as a Parameter's is
    _is_borrowed = False  # whether the array is a Parameter's, of which the first write must make a copy
    _strides: Shape | None = None  # if it stands in for a view with these strides
    _hooks: tuple[Any, ...] = ()  # on its gradient
    _OWN_ATTRIBUTES = frozenset(["_data", "_is_borrowed", "_strides", "_links"])
    # Above NumPy's numbers, below its arrays: `np.float32(2) * tensor` is a Tensor, and `array += tensor` is in place.
    __array_priority__ = -1

    def __init__(
        self,
        input_data: Any = None,
        dtype: Type | None = None,
        shape: Any = None,
        init: Any = None,
        const_arg: bool = False,
        device: str | None = None,
    ) -> None:
        """`const_arg` has no effect, nor has `device`: the values lie where `device_target` says."""
        with blaming("Tensor"):
            target = None if dtype is None else to_numpy(dtype)
            if isinstance(input_data, Tensor):
                self._adopt(_copied(input_data, target))
            elif input_data is None and shape is not None:
                dtype_or_default = F32 if target is None else target
                shape = (shape,) if isinstance(shape, int) else shape
                if init is None:
                    self._data = _placeholder(dtype_or_default, shape)
                else:
                    self._adopt(_placed(init.values(tuple(shape), dtype_or_default)))
            elif _has_variables(input_data):
                self._adopt(constant(input_data, _dtype_of_variables(input_data) if target is None else target)._data)
            else:
                self._adopt(_placed(to_array(input_data, target)))

    def _adopt(self, data: Array | View | Value) -> None:
        self._data = data
        if trace := tracer():
            trace.register(self)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle has the values, and shares them with nothing."""
        if type(self._data) is View or self._is_borrowed or tracer():
            return {"_data": self._values().copy()}
        return vars(self)

    def __copy__(self) -> Tensor:
        return self.snapshot()

    @staticmethod
    def from_numpy(array: np.ndarray) -> Tensor:
        """Shares the array's memory if that is contiguous."""
        with blaming("Tensor.from_numpy"):
            if not isinstance(array, np.ndarray):
                raise ArgumentTypeError(f"needs an ndarray, but got {type(array).__name__}.")
            check_dtype(array, array)
            return wrap(_exposed(np.require(array, requirements=["C", "A", "E"])))

    @staticmethod
    def from_dlpack(source: Any) -> Tensor:
        """Shares the memory of another library's contiguous array, on the host or on a GPU."""
        with blaming("from_dlpack"):
            array = dlpack.share(source)
            check_dtype(array, array)
            return wrap(_exposed(array))

    def __dlpack__(self, **options: Any) -> Any:
        return self._exported().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return array_of(self).__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Only a plain Tensor on a GPU has one: this protocol could not keep a Parameter's copy alive."""
        array = base_of(self)._data
        if isinstance(array, np.ndarray) or base_of(self)._has_slot or not layout_of(self).is_contiguous:
            raise AttributeError("Only a contiguous Tensor on a GPU, and no Parameter, has a __cuda_array_interface__.")
        return cast(Any, self._exported()).__cuda_array_interface__

    def __device_array__(self) -> Array:
        """For a Program, which works on the same stream, and so need not wait as another library must."""
        return self._exported()

    def _exported(self) -> Array:
        """What another library may write to. A Parameter could not tell when it does, and gives a copy."""
        if (base := base_of(self))._has_slot:
            return self._values().copy()
        base._own()
        if type(base._data) is np.ndarray:
            _exposed(base._data)
        return self._values()

    def _values(self) -> Array:
        """For Python to look at, and not to write to."""
        trace = tracer()
        return trace.array_of(self) if trace else array_of(self)

    @property
    def device(self) -> str:
        """Where the values are: "CPU", or a GPU such as "GPU:0"."""
        data = base_of(self)._data
        return str(data.device) if isinstance(data, DeviceArray) else "CPU"

    @property
    def shape(self) -> Shape:
        trace = tracer()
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
        trace = tracer()
        if trace and id(self) in trace.inputs:  # the graph may serve more shapes than its array's
            return trace.inputs[id(self)][1].type
        return TensorType(self._data.dtype, self._data.shape)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def data(self) -> Tensor:
        """The same elements, without a gradient."""
        return view_of(self, Detach())

    def _default_dtype(self) -> DType:
        """That of `Tensor(self)`."""
        return self._data.dtype

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self.size

    def snapshot(self) -> Tensor:
        """The present value, in a plain Tensor of its own."""
        trace = tracer()
        return wrap(trace.value_of(self) if trace else array_of(self).copy())

    def assign(self, value: Tensor) -> None:
        """Take on a value of the same type. In a trace, the write is held back until the call has succeeded."""
        check_writable(self)
        if trace := tracer():
            trace.write(self, value)
        elif type(view := self._data) is View:
            _store_in_view(view, value)
        else:
            self._store(array_of(value))

    def assign_value(self, value: Tensor) -> Tensor:
        self[...] = value
        return self

    # The storage of a tensor that is no view. A Parameter has its own ways.

    def _own(self) -> None:
        if self._is_borrowed:
            self._data, self._is_borrowed = array_of(self).copy(), False

    def _writable(self) -> Array:
        """The array, for a write in place."""
        self._own()
        return array_of(self)

    def _store(self, array: Array) -> None:
        _copy_into(self._writable(), array)

    def _lend(self) -> np.ndarray:
        """The array, for the user to write to."""
        return np.asarray(_exposed(self._writable()))

    def _read(self, memory: Memory) -> Array:
        """The values, contiguous and where a kernel can read them."""
        if type(data := self._data) is np.ndarray and memory is HOST:
            return data
        array = array_of(self)
        return memory.put(np.asarray(array, order="C") if type(array) is np.ndarray else array)

    def asnumpy(self) -> np.ndarray:
        """The tensor's own memory, so that a write to it reaches the tensor. From a GPU or a broadcast, a copy."""
        if trace := tracer():
            return trace.lend(self)
        if type(view := self._data) is not View:
            return self._lend()
        if view.is_read_only or not isinstance(view.base._data, np.ndarray):
            return np.array(array_of(self), order="C")
        return elements_of(view, _base_of_view(view)._lend())

    def numpy(self) -> np.ndarray:
        return self.asnumpy()

    def tolist(self) -> Any:
        return np.asarray(self._values()).tolist()

    def item(self) -> Any:
        if self.size != 1:
            raise ShapeError(f"Only a tensor of one element is a number, but this is {self.ir_type}.").at(user_origin())
        return np.asarray(self._values()).item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return (
            np.asarray(self.asnumpy(), dtype)
            if copy is None
            else np.array(self._values() if copy else self.asnumpy(), dtype, copy=copy)
        )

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
        return str(np.asarray(self._values()))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        if isinstance(self._data, TensorType):
            return f"Tensor(shape={list(self.shape)}, dtype={self.dtype}, value= <none>)"
        if not isinstance(base_of(self)._data, Array) and not tracer():
            return f"Tensor(shape={list(self.shape)}, dtype={self.dtype}, value= <left over from a trace>)"
        text = format_values(np.asarray(self._values()))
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


_new = object.__new__
_exposed_arrays = WeakValueDictionary[int, np.ndarray]()


def _exposed(array: Array) -> Array:
    if type(array) is np.ndarray and array.flags.writeable:
        _exposed_arrays[id(array)] = array
    return array


def is_exposed(array: Any) -> bool:
    """Whether a plain Tensor shares this array with the user, who can write to it unseen."""
    return id(array) in _exposed_arrays


def wrap(data: Array | View | Value) -> Tensor:
    """A Tensor around a contiguous array, a view or a traced value, without a copy."""
    tensor = _new(Tensor)
    tensor._data = data
    if trace := tracer():
        trace.register(tensor)
    return tensor


def untracked(array: Array) -> Tensor:
    """Like `wrap`, but no trace is told of it."""
    tensor = _new(Tensor)
    tensor._data = array
    return tensor


def base_of(tensor: Tensor) -> Tensor:
    """The tensor whose storage this one's elements are in."""
    return view.base if type(view := tensor._data) is View else tensor


def layout_of(tensor: Tensor) -> Layout:
    if type(view := tensor._data) is View:
        return view.layout
    shape = tensor.ir_type.shape if recorder.get() else tensor._data.shape
    return Layout.row_major(shape) if tensor._strides is None else Layout(shape, tensor._strides)


def steps_of(tensor: Tensor) -> tuple[Step, ...]:
    return view.steps() if type(view := tensor._data) is View else ()


def view_of(x: Tensor, step: Step, shape: Shape | None = None) -> Tensor:
    """The elements of x that the step leads to. They are shared, unless a reshape has to move them.

    An eager caller that has checked the step may give the `shape` that it leads to.
    """
    if trace := tracer():
        value, step = trace.take_step(x, step)
        shape = value.shape
    else:
        value = None
        if shape is None:
            shape = cast(TensorType, step.infer(x.ir_type)).shape
    before = layout_of(x)
    assert shape is not None
    layout = step.layout(before, shape)
    if trace and value and (unsure := trace.unsure_reshape(x, step, value, layout is not None)) is not None:
        return unsure
    if layout is None:
        return view_of(x.snapshot(), step) if value is None else wrap(value)
    repeats = type(step) is Broadcast and math.prod(shape) != math.prod(before.shape)
    if type(parent := x._data) is View:
        view = View(parent.base, parent.base_shape, parent, step, parent.dtype, layout, parent.is_read_only or repeats)
    else:
        view = View(x, before.shape, None, step, parent.dtype, layout, repeats)
    if trace and value:
        trace.add_view(view, value)
    return wrap(view)


def along_steps(x: Tensor, steps: Sequence[Step]) -> Tensor:
    for step in steps:
        x = view_of(x, step)
    return x


def check_writable(tensor: Tensor) -> None:
    if type(view := tensor._data) is View and view.is_read_only:
        message = "cannot write to a broadcast, in which many elements share one place in memory."
        raise ArgumentError(message, "Write to its .copy().").at(user_origin(running_operator.get() or "Assignment"))
    base = base_of(tensor)
    copies_first = base._has_slot or base._is_borrowed
    if isinstance(base._data, np.ndarray | DeviceArray) and not is_writable(base._data) and not copies_first:
        message = "cannot write to a Tensor that shares a read-only array."
        raise ArgumentError(message).at(user_origin(running_operator.get() or "Assignment"))


def array_of(tensor: Tensor) -> Array:
    """The values, to read at once. Those of a view on the host are not contiguous."""
    if type(data := tensor._data) is View:
        return _array_of_view(data)
    if not isinstance(data, Array):
        raise escaped(tensor)
    return data


def _base_of_view(view: View) -> Tensor:
    if (shape := array_of(view.base).shape) != view.base_shape:
        raise ShapeError(f"This view's Parameter has gone from the shape {view.base_shape} to {shape}.").at(
            user_origin()
        )
    if (dtype := array_of(view.base).dtype) != view.dtype:
        raise ShapeError(f"This view's Parameter has gone from {view.dtype} to {dtype}.").at(user_origin())
    return view.base


def elements_of(view: View, whole: np.ndarray, position: Callable[[Tensor], int] = int) -> np.ndarray:
    """The view's part of its base's array. A stand-in's array lacks the strides that it claims, and gives a copy."""
    if view.base._strides is None:
        return strided(whole, view.layout, view.layout.start(position))
    steps = with_operands(view.steps(), lambda start: np.array(position(start), I64))
    return Context().run(read_through, whole, steps)  # outside any trace


def _array_of_view(view: View) -> Array:
    array, layout = array_of(_base_of_view(view)), view.layout
    if not isinstance(array, np.ndarray):
        if layout.is_contiguous and view.base._strides is None:
            return array.part(layout.start(), layout.shape)
        if Placement.gpu and not tracer():
            return array_of(view.base._read_on_device(view.steps()))
    elif not array.flags.c_contiguous:  # a Parameter of one repeated value, which has not been used yet
        array = view.base._read(HOST)
    return elements_of(view, np.asarray(array))


def _store_in_view(view: View, value: Tensor) -> None:
    base, layout, source = _base_of_view(view), view.layout, array_of(value)
    if base._strides is not None:
        steps = with_operands(view.steps(), lambda start: np.asarray(array_of(start)))
        base._store(write_through(np.asarray(array_of(base)), steps, np.asarray(source)))
    elif isinstance(array := base._writable(), np.ndarray):
        strided(array, layout, layout.start())[...] = source
    elif layout.is_contiguous:
        _copy_into(array.part(layout.start(), layout.shape), source)
    elif Placement.gpu:
        base._write_on_device(view.steps(), untracked(source.copy()))
    else:
        strided(whole := np.asarray(array), layout, layout.start())[...] = source
        array[...] = whole


def _copy_into(target: Array, source: Array) -> None:
    """NumPy copes with arrays that overlap, and a GPU's driver does not."""
    is_on_host = isinstance(target, np.ndarray) or isinstance(source, np.ndarray)
    target[...] = source.copy() if not is_on_host and overlap(target, source) else source


def _copied(source: Tensor, dtype: DType | None) -> Array | View | Value:
    """For `Tensor(source, dtype)`."""
    dtype = dtype or source._default_dtype()
    return (Tensor.snapshot(source) if dtype == source._data.dtype else converted(source, dtype))._data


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
    trace = tracer()
    return wrap(bind(prim, *[trace.value_of(each) if trace else each._read(HOST) for each in operands], **attrs))


def apply_in_place(prim: Primitive, x: Tensor, *operands: Tensor, **attrs: Any) -> None:
    """`x.assign(apply(prim, x, ...))`, which eagerly costs only what the primitive writes."""
    is_at_hand = not tracer() and isinstance(base_of(x)._data, np.ndarray) and layout_of(x).is_contiguous
    if not is_at_hand or prim.in_place is None:
        x.assign(apply(prim, x, *operands, **attrs))
        return
    check_writable(x)
    arrays = [np.asarray(each._read(HOST)) for each in operands]
    prim.infer(x.ir_type, *map(type_of, arrays), **attrs)
    base_of(x)._writable()
    target = np.asarray(array_of(x))
    with np.errstate(all="ignore"):
        prim.in_place(target, *(each.copy() if np.may_share_memory(each, target) else each for each in arrays), **attrs)


def with_gradient_of(value: Tensor, source: Callable[[], Tensor]) -> Tensor:
    """`value`, differentiated as `source()` would be: for an operator whose own formula gives a poor gradient."""
    if not (trace := tracer()) or not trace.differentiating:
        return value
    operands = trace.value_of(value), trace.value_of(source())
    return wrap(trace.record_all(WITH_GRADIENT, operands, count=1, rule=None)[0])


def composite(name: str, result: Any, *arguments: Any, **attrs: Any) -> Any:
    """`result`, a Tensor or a tuple of them. An export also learns that it is the operator `name` of these arguments.

    Those are Tensors or None, and the attributes are plain values. With anything else, only the decomposition is known.
    """
    if not (trace := tracer()) or not trace.names_composites or trace.differentiating or trace.mapping:
        return result
    results = result if isinstance(result, tuple) else (result,)
    given, attrs = [each for each in arguments if each is not None], trace.symbols.inner(attrs)
    if not (
        all(type(each) is Tensor for each in results)
        and all(isinstance(each, Tensor) for each in given)
        and all(isinstance(each, int | float | str | Size | None) for each in leaves(attrs))
    ):
        return result
    absent = tuple(place for place, each in enumerate(arguments) if each is None)
    operands = [trace.value_of(each) for each in (*results, *given)]
    marked = trace.record_all(COMPOSITE, operands, name=name, count=len(results), absent=absent, **attrs)
    return tuple(map(wrap, marked)) if isinstance(result, tuple) else wrap(marked[0])


def without_gradient(value: Tensor) -> Tensor:
    if not (trace := tracer()):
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
    return array if tracer() else Placement.memory.put(array)


def constant(value: Any, dtype: DType) -> Tensor:
    """Numbers that do not fit wrap around, as in a cast."""
    if not _has_variables(value):
        return wrap(to_array(value, dtype))
    if isinstance(value, Variable):
        return Tensor(value.number(), TYPES[dtype])
    parts = [constant(each, dtype) for each in value]
    return apply(CONCAT, *(apply(RESHAPE, part, shape=(1, *part.shape)) for part in parts), axis=0)


def _has_variables(value: Any) -> bool:
    if not (trace := tracer()) or not (trace.symbols.in_use or trace.has_numbers or isinstance(value, Variable)):
        return False
    return any(isinstance(leaf, Variable) for leaf in leaves(value))


def _dtype_of_variables(value: Any) -> DType:
    return F32 if any(isinstance(leaf, float) for leaf in leaves(value)) else I64
