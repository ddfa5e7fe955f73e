"""An `ase.Atoms` as a sample."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from graphfeed_protos.errors import LoadError

from ...limits import MAX_NESTING
from ..chunks import Sized, add_sized
from ..samples import BadSample, Sink, TensorArray, damaged

_BYTES_PER_ATOM = 100
_ONE_NUMBER = ("energy", "free_energy")


def add_structures(sink: Sink, samples: Iterable[Any]) -> None:
    add_sized(sink, map(sized, samples))


def sized(sample: Any) -> Sized:
    return sample, 0 if type(sample) is BadSample else _BYTES_PER_ATOM * len(sample["z"])


def sample_of(atoms: Any, *more_info: Mapping[str, Any]) -> dict[str, Any] | BadSample:
    """`atoms` is of no use afterwards."""
    arrays = dict(atoms.arrays)
    sample = {"z": arrays.pop("numbers"), "pos": arrays.pop("positions"), "cell": atoms.cell.array, "pbc": atoms.pbc}
    results = getattr(atoms.calc, "results", {})
    if atoms.calc is not None:  # it refers to itself, and a load turns the collector off
        vars(atoms.calc).clear()
    # As they were saved: the getters would apply constraints. `energy=0` in a file is a float too.
    for name, value in results.items():
        sample[name] = value = np.asarray(value)
        if value.dtype.kind in "iu":
            sample[name] = value.astype(float)
        if name in _ONE_NUMBER and (value.ndim or value.dtype.kind not in "iuf"):
            return BadSample(f"is {str(value.tolist())[:60]}, and not one number.", name)
    if (mask := _move_mask(atoms)) is not None:
        arrays["move_mask"] = mask
    for prefix, values in (("arrays_", arrays), *(("info_", each) for each in (atoms.info, *more_info))):
        for key, value in values.items():
            while key in sample:
                key = prefix + str(key)
            sample[key] = value
    return {key: _plain(value) for key, value in sample.items()}


@contextlib.contextmanager
def reading(place: str) -> Iterator[None]:
    """For a failure that no skipping can get past."""
    try:
        yield
    except (LoadError, MemoryError):
        raise
    except Exception as error:  # ASE has no error of its own for a bad file
        raise damaged(f"ASE cannot read {place} ({describe(error)})") from None


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error)[:200]}".removesuffix(": ")


def _move_mask(atoms: Any) -> np.ndarray | None:
    """The column that ASE turns into constraints, and back."""
    fixing = [each for each in atoms.constraints if type(each).__name__ in ("FixAtoms", "FixCartesian")]
    if not fixing:
        return None
    free = np.ones((len(atoms), 3))
    for constraint in fixing:
        constraint.adjust_forces(atoms, free)
    return free[:, 0] != 0 if all(type(each).__name__ == "FixAtoms" for each in fixing) else free != 0


def _plain(value: Any, depth: int = 0) -> Any:
    """Numbers become tensors in ASE's dtypes. A Python float would be float32 in a batch."""
    if isinstance(value, np.ndarray):
        return value.view(TensorArray) if value.dtype.kind in "biufc" else value.tolist()
    if type(value).__name__ == "Spacegroup":
        value = value.no
    if isinstance(value, dict) and depth < MAX_NESTING:
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if not isinstance(value, np.generic | int | float | list) or _is_no_table(value):
        return value
    return _plain(np.asarray(value))


def _is_no_table(value: Any) -> bool:
    """A list that is ragged, or holds more than numbers."""
    if not isinstance(value, list):
        return False
    try:
        return np.asarray(value).dtype.kind not in "biuf"
    except ValueError:
        return True
