"""A step written as `loss = net(x)`, then `grad(net, weights)(x)`, calls the network twice. MindSpore runs it once.

So the gradient's call leaves alone what the first one has already updated, such as a BatchNorm's moving statistics.
As in MindSpore, that holds within a compiled function, and eagerly for a Cell that `set_grad` has marked.
"""

import weakref
from collections.abc import Sequence
from typing import Any

from ..tensor import Tensor
from ..tracing.trace import active_trace

_latest = weakref.WeakKeyDictionary[Any, tuple[bool, list[Any]]]()


def _identities(args: Sequence[Any]) -> list[Any]:
    """Weak references without a callback are shared, so one tensor always gives the same one."""
    trace = active_trace()
    compiling = [weakref.ref(trace)] if trace and trace.stages else []
    return compiling + [weakref.ref(each) for each in args if isinstance(each, Tensor)]


def note_call(cell: Any, args: Sequence[Any]) -> None:
    trace = active_trace()
    if not (trace and trace.differentiating) and (cell.requires_grad or (trace and trace.stages)):
        _latest[cell] = cell.training, _identities(args)


def already_updated(function: Any, args: Sequence[Any]) -> set[int]:
    """Returns the ids of a Cell's Parameters, if its latest call had these arguments."""
    if not hasattr(type(function), "construct") or (latest := _latest.pop(function, None)) is None:
        return set()
    is_repeat = latest[0] == function.training and list(map(id, latest[1])) == list(map(id, _identities(args)))
    return set(map(id, function.get_parameters())) if is_repeat and latest[1] else set()
