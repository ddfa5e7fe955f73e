"""Labels the hits of detector events, with Lightning and without PyG. Both training scripts use it."""

import argparse
import gc
import os

import lightning
import torch
import torch.distributed.nn  # imported later, it keeps gloo's threads alive, which can abort the exit
from torch import nn


class HitClassifier(lightning.LightningModule):
    def __init__(self, features: int, width: int = 32) -> None:
        super().__init__()
        self.encode = nn.Linear(features, width)
        self.message = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU())
        self.decode = nn.Linear(width, 2)

    def forward(self, batch: dict) -> torch.Tensor:
        hits = self.encode(batch["node_features"])
        source, target = batch["edge_indices"]
        messages = self.message(torch.cat([hits[target], hits[source] - hits[target]], 1))
        return self.decode(hits.index_add(0, target, messages))

    def training_step(self, batch: dict) -> torch.Tensor:
        return nn.functional.cross_entropy(self(batch), batch["labels"])

    def validation_step(self, batch: dict) -> None:
        self.log_accuracy("val_accuracy", batch)

    def test_step(self, batch: dict) -> None:
        self.log_accuracy("test_accuracy", batch)

    def log_accuracy(self, name: str, batch: dict) -> None:
        right = self(batch).argmax(1) == batch["labels"]
        # Weighted by hits, so that the mean is the same on any number of ranks.
        self.log(name, right.float().mean(), batch_size=len(right), sync_dist=True, prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.01)


def options(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--strategy", default="ddp")
    parser.add_argument("--devices", type=int, default=int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--epochs", type=int, default=5)
    return parser


def fit_and_test(args: argparse.Namespace, train, val, test, *, features: int, events: int) -> None:
    lightning.seed_everything(0)
    model = HitClassifier(features)
    trainer = lightning.Trainer(strategy=args.strategy, devices=args.devices, max_epochs=args.epochs, logger=False)
    trainer.fit(model, train, val)
    (result,) = trainer.test(model, test, verbose=False)
    if trainer.is_global_zero:
        print(f"test accuracy {result['test_accuracy']:.3f} after {events} events in each epoch")
    if torch.distributed.is_initialized():  # gloo's threads end only once nothing holds their group
        del trainer, model
        gc.collect()
        torch.distributed.destroy_process_group()
