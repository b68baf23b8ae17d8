"""The state that programs read and update."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ...ir.types import TensorType
from .buffers import Array, Memory, aligned_copy
from .turns import Access, in_turn

T = TypeVar("T")


class Slot:
    """An array that programs read on every call and update in place, such as a Parameter's.

    Others may hold its memory, as a loan that they can write through or as a share that must keep its values. A write
    by cellc leaves that memory to them, and goes to a copy. A read-only array, such as a mapped file or the broadcast
    of one number, is copied only once it has to be.
    """

    latest_change = object()  # differs once a Program may have to look at its slots again
    is_computed = False  # whether `array` is made from other arrays when it is asked for
    sources: Sequence["Slot"] = ()  # those that its values follow, so that to read it is to read them
    volatile = False  # whether each call, in each thread, has an array of its own
    is_updated = False  # whether some Program writes to it, so that its users must take turns

    _version: object = None  # None until somebody asks for it
    _loan: "weakref.ref[np.ndarray] | None" = None
    _share: "weakref.ref[np.ndarray] | None" = None
    _shadow: np.ndarray | None = None  # the bytes that `_version` stands for, while a loan can change them

    def __init__(self, array: Array) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.array,)

    @property
    def identity(self) -> int:
        """The same for two slots that are one variable."""
        return id(self)

    @property
    def type(self) -> TensorType:
        return TensorType(self.array.dtype, self.array.shape)

    def values(self) -> Array:
        """The array, for one reading. A slot that has to compute it need not keep it."""
        return self.array

    @property
    def version(self) -> object:
        """The same object for as long as the values are the same. What is computed from them can be kept that long."""
        is_lent = _alive(self._loan) is not None  # first, as the loan may be written to and die at any time
        if self._shadow is not None and not np.array_equal(_bytes(self.array), self._shadow):
            self._version = self._shadow = None
            Slot.latest_change = object()
        if not is_lent:
            self._shadow = None
        elif self._shadow is None:
            self._shadow = _bytes(self.array).copy()
        if self._version is None:
            self._version = object()
        return self._version

    @property
    def may_change_unseen(self) -> bool:
        """Whether `version` may change while `latest_change` does not."""
        if self._shadow is not None and _alive(self._loan) is None:
            _ = self.version  # the loan has ended, so this is the last comparison
        return self._shadow is not None

    def write(self, array: Array) -> None:
        """Take this array, which nothing else may write to."""
        self.array, Slot.latest_change = array, object()
        self._loan = self._share = self._version = self._shadow = None

    def writable(self) -> Array:
        """The array, for a write in place."""
        array = self.array
        is_held = (self._loan and self._loan() is not None) or (self._share and self._share() is not None)
        if is_held or (isinstance(array, np.ndarray) and not array.flags.carray):
            self.write(aligned_copy(array))
        elif self._version is not None:
            self.write(array)
        return self.array

    def restore(self, values: np.ndarray) -> None:
        """Take the values of a read-only array. Memory that only this slot holds is used again."""
        is_held = _alive(self._loan) is not None or _alive(self._share) is not None
        if isinstance(self.array, np.ndarray) and self.array.flags.carray and not is_held:
            self.writable()[...] = values
        elif self.array is not values:
            self.write(values)

    def copy(self) -> "Slot":
        """Another slot with the present values. On the host they share memory until one of them is written to."""
        copy = Slot(self.share())
        if self._version is not None:  # what was computed from the values serves both
            copy._version = self.version
        return copy

    def lend(self) -> np.ndarray:
        """The array, for a user who may write to it at any time. From a GPU it is a copy."""
        return self._between_updates(self._lend)

    def _lend(self) -> np.ndarray:
        if not isinstance(self.array, np.ndarray):
            return np.asarray(self.array)
        if _alive(self._share) is not None or not self.array.flags.carray:
            self._move(aligned_copy(self.array))
        if self._version is not None and self._shadow is None:
            self._shadow = _bytes(self.array).copy()
            Slot.latest_change = object()
        if (loan := _alive(self._loan)) is None:
            self._loan = weakref.ref(loan := _handle(self.array))
        return loan.reshape(self.array.shape)

    def share(self) -> Array:
        """The present values, in a read-only array that no later write changes."""
        return self._between_updates(self._take_share)

    def _take_share(self) -> Array:
        if not isinstance(self.array, np.ndarray):
            return self.array.copy()
        if not self.array.flags.writeable:
            return self.array
        if _alive(self._loan) is not None or not self.array.flags.carray:
            share = _handle(self.array.copy())
        elif (share := _alive(self._share)) is None:
            self._share = weakref.ref(share := _handle(self.array))
        share.flags.writeable = False
        return share.reshape(self.array.shape)

    def read(self, memory: Memory) -> Array:
        """The array moves to where it is read, and stays there. One that is on loan stays with its borrower."""
        array = self.array
        is_strided = isinstance(array, np.ndarray) and not array.flags.c_contiguous
        moved = memory.put(aligned_copy(array) if is_strided else array)
        if moved is not array and _alive(self._loan) is None and self.array is array:  # another thread may replace it
            self._move(moved)
        return moved

    def _between_updates(self, function: Callable[[], T]) -> T:
        return in_turn(Access(frozenset([self.identity])), function) if self.is_updated else function()

    def _move(self, array: Array) -> None:
        """Keep the same values in other memory. Programs that have the old must not miss a write in place."""
        if self._shadow is not None:
            _ = self.version  # a loan that has ended may have been written to
        self._loan = self._share = None
        self.array, Slot.latest_change = array, object()


class SharedSlot(Slot):
    """An array that its owner may write to at any time, so nothing computed or copied from it is kept."""

    @property
    def identity(self) -> int:
        return id(self.array)

    def write(self, array: Array) -> None:
        self.array[...] = array

    def writable(self) -> Array:
        return self.array

    def share(self) -> Array:
        return self.array.copy()

    def read(self, memory: Memory) -> Array:
        return memory.put(self.array)


class PackedSlot(Slot):
    """A weight that a file holds only in its packed form. It is unpacked for good once `array` is asked for."""

    def __init__(self, type: TensorType, unpack: Callable[[], np.ndarray]) -> None:
        self._type, self._unpack = type, unpack

    def __reduce__(self) -> tuple[Any, ...]:
        return Slot, (self.values(),)

    def __getattr__(self, name: str) -> Any:
        if name != "array":
            raise AttributeError(name)
        return vars(self).setdefault("array", aligned_copy(self._unpack()))

    @property
    def is_computed(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return "array" not in vars(self)

    @property
    def type(self) -> TensorType:
        return self._type if self.is_computed else super().type

    def values(self) -> Array:
        return self._unpack() if self.is_computed else self.array

    def share(self) -> Array:
        if not self.is_computed:
            return super().share()
        values = np.asarray(self._unpack(), order="C")
        values.flags.writeable = False
        return values

    def copy(self) -> Slot:
        return PackedSlot(self._type, self._unpack) if self.is_computed else super().copy()


def _alive(holder: "weakref.ref[np.ndarray] | None") -> np.ndarray | None:
    return None if holder is None else holder()


def _bytes(array: Array) -> np.ndarray:
    return np.asarray(array).reshape(-1).view(np.uint8)


def _handle(array: np.ndarray) -> np.ndarray:
    """The same memory, as a flat array that is the base of all its views, and so lives for as long as any of them."""
    return np.frombuffer(_bytes(array).data, array.dtype)
