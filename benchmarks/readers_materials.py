"""HDF5, LMDB and ASE's formats: how each library writes molecules, and hands them to Python."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np


def _molecules(count: int, atoms: tuple[int, int] = (9, 30)) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(0)
    for size in random.integers(*atoms, count):
        pos, forces = random.normal(size=(2, size, 3))
        yield {"z": random.integers(1, 10, size), "pos": pos, "forces": forces, "energy": random.normal()}


def _structures(count: int) -> Iterator[Any]:
    from ase import Atoms
    from ase.calculators.singlepoint import SinglePointCalculator

    for each in _molecules(count):
        atoms = Atoms(each["z"], each["pos"], cell=[10, 10, 10], pbc=True)
        atoms.calc = SinglePointCalculator(atoms, energy=each["energy"], forces=each["forces"])
        yield atoms


def write_groups(path: Path, count: int) -> Path:
    import h5py

    with h5py.File(path := path.with_suffix(".h5"), "w") as file:
        for index, molecule in enumerate(_molecules(count)):
            file.create_group(f"molecule_{index}").update(molecule)
    return path


def read_groups(source: Path) -> None:
    import h5py

    with h5py.File(source) as file:
        for group in file.values():
            {name: dataset[()] for name, dataset in group.items()}


def write_columns(path: Path, count: int) -> Path:
    import h5py

    molecules = list(_molecules(count, (21, 22)))
    with h5py.File(path := path.with_suffix(".h5"), "w") as file:
        for name in molecules[0]:
            file.create_dataset(name, data=np.array([each[name] for each in molecules]), compression="gzip")
    return path


def read_columns(source: Path) -> None:
    import h5py

    with h5py.File(source) as file:
        columns = {name: dataset[()] for name, dataset in file.items()}
    [dict(zip(columns, row)) for row in zip(*columns.values())]


def _write_lmdb(path: Path, samples: Iterable[Any]) -> Path:
    import lmdb

    path = path.with_suffix(".lmdb")
    with lmdb.open(str(path), 2**40, subdir=False, lock=False) as database, database.begin(write=True) as transaction:
        for index, sample in enumerate(samples):
            transaction.put(b"%d" % index, pickle.dumps(sample, -1))
        transaction.put(b"length", pickle.dumps(index + 1, -1))
    return path


def write_graphs(path: Path, count: int) -> Path:
    """As OC20."""
    import torch
    from torch_geometric.data import Data

    def graph(each: dict[str, Any]) -> Data:
        return Data(y=each.pop("energy"), **{name: torch.tensor(array) for name, array in each.items()})

    return _write_lmdb(path, map(graph, _molecules(count)))


def write_dicts(path: Path, count: int) -> Path:
    return _write_lmdb(path, _molecules(count))


def read_lmdb(source: Path) -> None:
    import lmdb

    with lmdb.open(str(source), subdir=False, readonly=True, lock=False) as database, database.begin() as transaction:
        for index in range(pickle.loads(transaction.get(b"length"))):
            pickle.loads(transaction.get(b"%d" % index))


def _ase_writer(suffix: str) -> Callable[[Path, int], Path]:
    def write(path: Path, count: int) -> Path:
        import ase.io

        ase.io.write(path := path.with_suffix(suffix), list(_structures(count)))
        return path

    return write


def write_database(path: Path, count: int) -> Path:
    import ase.db

    with ase.db.connect(path := path.with_suffix(".db"), append=False) as database:  # in one transaction
        for atoms in _structures(count):
            database.write(atoms)
    return path


def read_structures(source: Path) -> None:
    import ase.io

    for _ in ase.io.iread(source):
        pass


CASES: dict[str, tuple[Callable[[Path, int], Path], Callable[[Path], None]]] = {
    "HDF5 groups": (write_groups, read_groups),
    "HDF5 columns": (write_columns, read_columns),
    "LMDB of PyG graphs": (write_graphs, read_lmdb),
    "LMDB of numpy dicts": (write_dicts, read_lmdb),
    "extxyz": (_ase_writer(".extxyz"), read_structures),
    "ASE .traj": (_ase_writer(".traj"), read_structures),
    "ASE .db": (write_database, read_structures),
}
