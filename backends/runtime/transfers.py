"""The steps of a collective, which the host makes between kernels: a start, and later a wait."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from ...ir import mpi
from ...ir.errors import CellcError, Origin
from ...ir.primitives.collectives import stage
from ...ir.types import TensorType


class Start(NamedTuple):
    """Its places are the operands and then the results, of these `types`. It is done with the operands at once.

    If it `overlaps` the steps that follow, the results are there after a Wait, and otherwise after this step.
    """

    primitive: str
    attrs: dict[str, Any]
    types: Sequence[TensorType]
    origin: Origin
    overlaps: bool = False


class Wait(NamedTuple):
    """Waits for the earliest Start that is still under way, which is the step of this number."""

    start: int


class Transfers:
    """Those of one call that are under way."""

    def __init__(self) -> None:
        self._pending = deque[tuple[Future[Any], Origin, Callable[[], None]]]()

    def start(self, action: Start, arrays: Sequence[Any]) -> None:
        """Takes an array for each of the step's places. Those on a GPU go through the host."""
        count = len(arrays) // 2
        operands = [np.asarray(each) for each in arrays[:count]]
        results = [
            each if isinstance(each, np.ndarray) else np.empty(each.shape, each.dtype) for each in arrays[count:]
        ]

        def deliver() -> None:
            for target, result in zip(arrays[count:], results, strict=True):
                if target is not result:
                    target[...] = result

        try:
            staged = stage(action.primitive, action.attrs, operands, results)
            if action.overlaps:
                latest = self._pending[-1][0] if self._pending else None
                self._pending.append((mpi.transfer_in_background(*staged, latest), action.origin, deliver))
            else:
                mpi.transfer(*staged)
                deliver()
        except CellcError as error:
            raise error.at(action.origin) from None

    def wait(self) -> None:
        future, origin, deliver = self._pending.popleft()
        try:
            future.result()
        except CellcError as error:
            raise error.at(origin) from None
        deliver()
