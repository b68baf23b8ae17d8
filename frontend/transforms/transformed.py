"""What the results of `grad` and `vmap` share: how they are called in each mode."""

from collections.abc import Callable
from typing import Any

from ...ir.errors import ArgumentTypeError
from ..context import GRAPH_MODE, settings
from ..jit.compiled import Compiled
from ..jit.graph_breaks import run_once
from ..jit.program_cache import function_name
from ..tracing.trace import active_trace


class Transformed:
    """A function that is made from another's graph. A subclass defines `trace`, which runs in a Trace."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ArgumentTypeError(f"needs a Cell or a function, but got {type(function).__name__}.")
        self.function, self.__name__ = function, function_name(function)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    def trace(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if active_trace():
            return self.trace(*args, **kwargs)
        if settings["mode"] == GRAPH_MODE or isinstance(self.function, Compiled):
            compiled = vars(self).get("_compiled") or vars(self).setdefault("_compiled", Compiled(self))
            return compiled.run(args, kwargs)
        return run_once(lambda: self.trace(*args, **kwargs))
