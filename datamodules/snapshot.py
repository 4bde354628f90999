"""Which rows exist: each id's content hash, person and split."""

import io
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..store.files import write_bytes
from .records import Records
from .split import Split

# A row's split is a sum of these, since test rows may be the non-members too. 0 is unused.
TRAIN, TEST, UNSEEN, SHADOW, VALIDATION = 1, 2, 4, 8, 16
SPLITS = {
    "train": TRAIN,
    "test": TEST,
    "unseen": UNSEEN,
    "shadow": SHADOW,
    "validation": VALIDATION,
}
LEARNED = TRAIN | VALIDATION
# In `left`: the row went from the data without a request, and the model was retrained since.
GONE = -1
TEXTS = ("ids", "people")


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Every row that a model's runs have known, in the order that it was trained on them.

    Attributes:
        contents: 0 for a row that has left, of which nothing but its names is kept.
        left: The number of the request that removed the row, `GONE`, or 0.
        former: The ids of the rows that once stood under a person's name, and now under another.
    """

    ids: np.ndarray
    contents: np.ndarray
    splits: np.ndarray
    left: np.ndarray
    people: np.ndarray | None = None
    former: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, records: Records, rows: Split) -> Self:
        first, *later = rows.history()
        splits, left = splits_of(first, len(records)), np.zeros(len(records), np.int32)
        for number, after in enumerate(later, 1):
            kept = splits_of(after, len(records))
            kept[after.forget] = 0
            left[(left == 0) & (splits > 0) & (kept == 0)] = number
            splits = np.where(left == 0, kept, splits)
        return cls(records.ids, records.contents * (left == 0), splits, left, records.groups)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {k: v for k, v in vars(self).items() if v is not None}
        for name in arrays.keys() & TEXTS:
            # NumPy's own text takes four bytes a letter, for the longest name in every row.
            text = "\0".join(arrays[name].tolist()).encode(errors="surrogateescape")
            arrays[name] = np.frombuffer(text, np.uint8)
        arrays["former"] = np.frombuffer(json.dumps(self.former).encode(), np.uint8)
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        write_bytes(path, buffer.getbuffer())

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            arrays = dict(stored)
        for name in arrays.keys() & TEXTS:
            text = arrays[name].tobytes().decode(errors="surrogateescape")
            arrays[name] = np.array(text.split("\0"), str)
        return cls(former=json.loads(arrays.pop("former").tobytes()), **arrays)

    def only(self, rows: np.ndarray) -> Self:
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)


def splits_of(rows: Split, count: int) -> np.ndarray:
    splits = np.zeros(count, np.uint8)
    for name, flag in SPLITS.items():
        splits[getattr(rows, name)] |= flag
    return splits
