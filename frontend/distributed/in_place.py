"""`mindspore.mint.distributed`: collectives that write their results into their arguments, as PyTorch's do."""

from collections.abc import Sequence
from typing import Any

from ...ir.errors import ShapeError
from ..jit.purity import STATEFUL
from ..ops.collectives import ReduceOp
from ..ops.shape.shapes import stack
from ..origins import blaming
from ..tensor import Tensor
from . import calls
from .calls import barrier, handle
from .communication import get_group_rank, get_group_size, get_rank
from .replicas import gather_objects

__all__ = [
    "ReduceOp", "all_gather", "all_gather_into_tensor", "all_gather_object", "all_reduce", "barrier", "broadcast",
    "broadcast_object_list", "gather", "gather_object", "reduce", "reduce_scatter", "reduce_scatter_tensor", "scatter",
    "scatter_object_list",
]  # fmt: skip


def _store(name: str, targets: Sequence[Tensor], value: Tensor, async_op: bool) -> Any:
    """Fills the targets with equal parts of the value. As in PyTorch, parts may be stacked or concatenated."""
    with blaming(name):
        if any(each.size * len(targets) != value.size or each.dtype != value.dtype for each in targets):
            given = ", ".join(str(each.ir_type) for each in targets)
            raise ShapeError(f"cannot divide its result, {value.ir_type}, evenly among {given}.")
    for target, part in zip(targets, value.reshape(len(targets), -1), strict=True):
        target.assign(part.reshape(target.shape))
    return handle(async_op)


def _one_for_each_rank(name: str, items: Sequence[Any] | None, group: Any) -> Sequence[Any]:
    if items is None or len(items) != get_group_size(group):
        with blaming(name):
            raise ShapeError(f"needs a list with an item for each of the group's {get_group_size(group)} ranks.")
    return items


def _is_here(rank: int, group: Any) -> bool:
    return get_group_rank(group, rank) == get_rank(group)


def all_reduce(tensor: Tensor, op: str = ReduceOp.SUM, group: Any = None, async_op: bool = False) -> Any:
    return _store("all_reduce", [tensor], calls.all_reduce(tensor, op, group)[0], async_op)


def reduce(tensor: Tensor, dst: int, op: str = ReduceOp.SUM, group: Any = None, async_op: bool = False) -> Any:
    result = calls.reduce(tensor, dst, op, group)
    return _store("reduce", [tensor], result, async_op) if _is_here(dst, group) else handle(async_op)


def broadcast(tensor: Tensor, src: int, group: Any = None, async_op: bool = False) -> Any:
    return _store("broadcast", [tensor], calls.broadcast(tensor, src, group), async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Any:
    result = calls.all_gather_into_tensor(input_tensor[None], group)[0]
    return _store("all_gather_into_tensor", [output_tensor], result, async_op)


def all_gather(tensor_list: Sequence[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False) -> Any:
    targets = _one_for_each_rank("all_gather", tensor_list, group)
    return _store("all_gather", targets, calls.all_gather_into_tensor(tensor[None], group)[0], async_op)


def gather(tensor: Tensor, gather_list: Any = None, dst: int = 0, group: Any = None, async_op: bool = False) -> Any:
    result = calls.gather_into_tensor(tensor[None], dst, group)
    if not _is_here(dst, group):
        return handle(async_op)
    return _store("gather", _one_for_each_rank("gather", gather_list, group), result, async_op)


def scatter(tensor: Tensor, scatter_list: Any = None, src: int = 0, group: Any = None, async_op: bool = False) -> Any:
    is_source = _is_here(src, group)
    parts = _one_for_each_rank("scatter", scatter_list, group) if is_source else [tensor] * get_group_size(group)
    return _store("scatter", [tensor], calls.scatter_tensor(stack(parts), src, group), async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: str = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Any:
    return _store("reduce_scatter_tensor", [output], calls.reduce_scatter_tensor(input, op, group)[0], async_op)


def reduce_scatter(
    output: Tensor, input_list: Sequence[Tensor], op: str = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Any:
    whole = stack(_one_for_each_rank("reduce_scatter", input_list, group))
    return _store("reduce_scatter", [output], calls.reduce_scatter_tensor(whole, op, group)[0], async_op)


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    object_list[:] = gather_objects(obj, group, "all_gather_object")


def gather_object(obj: Any, object_gather_list: Any = None, dst: int = 0, group: Any = None) -> None:
    found = gather_objects(obj, group, "gather_object")
    if _is_here(dst, group):
        object_gather_list[:] = found


def broadcast_object_list(object_list: list[Any], src: int = 0, group: Any = None, device: Any = None) -> None:
    own = object_list if _is_here(src, group) else None
    object_list[:] = gather_objects(own, group, "broadcast_object_list")[get_group_rank(group, src)]


def scatter_object_list(
    scatter_object_output_list: list[Any], scatter_object_input_list: Any = None, src: int = 0, group: Any = None
) -> None:
    broadcast_object_list(lists := [scatter_object_input_list], src, group)
    scatter_object_output_list[:1] = [_one_for_each_rank("scatter_object_list", lists[0], group)[get_rank(group)]]


STATEFUL.add(all_gather_object, broadcast_object_list, gather_object, scatter_object_list)
