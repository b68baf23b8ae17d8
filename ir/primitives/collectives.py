"""Collectives, which every rank of a group runs together. A graph keeps them in the order in which they were added.

The group has `size` members: the world's `ranks`, or without those the whole world.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import mpi
from ..conditions import assume
from ..errors import CollectiveError, IRError, ShapeError
from ..primitive import Kind, Primitive
from ..types import ALL, Fixed, TensorType, type_of
from .checks import common_dtype
from .structure import InPlace, Offsets, check_plan

Ranks = tuple[Fixed, ...]


def _checked(
    operands: Sequence[TensorType],
    results: Sequence[TensorType],
    size: int,
    ranks: Ranks,
    in_place: InPlace,
    offsets: Offsets,
) -> list[TensorType]:
    if size < 1 or (ranks and (min(ranks) < 0 or not size == len(ranks) == len(set(ranks)))):
        raise IRError(f"needs a group of distinct ranks, but got the size {size} and the ranks {ranks}.")
    for each in operands:
        common_dtype([each], ALL)
    check_plan(operands, results, in_place, (), offsets)
    return list(results)


def _check_op(op: str) -> None:
    if op not in ("add", "mul", "maximum", "minimum"):
        raise IRError(f"can reduce by 'add', 'mul', 'maximum' or 'minimum', but got {op!r}.")


def _all_reduce_type(
    x: TensorType,
    *more: TensorType,
    op: str,
    size: Fixed,
    ranks: Ranks = (),
    in_place: InPlace = (),
    offsets: Offsets = (),
) -> list[TensorType]:
    _check_op(op)
    return _checked([x, *more], [x, *more], size, ranks, in_place, offsets)


def _broadcast_from_type(
    x: TensorType,
    *more: TensorType,
    root: Fixed,
    size: Fixed,
    ranks: Ranks = (),
    in_place: InPlace = (),
    offsets: Offsets = (),
) -> list[TensorType]:
    if not 0 <= root < size:
        raise IRError(f"has no member {root} in a group of {size}.")
    return _checked([x, *more], [x, *more], size, ranks, in_place, offsets)


def _all_gather_type(x: TensorType, *, size: Fixed, ranks: Ranks = (), offsets: Offsets = ()) -> list[TensorType]:
    if not x.rank:
        raise ShapeError(f"needs an axis to join along, but got {x}.")
    return _checked([x], [TensorType(x.dtype, (max(size, 1) * x.shape[0], *x.shape[1:]))], size, ranks, (), offsets)


def _reduce_scatter_type(
    x: TensorType, *, op: str, size: Fixed, ranks: Ranks = (), offsets: Offsets = ()
) -> list[TensorType]:
    _check_op(op)
    if not x.rank or size < 1 or not assume(x.shape[0] // size * size, "==", x.shape[0]):
        raise ShapeError(f"needs a first axis that {size} ranks can share equally, but got {x}.")
    return _checked([x], [TensorType(x.dtype, (x.shape[0] // size, *x.shape[1:]))], size, ranks, (), offsets)


class Staged(NamedTuple):
    """The arguments of `mpi.transfer`."""

    ranks: mpi.Ranks
    doing: str
    move: Callable[[Any], None]


def stage(name: str, attrs: Mapping[str, Any], operands: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> Staged:
    """Returns the transfer that fills a collective's results, which are contiguous and may be the operands' memory.

    It does not read the operands any more.
    """
    ranks, flat = _members(attrs["size"], attrs.get("ranks", ())), [each.reshape(-1) for each in results]
    if name == "all_gather":
        flat[0].reshape(len(ranks), operands[0].size)[ranks.index(mpi.rank())] = operands[0].reshape(-1)
        detail, move = "", partial(mpi.all_gather, whole=flat[0])
    elif name == "reduce_scatter":
        whole = operands[0].flatten()
        detail, move = f" by {attrs['op']}", partial(mpi.reduce_scatter, whole=whole, part=flat[0], op=attrs["op"])
    else:
        for operand, result in zip(operands, results, strict=True):
            if not np.may_share_memory(operand, result):
                result[...] = operand
        if name == "all_reduce":
            detail, move = f" by {attrs['op']}", partial(mpi.all_reduce, arrays=flat, op=attrs["op"])
        else:
            detail, move = f" rank {ranks[attrs['root']]}", partial(mpi.broadcast, arrays=flat, root=attrs["root"])
    types = ", ".join([str(type_of(each)) for each in operands])
    return Staged(ranks, f"is in {name}{detail} of {types}{mpi.among(ranks)}", move)


def _members(size: int, ranks: Ranks) -> mpi.Ranks:
    """A program that was loaded from a file may find itself in another job than it was compiled in, or in none."""
    try:
        mpi.start()
    except ImportError:
        raise CollectiveError(
            f"needs MPI, for a group of {size} ranks.", 'Install cellc with its extra "mpi".'
        ) from None
    if not ranks and mpi.size() != size:
        message = f"was compiled for {size} ranks, but this job has {mpi.size()}."
        raise CollectiveError(message, f"Start it with `mpiexec -n {size}`, or compile it again.")
    if ranks and (mpi.rank() not in ranks or max(ranks) >= mpi.size()):
        raise CollectiveError(f"was compiled for the ranks {ranks}, but this is rank {mpi.rank()} of {mpi.size()}.")
    return ranks or tuple(range(size))


def _collective(name: str, infer: Callable[..., list[TensorType]]) -> Primitive:
    def eager(*operands: np.ndarray, **attrs: Any) -> list[np.ndarray]:
        results = [np.empty(each.shape, each.dtype) for each in infer(*map(type_of, operands), **attrs)]
        mpi.transfer(*stage(name, attrs, operands, results))
        return results

    return Primitive(name, Kind.STRUCTURE, infer, eager, effect=True, communicates=True)


# Each operand, combined over the ranks. Halves are combined as float32. `in_place` and `offsets` are as for `fused`.
ALL_REDUCE = _collective("all_reduce", _all_reduce_type)

# Each operand, as the group's member number `root` has it.
BROADCAST_FROM = _collective("broadcast_from", _broadcast_from_type)

# The ranks' operands, joined along the first axis.
ALL_GATHER = _collective("all_gather", _all_gather_type)

# This rank's share of the first axis of what `all_reduce` would give.
REDUCE_SCATTER = _collective("reduce_scatter", _reduce_scatter_type)

ELEMENTWISE_COLLECTIVES = (ALL_REDUCE, BROADCAST_FROM)  # whose results have their operands' types
COLLECTIVES = (*ELEMENTWISE_COLLECTIVES, ALL_GATHER, REDUCE_SCATTER)
