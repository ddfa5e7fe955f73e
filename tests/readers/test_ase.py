"""Structures, against what ASE reads from the files that it wrote."""

import bz2
import gc
import gzip
import json
import lzma
import pickle
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

from graphfeed import Budget
from graphfeed_server.readers.atoms.other_formats import read_other
from graphfeed_server.readers.formats import format_of
from support.collect import collect, exactly
from support.loads import assert_holds, assert_says, batches, live, refusal, saved, whole, written
from support.servers import load

pytest.importorskip("ase")
import ase.db
import ase.io
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from ase.neighborlist import neighbor_list

RANDOM = np.random.default_rng(0)
WATER = '3\nenergy=-1.5 pbc="F F F"\nO 0.000 0.000 0.000\nH 0.000 0.757 0.586\nH 0.000 -0.757 0.586\n'


def structure(count):
    atoms = ase.Atoms(RANDOM.integers(1, 9, count), RANDOM.random((count, 3)) * 3, pbc=[True, True, count > 3])
    atoms.cell = 3 * np.eye(3) + np.tril(RANDOM.random((3, 3)))
    results = {"forces": RANDOM.random((count, 3)), "stress": RANDOM.random(6), "dipole": RANDOM.random(3)}
    atoms.calc = SinglePointCalculator(atoms, energy=-1e5 * RANDOM.random(), **results)
    return atoms


def write(path, structures):
    ase.io.write(path, structures)
    return path


def read(path):
    return collect(format_of(path).read, path)


def as_sample(atoms):
    results = {name: np.asarray(value) for name, value in getattr(atoms.calc, "results", {}).items()}
    return {"z": atoms.numbers, "pos": atoms.positions, "cell": atoms.cell.array, "pbc": atoms.pbc, **results}


def as_batch(samples, joined=("z", "pos", "forces")):
    join = {key: np.concatenate if key in joined else np.stack for key in samples[0]}
    batch = {key: torch.from_numpy(join[key]([each[key] for each in samples])) for key in join}
    return batch | {"batch": torch.repeat_interleave(torch.tensor([len(each["z"]) for each in samples]))}


@pytest.mark.parametrize("name", ["a.extxyz", "a.xyz.gz", "a.extxyz.xz", "a.extxyz.bz2", "a.traj", "a.db"])
def test_samples_and_batches_are_what_ase_reads(tmp_path, name):
    path = write(tmp_path / name, [structure(count) for count in (3, 1, 12, 6)])
    expected = list(map(as_sample, ase.io.read(path, ":")))
    assert exactly(read(path)) == exactly(expected)
    assert_holds(whole(path), **as_batch(expected))


@pytest.mark.parametrize("counts", [[1] * 4, [3] * 4, [6] * 4, [9] * 4, [5] * 4, [3], [3, 6, 9]])
def test_the_number_of_atoms_does_not_change_what_is_stacked(tmp_path, counts):
    structures = list(map(structure, counts))
    for atoms in structures:
        atoms.info |= {"virial": RANDOM.random((3, 3)), "REF_stress": RANDOM.random(9), "levels": RANDOM.random(4)}
        atoms.arrays |= {"REF_forces": RANDOM.random((len(atoms), 3)), "atomic_dipole": RANDOM.random((len(atoms), 3))}
    path, per_atom = write(tmp_path / "a.extxyz", structures), ("REF_forces", "atomic_dipole")
    expected = [
        as_sample(each) | each.info | {key: each.arrays[key] for key in per_atom} for each in ase.io.read(path, ":")
    ]
    assert not load(path)[0].warnings
    for client in ({}, {"sample_transform": dict}):
        assert_holds(whole(path, client), **as_batch(expected, ("z", "pos", "forces", *per_atom)))


def test_a_vector_that_could_be_per_atom_draws_a_warning_whose_remedy_works():
    path = written(WATER.replace("energy", 'field="1.0 2 3" energy') * 2, "a.xyz")
    assert_says(load(path)[0].warnings[0], "--rule field=stack")
    assert whole(path, rule="field=stack")["field"].shape == (2, 3)


