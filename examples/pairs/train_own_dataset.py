"""One word changes: three splits on two ranks hold one copy of entities.pt. See also train.py.

python make_data.py
torchrun --standalone --nproc-per-node 2 train_own_dataset.py

With --load torch they hold six, and the weights come out the same.
"""

import argparse

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported later, it keeps gloo's threads alive, which can abort the exit
from dataset import splits
from model import fit_and_test
from torch.utils.data import DistributedSampler
from torch_geometric.loader import DataLoader

import graphfeed

LOADS = {"graphfeed": graphfeed.load, "torch": torch.load}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--load", choices=LOADS, default="graphfeed")
    datasets = splits(LOADS[parser.parse_args().load])
    dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU
    samplers = [DistributedSampler(pairs, shuffle=name == "train") for name, pairs in datasets.items()]
    fit_and_test(*(DataLoader(each.dataset, 128, sampler=each, num_workers=1) for each in samplers))
    dist.destroy_process_group()  # after the model is gone: freeing a gloo group along with it can deadlock
