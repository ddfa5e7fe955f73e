"""Writes made-up structures to structures.extxyz in the current folder: clusters, and cells that repeat."""

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from vesin import ase_neighbor_list

STRUCTURES = 1000
DEPTH = {1: 0.5, 6: 1.0, 8: 1.5}  # of each element's well
SITES = 1.5 * np.indices((3, 3, 3)).reshape(3, -1).T


def structure(random: np.random.Generator) -> Atoms:
    count = random.integers(3, 13)
    positions = random.permutation(SITES)[:count] + random.normal(0, 0.15, (count, 3))
    atoms = Atoms(random.choice(list(DEPTH), count), positions, cell=[4.5] * 3, pbc=random.random() < 0.5)
    i, j, distances = ase_neighbor_list("ijd", atoms, 3.0)
    depths = np.array([DEPTH[z] for z in atoms.numbers])
    energy = -(depths[i] * depths[j] * np.exp(-2 * (distances - 1.5) ** 2)).sum() / 2
    atoms.calc = SinglePointCalculator(atoms, energy=energy)
    return atoms


if __name__ == "__main__":
    random = np.random.default_rng(0)
    ase.io.write("structures.extxyz", [structure(random) for _ in range(STRUCTURES)])