def with_neighbors(sample):
    atoms = ase.Atoms(
        sample["z"].numpy(), sample["pos"].numpy(), cell=sample["cell"].numpy(), pbc=sample["pbc"].numpy()
    )
    i, j, shifts, lengths = neighbor_list("ijSd", atoms, 2.5)
    return {**sample, "edge_index": np.stack([i, j]), "shifts": shifts, "d": lengths}


@pytest.mark.parametrize("as_option", ["preprocess", "sample_transform"])
@pytest.mark.parametrize("kind", ["water", "cells"])
def test_neighbor_lists_give_the_right_distances_in_a_batch(tmp_path, kind, as_option):
    """Each water has 3 atoms and 6 edges, beside a cell of 3 rows and a stress of 6."""
    text = WATER.replace("energy", 'stress="1 0 0 0 1 0 0 0 1" energy') * 3
    path = written(text, "a.xyz") if kind == "water" else write(tmp_path / "a.traj", list(map(structure, (3, 6, 1))))
    if as_option == "preprocess":
        batch = whole(path, preprocess=live(with_neighbors), rule="d=concat")
    else:
        batch = whole(path, {"sample_transform": with_neighbors})
    (i, j), pos = batch["edge_index"], batch["pos"]
    shifts = torch.einsum("ea,eab->eb", batch["shifts"].double(), batch["cell"][batch["batch"][i]])
    torch.testing.assert_close((pos[j] - pos[i] + shifts).norm(dim=1), batch["d"])
    assert len(i) >= 18 and batch["stress"].shape == (3, 6) and batch["energy"].shape == (3,)


@pytest.mark.slow
def test_a_static_batch_has_a_cell_for_each_graph(tmp_path):
    path = write(tmp_path / "a.traj", [structure(3) for _ in range(5)])
    for batch in batches(path, Budget(nodes=16, graphs=4, static=True)):
        assert batch["cell"].shape == (len(batch["energy"]), 3, 3) and len(batch["forces"]) == len(batch["pos"]) == 16


def test_the_same_dicts_in_a_pt_file_keep_their_batches():
    samples = [as_sample(structure(count)) for count in (2, 4)]
    assert whole(saved(samples))["cell"].shape == (6, 3)


def test_a_row_of_a_database_has_its_pairs_and_data_and_the_file_is_not_changed(tmp_path):
    with ase.db.connect(path := tmp_path / "postgres?#@1.db") as database:
        for at in range(300):
            database.write(ase.Atoms("H2"), name=f"m{at}", gap=at / 3, data={"gap": [at, 0.5], "tags": ["a"]})
    database.delete([2])
    before = path.read_bytes()
    found = [{key: each[key] for key in list(each)[4:]} for each in read(path)]
    expected = [
        {"name": f"m{at}", "gap": np.array(at / 3), "info_gap": np.array([at, 0.5]), "tags": ["a"]}
        for at in range(300)
        if at != 1
    ]
    assert exactly(found) == exactly(expected)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_another_sqlite_database_is_refused_and_not_changed(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "a.db")) as connection:
        connection.execute("CREATE TABLE molecules (smiles)")
    before = path.read_bytes()
    assert "not ASE's" in refusal(path) and path.read_bytes() == before


def test_a_folder_of_fairchem_shards(tmp_path):
    lmdb, structures = pytest.importorskip("lmdb"), [structure(count) for count in range(1, 23)]
    for shard in range(2):
        with lmdb.open(str(tmp_path / f"db_{shard}.aselmdb"), subdir=False) as file, file.begin(write=True) as writer:
            for at, atoms in enumerate(structures[11 * shard :][:11], 1):
                row = {
                    "numbers": atoms.numbers,
                    "positions": atoms.positions,
                    "cell": atoms.cell.array,
                    "pbc": atoms.pbc,
                }
                row |= atoms.calc.results | {"calculator": "unknown", "calculator_parameters": {}, "data": {"sid": "a"}}
                text = ase.io.jsonio.encode(row) if shard else json.dumps(row, default=np.ndarray.tolist)
                writer.put(b"%d" % at, zlib.compress(text.encode()))
            writer.put(b"nextid", zlib.compress(b"12"))
    assert_holds(whole(tmp_path), **as_batch(list(map(as_sample, structures))), sid=["a"] * 22)


