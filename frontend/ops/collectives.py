"""Collective operators. In a group of one process, each gives its input."""

from typing import Any

from ...ir.types import NUMBERS
from ..distributed.communication import HCCL_WORLD_COMM_GROUP as WORLD
from ..distributed.communication import need_one_process, need_own_rank
from ..tensor import Tensor
from .arguments import one_of
from .operator import Random, Sample, operator
from .shape.shapes import identity

COLLECTIVES = frozenset(["AllGather", "AllReduce", "AlltoAll", "Broadcast", "ReduceScatter"])
X = Sample(Random(3, 4))


class ReduceOp:
    SUM, MAX, MIN, PROD, AVG = _ALL = "sum", "max", "min", "prod", "avg"


@operator("AllReduce ReduceScatter", X, dtypes=NUMBERS)
def all_reduce(x: Tensor, *, op: str = ReduceOp.SUM, group: str = WORLD) -> Tensor:
    one_of(op, ReduceOp._ALL, "reduction")
    return x


@operator("AllGather", X)
def all_gather(x: Tensor, *, group: str = WORLD) -> Tensor:
    return x


@operator("AlltoAll", Sample(Random(3, 4), split_count=1, split_dim=0, concat_dim=1))
def all_to_all(x: Tensor, *, split_count: int, split_dim: int, concat_dim: int, group: str = WORLD) -> Tensor:
    need_one_process(split_count, "split_count")
    return x


@operator("Broadcast", Sample([Random(3), Random(2)], root_rank=0))
def broadcast(tensors: Any, *, root_rank: int, group: str = WORLD) -> tuple[Tensor, ...]:
    need_own_rank(root_rank)
    return tuple(map(identity, tensors))
