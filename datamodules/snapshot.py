"""Which rows exist: each id's content hash, person and split."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ..core.errors import listing
from ..store.files import write_bytes
from .records import Records
from .split import Split

SPLITS = ("retain", "test", "unseen", "shadow", "validation")


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The rows that a model still has, by id. Forgotten rows are not among them.

    Attributes:
        people: A hash of each row's person, or of its id where people are not known.
        splits: Indices into `SPLITS`. A row that is both a test and an unseen row counts as test.
    """

    ids: np.ndarray
    contents: np.ndarray
    people: np.ndarray
    splits: np.ndarray

    @classmethod
    def of(cls, records: Records, rows: Split) -> Self:
        splits = np.full(len(records), -1, np.int8)
        for at, name in reversed(list(enumerate(SPLITS))):
            splits[getattr(rows, name)] = at
        used = np.flatnonzero(splits >= 0)
        return cls(records.ids[used], records.contents[used], records.keys[used], splits[used])

    def save(self, path: Path) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, **vars(self))
        write_bytes(path, buffer.getbuffer())

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**arrays)

    def changes(self, now: Records) -> list[str]:
        """What has become of these rows, in words."""
        _, ours, theirs = np.intersect1d(self.ids, now.ids, assume_unique=True, return_indices=True)
        found = {
            "are gone": np.delete(self.ids, ours),
            "have other values": self.ids[ours][self.contents[ours] != now.contents[theirs]],
            "belong to someone else": self.ids[ours][self.people[ours] != now.keys[theirs]],
        }
        return [
            f"{len(ids)} rows {how} ({listing(ids, 3)})" for how, ids in found.items() if len(ids)
        ]
