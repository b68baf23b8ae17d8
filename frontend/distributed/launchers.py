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


class Launch(NamedTuple):
    size: int = 1
    launcher: str = ""
    variable: str = ""

    def __str__(self) -> str:
        return f"{self.launcher} has started {self.size} processes ({self.variable}={self.size})"


def launch() -> Launch:
    for variable, launcher in _SIZES.items():
        if (size := os.environ.get(variable, "").strip()).isdecimal():
            return Launch(max(1, int(size)), launcher, variable)
    return Launch()
