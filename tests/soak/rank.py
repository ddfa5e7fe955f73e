"""One rank of the soak test. It goes on from the checkpoint, if there is one, until the file `stop` or step STEPS."""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import graphfeed

BATCHES_IN_A_STEP, STEPS_BETWEEN_CHECKPOINTS = 4, 23  # so that checkpoints fall anywhere in an epoch


def loss_of(model, batch):
    senders, receivers = batch["edge_index"]
    messages = torch.zeros_like(batch["x"]).index_add(0, receivers, batch["x"][senders])
    return torch.nn.functional.cross_entropy(model(batch["x"] + messages), batch["y"])


def gathered(tensor):
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, tensor)
    return torch.stack(parts)


def hashed(before, batch):
    """Weights forget an early mistake, and this does not."""
    data = b"".join(value.numpy().tobytes() for value in batch.values() if torch.is_tensor(value))
    return torch.tensor(list(hashlib.sha256(before.numpy().tobytes() + data).digest()), dtype=torch.uint8)


def endless(dataset):
    while True:
        yield from dataset


def main(source, folder, store, last_step, pause):
    rank = int(os.environ["RANK"])
    graphfeed.launch(source)  # it shares the server of `run`, so five processes may each start it again
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=int(os.environ["WORLD_SIZE"]))
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Tanh(), torch.nn.Linear(16, 5))
    transport = "grpc" if rank == 3 else "shm"
    train = graphfeed.RemoteGraphDataset(batch_size=16, shuffle=True, device="cpu", transport=transport)
    step, digest, checkpoint = 0, torch.zeros(32, dtype=torch.uint8), folder / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        train.load_state_dict(saved["data"])
        step, digest = saved["step"], saved["digests"][rank]
    batches, is_last = endless(train), False
    while not is_last:
        model.zero_grad()
        for _ in range(BATCHES_IN_A_STEP):
            loss_of(model, batch := next(batches)).backward()
            digest = hashed(digest, batch)
        step += 1
        # Summed in the order of the ranks. DDP's order changes after its first step, and so after each resume.
        stops = torch.tensor([float(step == last_step or (folder / "stop").exists())])
        total = gathered(torch.cat([*(each.grad.flatten() for each in model.parameters()), stops])).sum(0)
        weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach() - 0.01 * total[:-1]
        torch.nn.utils.vector_to_parameters(weights, model.parameters())
        is_last = bool(total[-1])
        if step % STEPS_BETWEEN_CHECKPOINTS == 0:
            state = {"model": model.state_dict(), "data": train.state_dict(), "step": step, "digests": gathered(digest)}
            if rank == 0:
                torch.save(state, folder / "draft.pt")
                (folder / "draft.pt").replace(checkpoint)
        time.sleep(pause)
    result = {"steps": step, "epoch": train.epoch, "weights": weights.tolist(), "batches": gathered(digest).tolist()}
    if rank == 0:
        (folder / "result.json").write_text(json.dumps(result))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]), float(sys.argv[5]))
