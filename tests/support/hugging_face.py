"""Stand-ins for the user's model and collate function, in a Hugging Face Trainer."""

import json
import os
from pathlib import Path

import torch


def collate(samples):
    return {"x": torch.cat([sample["x"] for sample in samples])}


class Model(torch.nn.Module):
    """Writes down each step's features, in a file for each rank."""

    def __init__(self):
        super().__init__()
        self.weight, self.steps = torch.nn.Parameter(torch.zeros(())), []

    def forward(self, x, **_):
        self.steps.append(x[:, 0].tolist())
        with Path(f"steps-{os.environ.get('RANK', 0)}").open("a") as file:
            print(json.dumps(self.steps[-1]), file=file)
        return {"loss": self.weight * x.mean()}
