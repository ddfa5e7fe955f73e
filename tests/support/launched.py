"""What the ranks do in the tests of launchers."""

import os
import warnings

import torch.distributed as dist
from torch.utils.data import DataLoader

from graphfeed import GraphFeedError, RemoteGraphDataset
from support.graphs import assert_right, indices_of, random_graphs
from support.resume import take


def resume_in_group(states, stops):
    """For each state and stop: the samples taken in epoch 1, and the state after."""
    datasets = [RemoteGraphDataset("train", 3, shuffle=True) for _ in states]
    dist.init_process_group("gloo")
    results = []
    for dataset, state, stop in zip(datasets, states, stops):
        if state:
            dataset.load_state_dict(state)
        dataset.set_epoch(1)
        results.append([take(dataset, stop), dataset.state_dict()])
    dist.barrier()
    return results


def warnings_of_disagreement(in_group):
    """Rank 1 differs in nothing, then in its seed, batch size and world size."""
    rank, found = int(os.environ["RANK"]), []
    if in_group:
        dist.init_process_group("gloo")
    for change in ({}, {"seed": 1 + rank}, {"batch_size": 4 + rank}, {"world_size": 3 + rank}):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            take(RemoteGraphDataset("train", **{"batch_size": 3, "shuffle": True} | change))
        found.append([str(each.message) for each in caught])
    if in_group:
        dist.barrier()
    return found


def warnings_of_epochs():
    """Three epochs in step, and then three more after rank 0 has made a pass by itself."""
    dist.init_process_group("gloo")
    dataset, found = RemoteGraphDataset("train", 2, shuffle=True), []
    for extra_pass in (False, True):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            if extra_pass and dist.get_rank() == 0:
                take(dataset)
            for _ in range(3):
                for _ in dataset:
                    dist.barrier()
        found.append([str(each.message) for each in caught])
    return found


def spawned_rank(rank, dataset, store, queue):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    queue.put([take(dataset), take(dataset)])
    dist.barrier()


def under_fabric():
    from lightning.fabric import Fabric
    from torchdata.stateful_dataloader import StatefulDataLoader

    loaders = [kind(RemoteGraphDataset("train", 3, shuffle=True), None) for kind in (DataLoader, StatefulDataLoader)]
    fabric = Fabric(accelerator="cpu", strategy="ddp", devices=2)
    fabric.launch()
    epochs = [[take(loader), take(loader)] for loader in fabric.setup_dataloaders(*loaders)]
    fabric.barrier()
    return epochs


def under_accelerate():
    """The samples of a bare dataset, and the error from each way of preparing a loader."""
    from accelerate import Accelerator
    from accelerate.data_loader import prepare_data_loader

    dataset, accelerator = RemoteGraphDataset("train", 3, shuffle=True), Accelerator(cpu=True)
    assert accelerator.num_processes == 2
    batches, errors = list(accelerator.prepare(dataset)), []
    for batch in batches:
        assert_right(batch, random_graphs(46))
    for dispatch in (False, True, None):
        for options in (
            {},
            {"batch_size": 1},
            {"num_workers": 1, "multiprocessing_context": "fork"},
            {"num_workers": 1, "multiprocessing_context": "spawn"},
        ):
            loader = DataLoader(dataset, **{"batch_size": None} | options)
            loader = prepare_data_loader(loader, accelerator.device, put_on_device=True, dispatch_batches=dispatch)
            try:
                next(iter(loader))
            except GraphFeedError as error:
                errors.append(str(error))
    accelerator.wait_for_everyone()
    return [indices_of([batch]) for batch in batches], errors


def outlive_rank_0():
    """Rank 0 holds the group's store, and leaves with it."""
    from support.servers import wait_until
    from support.sidecar import is_gone

    dist.init_process_group("gloo")
    pids = [None, None]
    dist.all_gather_object(pids, os.getpid())
    dataset = RemoteGraphDataset("train", 3, shuffle=True)
    first = take(dataset)
    if dist.get_rank() == 1:
        wait_until(lambda: is_gone(pids[0]))
    return [first, take(dataset)]
