"""Today's data beside the rows that a run had, matched by id."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..core.errors import InputError, listing
from ..store.ledger import Changes, Entry, Some
from .readers.spellings import other_spellings
from .records import Records, is_among, is_in, positions_in
from .snapshot import LEARNED, SPLITS, TRAIN, UNSEEN, Snapshot, splits_of
from .split import Split

EXAMPLES = 3
# With less than this share of its rows left, it is other data.
LEAST_SHARED = 0.1
WITHOUT_IDS = (
    "its rows have no ids, so Vestige cannot tell which is which. Give the data as it was. For "
    "data that changes, name a column with --data.id (or give arrays and datasets `ids`), take out "
    "all who were forgotten so far, and train or adopt again."
)


@dataclass(frozen=True, eq=False)
class Matching:
    """Each array has the rows of `records`, and then those that only the run knows.

    Attributes:
        requests: The ledger's, so far.
        then: The rows as the run had them. A `new` one has the split that it would get.
        barred: Rows in the data that a request rules out.
        reassigned: Rows that belong to someone else now.
    """

    records: Records
    requests: Sequence[Entry]
    then: Snapshot
    new: np.ndarray
    barred: np.ndarray
    reassigned: np.ndarray
    changes: Changes

    @classmethod
    def of(
        cls, snapshot: Snapshot, records: Records, fresh: Split, requests: Sequence[Entry]
    ) -> Self:
        """`fresh` is how the data would be split with no past. Data that is no match is refused."""
        if (snapshot.people is None) != (records.groups is None):
            raise InputError("only one of the two names people. Keep --data.group as it was.")
        found, count = positions_in(snapshot.ids, records.ids), len(records)
        absent = np.ones(len(snapshot.ids), bool)
        absent[found[found >= 0]] = False
        at = np.concatenate([found, np.flatnonzero(absent)])
        new, splits = at < 0, splits_of(fresh, len(at))

        def joined(old: np.ndarray, today: np.ndarray) -> np.ndarray:
            return np.concatenate([np.where(found < 0, today, old[found]), old[absent]])

        people, reassigned = None, np.zeros(len(at), bool)
        former = {name: list(ids) for name, ids in snapshot.former.items()}
        if snapshot.people is not None and records.groups is not None:
            people = np.concatenate([records.groups, snapshot.people[absent]])
            reassigned = ~new & (snapshot.left[at] == 0) & (snapshot.people[at] != people)
            for row in at[reassigned]:
                name = str(snapshot.people[row])
                former.setdefault(name, []).append(str(snapshot.ids[row]))
        then = Snapshot(
            np.concatenate([records.ids, snapshot.ids[absent]]),
            joined(snapshot.contents, records.contents),
            joined(snapshot.splits, splits[:count]),
            joined(snapshot.left, np.zeros(count, np.int32)),
            people,
            former,
        )
        barred, returned = _barred(records, then, new[:count], requests)
        barred = np.pad(barred, (0, len(at) - count))
        own = cls(records, requests, then, new, barred, reassigned, Changes())
        own._refuse_other_data()
        changes = Changes(
            **own.counts(np.ones(len(at), bool)),
            moved=own._some(own.kept & ((splits | UNSEEN) != (then.splits | UNSEEN))),
            reordered=bool((np.diff(at[own.kept]) < 0).any()),
            returned=returned,
        )
        return replace(own, changes=changes)

    @cached_property
    def present(self) -> np.ndarray:
        return np.arange(len(self.new)) < len(self.records)

    @cached_property
    def live(self) -> np.ndarray:
        """The rows that the run had, and that no request has taken."""
        return ~self.new & (self.then.left == 0)

    @cached_property
    def kept(self) -> np.ndarray:
        return self.live & self.present & ~self.barred

    @cached_property
    def joining(self) -> np.ndarray:
        return ~self.live & self.present & ~self.barred

    @cached_property
    def altered(self) -> np.ndarray:
        differs = self.then.contents[: len(self.records)] != self.records.contents
        return self.live & np.pad(differs, (0, len(self.new) - len(differs)))

    @cached_property
    def rows(self) -> Split:
        """The run's own rows that the data still has, with its history of requests."""
        then, records = self.then, self.records
        parts = {k: np.flatnonzero(self.kept & (then.splits & f > 0)) for k, f in SPLITS.items()}
        forgotten = np.flatnonzero(self.present & (then.left > 0) & (then.splits & TRAIN > 0))
        parts["train"] = np.sort(np.concatenate([parts["train"], forgotten]))
        # A copy of a training row is not a non-member.
        seen = records.contents[np.concatenate([parts["train"], parts["validation"]])]
        parts["unseen"] = parts["unseen"][~is_in(records.contents[parts["unseen"]], seen)]
        rows = Split(**parts)  # type: ignore[arg-type]
        for number, entry in enumerate(self.requests, 1):
            forget = forgotten[then.left[forgotten] == number]
            classes = tuple(map(records.classes.index, entry.asked.class_names))
            rows = replace(
                rows,
                train=rows.retain,
                forget=forget,
                classes=classes,
                removed_classes=rows.removed_classes + classes,
                before=rows,
                erased=entry.asked.rows - len(forget),
            )
        return rows

    @property
    def rows_remain(self) -> bool:
        return bool(self.barred.any())

    def counts(self, among: np.ndarray) -> dict[str, Any]:
        """The fields of `Changes` that a request's own rows do not count towards."""
        rows = {
            "added": self.joining,
            "gone": self.live & ~self.kept,
            "changed": self.altered | self.reassigned,
        }
        return {name: self._some(some & among) for name, some in rows.items()}

    def snapshot(self) -> Snapshot:
        return self.then.only(~self.new)

    def _some(self, rows: np.ndarray) -> Some:
        at = np.flatnonzero(rows)
        return Some(count=len(at), examples=self.then.ids[at[:EXAMPLES]].tolist())

    def _refuse_other_data(self) -> None:
        """Ids that have lost their meaning would let forgotten rows back in."""
        lost = self.live & (~self.present | self.altered)
        if self.records.numbered and (lost.any() or self.joining.any() or self.reassigned.any()):
            raise InputError(WITHOUT_IDS)
        # Only a content that one row has, then and now, shows where that row went.
        old, new = self.then.contents, self.records.contents
        went = is_in(new, old[lost]) & ~(self.live & ~self.altered)[: len(new)]
        for contents in (old[self.live], new) if went.any() else ():
            went &= is_in(new, _singles(contents[is_in(contents, new[went])]))
        shifted = went & ~self.new[: len(new)]
        if shifted.sum() > 1 or went.sum() > max(10, LEAST_SHARED * self.live.sum()):
            raise InputError(
                f"{went.sum():,} rows now stand under other ids, such as "
                f"{listing(self.records.ids[went][:EXAMPLES])}. An id must stay with its row, or "
                "forgotten rows could come back. Export the data with the ids that it had."
            )
        if self.reassigned.sum() > max(10, LEAST_SHARED * self.live.sum()):
            raise InputError(
                f"{self.reassigned.sum():,} rows now belong to other people, such as "
                f"{listing(self.then.ids[self.reassigned][:EXAMPLES])}. A person must keep their "
                "name, or requests would hit others. Export the data with the names that it had."
            )
        learned = self.live & (self.then.splits & LEARNED > 0)
        if (learned & self.present).sum() < LEAST_SHARED * learned.sum():
            raise InputError(
                f"it has only {(learned & self.present).sum():,} of the {learned.sum():,} training "
                f"rows, whose ids look like {listing(self.then.ids[learned][:EXAMPLES])}. Check "
                "the file and --data.id."
            )


