"""Errors that name the user's operator and line. Each derives from the built-in that MindSpore raises."""

import linecache
import os
from collections.abc import Sequence
from typing import NamedTuple, Self


class Origin(NamedTuple):
    """Where a node or a mistake comes from."""

    operator: str = ""
    scope: str = ""  # the attribute path of the Cell
    file: str = ""
    line: int = 0
    function: str = ""

    @property
    def place(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def describe(self) -> str:
        code = linecache.getline(self.file, self.line).strip()
        return (f"in {self.function}, " if self.function else "") + self.place + (f": {code}" if code else "")


class CellcError(Exception):
    """A message that reads on from the operator's name, such as "cannot multiply ..."."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.origin: Origin | None = None

    def at(self, origin: Origin) -> Self:
        """Set the origin, unless code closer to the mistake has done so."""
        self.origin = self.origin or origin
        return self

    def __str__(self) -> str:
        origin = self.origin or Origin()
        lines = [f"{origin.operator} {self.message}".lstrip(), origin.describe() if origin.line else "", self.hint]
        return "\n  ".join(filter(None, lines))


class ArgumentError(CellcError, ValueError):
    """An argument has the right type and a wrong value."""


class ArgumentTypeError(CellcError, TypeError):
    """An argument has a wrong Python type or dtype."""


class ShapeError(ArgumentError):
    """Shapes do not fit each other or the operator."""

    pairs: Sequence[tuple[int, int]] = ()  # the sizes that would have to be equal


class SizeError(ShapeError):
    """A program for variable sizes does not serve the ones that it has met."""


class ChannelError(ShapeError, RuntimeError):
    """A convolution's input has the wrong number of channels."""


class MismatchError(ShapeError, RuntimeError):
    """A stored value does not fit the Parameter that it is for."""


class BoundsError(CellcError, IndexError, RuntimeError):
    """An index is out of range."""


class NumberError(CellcError, ArithmeticError):
    """A Python number that a graph holds has a value for which the graph cannot do what Python would."""


class ZeroDivisorError(NumberError, ZeroDivisionError):
    """A Python number that a graph holds is divided by zero."""


class StaleError(CellcError, RuntimeError):
    """A tensor has changed whose value Python read while a Program was traced."""


# Other checks fail as a check on an index does, with one of these as the index.
ZERO_DIVISOR, TOO_LARGE, OTHER_TYPE, STALE_VALUE = range(1 - 2**63, 5 - 2**63)


def out_of_range(index: int, size: int) -> CellcError:
    if index == STALE_VALUE:
        hint = "Compile the program again, or use the tensor itself there."
        return StaleError("has changed since Python read it to compile this program.", hint)
    if index == ZERO_DIVISOR:
        return ZeroDivisorError("met a division by zero.")
    if index == TOO_LARGE:
        return NumberError("gave a number that is too large for the 64 bits in which the graph holds it.")
    if index == OTHER_TYPE:
        return NumberError("gave a number of another type than the graph has for it.", "Make an operand a float.")
    return BoundsError(f"got the index {index}, which is out of range for an axis of size {size}.")


class TraceError(CellcError, RuntimeError):
    """The program cannot become one graph."""


class UnsupportedError(CellcError, NotImplementedError):
    """Valid in MindSpore, but not implemented by cellc."""


class DeviceError(CellcError, RuntimeError):
    """There is no usable GPU, or its driver has reported a fault."""


class DeviceMemoryError(DeviceError, MemoryError):
    """The GPU has no room for an array."""


class CollectiveError(CellcError, RuntimeError):
    """The ranks of a group differ in what they do, or cannot reach each other."""


class IRError(CellcError, ValueError):
    """A graph, or its text, is malformed."""


class FileError(CellcError, ValueError):
    """A file is damaged, or is not of the kind that was expected."""

    def __init__(self, path: str | os.PathLike[str], problem: str, hint: str = "") -> None:
        super().__init__(f"{os.fspath(path)} {problem}.", hint)
        self.args = path, problem  # for pickle

    def at(self, origin: Origin) -> Self:
        return super().at(origin._replace(operator=""))  # the message has a subject already
