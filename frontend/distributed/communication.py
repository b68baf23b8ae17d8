"""`mindspore.communication`: the process groups. This process is the only member of each."""

import os
from collections.abc import Sequence
from typing import Any

from ...ir.errors import ArgumentError, UnsupportedError
from ..origins import user_origin

__all__ = [
    "HCCL_WORLD_COMM_GROUP",
    "MCCL_WORLD_COMM_GROUP",
    "NCCL_WORLD_COMM_GROUP",
    "GlobalComm",
    "barrier",
    "create_group",
    "destroy_group",
    "destroy_process_group",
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
    "release",
]

HCCL_WORLD_COMM_GROUP, MCCL_WORLD_COMM_GROUP, NCCL_WORLD_COMM_GROUP = (f"{x}ccl_world_group" for x in "hmn")

# Where msrun, Open MPI, MPICH and MindSpore's launch scripts say how many processes they have started.
_LAUNCHER_SIZES = ("MS_WORKER_NUM", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "RANK_SIZE")


class GlobalComm:
    BACKEND, WORLD_COMM_GROUP = "hccl", HCCL_WORLD_COMM_GROUP
    INITED: bool = False
    CHECK_ENVS: bool = True


def need_one_process(count: int, source: str) -> None:
    """Several copies that each took themselves for rank 0 would train apart, and overwrite each other's files."""
    if count > 1:
        raise UnsupportedError(f"cellc runs as a group of one process, but {source} is {count}.").at(user_origin())


def init(backend_name: str | None = None) -> None:
    for name in _LAUNCHER_SIZES:
        if (size := os.environ.get(name, "").strip()).isdecimal():
            need_one_process(int(size), name)
    GlobalComm.INITED = True


def init_process_group(
    backend: Any = None, init_method: Any = None, timeout: Any = None, world_size: int = -1, **options: Any
) -> None:
    need_one_process(world_size, "world_size")
    init()


def release(group: str | None = None) -> None:
    GlobalComm.INITED = False


def is_initialized() -> bool:
    return GlobalComm.INITED


def is_available() -> bool:
    return True


def need_own_rank(rank: Any) -> int:
    if rank != 0:
        raise ArgumentError(f"There is no rank {rank}: cellc runs as a group of one process.").at(user_origin())
    return 0


def create_group(group: str, rank_ids: Sequence[int], options: Any = None) -> None:
    for rank in rank_ids:
        need_own_rank(rank)


def barrier(group: str | None = None, *args: Any, **options: Any) -> None:
    """There is nobody to wait for."""


def destroy_group(group: str) -> None:
    """A group of one holds nothing."""


def get_rank(group: str | None = None) -> int:
    return 0


def get_group_size(group: str | None = None) -> int:
    return 1


def get_process_group_ranks(group: str | None = None) -> list[int]:
    return [0]


def get_world_rank_from_group_rank(group: str, group_rank_id: int) -> int:
    return need_own_rank(group_rank_id)


def get_group_rank_from_world_rank(world_rank_id: int, group: str) -> int:
    return need_own_rank(world_rank_id)


destroy_process_group, get_local_rank = release, get_rank
get_local_rank_size = get_world_size = get_group_size
