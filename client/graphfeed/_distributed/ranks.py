"""Which rank this process is. Asked anew at every pass, because datasets are built before process groups."""

import os
import warnings

import torch.distributed as dist

from graphfeed_protos.errors import UsageError

# The innermost launcher first: torchrun under srun sets both its own variables and Slurm's.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's batch script and interactive shell are steps with such ids
_REMEDY = "Call torch.distributed.init_process_group first, or pass rank= and world_size=."


def from_process_group() -> tuple[int, int] | None:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else None


def find_rank(rank: int | None, world_size: int | None, told: tuple[int, int] | None) -> tuple[int, int]:
    """`told` is the trainer's or the process group's answer, which comes before the launcher's variables."""
    if world_size == 1:
        return 0, 1
    if rank is None or world_size is None:
        found = told or _from_environment()
        if found is None and (world_size or rank):
            raise UsageError(f"Only one of rank and world_size was given, and no launcher names the other. {_REMEDY}")
        found = found or (0, 1)
        rank, world_size = found[0] if rank is None else rank, world_size or found[1]
    if not 0 <= rank < world_size:
        raise UsageError(f"This is rank {rank}, but the world size is {world_size}. {_REMEDY}")
    return rank, world_size


def job_name() -> str:
    """Equal in the ranks of one launch on this node, and in no others. Empty where no launcher gives a way."""
    env = os.environ
    if "TORCHELASTIC_RUN_ID" in env:
        return f"torchrun {env['TORCHELASTIC_RUN_ID']} {os.getppid()} {env.get('TORCHELASTIC_RESTART_COUNT')}"
    if "OMPI_COMM_WORLD_RANK" in env:
        return f"mpirun {env.get('PMIX_NAMESPACE')} {os.getppid()}"
    if "SLURM_STEP_ID" in env:
        return f"srun {env.get('SLURM_JOB_ID')} {env['SLURM_STEP_ID']}"
    return f"port {env['MASTER_PORT']} {os.getppid()}" if "MASTER_PORT" in env else ""


def _from_environment() -> tuple[int, int] | None:
    for rank_name, size_name in _VARIABLES:
        rank, size = _number(rank_name), _number(size_name)
        if rank is not None and size is not None:
            return rank, size
    local_rank, size = _number("LOCAL_RANK"), _number("WORLD_SIZE")
    # Plain `python` inside sbatch has SLURM_NTASKS too, but is one rank. Only srun makes a numbered step.
    step, task = _number("SLURM_STEP_ID"), _number("SLURM_PROCID")
    tasks = _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS") or 1
    if step is not None and 0 <= step < _FIRST_SPECIAL_STEP and task is not None and tasks > 1:
        return _slurm_place(task, tasks)
    if local_rank is not None and size is not None and not (_number("NODE_RANK") or _number("GROUP_RANK")):
        return local_rank, size  # Lightning's ddp, before it has made the group
    if local_rank or _number("RANK") or (size or 1) > 1:
        raise UsageError(f"This process is one of several, but its launcher does not say which of how many. {_REMEDY}")
    return None


def _slurm_place(task: int, tasks: int) -> tuple[int, int]:
    """`srun --pty bash` starts every task, but only the first has the terminal, and the others' shells end at once."""
    task_pid = _number("SLURM_TASK_PID")
    if task or "SLURM_PTY_PORT" not in os.environ or os.getpgrp() == task_pid:
        return task, tasks  # an interactive shell would have given us a process group of our own
    if os.getsid(0) == task_pid:
        return 0, 1
    warnings.warn(
        f"graphfeed: Slurm's variables make this rank 0 of {tasks}, so it gets one share of the samples, but they "
        "seem to be those of an interactive shell (srun --pty). If this process runs alone, pass world_size=1. "
        "If it does not, unset SLURM_PTY_PORT.",
        stacklevel=2,
    )
    return task, tasks


def is_restarted() -> bool:
    """Whether torchrun or Slurm has started this job again after a failure."""
    return bool(_number("TORCHELASTIC_RESTART_COUNT") or _number("SLURM_RESTART_COUNT"))


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    try:
        number = int(text) if text else -1
    except ValueError:
        raise UsageError(f"The variable {name} is {text!r}, which is no number. Fix or unset it.") from None
    return number if number >= 0 else None  # -1 is a common way to say "not distributed"
