"""A step written as `loss = net(x)`, then `grad(net, weights)(x)`, calls the network twice. MindSpore runs it once.

So the gradient's call starts from the state that the first one found, which gives it the same dropout masks, and
leaves alone what that has already updated, such as a BatchNorm's moving statistics.
As in MindSpore, that holds within a compiled function, and eagerly for a Cell that `set_grad` has marked.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...ir.graph import Value
from ..parameter import Parameter
from ..tensor import Tensor, untracked, wrap
from ..tracing.counters import counters
from ..tracing.trace import Trace, active_trace


class _Call(NamedTuple):
    training: bool
    identities: list[Any]
    found: Sequence[tuple[Parameter, Any]]  # an array if it was eager, or else as in `Trace.overwritten`


_eager = weakref.WeakKeyDictionary[Any, _Call]()


def _identities(args: Sequence[Any]) -> list[Any]:
    """Weak references without a callback are shared, so one tensor always gives the same one."""
    return [weakref.ref(each) for each in args if isinstance(each, Tensor)]


def call_eagerly(cell: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls `construct`, and notes the state that it has replaced."""
    state = [*counters(), *(each for each in cell.get_parameters() if not each.requires_grad)]
    before = [(each, each.slot.share(), each.slot.version) for each in state]
    result = cell.construct(*args, **kwargs)
    found = [(each, array) for each, array, version in before if each.slot.version is not version]
    _eager[cell] = _Call(cell.training, _identities(args), found)
    return result


def note_traced_call(trace: Trace, cell: Any, args: Sequence[Any], overwritten: Sequence[Any]) -> None:
    if cell.requires_grad or trace.stages:
        trace.latest_calls[cell] = _Call(cell.training, _identities(args), overwritten)


def rewind(function: Any, args: Sequence[Any]) -> set[int]:
    """If a Cell's latest call had these arguments, gives the active subtrace the state that it found.

    Returns the ids of the Parameters that are then up to date already.
    """
    trace = active_trace()
    assert trace
    if not hasattr(type(function), "construct"):
        return set()
    call = trace.latest_calls.pop(function, None)
    if call is None and not trace.stages:
        call = _eager.pop(function, None)
    if call is None or call.training != function.training or not (call.identities or trace.stages):
        return set()
    if list(map(id, call.identities)) != list(map(id, _identities(args))):
        return set()
    updated = set(map(id, function.get_parameters()))
    for parameter, old in {id(each[0]): each for each in reversed(call.found)}.values():
        if isinstance(old, Value) and old.node not in trace.graph:  # a part of the trace has run since
            continue
        holder = parameter if old is None else wrap(old) if isinstance(old, Value) else untracked(old)
        trace.set_value(parameter, holder)
        updated.add(id(parameter))
    return updated
