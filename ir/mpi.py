"""The one module that knows mpi4py: the ranks of the job, and the transfers between them.

A group is a tuple of world ranks. Before each transfer its members tell each other what they are about to do, so ranks
that disagree, or a rank that has ended, give an error and neither a hang nor garbage. A rank that waits gives up its
core, whereas MPI's own waits spin.
"""

import atexit
import hashlib
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn, TypeVar

import numpy as np

from .errors import CollectiveError
from .types import BOOL, FLOATS, U8, DType, computed_as

Ranks = tuple[int, ...]
T = TypeVar("T")

SMALL = 1 << 16  # bytes. Smaller arrays are copied into one message, and larger ones are sent from where they lie

_LONGEST_NOTICE = 4096  # bytes
_ENDED = "has ended"
_PATIENCE, _PATIENCE_PER_BYTE = 1e-3, 2e-9  # seconds for which a wait only yields, before it begins to sleep
_LONGEST_SLEEP = 2e-3

MPI: Any = None  # mpi4py's module, once `start` has run
_world: Any = None  # cellc's own copy of COMM_WORLD, so that a script may use mpi4py beside it
_neighbours: Ranks = ()


def start() -> None:
    """Joins the job, which all its ranks must do. Without mpi4py, this raises ImportError."""
    global MPI, _world, _neighbours
    if _world is None:
        from mpi4py import MPI as module

        MPI, _world = module, module.COMM_WORLD.Dup()
        _neighbours = tuple(_world.Split_type(MPI.COMM_TYPE_SHARED).allgather(_world.rank))
        atexit.register(_leave, os.getpid())


def rank() -> int:
    return _world.rank


def size() -> int:
    return _world.size


def local_ranks() -> Ranks:
    """The world ranks on this machine."""
    return _neighbours


def abort(status: int) -> NoReturn:
    """Ends every rank of the job."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    time.sleep(0.1)  # a launcher drops the output that it has not passed on by then
    MPI.COMM_WORLD.Abort(status)
    os._exit(status)


def _leave(pid: int) -> None:
    """The end of the program is one more collective, so a rank that ends early meets those that wait for it."""
    if os.getpid() != pid or MPI.Is_finalized() or size() == 1:
        return
    if hasattr(sys, "last_value"):  # Python has printed an uncaught exception
        abort(1)
    try:
        transfer(tuple(range(size())), _ENDED, None)
    except CollectiveError as error:
        print(f"cellc {error.message}", file=sys.stderr)
        abort(1)


class _Queue:
    """Transfers run one at a time, in the order in which they were asked for, on whichever thread."""

    lock = threading.Lock()
    thread = ThreadPoolExecutor(1, "cellc-mpi")  # MPI's nonblocking calls move data only while somebody tests them
    latest: Future[Any] | None = None
    count = 0
    is_broken = False


def transfer_count() -> int:
    """How many transfers this process has begun. Code that has begun one must not be run again in its own place."""
    return _Queue.count


def transfer(ranks: Ranks, doing: str, move: Callable[[Any], T] | None) -> T | None:
    """Calls `move` with the group's communicator, once all members have come with the same `doing`.

    That reads on from "rank 1", and says all that the ranks must agree on.
    """
    with _Queue.lock:
        _Queue.count += 1
        if _Queue.latest:
            wait([_Queue.latest])
            _Queue.latest = None
        return _run(ranks, doing, move, None)


def transfer_in_background(
    ranks: Ranks, doing: str, move: Callable[[Any], T], after: Future[Any] | None
) -> Future[Any]:
    """If the transfer `after` fails, this one is not made, so all ranks stop at the same one."""
    with _Queue.lock:
        _Queue.count += 1
        _Queue.latest = future = _Queue.thread.submit(_run, ranks, doing, move, after)
        return future


def _run(ranks: Ranks, doing: str, move: Callable[[Any], T] | None, after: Future[Any] | None) -> T | None:
    if after:
        after.result()
    if _Queue.is_broken:
        raise CollectiveError("cannot reach the other ranks, because an earlier transfer was interrupted.")
    _Queue.is_broken = True
    others = _exchange_notices(ranks, doing)
    result = move(_communicator(ranks)) if move and not others else None
    _Queue.is_broken = False
    if others:
        peer, theirs = min(others.items())
        hint = "All ranks of a group must call the same collectives, in the same order, on the same shapes and dtypes."
        raise CollectiveError(f"found that rank {peer} {theirs}, while rank {rank()} {doing}.", hint)
    return result


@cache
def _inbox(peer: int) -> bytearray:
    return bytearray(_LONGEST_NOTICE)


def _exchange_notices(ranks: Ranks, doing: str) -> dict[int, str]:
    """Returns what those members are doing that differ. Notices go from rank to rank, so the group may differ too."""
    notice = doing.encode()
    if len(notice) >= _LONGEST_NOTICE:
        notice = notice[: _LONGEST_NOTICE // 2] + f"... (digest {hashlib.sha256(notice).hexdigest()[:16]})".encode()
    notice += b"\0"
    peers = [each for each in ranks if each != rank()]
    _finish([*(_world.Irecv(_inbox(peer), peer) for peer in peers), *(_world.Isend(notice, peer) for peer in peers)])
    differing = [peer for peer in peers if not _inbox(peer).startswith(notice)]
    return {peer: _inbox(peer).partition(b"\0")[0].decode() for peer in differing}


@cache
def _communicator(ranks: Ranks) -> Any:
    """Only the members take part in making it."""
    return _world.Create_group(_world.group.Incl(ranks))


def _finish(requests: list[Any], nbytes: int = 0) -> None:
    """Sleeping would slow down a transfer that is under way, so that begins only when one is overdue."""
    overdue = time.perf_counter() + _PATIENCE + _PATIENCE_PER_BYTE * nbytes
    while not MPI.Request.Testall(requests):
        if (late := time.perf_counter() - overdue) < 0 and sys.platform != "win32":
            os.sched_yield()
        else:
            time.sleep(min(max(late, 0) / 16, _LONGEST_SLEEP))


def gather_objects(value: Any, ranks: Ranks, purpose: str = "an exchange of objects") -> list[Any]:
    """Every member's picklable value. It serves as a barrier too. An error names the `purpose`."""
    pickled = MPI.pickle.dumps(value)  # first, so that a value which cannot be sent leaves the group as it was
    found = transfer(ranks, f"is in {purpose}{among(ranks)}", lambda group: group.allgather(pickled))
    return [MPI.pickle.loads(each) for each in found or ()]


