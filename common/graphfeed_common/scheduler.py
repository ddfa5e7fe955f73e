"""Which scheduler job this process is part of. When a job ends, its scheduler kills every process that it started."""

import hashlib
import os

# Slurm, PBS and Torque, LSF, Flux. The tasks of an LSF array share one id.
_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_JOBID", "PBS_JOBID", "LSB_JOBID", "LSB_JOBINDEX", "FLUX_JOB_ID")
_GRID_ENGINE_VARIABLES = ("JOB_ID", "SGE_TASK_ID")  # alone, JOB_ID may be any script's variable


def job_tag() -> str:
    """A few hex digits, or "" outside any job."""
    is_grid_engine = any(name.startswith("SGE_") for name in os.environ)
    names = _JOB_VARIABLES + _GRID_ENGINE_VARIABLES * is_grid_engine
    ids = list(dict.fromkeys(filter(None, map(os.environ.get, names))))
    return hashlib.sha256(ascii(ids).encode()).hexdigest()[:7] if ids else ""