@pytest.mark.parametrize("name", ["a.extxyz", "a.traj", "a.db"])
def test_fixed_atoms_keep_their_forces_and_give_a_mask(tmp_path, name):
    atoms = structure(3)
    atoms.set_constraint(FixAtoms([1]))
    (sample,) = read(write(tmp_path / name, [atoms]))
    if not ase.io.read(tmp_path / name).constraints:
        pytest.skip("this ASE writes no constraints in this format")
    assert sample["move_mask"].tolist() == [True, False, True]
    assert np.array_equal(sample["forces"], ase.io.read(tmp_path / name).get_forces(apply_constraint=False))


@pytest.mark.parametrize("name", ["a.cif", "a.pdb", "a.cif.gz", "a.gen", "a.xsf", "a.vasp", "POSCAR"])
def test_other_formats_are_what_ase_reads(tmp_path, name):
    structures = [ase.Atoms("COH", RANDOM.random((3, 3)) * 3, cell=[4, 4, 5], pbc=True) for _ in range(2)]
    path = write(tmp_path / name, structures if "cif" in name or "pdb" in name else structures[0])
    found = [{key: each[key] for key in ("z", "pos", "cell", "pbc")} for each in collect(read_other, path)]
    assert exactly(found) == exactly(list(map(as_sample, ase.io.read(path, ":"))))
    if "." in name:
        assert whole(path)["cell"].shape == (len(found), 3, 3)


def test_vasp_files_open_nothing_beside_them(tmp_path):
    text = "no names\n1.0\n3 0 0\n0 3 0\n0 0 3\n1\nDirect\n0 0 0\n"
    (path := tmp_path / "a.vasp").write_text(text)
    (tmp_path / "POTCAR").write_text("TITEL  = PAW_PBE Cu 22Jun2005\n")
    assert ase.io.read(path).numbers.tolist() == [29]
    assert_says(refusal(path), "ASE cannot read it as vasp")


def test_an_outcar_must_be_finished(tmp_path):
    if not (example := Path(ase.__file__).parent / "test/testdata/vasp/OUTCAR_example_1").exists():
        pytest.skip("this ASE comes without its examples")
    path = written(text := example.read_text(), "a.outcar")
    assert read(path)[0]["forces"].tolist() == ase.io.read(example).calc.results["forces"].tolist()
    assert_says(refusal(written(text[: text.index("General timing")], "a.outcar")), "cut off")


@pytest.mark.parametrize(
    "content",
    [
        (WATER * 2).replace("\n", "\r\n").encode("utf-8-sig"),
        (WATER * 2).encode("utf-16"),
        (WATER * 2).replace(" 0.", "\t0.").rstrip().encode(),
        f"\n{WATER}\n  \n{WATER}\n\n".encode(),
        *(module.compress(WATER.encode()) * 2 for module in (gzip, bz2, lzma)),
    ],
    ids=lambda _: "",
)
def test_text_as_people_save_it(content):
    assert exactly(read(written(content, "a.xyz"))) == exactly(read(written(WATER, "a.xyz")) * 2)


def test_titles_ids_whole_energies_and_taken_names():
    def comments(*lines):
        return whole(written("".join(f"1\n{line}\nH 0 0 0\n" for line in lines), "a.xyz"))

    assert comments("bulk cell", "it's water")["comment"] == ["bulk cell", "it's water"]
    batch = comments("id=007 energy=0 z=5", "id=100 energy=0.1 z=6")
    assert_holds(batch, id=["007", "100"], z=torch.tensor([1, 1]), info_z=torch.tensor([5, 6]))
    assert batch["energy"].tolist() == [0, 0.1]