def _singles(contents: np.ndarray) -> np.ndarray:
    values, counts = np.unique(contents, return_counts=True)
    return values[counts == 1]


def _barred(
    records: Records, then: Snapshot, new: np.ndarray, requests: Sequence[Entry]
) -> tuple[np.ndarray, list[str]]:
    """The rows in the data that requests rule out, and the names that they go by."""
    count, returned = len(records), set[str]()
    by_name = np.zeros(count, bool)
    for way in ("ids", "groups"):
        own = [entry for entry in requests if entry.way == way and entry.named]
        if not own:
            continue
        texts, names = getattr(records, way), {n for entry in own for n in entry.named or ()}
        # A newcomer who is spelled almost like someone who asked is taken for them.
        loose = {n for entry in own if not entry.asked.exact_spelling for n in entry.named or ()}
        alike = other_spellings(loose, set(texts[new].tolist()), keep_zeros=way == "ids")
        found = is_among(texts, names.union(*alike.values()))
        by_name, returned = by_name | found, returned | set(texts[found].tolist())
    left = then.left[:count]
    numbers = [number for number, entry in enumerate(requests, 1) if entry.named]
    returned |= set(records.ids[np.isin(left, numbers) & ~by_name].tolist())
    removed = [records.classes.index(name) for e in requests for name in e.asked.class_names]
    by_class = np.isin(records.y, removed) & (then.splits[:count] & LEARNED > 0)
    return by_name | by_class | (left > 0), sorted(returned)
