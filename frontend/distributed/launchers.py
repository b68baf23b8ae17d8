"""What the program that started this process says about the job. It needs no MPI."""

import os
from typing import NamedTuple

# The first that is set counts: mpiexec starts its daemons by srun, and scripts set RANK_SIZE beside either.
_SIZES = {
    "OMPI_COMM_WORLD_SIZE": "Open MPI's mpiexec",
    "PMI_SIZE": "MPICH's mpiexec",
    "MS_WORKER_NUM": "msrun",
    "SLURM_STEP_NUM_TASKS": "srun",  # SLURM_NTASKS is also set for a batch script, which runs once
    "RANK_SIZE": "a launch script",
}
_RANKS = ("PMIX_RANK", "PMI_ID")  # of launchers that leave it to MPI to ask for the size


class LauncherReport(NamedTuple):
    variable: str = ""
    value: int = 1

    @property
    def size(self) -> int:
        """It is 1 where the launcher does not say."""
        return 1 if self.variable in _RANKS else max(1, self.value)

    @property
    def is_alone(self) -> bool:
        return self.size == 1 and self.variable not in _RANKS

    def agrees_with(self, rank: int, size: int) -> bool:
        return self.value == (rank if self.variable in _RANKS else size)

    def __str__(self) -> str:
        if self.variable in _RANKS:
            return f"a launcher has started this process as rank {self.value} ({self.variable})"
        return f"{_SIZES[self.variable]} has started {self.value} processes ({self.variable})"


def launch() -> LauncherReport:
    for variable in (*_SIZES, *_RANKS):
        if (text := os.environ.get(variable, "").strip()).isdecimal():
            return LauncherReport(variable, int(text))
    return LauncherReport()
