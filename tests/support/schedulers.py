"""Processes as Slurm's terminal and torchrun's elastic agent arrange them."""

import multiprocessing
import os
import traceback
import warnings
from functools import partial

import torch.distributed as dist

from graphfeed import GraphFeedError, RemoteGraphDataset
from support.graphs import indices_of
from support.resume import take


def in_fork(work):
    """Starts a child now. The function that it returns waits for the result of `work`."""
    ours, theirs = multiprocessing.Pipe()
    if not (pid := os.fork()):
        try:
            theirs.send(work())
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    theirs.close()
    return lambda: (ours.recv(), os.waitpid(pid, 0))[0]


def under_a_terminal(how):
    """The samples and warnings of a process that is srun's task, is typed at its prompt, or has left its session."""

    def work():
        {"task": lambda: None, "prompt": os.setpgrp, "tmux": os.setsid}[how]()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            samples = indices_of(RemoteGraphDataset("train", 46))
        return len(samples), sorted({str(each.message) for each in caught})

    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        del os.environ[name]
    os.setsid()  # as Slurm does for the task that has the terminal
    os.environ["SLURM_TASK_PID"] = str(os.getpid())
    return in_fork(work)()


def attempts_on_one_store(attempts):
    """For each attempt, which names each rank's server: each rank's error."""
    port = int(os.environ["MASTER_PORT"])

    def work(attempt, rank, address):
        os.environ["TORCHELASTIC_RESTART_COUNT"] = str(attempt * rank)
        store = dist.TCPStore("127.0.0.1", port)
        # Only gloo gets keys of its own for each attempt, because it would find the old addresses.
        dist.init_process_group("gloo", store=dist.PrefixStore(str(attempt), store), rank=rank, world_size=2)
        dist.distributed_c10d._get_default_store = lambda: store
        try:
            take(RemoteGraphDataset("train", 3, address=address))
            return ""
        except GraphFeedError as error:
            return str(error)
        finally:
            dist.barrier()

    _agents_store = dist.TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False)
    errors = []
    for attempt, addresses in enumerate(attempts):
        ranks = [in_fork(partial(work, attempt, rank, address)) for rank, address in enumerate(addresses)]
        errors.append([result() for result in ranks])
    return errors
