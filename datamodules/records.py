"""A decoded dataset: compact arrays, with a stable id for every row."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..core.errors import InputError, listing
from ..store.files import read_json, write_json
from ..store.hashing import digest

TRAIN, TEST, UNSEEN, VALIDATION = 0, 1, 2, 3
# Rows without ids of their own are numbered within their part.
ID_PREFIXES = {TRAIN: "", TEST: "test/", VALIDATION: "validation/"}
ARRAYS = ("y", "ids", "parts", "keys", "contents")
SPARSE = ("data", "indices", "indptr")
FRAME = "frame.parquet"


@dataclass(frozen=True, eq=False)
class Records:
    """Build with `Records.of`.

    Attributes:
        x: Each row before any fitted preprocessing: an array, a memory map or a CSR matrix.
        parts: The source's own split: TRAIN, TEST, UNSEEN or VALIDATION.
        groups: The person that each row belongs to, where known.
        keys: A hash of each row's group, or else its id. Seeded splits depend on these alone.
        contents: A hash of each row's values and label, equal for exact copies.
        fingerprint: A hash of everything, in order.
        notes: What a user should know about how the source was read.
        frame: A raw table's own columns, as a pandas DataFrame.
    """

    x: Any
    y: np.ndarray
    ids: np.ndarray
    classes: list[str]
    parts: np.ndarray
    groups: np.ndarray | None
    keys: np.ndarray
    contents: np.ndarray
    fingerprint: str
    notes: dict[str, Any]
    frame: Any = None

    @classmethod
    def of(
        cls,
        x: Any,
        y: Any,
        classes: Iterable[object],
        *,
        ids: Any = None,
        parts: Any = None,
        groups: Any = None,
        notes: dict[str, Any] | None = None,
        hashes: np.ndarray | None = None,
    ) -> Self:
        """`y` indexes `classes`. Ids default to row numbers from 0, and parts to TRAIN.

        `hashes` are those of the rows of `x`, where a reader has them already.
        """
        n = x.shape[0]
        y, names = np.asarray(y, np.int64), [str(name) for name in classes]
        texts = list(map(str, range(n) if ids is None else ids))
        ids = np.asarray(texts, str)
        parts = np.zeros(n, np.int8) if parts is None else np.asarray(parts, np.int8)
        groups = None if groups is None else np.asarray(list(map(str, groups)), str)
        for name, values in (("labels", y), ("ids", ids), ("parts", parts), ("groups", groups)):
            if values is not None and values.shape != (n,):
                raise InputError(
                    f"The data has {n} rows, but its {name} have shape {values.shape}."
                )
        if len(np.unique(y)) < 2:
            raise InputError(f"A classifier needs rows of two classes or more; found {n} rows.")
        if y.min() < 0 or y.max() >= len(names):
            raise InputError(f"Labels run from {y.min()} to {y.max()}, for {len(names)} classes.")
        if repeated := repeats(texts):
            raise InputError(
                f"Each row needs an id of its own, but these repeat: {listing(repeated)}."
            )
        keys = hash_texts(ids if groups is None else groups)
        contents = (hash_rows(x) if hashes is None else hashes) + y.astype(np.uint64)
        fingerprint = digest(contents, y, texts, parts, keys, names, list(x.shape))
        return cls(x, y, ids, names, parts, groups, keys, contents, fingerprint, notes or {})

    def __len__(self) -> int:
        return len(self.y)

    @property
    def numbered(self) -> bool:
        """Whether the ids are only row numbers, which change their meaning with the data."""
        own = self.ids[self.parts == TRAIN][:100].tolist()
        return not self.notes.get("id") and own == list(map(str, range(len(own))))

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.x[rows].toarray() if sparse.issparse(self.x) else np.take(self.x, rows, 0)

    def save(self, folder: Path) -> None:
        arrays = {name: getattr(self, name) for name in ARRAYS}
        if self.groups is not None:
            arrays["groups"] = self.groups
        if sparse.issparse(self.x):
            arrays |= {name: getattr(self.x, name) for name in SPARSE}
        elif (
            isinstance(self.x, np.memmap)
            and Path(str(self.x.filename)) == folder.resolve() / "x.npy"
        ):
            self.x.flush()
        else:
            arrays["x"] = self.x
        for name, values in arrays.items():
            with (folder / f"{name}.npy").open("wb") as file:
                # Given a real file, NumPy would report a full disk without its errno.
                np.lib.format.write_array(SimpleNamespace(write=file.write), values)
        if self.frame is not None:
            self.frame.to_parquet(folder / FRAME, index=False)
        about = {"classes": self.classes, "fingerprint": self.fingerprint, "notes": self.notes}
        write_json(folder / "about.json", {**about, "shape": self.x.shape})

    @classmethod
    def load(cls, folder: Path) -> Self:
        about = read_json(folder / "about.json")
        shape = tuple(about.pop("shape"))
        arrays = {file.stem: np.load(file, mmap_mode="r") for file in folder.glob("*.npy")}
        if "x" in arrays:
            x = np.asarray(arrays.pop("x"))
        else:
            x = sparse.csr_matrix(tuple(arrays.pop(name) for name in SPARSE), shape=shape)
        small: dict[str, Any] = {"groups": None} | {k: np.array(v) for k, v in arrays.items()}
        frame = _load_frame(folder / FRAME) if (folder / FRAME).exists() else None
        return cls(x=x, frame=frame, **small, **about)


@dataclass(frozen=True)
class Directory:
    """The names that a request may use, where those are more than the records' own.

    Attributes:
        forgotten: Names that earlier requests have removed.
        former: People whose rows belong to others now.
    """

    ids: np.ndarray
    groups: np.ndarray | None
    notes: dict[str, Any]
    forgotten: Collection[str] = ()
    former: Collection[str] = ()


def _load_frame(file: Path) -> Any:
    from pyarrow.parquet import ParquetFile

    # Text in several chunks would be joined anew for every batch.
    table = ParquetFile(file).read().combine_chunks()
    frame = table.to_pandas()
    for name, kind in zip(table.column_names, table.schema.types, strict=True):
        # Among booleans pyarrow gives None, where `read_csv` gives NaN.
        if kind == "bool" and frame[name].dtype == object:
            frame[name] = frame[name].where(frame[name].notna(), np.nan)
    return frame


def repeats(ids: list[str]) -> list[str]:
    unique = len(set(ids)) == len(ids)
    return [] if unique else [text for text, count in Counter(ids).items() if count > 1]


def is_among(texts: np.ndarray, names: Iterable[str]) -> np.ndarray:
    """`np.isin`, which would sort all of the texts."""
    if not (wanted := set(names)):
        return np.zeros(len(texts), bool)
    return np.fromiter(map(wanted.__contains__, texts.tolist()), bool, len(texts))


def is_in(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`np.isin`, at a fifth of its cost for hashes."""
    if len(others) == 0:
        return np.zeros(len(hashes), bool)
    others = np.sort(others)
    return others.take(np.searchsorted(others, hashes), mode="clip") == hashes


def positions_in(known: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Where each id stands among the known ones, or -1."""
    if np.array_equal(known, ids):
        return np.arange(len(ids))
    places = dict(zip(known.tolist(), range(len(known)), strict=True))
    return np.fromiter(map(places.get, ids.tolist(), repeat(-1)), np.int64, len(ids))


def hash_texts(texts: np.ndarray) -> np.ndarray:
    # People have several rows each.
    places: dict[str, int] = {}
    codes = np.array([places.setdefault(text, len(places)) for text in texts.tolist()], int)
    return _hashes(text.encode("utf-8", "surrogateescape") for text in places)[codes]


def hash_rows(x: Any) -> np.ndarray:
    if sparse.issparse(x):
        x.sort_indices()
        spans = map(slice, x.indptr[:-1], x.indptr[1:])
        return _hashes(x.indices[s].astype(np.int64).tobytes() + x.data[s].tobytes() for s in spans)
    return _hashes(row.tobytes() for row in np.asarray(x))


def _hashes(items: Iterable[bytes]) -> np.ndarray:
    joined = b"".join([hashed.digest() for hashed in map(hashlib.sha256, items)])
    return np.frombuffer(joined, "<u8")[::4].copy()
