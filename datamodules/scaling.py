"""A table's preprocessing: scaled numbers, and an input for each category."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from ..core.errors import InputError
from .preprocessing import Encoder, Preprocessing, Slot
from .readers.spellings import category_names, fold
from .records import Records

Entry = dict[str, Any]


class TablePreprocessing(Preprocessing):
    """`Records.x` holds numbers, and for categories indices into a column's `texts`."""

    @classmethod
    def fit(cls, records: Records, rows: np.ndarray, scale: str, fill: str) -> Self:
        entries = [
            _fit_column(column, records.x[:, at][rows], scale, fill)
            for at, column in enumerate(records.notes["columns"])
        ]
        # The network keeps an output for a class with no row left, but not its name.
        left = np.bincount(records.y[rows], minlength=len(records.classes))
        classes = [name if n else None for name, n in zip(records.classes, left, strict=True)]
        inputs = sorted(entries, key=lambda entry: entry["kind"] == "category")
        return cls({"inputs": inputs, "classes": classes})

    @cached_property
    def slots(self) -> list[Slot | None]:
        return [slot for entry in self.fitted["inputs"] for slot in _slots(entry)]

    def as_wide_as(self, other: Self) -> Self:
        """Each column keeps its place. Inside it, no gap shows where a category was."""
        own = {entry["column"]: entry.get("categories", []) for entry in self.fitted["inputs"]}

        def closed(entry: Entry) -> Entry:
            if entry["kind"] != "category":
                return entry
            names = own[entry["column"]]
            if len(names) > len(entry["categories"]):
                names = [name for name in names if name in entry["categories"]]
            return entry | {"categories": names + [None] * (len(entry["categories"]) - len(names))}

        inputs = self.in_place_of(other).fitted["inputs"]
        return type(self)(self.fitted | {"inputs": list(map(closed, inputs))})

    def in_place_of(self, other: Self) -> Self:
        own = {entry["column"]: entry for entry in self.fitted["inputs"]}

        def replaced(entry: Entry) -> Entry:
            mine = own[entry["column"]]
            if entry["kind"] != "category":
                return _empty(entry["column"]) if mine["kind"] == "category" else mine
            names = {_key(entry, name): name for name in mine.get("categories", ()) if name}
            kept = [name and names.get(_key(entry, name)) for name in entry["categories"]]
            return entry | {"categories": kept}

        return type(self)(self.fitted | {"inputs": list(map(replaced, other.fitted["inputs"]))})

    def encoder(self, records: Records) -> Encoder:
        columns = {
            column["column"]: (k, column) for k, column in enumerate(records.notes["columns"])
        }
        numbers, categories, start = [], [], 0
        for entry in self.fitted["inputs"]:
            slots = _slots(entry)
            if entry["column"] not in columns:
                raise InputError(f"The model needs the column {entry['column']!r}.")
            at, column = columns[entry["column"]]
            if entry["kind"] == "category":
                places = {slot.key: start + k for k, slot in enumerate(slots) if slot}
                found = [places.get(_key(entry, text), -1) for text in column["texts"]]
                # The last place is for blanks.
                categories.append((at, np.array([*found, -1])))
            elif column["kind"] != "category":
                numbers.append((at, start, entry["fill"], entry["subtract"], entry["divide"]))
            start += len(slots)
        table = np.array(numbers).reshape(-1, 5).T
        (sources, targets), (fill, subtract, divide) = table[:2].astype(int), table[2:]

        def encode(raw: np.ndarray) -> np.ndarray:
            x, values = np.zeros((len(raw), self.width), np.float32), raw[:, sources]
            x[:, targets] = (np.where(np.isnan(values), fill, values) - subtract) / divide
            for at, places in categories:
                hot = places[np.fmax(raw[:, at], -1).astype(int)]
                x[hot >= 0, hot[hot >= 0]] = 1
            return x

        return encode


def _fit_column(column: Entry, values: np.ndarray, scale: str, fill: str) -> Entry:
    known = values[~np.isnan(values)]
    if len(known) == 0:
        return _empty(column["column"])
    entry = {"column": column["column"], "kind": column["kind"]}
    if column["kind"] == "category":
        counts = np.bincount(known.astype(int), minlength=len(column["texts"])).tolist()
        names = category_names(dict(zip(column["texts"], counts, strict=True)), column["exact"])
        return entry | {"categories": names, "exact": column["exact"]}
    filler = 0.0 if fill == "zero" else float(known.mean() if fill == "mean" else np.median(known))
    values, offset, spread = np.nan_to_num(values, nan=filler), 0.0, 1.0
    if scale == "standard":
        offset, spread = values.mean(), values.std()
    elif scale == "minmax":
        offset, spread = values.min(), np.ptp(values)
    spread = spread if np.ptp(values) > 0 else 1.0
    return entry | {"fill": filler, "subtract": float(offset), "divide": float(spread)}


def _empty(column: str) -> Entry:
    return {"column": column, "kind": "empty", "fill": 0.0, "subtract": 0.0, "divide": 1.0}


def _key(entry: Entry, name: str) -> tuple[str, str]:
    return entry["column"], name if entry["exact"] else fold(name)


def _slots(entry: Entry) -> list[Slot | None]:
    if entry["kind"] == "empty":
        return [None]
    column = entry["column"]
    if entry["kind"] == "category":
        return [Slot(_key(entry, c), f"{column}={c}") if c else None for c in entry["categories"]]
    return [Slot(column, column, entry["subtract"], entry["divide"], entry["fill"])]
