"""Shows the process's random streams to the tracer as Parameters, so that a compiled function draws on every call."""

import contextvars

import numpy as np

from ...backends.runtime.random import NAME, Key, Stream, stream
from ...ir.types import U64
from ..parameter import Parameter
from ..tensor import untracked

_parameters: dict[Key, Parameter] = {}


def as_parameter(source: Stream) -> Parameter:
    """It is made outside any trace, which would take it for a constant."""
    parameter = contextvars.Context().run(lambda: Parameter(untracked(np.zeros((), U64)), NAME, False))
    parameter.slot = source
    return parameter


def parameter_for(key: Key) -> Parameter:
    if key not in _parameters:
        _parameters.setdefault(key, as_parameter(stream(key)))
    return _parameters[key]


def counters() -> list[Parameter]:
    """Those of the shared stream, and of the others that have been drawn from."""
    parameter_for(None)
    return list(_parameters.values())
