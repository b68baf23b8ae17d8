"""What a compiled function assigns to in place: its arguments, and the plain tensors that it captures."""

from collections.abc import Sequence
from typing import NamedTuple

from ...backends.runtime.buffers import Array, overlap
from ...backends.runtime.slots import SharedSlot, Slot, write_all
from ...ir.errors import UnsupportedError
from ..origins import user_origin
from ..parameter import Parameter
from ..tensor import Tensor, array_of
from ..tracing.trace import Traced, slot_of


class Writes(NamedTuple):
    """
    to_arguments  their numbers. Their new values are the graph's last results
    to_captured   the arrays of captured tensors, which the Program writes to itself
    captured      those, and all others that it reads
    """

    to_arguments: list[int]
    to_captured: list[Array]
    captured: list[Array]

    def refuse_overlap(self, arguments: Sequence[Tensor]) -> None:
        """The graph takes its inputs to be distinct. A Parameter always is, since its array is replaced."""
        plain = [array_of(arguments[n]) for n in self.to_arguments if not isinstance(arguments[n], Parameter)]
        inputs = [*map(array_of, arguments), *self.captured]
        if any(sum(overlap(target, each) for each in inputs) > 1 for target in (*plain, *self.to_captured)):
            message = "A compiled function cannot assign to a tensor that shares its memory with another of its inputs."
            raise UnsupportedError(message).at(user_origin())

    def store(self, arguments: Sequence[Tensor], outputs: list[Array]) -> None:
        """Takes the arguments' new values off the end of `outputs`."""
        write_all([slot_of(arguments[number]) for number in self.to_arguments], outputs)


def writes_of(traced: Traced, to_arguments: list[int]) -> Writes | None:
    to_captured = _shared_arrays(traced.updates)
    if not to_arguments and not to_captured:
        return None
    return Writes(to_arguments, to_captured, _shared_arrays(traced.slots + traced.updates))


def _shared_arrays(slots: Sequence[Slot]) -> list[Array]:
    return list({slot.identity: slot.array for slot in slots if isinstance(slot, SharedSlot)}.values())
