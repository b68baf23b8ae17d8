"""Joins the job that a launcher has started, and takes this rank's share of the machine."""

import os
import sys
from typing import Any

from ...backends.cpu.runtime.pool import resize_pool
from ...backends.runtime import random
from ...backends.runtime.cores import Machine, allowed_cpus, usable_cores
from ...ir import mpi
from ...ir.errors import CollectiveError
from ..context import Placement, set_context
from .launchers import LauncherReport, launch

_INHERITED = "CELLC_RANK_PID"  # tells the processes that a rank starts that the launcher's variables are not for them
_BLAS_SETTINGS = ("MKL_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class World:
    """Until `join`, and without a launcher, the process is alone. A rank's forks know these too."""

    rank, size = 0, 1
    local: tuple[int, ...] = (0,)  # the ranks on this machine
    seed: int | None = None  # rank 0's, when it joined


def join() -> None:
    if World.size > 1 or (launched := launch()).is_alone:
        return
    _start_mpi(launched)
    if mpi.size() == 1:
        return
    World.rank, World.size, World.local = mpi.rank(), mpi.size(), mpi.local_ranks()
    _end_job_at_errors()
    World.seed = mpi.gather_objects(random.get_seed(), tuple(range(World.size)), "init")[0]
    _share_cores(mpi.gather_objects(allowed_cpus(), World.local, "init"), place := World.local.index(World.rank))
    if (gpu := Placement.gpu) and gpu.device.number == 0:
        set_context(device_id=place % gpu.device.driver.cuDeviceGetCount())
    # Scripts choose their shards and devices by these, whichever launcher has started them.
    os.environ.update({"RANK_ID": str(World.rank), "RANK_SIZE": str(World.size), _INHERITED: str(os.getpid())})
    os.environ.setdefault("DEVICE_ID", str(place))


def _start_mpi(launched: LauncherReport) -> None:
    """Copies that each took themselves for rank 0 would train apart, and overwrite each other's files."""
    if _INHERITED in os.environ:
        hint = 'If it runs the script again, call init() under `if __name__ == "__main__":`.'
        raise CollectiveError(f"cannot join a job from a process that rank {os.getenv('RANK_ID')} has started.", hint)
    try:
        import threadpoolctl  # noqa: F401

        mpi.start()
    except (ImportError, RuntimeError) as error:  # the latter if mpi4py finds no MPI library
        hint = 'Install it with `pip install "cellc[mpi]"`.'
        raise CollectiveError(f"needs MPI, since {launched}, but cannot load it: {error}.", hint) from None
    if not launched.agrees_with(mpi.rank(), mpi.size()):
        hint = "Start the script with `mpiexec -n N python ...`, using the mpiexec of the MPI that mpi4py loads."
        raise CollectiveError(f"found that {launched}, but MPI knows of {mpi.size()}.", hint)


def _end_job_at_errors() -> None:
    """Python would first wait for the rank's other threads, and so would the other ranks."""
    report, pid = sys.excepthook, os.getpid()

    def end_job(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if os.getpid() != pid:
            return report(kind, error, traceback)
        try:
            error.add_note(f"This ends the job. It was raised on rank {World.rank} of {World.size}.")
            report(kind, error, traceback)
        finally:
            mpi.abort(130 if kind is KeyboardInterrupt else 1)

    sys.excepthook = end_job


def _share_cores(cpus: list[frozenset[int]], place: int) -> None:
    from threadpoolctl import threadpool_limits

    Machine.cpus, Machine.place = cpus, place
    resize_pool()
    if not any(map(os.getenv, _BLAS_SETTINGS)):
        threadpool_limits(count := usable_cores())
        # For the libraries that are loaded later.
        os.environ["OMP_NUM_THREADS"] = str(count)
        os.environ.setdefault("OPENCV_FOR_THREADS_NUM", str(count))
