"""The state that programs read and update."""

from .buffers import Array, Memory


class Slot:
    """An array that programs read on every call, such as a Parameter's. It is replaced, never written to."""

    latest_change = object()  # differs after any slot has been replaced

    def __init__(self, array: Array) -> None:
        self.array = array

    @property
    def identity(self) -> int:
        """The same for two slots that are one variable."""
        return id(self)

    def write(self, array: Array) -> None:
        self.array = array
        Slot.latest_change = object()

    def read(self, memory: Memory) -> Array:
        """The array moves to where it is read, and stays there."""
        moved = memory.put(array := self.array)
        if self.array is array:  # another thread may have replaced it meanwhile
            self.array = moved
        return moved


class SharedSlot(Slot):
    """An array that its owner may write to at any time, so nothing computed or copied from it is kept."""

    @property
    def identity(self) -> int:
        return id(self.array)

    def write(self, array: Array) -> None:
        self.array[...] = array

    def read(self, memory: Memory) -> Array:
        if (array := memory.put(self.array)) is not self.array:
            Slot.latest_change = object()  # so that the next call reads it again
        return array
