"""Parameter: a named Tensor that a Cell keeps between calls, and that programs read and update."""

from __future__ import annotations

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from ..backends.runtime.buffers import HOST, Array, Memory, aligned_copy
from ..backends.runtime.slots import Slot
from ..ir.errors import ArgumentTypeError, UnsupportedError
from ..ir.types import F32, I32
from .dtype import Type, to_numpy
from .initializer import initializer
from .origins import blaming
from .tensor import Tensor, array_of, constant, converted, tracer, untracked, view_of
from .versioned import Versioned
from .views import Broadcast

UNNAMED = "Parameter"

# How often this process has read a checkpoint or loaded a dict of weights, which `cellc compile` asks.
checkpoint_loads = SimpleNamespace(count=0)


class Parameter(Tensor, Versioned):
    """Its storage is a Slot, which programs update in place."""

    _has_slot = True
    cache_enable, comm_fusion, sliced, init_mode, inited_param = False, 0, False, None, None  # scripts read these

    def __init__(
        self,
        default_input: Any,
        name: str | None = None,
        requires_grad: bool = True,
        layerwise_parallel: bool = False,
        parallel_optimizer: bool = True,
        storage_format: str = "",
        device: str | None = None,
    ) -> None:
        with blaming("Parameter"):
            if not isinstance(name, str | None) or not isinstance(requires_grad, bool):
                raise ArgumentTypeError(f"needs a string and a bool, but got {name=} and {requires_grad=}.")
            if type(default_input) is int:
                default_input = constant(default_input, I32)
            elif isinstance(default_input, float):  # NumPy's float64 too
                default_input = constant(default_input, F32)
            source = default_input if isinstance(default_input, Tensor) else Tensor(default_input)
        self.slot = Slot(_unshared(source._values()))
        self.name = self.given_name = name or UNNAMED
        self.requires_grad = requires_grad
        self.layerwise_parallel, self.parallel_optimizer = layerwise_parallel, parallel_optimizer
        if trace := tracer():
            trace.register(self)

    @property
    def _data(self) -> Array:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.slot.array

    def __setattr__(self, name: str, value: Any) -> None:
        """`p.data = value` writes to the tensor, and changes nothing that a guard watches."""
        if name == "data":
            self.set_data(value)
        else:
            super().__setattr__(name, value)

    def __copy__(self) -> Self:
        copy = self.__new__(type(self))
        vars(copy).update(vars(self), slot=Slot(_unshared(self._values())))
        if trace := tracer():
            trace.register(copy)
        return copy

    def __getstate__(self) -> dict[str, Any]:
        """In a trace, the slot lacks the writes that are held back."""
        return vars(self) | {"slot": Slot(_unshared(self._values()))} if tracer() else vars(self)

    def snapshot(self) -> Tensor:
        """Eagerly it shares the array, which is copied only if either of the two is written to while both exist."""
        if tracer():
            return super().snapshot()
        snapshot = untracked(array := self.slot.share())
        snapshot._is_borrowed = isinstance(array, np.ndarray)
        return snapshot

    def _writable(self) -> Array:
        return self.slot.writable()

    def _store(self, array: Array) -> None:
        self.slot.write(aligned_copy(array))

    def _lend(self) -> np.ndarray:
        return self.slot.lend()

    def _read(self, memory: Memory) -> Array:
        if type(array := self.slot.array) is np.ndarray and memory is HOST and array.flags.c_contiguous:
            return array
        return self.slot.read(memory)

    def value(self) -> Tensor:
        return self.snapshot()

    def set_data(self, data: Any, slice_shape: bool = False) -> Self:
        """Cast to this Parameter's dtype. A new shape is taken on, and whatever reads it compiles again."""
        with blaming("Parameter.set_data"):
            if not isinstance(data, Tensor | int | float):
                raise ArgumentTypeError(f"needs a Tensor or a number, but got {type(data).__name__}.")
            dtype = self._data.dtype
            value = converted(data, dtype) if isinstance(data, Tensor) else constant(data, dtype)
            if value.shape != self.shape:
                if tracer():
                    raise UnsupportedError(f"cannot change the shape of {self.name} inside a compiled function.")
                self.touch("shape")
            self.assign(value)
        return self

    def set_dtype(self, dtype: Type) -> Type:
        """Converts the values in place. Whatever reads them compiles again."""
        with blaming("Parameter.set_dtype"):
            if to_numpy(dtype) != self._data.dtype:
                if tracer():
                    raise UnsupportedError(f"cannot change the dtype of {self.name} inside a compiled function.")
                self._store(array_of(self.astype(dtype)))
                self.touch("dtype")
        return dtype

    def init_data(self, layout: Any = None, set_sliced: bool = False) -> Self:
        """Parameters get their values when they are made, so there is nothing left to do."""
        return self

    def clone(self, init: Any = "same") -> Parameter:
        if isinstance(init, str) and init in ("zeros", "ones"):
            data = view_of(untracked(np.array(init == "ones", self._data.dtype)), Broadcast(self._data.shape))
        else:
            data = self if isinstance(init, str) and init == "same" else initializer(init, self.shape, self.dtype)
        return Parameter(data, self.name, self.requires_grad, self.layerwise_parallel)

    def copy(self) -> Tensor:
        """In a trace it is a plain Tensor, since a new Parameter would need the values."""
        return self.snapshot() if tracer() else self.clone()

    def __repr__(self) -> str:
        return (
            f"Parameter (name={self.name}, shape={self.shape}, dtype={self.dtype}, requires_grad={self.requires_grad})"
        )

    __str__ = __repr__


def sharing(array: Array, name: str) -> Parameter:
    """Returns a Parameter with the values of an array that nobody changes. On the host, only a write copies it."""
    parameter = Parameter(untracked(np.zeros((), array.dtype)), name)
    if isinstance(array, np.ndarray):
        (own := array.view()).flags.writeable = False
    else:
        own = array.copy()
    parameter.slot.write(own)
    return parameter


def _unshared(values: Array) -> Array:
    """One repeated value takes no memory until it is used: an optimizer may never need some of its state."""
    if isinstance(values, np.ndarray) and values.size > 1 and not any(values.strides):
        return np.broadcast_to(values[(0,) * values.ndim], values.shape)
    return aligned_copy(values)


class ParameterTuple(tuple[Parameter, ...]):
    def __new__(cls, iterable: Iterable[Parameter]) -> Self:
        items = tuple(iterable)
        with blaming("ParameterTuple"):
            if others := [type(item).__name__ for item in items if not isinstance(item, Parameter)]:
                raise ArgumentTypeError(f"holds Parameters only, but got a {others[0]}.")
        return super().__new__(cls, items)

    def clone(self, prefix: str, init: Any = "same") -> ParameterTuple:
        clones = ParameterTuple(parameter.clone(init) for parameter in self)
        for clone in clones:
            clone.name = f"{prefix}.{clone.name}"
        return clones
