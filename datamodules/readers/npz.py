"""Read npz files a block at a time: an int64 Texas-100 would otherwise take 3.3 GB."""

import zipfile
from collections.abc import Callable
from math import prod
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from ...core.errors import InputError, listing
from .sources import MAX_UNPACKED_BYTES, reading

BLOCK_BYTES = 2**24


class Npz:
    """Keys match in any letter case. Pickled arrays are refused."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path), zipfile.ZipFile(path) as zipped:
            self.keys = {name.removesuffix(".npy").lower(): name for name in zipped.namelist()}

    def find(self, *names: str) -> str | None:
        return next((name for name in names if name in self.keys), None)

    def need(self, *names: str) -> str:
        if key := self.find(*names):
            return key
        raise InputError(
            f"{self.path} has no array {' or '.join(names)}, only {listing(self.keys)}."
        )

    def read(
        self, key: str, convert: Callable[[np.ndarray], np.ndarray] = lambda block: block
    ) -> np.ndarray:
        """An array, with `convert` applied to its values on the way."""
        name = f"{key} in {self.path}"
        with (
            reading(name),
            zipfile.ZipFile(self.path) as zipped,
            zipped.open(self.keys[key]) as file,
        ):
            try:
                old = npy.read_magic(file) == (1, 0)
                header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
                shape, fortran, dtype = header(file)
            except ValueError as error:
                raise InputError(f"{name} is not a NumPy array. Save it with np.savez.") from error
            if dtype.hasobject:
                raise InputError(
                    f"{name} holds pickled objects, which are never loaded. Save it as numbers "
                    "or as text, with .astype(str)."
                )
            if (size := prod(shape) * dtype.itemsize) > zipped.getinfo(self.keys[key]).file_size:
                raise EOFError("it is shorter than its header says")
            if size > MAX_UNPACKED_BYTES:
                raise InputError(f"{name} is past the limit of {MAX_UNPACKED_BYTES // 2**30} GiB.")
            values = np.empty(prod(shape), convert(np.empty(0, dtype)).dtype)
            step = max(1, BLOCK_BYTES // max(dtype.itemsize, 1))
            for start in range(0, len(values), step):
                block = np.frombuffer(file.read(step * dtype.itemsize), dtype)
                values[start : start + step] = convert(block)
        return np.ascontiguousarray(values.reshape(shape, order="F" if fortran else "C"))


def class_labels(labels: np.ndarray, name: str) -> np.ndarray:
    """One label per row, from a vector, a column or one-hot rows."""
    if labels.ndim == 2 and labels.shape[1] > 1:
        if len(bad := np.flatnonzero(((labels != 0).sum(1) != 1) | (labels.sum(1) != 1))):
            raise InputError(f"{name}, row {bad[0]}: the labels are a matrix, but not one-hot.")
        return labels.argmax(1)
    labels = labels.reshape(-1)
    if labels.dtype.kind in "fb":
        if len(bad := np.flatnonzero(~np.isfinite(labels) | (labels != np.floor(labels * 1.0)))):
            raise InputError(f"{name}, row {bad[0]}: the label {labels[bad[0]]} is no class.")
        return labels.astype(np.int64)
    return labels.astype(str) if labels.dtype.kind == "S" else labels
