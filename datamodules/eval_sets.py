"""The rows that an audit scores."""

from typing import Literal

import numpy as np

from ..auditing import EvalSet
from .base import DataModule
from .sampling import per_class, shuffled

Part = Literal["monitor", "audit"]
# Most rows of each set. The audit scores every forgotten record, however many there are.
LIMITS: dict[str, dict[str, int | None]] = {
    "monitor": {"forget": 2000, "retain": 2000, "test": 3000, "unseen": 3000},
    "audit": {"forget": None, "retain": 5000, "test": 20000, "unseen": 20000},
}
FORGOTTEN_CLASS_ROWS = 5000
PROBED_CLASS_ROWS = 10000
LEARNED_ROWS_A_SIDE = 2000
PROBED_RECORDS_A_SIDE = 2500
GALLERY_SHARE = 0.02
GALLERY_PER_CLASS = (20, 200)


def eval_set_of(data: DataModule, part: Part, against_retained: bool = False) -> EvalSet:
    """The monitor rows may choose an epoch or a setting. The audit rows only ever judge."""
    records, rows = data.records, data.rows
    limits = dict(LIMITS[part])
    if rows.classes:
        limits["forget"] = limits["forget"] or FORGOTTEN_CLASS_ROWS
    side = part == "audit"
    forget, retain = (data.monitor_and_audit(some)[side] for some in (rows.forget, rows.retain))
    held_out = data.held_out()[side]
    test, unseen = np.intersect1d(held_out, rows.test), np.intersect1d(held_out, rows.unseen)
    test = test[~np.isin(records.y[test], rows.removed_classes)]
    unseen = unseen[
        ~np.isin(records.y[unseen], list(set(rows.removed_classes) - set(rows.classes)))
    ]
    named = {"forget": forget, "retain": retain, "test": test, "unseen": unseen}
    sets = {name: shuffled(records, some, "panel")[: limits[name]] for name, some in named.items()}

    learned = rows.train[:0]
    if rows.classes:
        probed = sets["unseen"][:PROBED_CLASS_ROWS]
        learned = np.concatenate([sets[n][:LEARNED_ROWS_A_SIDE] for n in ("forget", "retain")])
    else:
        probed = _matched(
            records.y, sets["forget"], sets["retain" if against_retained else "unseen"]
        )
        sets["monitored"] = np.setdiff1d(rows.forget, forget) if side else learned
    tapped = np.concatenate([probed, learned])
    rest = shuffled(records, np.setdiff1d(np.concatenate(list(sets.values())), tapped), "panel")
    order = np.concatenate([tapped, rest])
    position = np.zeros(len(records), np.int64)
    position[order] = np.arange(len(order))
    positions = {name: position[some] for name, some in sets.items()}
    gallery = rows.train[:0]
    if rows.classes and part == "audit":
        count = np.clip(GALLERY_SHARE * len(rows.train) / data.num_classes, *GALLERY_PER_CLASS)
        gallery = per_class(records, rows.train, int(count), "gallery")
    return EvalSet(
        order,
        records.y[order],
        probed=len(probed),
        classes=rows.classes,
        people=None if records.groups is None else records.keys[order],
        learned=len(learned),
        names=(records.ids if records.groups is None else records.groups)[order],
        gallery=gallery,
        gallery_labels=records.y[gallery],
        **positions,
    )


def _matched(labels: np.ndarray, forget: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Equally many forgotten and unseen rows of each class, so a probe cannot read the class."""
    forget = forget[:PROBED_RECORDS_A_SIDE]
    pairs = [forget[:0]]
    for label in np.unique(labels[forget]):
        sides = [some[labels[some] == label] for some in (forget, unseen)]
        pairs += [side[: min(map(len, sides))] for side in sides]
    return np.concatenate(pairs)