def among(ranks: Ranks) -> str:
    return "" if ranks == tuple(range(size())) else f" among the ranks {ranks}"


# What follows are the moves. Each takes a communicator and flat, contiguous arrays.


def all_reduce(group: Any, arrays: Sequence[np.ndarray], op: str) -> None:
    with _messages(arrays, computed_as) as messages:
        requests = [group.Iallreduce(MPI.IN_PLACE, *_reducible(each, op)) for each in messages]
        _finish(requests, sum(each.nbytes for each in messages))


def broadcast(group: Any, arrays: Sequence[np.ndarray], root: int) -> None:
    """`root` counts within the group."""
    with _messages(arrays, np.dtype) as messages:
        _finish([group.Ibcast(each.view(U8), root) for each in messages], sum(each.nbytes for each in messages))


def all_gather(group: Any, whole: np.ndarray) -> None:
    """This rank's part is in its place already."""
    _finish([group.Iallgather(MPI.IN_PLACE, whole.view(U8))], whole.nbytes)


def reduce_scatter(group: Any, whole: np.ndarray, part: np.ndarray, op: str) -> None:
    with _messages([part], computed_as) as (message,):
        source, operation = _reducible(whole.astype(message.dtype, copy=False), op)
        _finish([group.Ireduce_scatter_block(source, message.view(source.dtype), operation)], source.nbytes)


@contextmanager
def _messages(arrays: Sequence[np.ndarray], sent_as: Callable[[DType], DType]) -> Iterator[list[np.ndarray]]:
    """Gives the buffers that stand for these arrays, and afterwards fills the arrays from those that are copies."""
    direct, packed = [], defaultdict[DType, list[np.ndarray]](list)
    for array in arrays:
        if sent_as(array.dtype) == array.dtype and (array.nbytes >= SMALL or len(arrays) == 1):
            direct.append(array)
        else:
            packed[sent_as(array.dtype)].append(array)
    copies = [np.concatenate(parts, dtype=dtype) for dtype, parts in packed.items()]
    yield [*direct, *copies]
    with np.errstate(all="ignore"):
        for copy, parts in zip(copies, packed.values(), strict=True):
            for part in parts:
                part[:], copy = copy[: part.size], copy[part.size :]


def _reducible(array: np.ndarray, op: str) -> tuple[np.ndarray, Any]:
    """The array as MPI can combine it, and the operation that does so."""
    if array.dtype == BOOL:
        return array.view(U8), MPI.MAX if op in ("add", "maximum") else MPI.MIN
    if array.dtype in FLOATS and op in ("maximum", "minimum"):
        return array, _numpy_operation(op, array.dtype)
    return array, {"add": MPI.SUM, "mul": MPI.PROD, "maximum": MPI.MAX, "minimum": MPI.MIN}[op]


@cache
def _numpy_operation(op: str, dtype: DType) -> Any:
    """MPI's own extremes keep or drop a NaN, and either zero, by the order of operands, which differs between ranks."""

    def combine(first: Any, second: Any, _: Any) -> None:
        getattr(np, op)(np.frombuffer(first, dtype), result := np.frombuffer(second, dtype), out=result)

    return MPI.Op.Create(combine, commute=False)
