"""`mindspore.communication.comm_func`: collectives as functions that return their results.

A call has ended when it returns, so `async_op` changes only what is returned. `src` and `dst` are ranks of the world.
"""

from typing import Any

from ...ir.types import I32
from ..ops import collectives
from ..ops.arguments import require
from ..ops.collectives import ReduceOp
from ..origins import blaming
from ..tensor import Tensor, constant
from .communication import get_group_rank, get_group_size, get_rank

__all__ = ["barrier"]


class CommHandle:
    def wait(self) -> None:
        """The call has ended already."""


def handle(async_op: bool) -> CommHandle | None:
    return CommHandle() if async_op else None


def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None) -> CommHandle | None:
    """As a collective, it keeps its place in a compiled function too."""
    collectives.all_reduce(constant(0, I32), group=group)
    return handle(async_op)


def all_reduce(tensor: Tensor, op: str = ReduceOp.SUM, group: Any = None, async_op: bool = False) -> tuple[Tensor, Any]:
    return collectives.all_reduce(tensor, op=op, group=group), handle(async_op)


def all_gather_into_tensor(tensor: Tensor, group: Any = None, async_op: bool = False) -> tuple[Tensor, Any]:
    return collectives.all_gather(tensor, group=group), handle(async_op)


def reduce_scatter_tensor(
    tensor: Tensor, op: str = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> tuple[Tensor, Any]:
    return collectives.reduce_scatter(tensor, op=op, group=group), handle(async_op)


def broadcast(tensor: Tensor, src: int = 0, group: Any = None) -> Tensor:
    return collectives.broadcast((tensor,), root_rank=src, group=group)[0]


def reduce(tensor: Tensor, dst: int, op: str = ReduceOp.SUM, group: Any = None) -> Tensor:
    """The other ranks get the result too."""
    get_group_rank(group, dst)
    return collectives.all_reduce(tensor, op=op, group=group)


def gather_into_tensor(tensor: Tensor, dst: int = 0, group: Any = None) -> Tensor:
    """The other ranks get the result too."""
    get_group_rank(group, dst)
    return collectives.all_gather(tensor, group=group)


def scatter_tensor(tensor: Tensor, src: int = 0, group: Any = None) -> Tensor:
    with blaming("scatter_tensor"):
        count = get_group_size(group)
        require(tensor.ndim > 0 and not tensor.shape[0] % count, f"rows for {count} ranks, but got {tensor.ir_type}")
    rows, rank = tensor.shape[0] // count, get_rank(group)
    return broadcast(tensor, src, group)[rank * rows : (rank + 1) * rows]


_FUNCTIONS = (
    all_gather_into_tensor, all_reduce, barrier, broadcast, gather_into_tensor, reduce, reduce_scatter_tensor,
    scatter_tensor,
)  # fmt: skip
COMM_FUNC = {each.__name__: each for each in _FUNCTIONS}
