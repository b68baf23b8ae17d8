"""The steps of a collective, which the host makes between kernels: a start, and later a wait."""

from collections import deque
from collections.abc import Sequence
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
        self._pending = deque[tuple[Future[Any], Origin]]()

    def start(self, action: Start, arrays: Sequence[np.ndarray]) -> None:
        """Takes an array on the host for each of the step's places."""
        count = len(arrays) // 2
        try:
            staged = stage(action.primitive, action.attrs, arrays[:count], arrays[count:])
            if action.overlaps:
                latest = self._pending[-1][0] if self._pending else None
                self._pending.append((mpi.transfer_in_background(*staged, latest), action.origin))
            else:
                mpi.transfer(*staged)
        except CellcError as error:
            raise error.at(action.origin) from None

    def wait(self) -> None:
        future, origin = self._pending.popleft()
        try:
            future.result()
        except CellcError as error:
            raise error.at(origin) from None
