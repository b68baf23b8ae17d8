"""`mindspore.communication`: ranks, and the groups that they form."""

from collections.abc import Sequence
from typing import Any

from ...ir.errors import ArgumentError, ArgumentTypeError, CollectiveError
from ..origins import blaming, user_origin
from .job import World, join
from .launchers import launch

__all__ = [
    "HCCL_WORLD_COMM_GROUP",
    "MCCL_WORLD_COMM_GROUP",
    "NCCL_WORLD_COMM_GROUP",
    "GlobalComm",
    "create_group",
    "destroy_group",
    "destroy_process_group",
    "get_backend",
    "get_global_rank",
    "get_group_rank",
    "get_group_rank_from_world_rank",
    "get_group_size",
    "get_local_rank",
    "get_local_rank_size",
    "get_process_group_ranks",
    "get_rank",
    "get_world_rank_from_group_rank",
    "get_world_size",
    "init",
    "init_process_group",
    "is_available",
    "is_initialized",
    "new_group",
    "release",
]

_WORLDS = HCCL_WORLD_COMM_GROUP, MCCL_WORLD_COMM_GROUP, NCCL_WORLD_COMM_GROUP = [f"{x}ccl_world_group" for x in "hmn"]

# A compiled graph keeps the ranks that a name stood for, so a name keeps them even when its group is destroyed.
_groups: dict[str, tuple[int, ...]] = {}
_destroyed: set[str] = set()


class GlobalComm:
    BACKEND, WORLD_COMM_GROUP = "hccl", HCCL_WORLD_COMM_GROUP
    INITED: bool = False
    CHECK_ENVS: bool = True


def init(backend_name: str | None = None) -> None:
    """Whichever back end is named, ranks communicate through MPI."""
    with blaming("init"):
        join()
    GlobalComm.INITED = True


def init_process_group(
    backend: Any = None,
    init_method: Any = None,
    timeout: Any = None,
    world_size: int = -1,
    rank: int = -1,
    *others: Any,
    **options: Any,
) -> None:
    """The launcher decides the size and the rank, so those that are given must agree with it."""
    with blaming("init_process_group"):
        need_launched_size(world_size, "world_size")
        join()
        if rank not in (-1, World.rank):
            raise ArgumentError(f"got the rank {rank}, but this process was started as rank {World.rank}.")
    GlobalComm.INITED = True


def job_size() -> int:
    """It is known before `init`."""
    return World.size if World.size > 1 else launch().size


def need_launched_size(size: int, name: str) -> None:
    if size not in (-1, job_size()):
        hint = f"Start the script with `mpiexec -n {size} python ...`."
        raise ArgumentError(f"got a {name} of {size}, but the job has {_processes(job_size())}.", hint)


def _processes(count: int) -> str:
    return "one process" if count == 1 else f"{count} processes"


def release(group: str | None = None) -> None:
    """MPI cannot start twice, so it goes on until the process ends."""
    if group is None or group in _WORLDS:
        GlobalComm.INITED = False
    else:
        destroy_group(group)


def is_initialized() -> bool:
    return GlobalComm.INITED


def is_available() -> bool:
    return True


def get_backend(group: str | None = None) -> str:
    return GlobalComm.BACKEND


def _ranks_in(group: str | None) -> tuple[int, ...]:
    if World.size == 1 and (launched := launch()).size > 1:
        message = f"This process does not know its rank, though {launched}."
        raise CollectiveError(message, "Call mindspore.communication.init() first.").at(user_origin())
    if group is None or group in _WORLDS:
        return tuple(range(World.size))
    if group not in _groups or group in _destroyed:
        raise CollectiveError(f"There is no group {group!r}.", "create_group makes one.").at(user_origin())
    return _groups[group]


def members(group: str | None = None) -> tuple[int, ...]:
    """The world's ranks that are in a group, in its order. This process must be one of them."""
    if World.rank not in (ranks := _ranks_in(group)):
        message = f"Rank {World.rank} is not in the group {group!r}, which has {list(ranks)}."
        raise CollectiveError(message).at(user_origin())
    return ranks


def create_group(group: str, rank_ids: Sequence[int], options: Any = None) -> None:
    """It communicates nothing, so either all ranks or only the members may call it. `options` have no effect."""
    with blaming("create_group"):
        if not isinstance(group, str):
            raise ArgumentTypeError(f"needs a string as its group, but got {group!r}.")
        world = _ranks_in(None)
        if not rank_ids or len(set(rank_ids)) < len(rank_ids) or not set(rank_ids) <= set(world):
            raise ArgumentError(f"needs different ranks from 0 to {world[-1]}, but got {rank_ids}.")
        ranks = tuple(map(int, rank_ids))
        if (known := world if group in _WORLDS else _groups.setdefault(group, ranks)) != ranks:
            raise ArgumentError(f"got the name {group!r}, which stands for {list(known)}.", "Choose another.")
    _destroyed.discard(group)


def new_group(ranks: Sequence[int] | None = None, *others: Any, **options: Any) -> str:
    """Returns the group's name. The other arguments have no effect."""
    if ranks is None:
        return GlobalComm.WORLD_COMM_GROUP
    create_group(name := "ranks_" + "_".join(map(str, sorted(ranks))), sorted(ranks))
    return name


def destroy_group(group: str) -> None:
    _ranks_in(group)
    if group in _WORLDS:
        raise ArgumentError("destroy_group cannot destroy the world's group.").at(user_origin())
    _destroyed.add(group)


def get_rank(group: str | None = None) -> int:
    return members(group).index(World.rank)


def get_group_size(group: str | None = None) -> int:
    return len(_ranks_in(group))


def get_local_rank(group: str | None = None) -> int:
    return [rank for rank in members(group) if rank in World.local].index(World.rank)


def get_local_rank_size(group: str | None = None) -> int:
    return sum(rank in World.local for rank in _ranks_in(group))


def get_process_group_ranks(group: str | None = None) -> list[int]:
    return list(_ranks_in(group))


def get_global_rank(group: str | None, group_rank: int) -> int:
    if group_rank not in range(len(ranks := _ranks_in(group))):
        message = f"There is no rank {group_rank} in a group of {_processes(len(ranks))}."
        raise ArgumentError(message).at(user_origin())
    return ranks[group_rank]


def get_group_rank(group: str | None, global_rank: int) -> int:
    if global_rank not in (ranks := _ranks_in(group)):
        raise ArgumentError(f"There is no rank {global_rank} among the group's, {list(ranks)}.").at(user_origin())
    return ranks.index(global_rank)


def get_world_rank_from_group_rank(group: str, group_rank_id: int) -> int:
    return get_global_rank(group, group_rank_id)


def get_group_rank_from_world_rank(world_rank_id: int, group: str) -> int:
    return get_group_rank(group, world_rank_id)


destroy_process_group, get_world_size = release, get_group_size
