"""The fast path: the server runs the Dataset once, and holds each entity once. See also train_own_dataset.py.

python make_data.py
data-server run dataset.py:splits -- torchrun --standalone --nproc-per-node 2 train.py
"""

import torch.distributed as dist
import torch.distributed.nn  # noqa: F401 (imported later, it keeps gloo's threads alive, which can abort the exit)
from model import fit_and_test

from graphfeed import RemoteGraphDataset

if __name__ == "__main__":
    dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU
    fit_and_test(*(RemoteGraphDataset(name, 128, shuffle=name == "train") for name in ("train", "val", "test")))
    dist.destroy_process_group()  # after the model is gone: freeing a gloo group along with it can deadlock
