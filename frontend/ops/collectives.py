"""Collective operators. In a group of one process, each gives its input."""

from collections.abc import Sequence
from typing import Any

from ...backends.runtime.buffers import HOST
from ...ir import mpi
from ...ir.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ...ir.primitive import Primitive
from ...ir.primitives import ALL_GATHER, ALL_REDUCE, AS_COMPLEX, AS_REAL, BROADCAST_FROM, DIV, REDUCE_SCATTER
from ...ir.sizes import size_hint
from ...ir.types import BOOL, COMPLEX, computed_as
from ..distributed.communication import members
from ..origins import blaming
from ..tensor import Tensor, apply, as_dtype, constant, wrap
from ..tracing.trace import active_trace
from .arguments import as_int, one_of
from .operator import Random, Sample, operator
from .shape.shapes import identity

COLLECTIVES = frozenset(["AllGather", "AllReduce", "AlltoAll", "Broadcast", "ReduceScatter"])
BUCKET_BYTES = 1 << 22
X = Sample(Random(3, 4))


class ReduceOp:
    SUM, MAX, MIN, PROD, AVG = "sum", "max", "min", "prod", "avg"


_OPS = {
    ReduceOp.SUM: "add",
    ReduceOp.MAX: "maximum",
    ReduceOp.MIN: "minimum",
    ReduceOp.PROD: "mul",
    ReduceOp.AVG: "add",
}


def _run(prim: Primitive, tensors: Sequence[Tensor], ranks: mpi.Ranks, **attrs: Any) -> list[Tensor]:
    """One collective for all the tensors. Complex numbers go as their parts."""
    attrs["size"] = len(ranks)
    if ranks != tuple(range(mpi.size())):
        attrs["ranks"] = ranks
    real = [apply(AS_REAL, each) if each.ir_type.dtype in COMPLEX else each for each in tensors]
    if trace := active_trace():
        results = trace.record_all(prim, [*map(trace.value_of, real)], **attrs)
    else:
        results = prim.eager(*[each._read(HOST) for each in real], **attrs)
    triples = zip(tensors, real, map(wrap, results), strict=True)
    return [result if sent is given else apply(AS_COMPLEX, result) for given, sent, result in triples]


def _reduced(prim: Primitive, tensors: Sequence[Tensor], op: str, ranks: mpi.Ranks) -> list[Tensor]:
    op, dtypes = one_of(op, [*_OPS], "reduction"), [each.ir_type.dtype for each in tensors]
    if (op == ReduceOp.AVG and BOOL in dtypes) or (_OPS[op] != "add" and any(each in COMPLEX for each in dtypes)):
        raise ArgumentTypeError(f"cannot take the {op} of {'bool' if op == ReduceOp.AVG else 'complex'} tensors.")
    if len(ranks) == 1:
        return list(tensors)
    if op != ReduceOp.AVG:
        return _run(prim, tensors, ranks, op=_OPS[op])
    # The sum of halves may overflow where their mean does not.
    sums = _run(prim, [*map(as_dtype, tensors, map(computed_as, dtypes))], ranks, op="add")
    return [*map(as_dtype, [apply(DIV, each, constant(len(ranks), each.ir_type.dtype)) for each in sums], dtypes)]


@operator("AllReduce", X)
def all_reduce(x: Tensor, *, op: str = ReduceOp.SUM, group: str | None = None) -> Tensor:
    return _reduced(ALL_REDUCE, [x], op, members(group))[0]


@operator("ReduceScatter", X)
def reduce_scatter(x: Tensor, *, op: str = ReduceOp.SUM, group: str | None = None) -> Tensor:
    return _reduced(REDUCE_SCATTER, [x], op, members(group))[0]


@operator("AllGather", X)
def all_gather(x: Tensor, *, group: str | None = None) -> Tensor:
    if len(ranks := members(group)) == 1:
        return x
    return _run(ALL_GATHER, [x if x.ndim else x.reshape(1)], ranks)[0]


@operator("AlltoAll", Sample(Random(3, 4), split_count=1, split_dim=0, concat_dim=1))
def all_to_all(x: Tensor, *, split_count: int, split_dim: int, concat_dim: int, group: str | None = None) -> Tensor:
    if (count := max(split_count, len(members(group)))) > 1:
        raise UnsupportedError(f"is provided for a group of one process, but not for {count}.")
    return x


@operator("Broadcast", Sample([Random(3), Random(2)], root_rank=0))
def broadcast(tensors: Any, *, root_rank: int, group: str | None = None) -> tuple[Tensor, ...]:
    """`root_rank` is a rank of the world."""
    if not isinstance(tensors, tuple | list) or not all(isinstance(each, Tensor) for each in tensors):
        raise ArgumentTypeError(f"needs a tuple of Tensors, but got a {type(tensors).__name__}.")
    if as_int(root_rank, "root_rank") not in (ranks := members(group)):
        raise ArgumentError(f"got the root_rank {root_rank}, but the group has the ranks {ranks}.")
    if len(ranks) == 1 or not tensors:
        return tuple(map(identity, tensors))
    return tuple(_run(BROADCAST_FROM, tensors, ranks, root=ranks.index(root_rank)))


def all_reduce_in_buckets(tensors: Sequence[Tensor], op: str = ReduceOp.SUM, group: str | None = None) -> list[Tensor]:
    """For a model's gradients. A compiled step starts on each bucket as soon as that is complete.

    In a group of one, the results are the tensors themselves.
    """
    with blaming("AllReduce"):
        ranks, results = members(group), dict[int, Tensor]()
        for bucket in _buckets([size_hint(each.ir_type.nbytes) for each in tensors]):
            results.update(zip(bucket, _reduced(ALL_REDUCE, [tensors[n] for n in bucket], op, ranks), strict=True))
    return [results[number] for number in range(len(tensors))]


def _buckets(sizes: Sequence[int]) -> list[list[int]]:
    """They depend on the sizes alone, so ranks agree on them even if their graphs differ.

    The backward pass reaches the last weights first. Small tensors wait for the end, since an optimizer's groups often
    list the biases of all layers together.
    """
    buckets, held = [[]], 0
    for number in sorted(range(len(sizes)), key=lambda number: (sizes[number] < mpi.SMALL, -number)):
        if held >= BUCKET_BYTES:
            buckets.append([])
            held = 0
        buckets[-1].append(number)
        held += sizes[number]
    return buckets if sizes else []
