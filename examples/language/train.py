"""Predicts the next token, with Lightning, under torchrun or mpirun.

    python make_data.py data
    data-server run 'train=data/train-*.pkl' val=data/val.jsonl --rule labels=pad:-100,language=category \\
        -- mpirun -n 2 python train.py

Or end that command with `-- torchrun --nproc-per-node 2 train.py`.
"""

import argparse
import gc
import os

import lightning
import torch
import torch.distributed.nn  # imported later, it keeps gloo's threads alive, which can abort the exit
from torch import nn

from graphfeed import Budget, RemoteGraphDataset

VOCABULARY = 32
PADDING = -100  # which cross_entropy ignores


class NextToken(lightning.LightningModule):
    def __init__(self, languages: int, width: int = 64) -> None:
        super().__init__()
        self.tokens, self.languages = nn.Embedding(VOCABULARY, width), nn.Embedding(languages, width)
        self.recurrent = nn.GRU(width, width, batch_first=True)
        self.decode = nn.Linear(width, VOCABULARY)

    def loss(self, batch: dict) -> torch.Tensor:
        hidden, _ = self.recurrent(self.tokens(batch["input_ids"]) + self.languages(batch["language"])[:, None])
        return nn.functional.cross_entropy(self.decode(hidden).transpose(1, 2), batch["labels"], ignore_index=PADDING)

    def training_step(self, batch: dict) -> torch.Tensor:
        return self.loss(batch)

    def validation_step(self, batch: dict) -> None:
        # Weighted by tokens, so that the mean is the same on any number of ranks.
        tokens = int(batch["labels_lengths"].sum())
        self.log("val_loss", self.loss(batch), batch_size=tokens, sync_dist=True, prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.01)


def tell_lightning_of_mpirun() -> None:
    """graphfeed reads Open MPI's variables by itself, but Lightning sees mpirun only through mpi4py."""
    for name, own in [("LOCAL_RANK", "LOCAL_RANK"), ("LOCAL_WORLD_SIZE", "LOCAL_SIZE"), ("WORLD_SIZE", "SIZE")]:
        os.environ[name] = os.environ[f"OMPI_COMM_WORLD_{own}"]
    os.environ["NODE_RANK"] = str(int(os.environ["OMPI_COMM_WORLD_RANK"]) // int(os.environ["LOCAL_WORLD_SIZE"]))
    os.environ.setdefault("MASTER_PORT", "29500")  # on several nodes, set MASTER_ADDR too


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokens", type=int, default=2048, help="in a batch, padding included")
    parser.add_argument("--batch-size", type=int, help="a fixed number of sentences, in place of --tokens")
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    size = args.batch_size or Budget(tokens=args.tokens)  # sentences of like length need little padding
    train = RemoteGraphDataset("train", size, shuffle=True)
    val = RemoteGraphDataset("val", size)

    if "OMPI_COMM_WORLD_RANK" in os.environ:
        tell_lightning_of_mpirun()
    devices, ranks = (int(os.environ.get(name, 1)) for name in ("LOCAL_WORLD_SIZE", "WORLD_SIZE"))
    trainer = lightning.Trainer(
        strategy="ddp", devices=devices, num_nodes=ranks // devices, max_epochs=args.epochs, logger=False
    )
    lightning.seed_everything(0)
    trainer.fit(NextToken(languages=len(train.info.fields["language"].categories)), train, val)
    if trainer.is_global_zero:
        loss = trainer.callback_metrics["val_loss"]
        print(f"validation loss {loss:.3f} after {trainer.global_step} steps on {trainer.world_size} ranks")
    del trainer  # gloo's threads end only once nothing holds their group
    gc.collect()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
