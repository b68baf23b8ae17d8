"""The state that programs read and update."""

from collections.abc import Sequence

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
        self.array, Slot.latest_change = array, object()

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


def write_all(slots: Sequence[Slot], outputs: list[Array]) -> None:
    """Move the last outputs into these slots. Ctrl-C cannot leave some of them new and others old."""
    first = len(outputs) - len(slots)
    due = list(zip(slots, outputs[first:], strict=True))
    try:
        for slot, array in due:
            slot.write(array)
    except KeyboardInterrupt:
        for slot, array in due:
            slot.write(array)
        raise
    del outputs[first:]
