"""Rings of atoms with positions. The same in every release, since fixtures hold their fingerprint."""

import torch


def ring(at, atoms=None):
    atoms = atoms or 3 + at * at % 7
    steps = torch.arange(atoms)
    bonds = torch.stack([steps, steps.roll(1)])
    pos = torch.stack([steps, steps * steps % 5, steps * 0 + at], 1) / 2
    return {"x": torch.ones(atoms, 2), "pos": pos, "edge_index": torch.cat([bonds, bonds.flip(0)], 1)}


RINGS = [ring(at) for at in range(40)]