def test_columns_without_a_name_draw_a_warning():
    assert_says(load(written("1\n\nH 0 0 0 1 2 3\n", "a.xyz"))[0].warnings[0], "7 columns", "Properties=")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("0.757", "0,757", "frame at line 6"),
        ("O ", "Qq ", "Qq"),
        (" 0.757", "", "line 9 has 3 columns"),
        (" 0.757", " 0 757", "line 9 has 5 columns"),
        ("-1.5", "-1,5", "field energy"),
        ("energy", "Properties=species:S:1:xyz:R:3 energy", "species and pos"),
        ("energy", "Properties=species:S:1:pos:R:9999999999 energy", "line 8 has 4 columns"),
    ],
)
def test_a_bad_frame_is_a_bad_sample(old, new, words):
    path = written(WATER + WATER.replace(old, new) + WATER, "a.xyz")
    assert_says(refusal(path), "sample 1", words)
    with pytest.warns(match="skipped 1 bad"):
        assert whole(path, skip_bad=True)["sample_index"].tolist() == [0, 2]


@pytest.mark.parametrize("count", ["2", "4", "-3", "three", "999999999999"])
def test_a_wrong_count_stops_the_load(count):
    assert_says(refusal(written(WATER + count + WATER[1:] + WATER, "a.xyz"), skip_bad=True), "a.xyz: line")


@pytest.mark.parametrize(
    ("name", "step"), [("a.extxyz", 9), ("a.xyz.gz", 19), ("a.traj", 31), ("a.db", 1999), ("a.pdb", 7)]
)
def test_a_cut_within_the_last_frame_is_an_error(tmp_path, name, step):
    structures = [structure(3) for _ in range(3)]
    content = write(tmp_path / name, structures).read_bytes()
    first = len(write(tmp_path / f"first_{name}", structures[:2]).read_bytes()) if name != "a.db" else 0
    start = content.rindex(b"MODEL") + 5 if name == "a.pdb" else first + 1
    for size in range(len(content) - (5 if name == "a.pdb" else 2), start, -step):
        (tmp_path / name).write_bytes(content[:size])
        assert name in refusal(tmp_path / name), size


def test_a_trajectory_of_pickles_is_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return Path.mkdir, (tmp_path / "ran",)

    assert "its header" in refusal(written(b"PickleTrajectory" + pickle.dumps(MakesFolder()), "a.traj"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["a.extxyz", "a.traj", "a.db"])
def test_it_leaves_nothing_to_the_collector_which_a_load_turns_off(tmp_path, name):
    read(path := write(tmp_path / name, [structure(2)] * 60))
    gc.collect()
    gc.disable()
    try:
        read(path)
        assert gc.collect() < 60
    finally:
        gc.enable()


def test_second_lines_as_other_programs_write_them():
    def comments(*lines):
        return whole(written("".join(f"1\n{line}\nH 0 0 0\n" for line in lines), "a.xyz"))

    batch = comments("smiles=F REF_energy=0 ok=T", "smiles=C REF_energy=-1.5 ok=F")
    assert (batch["smiles"], batch["REF_energy"].tolist(), batch["ok"].tolist()) == (
        ["F", "C"],
        [0, -1.5],
        [True, False],
    )
    assert comments('lattice="2 0 0 0 2 0 0 0 2" PBC="T T F"')["cell"].tolist() == [(2 * np.eye(3)).tolist()]
    assert comments("CC(=O)O")["comment"] == ["CC(=O)O"]


def test_the_remedy_for_a_missing_move_mask_leaves_the_atoms_free():
    frames = "1\nProperties=species:S:1:pos:R:3:move_mask:L:1\nH 0 0 0 F\n" * 2 + "1\n\nH 0 0 0\n"
    path = written(frames.replace("\n\n", "\nProperties=species:S:1:pos:R:3\n"), "a.xyz")
    assert_says(refusal(path), "--fill move_mask=1")
    assert whole(path, fill="move_mask=1")["move_mask"].tolist() == [False, False, True]


def test_structures_under_other_names_draw_a_warning():
    (dataset,) = load(written(WATER, "a.xyz"), rename="pos=positions,z=atomic_numbers")
    assert_says(dataset.warnings[0], "neither z nor pos", "--rule positions=concat")
