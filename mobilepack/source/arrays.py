"""Reading .npy and .npz files, and matching their arrays to a list of names. Imports no framework."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from mobilepack.core.errors import MobilepackError
from mobilepack.core.signature import Tensors
from mobilepack.core.tree import identifier

T = TypeVar("T")

SUFFIXES = frozenset({".npy", ".npz"})
MAX_BYTES = 2 << 30


def read_arrays(path: Path) -> Tensors:
    """The arrays by name, in this machine's byte order. The one array of an .npy is named arr_0."""
    try:
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            arrays = {"arr_0": loaded}
        else:
            with loaded:
                if sum(entry.file_size for entry in loaded.zip.infolist()) > MAX_BYTES:
                    raise ValueError(f"it unpacks to more than the limit of {MAX_BYTES >> 30} GB")
                arrays = {name: np.asarray(loaded[name]) for name in loaded}
        if odd := [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
            raise ValueError(f"'{odd[0]}' does not hold numbers")
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        why = str(error).partition(". ")[0]
        raise MobilepackError(
            f"{path} cannot be read as NumPy arrays ({why}). Save plain arrays with numpy.savez(path, name=array)."
        ) from None
    return {name: array.astype(array.dtype.newbyteorder("="), copy=False) for name, array in arrays.items()}


def match(given: Mapping[str, T], names: Sequence[str], where: str) -> dict[str, T]:
    """`given` under `names`: by name where one fits, and the rest by order."""
    by_name = {
        key if key in names else identifier(key, set(), "input"): value for key, value in given.items()
    }
    if set(names) <= set(by_name):
        return {name: by_name[name] for name in names}
    if len(by_name) != len(names):
        raise MobilepackError(
            f"{where} has {list(given)}, but {list(names)} are needed. Give one array for each."
        )
    rest = iter(value for key, value in by_name.items() if key not in names)
    return {name: by_name[name] if name in by_name else next(rest) for name in names}
