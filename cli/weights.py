"""Gives a model the values of `--checkpoint`."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from ..backends.runtime.random import Stream
from ..backends.runtime.slots import SharedSlot
from ..frontend.api.pinning import pinned_inputs
from ..frontend.cell import Cell
from ..frontend.files.checkpoints import fitted, load_checkpoint
from ..frontend.files.names import match_names, match_parameters
from ..frontend.tensor import Tensor, untracked
from ..frontend.tracing.trace import Traced
from ..ir.errors import MismatchError
from ..ir.printer import input_names
from .main import UsageError


class Checkpoint:
    """The tensors of one checkpoint."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._stored = {name: value for name, value in load_checkpoint(path).items() if isinstance(value, Tensor)}

    def adopt_names(self, cell: Cell) -> None:
        """Keeps each value under its Parameter's name too, as the graph will ask for it."""
        keys = match_parameters(cell, list(self._stored), strict=False)
        self._stored |= {parameter.name: self._stored[key] for parameter, key in keys.items()}

    def load_early(self, tensors: Mapping[str, Tensor]) -> None:
        """Sets Parameters and buffers before tracing, when it is not yet known which of them the model reads."""
        for name, key in match_names(list(tensors), list(self._stored), strict=False).items():
            with suppress(MismatchError):  # `load` reports it, if the model reads it
                tensors[name].assign(self._fitted(key, tensors[name], name))

    def load(self, traced: Traced) -> list[str]:
        """Sets the graph's slots. Returns the names of those that have changed, although Python has read them.

        Every Parameter must get a value: a program is not to be built on random ones by a slip. A buffer need not,
        since `save_checkpoint` leaves out those of a Cell.
        """
        graph, slots, updates = traced.graph, traced.slots, traced.updates
        names, pinned, updated = input_names(graph), pinned_inputs(graph), {slot.identity for slot in updates}
        inputs = zip(graph.inputs[len(graph.inputs) - len(slots) :], slots, strict=True)
        wanted = {
            names[value]: (value, slot)
            for value, slot in inputs
            if not isinstance(slot, Stream) and (value.node.attrs["weight"] or not _is_nameless(names[value]))
        }
        keys = match_names(list(wanted), list(self._stored), strict=False)
        parameters = [
            name
            for name, (value, slot) in wanted.items()
            if value.node.attrs["weight"] or (slot.identity in updated and not isinstance(slot, SharedSlot))
        ]
        if missing := [name for name in parameters if name not in keys]:
            listed = ", ".join(missing[:5]) + (f" and {len(missing) - 5} more" if len(missing) > 5 else "")
            known = ", ".join(list(self._stored)[:3])
            raise UsageError(f"{self.path} has no value for {listed}. Its names begin with {known}.")
        stale = []
        for name, key in keys.items():
            value, slot = wanted[name]
            array = np.array(self._fitted(key, untracked(slot.array), name))
            if value in pinned and array.tobytes() != slot.array.tobytes():
                stale.append(name)
            slot.write(array)
        return stale

    def _fitted(self, key: str, like: Tensor, name: str) -> Tensor:
        return fitted(self._stored[key], like, f"{name} from {self.path}", strict=False)


def _is_nameless(name: str) -> bool:
    """The tracer's name for a plain Tensor that is no buffer, and the printer's number after it."""
    return name.partition(".")[0] == "captured"
