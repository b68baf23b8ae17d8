"""This process's place among the ranks of a job."""

from ...ir.errors import UnsupportedError
from .launchers import launch


class World:
    """Until `join`, and without a launcher, the process is alone."""

    rank, size = 0, 1
    local: tuple[int, ...] = (0,)  # the ranks on this machine
    seed: int | None = None  # rank 0's, when it joined


def join() -> None:
    if (launched := launch()).size > 1:
        raise UnsupportedError(f"runs as a group of one process, but {launched}.")
