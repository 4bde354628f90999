"""Turn a table's columns into numbers, categories and labels. Nothing is fitted here."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, listing
from .cells import MARKS, MISSING, Column, decimal_mark
from .sheets import MAX_COLUMNS, Sheet
from .spellings import category_names, fold

MAX_CATEGORIES = 1000
MAX_CLASSES = 10_000
WHOLE = re.compile(r"([+-]?(?:0|[1-9]\d*))(?:[.,]0+)?")


@dataclass(frozen=True)
class Feature:
    """NaN is missing.

    Attributes:
        values: Numbers, or indices into `texts`, which has every spelling.
        meanings: The same, but equal for all spellings of one category.
    """

    name: str
    kind: str
    exact: bool
    values: np.ndarray
    meanings: np.ndarray
    texts: list[str]

    def about(self) -> dict[str, Any]:
        return {"column": self.name, "kind": self.kind, "exact": self.exact, "texts": self.texts}

    def hashes(self) -> np.ndarray:
        """Of what each cell means. A category's number would shift with the other rows."""
        if self.kind != "category":
            return cell_hashes(self.name, number_hashes(self.values))
        names = text_hashes([*(self.texts if self.exact else map(fold, self.texts)), ""])
        return cell_hashes(self.name, names[np.fmax(self.values, -1).astype(int)])


def text_hashes(texts: Sequence[str]) -> np.ndarray:
    """0 for a blank."""
    values = np.array(texts, object)
    return np.where(values == "", np.uint64(0), pd.util.hash_array(values, categorize=False))


def number_hashes(values: np.ndarray) -> np.ndarray:
    """0 for NaN."""
    # Adding 0.0 turns -0.0 into 0.0.
    return np.where(np.isnan(values), np.uint64(0), ~(values + 0.0).view(np.uint64))


def cell_hashes(column: str, hashes: np.ndarray) -> np.ndarray:
    """Tied to their column, so that a row's can be summed in any order. Blanks add nothing."""
    mixed = pd.util.hash_array(hashes ^ text_hashes([column]))
    return np.where(hashes == 0, hashes, mixed)


def read_features(
    sheets: Sequence[Sheet], names: list[str], exact: set[str], decimal: str, dates: str | None
) -> list[Feature]:
    """Each file may have been saved its own way, so each settles its own decimal mark."""
    if not names:
        raise InputError(f"{sheets[0].name} has no column left to learn from.")
    files = [
        {name: Column(s, name, *s.distinct(name), s.position(name) in s.numeric) for name in names}
        for s in sheets
    ]
    marks = [
        MARKS.get(decimal)
        or decimal_mark([file[name] for name in names if name not in exact], sheet.separator)
        for file, sheet in zip(files, sheets, strict=True)
    ]
    features, width = [], len(names)
    for name in names:
        columns = [file.pop(name) for file in files]
        kind = "category" if name in exact else columns[0].kind
        texts: list[str] = []
        if kind == "category":
            (spelled, texts), (codes, categories) = (
                _categories(columns, as_spelled) for as_spelled in (True, name in exact)
            )
            values, meanings = (np.where(c < 0, np.nan, c) for c in (spelled, codes))
            width += len(categories) - 1
            if name not in exact:
                _refuse_free_text(columns[0], categories, len(codes))
        elif kind == "date":
            values = meanings = np.concatenate([column.days(dates) for column in columns])
        else:
            numbers = [c.numbers(m) for c, m in zip(columns, marks, strict=True)]
            values = meanings = np.concatenate(numbers)
        features.append(Feature(name, kind, name in exact, values, meanings, texts))
    if width > MAX_COLUMNS:
        raise InputError(f"The table makes {width:,} inputs, past the limit of {MAX_COLUMNS:,}.")
    return features


def label_codes(
    sheets: Sequence[Sheet], label: str, order: list[str]
) -> tuple[np.ndarray, list[str]]:
    """Each row's class, and the class names: as given, or sorted, numbers by their value."""
    columns = []
    for sheet in sheets:
        sheet.texts(label)
        texts, codes = sheet.distinct(label)
        column = Column(
            sheet, label, [m[1] if (m := WHOLE.fullmatch(t)) else t for t in texts], codes
        )
        absent = np.array([t.casefold() in MISSING - {"none", "-", "na"} for t in texts])
        if (absent := absent & ~np.isin(texts, order)).any():
            raise column.refuse(
                absent, "is a missing label. Fill it in, or list it in --data.classes."
            )
        columns.append(column)
    codes, found = _categories(columns, exact=False)
    if len(found) > min(MAX_CLASSES, max(len(codes) / 2, 20)):
        raise InputError(
            f"{sheets[0].name}: the label {label!r} has {len(found)} values in {len(codes)} rows, "
            "which are not classes. Name the column that a classifier predicts."
        )
    classes = order or found
    index = {fold(name): at for at, name in enumerate(classes)}
    trained = {fold(text) for text in (order or columns[0].texts)}
    for column in columns:
        if (unknown := np.array([fold(text) not in trained for text in column.texts])).any():
            raise column.refuse(unknown, f"is not one of the classes {listing(sorted(trained))}.")
    return np.array([index[fold(name)] for name in found])[codes], classes


def _categories(columns: Sequence[Column], exact: bool) -> tuple[np.ndarray, list[str]]:
    """Each row's category (-1 if blank), and the sorted names, in their commonest spelling."""
    key = str if exact else fold
    counts: Counter[str] = Counter()
    for column in columns:
        for text, count in zip(column.texts, np.bincount(column.codes).tolist(), strict=True):
            counts[text] += count
    names = category_names(counts, exact)
    index = {key(name): at for at, name in enumerate(names)}
    codes = [np.array([index.get(key(text), -1) for text in c.texts])[c.codes] for c in columns]
    return np.concatenate(codes), names


def _refuse_free_text(column: Column, categories: list[str], rows: int) -> None:
    if len(categories) > min(MAX_CATEGORIES, max(rows / 2, 20)):
        raise InputError(
            f"{column.sheet.name}: column {column.name!r} has {len(categories)} different texts, "
            f"such as {listing(categories[:2])}. Give it as --data.id or --data.group, or list it "
            "in --data.ignore or --data.categorical."
        )
