"""Seeded choices of rows. They depend on ids, never on row order or on a library's generator."""

from collections.abc import Sequence

import numpy as np

from ..store.hashing import derive_seed
from .records import Records, hash_texts


def hash_keys(keys: np.ndarray, *purpose: object) -> np.ndarray:
    """A ticket for each key: equal for equal keys, unrelated otherwise (SplitMix64)."""
    z = keys + np.uint64(derive_seed(*purpose))
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def shuffled(records: Records, rows: np.ndarray, *purpose: object) -> np.ndarray:
    """`rows` in a random order in which every prefix has the class mix of the whole."""
    keys = records.keys[rows] if records.groups is None else hash_texts(records.ids[rows])
    tickets, labels = hash_keys(keys, *purpose), records.y[rows]
    by_class = np.lexsort((tickets, labels))
    counts = np.bincount(labels, minlength=len(records.classes))
    rank = np.empty(len(rows))
    rank[by_class] = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
    return rows[np.lexsort((tickets, (rank + 0.5) / counts[labels]))]


def sample(records: Records, rows: np.ndarray, count: int | None, *purpose: object) -> np.ndarray:
    """A stratified sample of at most `count` rows, sorted."""
    if count is None or len(rows) <= count:
        return rows
    return np.sort(shuffled(records, rows, *purpose)[:count])


def per_class(records: Records, rows: np.ndarray, count: int, *purpose: object) -> np.ndarray:
    """At most `count` rows of each class, sorted."""
    order = shuffled(records, rows, *purpose)
    labels = records.y[order]
    return np.sort(np.concatenate([order[labels == c][:count] for c in np.unique(labels)]))


def partition(
    records: Records, rows: np.ndarray, shares: Sequence[float], *purpose: object
) -> list[np.ndarray]:
    """Cut off each share of `rows`; the rest comes last. A person's rows stay together."""
    cuts = np.rint(np.cumsum(shares) * len(rows)).astype(int)
    if records.groups is None:
        order = shuffled(records, rows, *purpose)
    else:
        tickets = hash_keys(records.keys[rows], *purpose)
        order, tickets = rows[np.argsort(tickets)], np.sort(tickets)
        starts = np.append(np.unique(tickets, return_index=True)[1], len(rows))
        cuts = starts[np.abs(starts[:, None] - cuts).argmin(0)]
    return [np.sort(part) for part in np.split(order, cuts)]


def partition_by_id(
    records: Records, rows: np.ndarray, shares: Sequence[float], *purpose: object
) -> list[np.ndarray]:
    """As `partition`, with shares that are only near, so that no row's side depends on another."""
    draws = hash_keys(records.keys[rows], *purpose) / 2.0**64
    sides = np.searchsorted(np.cumsum(shares), draws, "right")
    return [rows[sides == side] for side in range(len(shares) + 1)]


def sample_by_id(
    records: Records, rows: np.ndarray, count: int | None, *purpose: object
) -> np.ndarray:
    """As `sample`, but blind to labels."""
    if count is None or len(rows) <= count:
        return rows
    return np.sort(rows[np.argsort(hash_keys(hash_texts(records.ids[rows]), *purpose))[:count]])
