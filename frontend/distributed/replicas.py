"""Keeps the ranks' copies of a model, and their decisions, alike."""

import weakref
from collections.abc import Iterable
from contextvars import Context
from typing import Any

from ...backends.runtime.slots import Slot
from ...ir import mpi
from ...ir.errors import ArgumentError, UnsupportedError
from ..ops.collectives import broadcast
from ..origins import blaming
from ..parameter import Parameter
from ..tracing.trace import active_trace
from .communication import get_rank, members
from .parallel import is_data_parallel

_called, _shared = weakref.WeakSet[Any](), weakref.WeakSet[Slot]()


def gather_objects(value: Any, group: str | None, purpose: str) -> list[Any]:
    """Returns the value of each rank of the group."""
    if len(ranks := members(group)) == 1:
        return [value]
    if trace := active_trace():
        trace.needs_python("it exchanges objects with other ranks")
        trace.run_so_far()
    with blaming(purpose):
        return mpi.gather_objects(value, ranks, purpose)


def of_all_replicas(value: Any, purpose: str) -> list[Any]:
    """The same for the ranks that train one model. Otherwise a rank has only its own value."""
    return gather_objects(value, None, purpose) if is_data_parallel() else [value]


def start_alike(parameters: Iterable[Parameter], group: str | None = None) -> None:
    """Gives Parameters the values of the group's first rank. In a trace it does so at once, and not on each call."""

    def receive(parameter: Parameter) -> None:
        (value,) = broadcast((parameter,), root_rank=ranks[0], group=group)
        if get_rank(group):
            parameter.assign(value)

    if len(ranks := members(group)) > 1:
        for each in parameters:
            if not each.layerwise_parallel:
                Context().run(receive, each)


def broadcast_at_first_call(cell: Any) -> None:
    """For the context's `parameter_broadcast`. A Parameter goes once, whichever Cells hold it."""
    if cell not in _called:
        start_alike(new := [each for each in cell.get_parameters() if each.slot not in _shared])
        _shared.update(each.slot for each in new)
        _called.add(cell)


def parameter_broadcast(net: Any, layout: Any, cur_rank: int = 0, initial_rank: int = 0) -> None:
    """Every rank gets rank 0's Parameters. `cur_rank` has no effect."""
    with blaming("parameter_broadcast"):
        if layout:
            raise UnsupportedError("does not provide layouts, which are for Parameters that are split among ranks.")
        if initial_rank:
            raise ArgumentError(f"needs an initial_rank of 0, since there is no pipeline, but got {initial_rank}.")
        start_alike(net.get_parameters())
