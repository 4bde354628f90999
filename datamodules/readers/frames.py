"""A table for the user's own code: typed as pandas would type it, and not preprocessed."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from ...core.errors import InputError, listing
from .cells import MARKS, Column, decimal_mark
from .encoding import cell_hashes, number_hashes, text_hashes
from .sheets import Sheet, tidy
from .spellings import fold

# The default `na_values` of `pandas.read_csv`.
PANDAS_MISSING = {
    *("", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN"),
    *("<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"),
}
INFINITE = {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")}
BOOLEANS = {"true": True, "false": False}


class RawFile:
    """One file's columns. Each goes by its key, and by how many namesakes precede it.

    Args:
        exact: The keys of columns that are text to the letter, whatever they look like.
        prose: The keys of columns that are never numbers.
    """

    def __init__(
        self, sheet: Sheet, exact: Collection[str], prose: Collection[str], decimal: str
    ) -> None:
        self.sheet, self.exact, self.prose, self.decimal = sheet, exact, prose, decimal
        self.places = {
            (key, k): at for key, found in sheet.columns.items() for k, at in enumerate(found)
        }
        if sheet.parquet is None and not sheet.header[0] and any(sheet.spelled(0)[0]):
            self.places["", 0] = 0
        self.columns = {
            name: self._column(at) for name, at in sorted(self.places.items(), key=lambda p: p[1])
        }

    def _column(self, at: int) -> Column:
        try:
            texts, codes = self.sheet.spelled(at)
        except InputError:
            # Parquet's lists, structs and bytes. Their text serves only to hash them.
            texts = list(map(repr, self.sheet.cells[at].to_pylist()))
            codes = np.arange(len(texts))
        return Column(self.sheet, self.sheet.header[at], texts, codes, at in self.sheet.numeric)

    @cached_property
    def marks(self) -> dict[tuple[str, int], str]:
        """The decimal mark of each column that holds nothing but numbers."""
        if self.sheet.parquet is not None:
            return {}
        allowed = MARKS.get(self.decimal, ".,")
        fitting = {
            name: [m for m in ("." if column.stored else allowed) if _all_numbers(column, m)]
            for name, column in self.columns.items()
            if name[0] not in self.exact and name[0] not in self.prose
        }
        if any(len(marks) > 1 for marks in fitting.values()):
            voters = [self.columns[name] for name, marks in fitting.items() if marks]
            usual = decimal_mark(voters, self.sheet.separator)
            return {name: m[0] if len(m) == 1 else usual for name, m in fitting.items() if m}
        return {name: marks[0] for name, marks in fitting.items() if marks}

    @cached_property
    def stored(self) -> pd.DataFrame:
        assert self.sheet.parquet is not None
        return self.sheet.parquet.to_pandas().rename(columns=lambda name: str(name).strip())

    def typed(self, name: tuple[str, int]) -> pd.Series:
        column = self.columns[name]
        if name[0] in self.exact:
            return _by_row(pd.Series([tidy(text) or np.nan for text in column.texts]), column)
        if self.sheet.parquet is not None:
            if column.name in self.stored:
                return self.stored[column.name].reset_index(drop=True)
            return pd.Series(self.stored.index.get_level_values(column.name))
        if name in self.marks:
            digits = np.array(column.digits(self.marks[name]), object)
            for at in np.flatnonzero(~column.valid[self.marks[name]]):
                digits[at] = column.bare[at] if column.bare[at] in INFINITE else np.nan
            # Text remains where pandas reads no number, or a whole one past 64 bits.
            with suppress(ValueError):
                if (numbers := pd.to_numeric(pd.Series(digits, dtype=object))).dtype != object:
                    return _by_row(numbers, column)
        texts = self._texts(column)
        return _by_row(texts if name[0] in self.prose else _booleans(texts), column)

    def as_text(self, name: tuple[str, int]) -> pd.Series:
        return _by_row(self._texts(self.columns[name]), self.columns[name])

    def _texts(self, column: Column) -> pd.Series:
        return pd.Series([np.nan if text in PANDAS_MISSING else text for text in column.texts])

    def meanings(self, name: tuple[str, int]) -> np.ndarray:
        """A hash of each cell. Its column may be of any type, so each is judged by itself."""
        column = self.columns[name]
        if (tidied := list(map(tidy, column.texts))) != column.texts:
            column = replace(column, texts=tidied)
        if name[0] in self.exact:
            return text_hashes(column.texts)[column.codes]
        hashes, words = np.zeros(len(column.texts), np.uint64), column.filled
        if name[0] not in self.prose:
            words = words & ~(column.valid["."] | column.valid[","])
        hashes[words] = text_hashes([fold(column.texts[at]) for at in np.flatnonzero(words)])
        if name[0] not in self.prose:
            own = self.marks.get(name, ".")
            other = ".,".replace(own, "")
            for mark, at in (
                (other, column.valid[other] & ~column.valid[own]),
                (own, column.valid[own]),
            ):
                if at.any():
                    hashes[at] = number_hashes(column.values(mark)[at])
        return hashes[column.codes]

    def spellings(self, name: tuple[str, int], typed: pd.Series) -> np.ndarray:
        """A hash of each cell as the user's code gets it."""
        column = self.columns[name]
        if typed.dtype == np.int64:
            return typed.to_numpy().view(np.uint64)
        if typed.dtype.kind == "f" and self.sheet.parquet is not None:
            return number_hashes(typed.to_numpy(float, na_value=np.nan))
        if typed.dtype == np.float64 and name in self.marks:
            # From the text, because the last bit of a parsed number may change with pandas.
            numbers = number_hashes(column.values(self.marks[name]))[column.codes]
            return np.where(np.isinf(typed), number_hashes(typed.to_numpy()), numbers)
        return text_hashes(column.texts)[column.codes] + typed.isna().to_numpy()


def read_frame(
    files: Sequence[RawFile], features: Collection[str]
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The first file's columns for the rows of all the files, and two hashes of each row.

    The first hash changes with any cell. The second covers what the `features` mean.
    """
    series, spellings = [], []
    starts = np.cumsum([0, *(len(file.sheet) for file in files)])
    meanings = np.zeros(starts[-1], np.uint64)
    for name in files[0].columns:
        having = [(k, file) for k, file in enumerate(files) if name in file.columns]
        parts = [file.typed(name) for _, file in having]
        if len({_kind(part) for part in parts if part.notna().any()}) > 1:
            if any(file.sheet.parquet is not None for _, file in having):
                raise InputError(
                    f"The column {files[0].columns[name].name!r} is of different types in "
                    f"{listing(file.sheet.name for _, file in having)}. Save it as one type."
                )
            parts = [file.as_text(name) for _, file in having]
        spellings.append(np.zeros(starts[-1], np.uint64))
        for (k, file), part in zip(having, parts, strict=True):
            rows = slice(starts[k], starts[k + 1])
            part.index = pd.RangeIndex(rows.start, rows.stop)
            spellings[-1][rows] = file.spellings(name, part)
            if name[0] in features:
                meanings[rows] += cell_hashes(name[0] + "'" * name[1], file.meanings(name))
        series.append(_joined(parts).reindex(pd.RangeIndex(starts[-1])))
    header = _unique([column.name or "Unnamed: 0" for column in files[0].columns.values()])
    frame = pd.concat(series, axis=1, keys=header)
    return frame, reduce(np.add, map(cell_hashes, header, spellings)), meanings


def label_values(own: pd.Series, y: np.ndarray, classes: list[str]) -> pd.Series:
    """Each row's class name, as a number or a boolean if all of the names are."""
    names = pd.Series(classes)
    numbers = pd.to_numeric(names, errors="coerce")
    values = numbers if numbers.notna().all() and numbers.is_unique else _booleans(names)
    values = values.take(y).reset_index(drop=True)
    # The file's own type stays, such as floats for 1.0.
    return own if own.tolist() == values.tolist() else values


def _all_numbers(column: Column, mark: str) -> bool:
    others = np.flatnonzero(column.filled & ~column.valid[mark])
    infinite = any(column.bare[at] in INFINITE for at in others)
    fits = (column.bare[at] in INFINITE or column.texts[at] in PANDAS_MISSING for at in others)
    return all(fits) and bool(infinite or column.valid[mark].any())


def _booleans(texts: pd.Series) -> pd.Series:
    if texts.notna().any() and all(text.lower() in BOOLEANS for text in texts.dropna()):
        return pd.Series([BOOLEANS.get(str(text).lower(), np.nan) for text in texts])
    return texts


def _by_row(distinct: pd.Series, column: Column) -> pd.Series:
    return distinct.take(column.codes).reset_index(drop=True)


def _kind(part: pd.Series) -> str:
    values = part.dropna()
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.cat.categories
    return "number" if values.dtype.kind in "iuf" else pd.api.types.infer_dtype(values)


def _joined(parts: list[pd.Series]) -> pd.Series:
    """A file in which the column is empty has no say in its type."""
    parts = [part for part in parts if part.notna().any()] or parts[:1]
    joined = pd.concat(parts)
    # Each Parquet file lists its own categories.
    if isinstance(parts[0].dtype, pd.CategoricalDtype) and joined.dtype != parts[0].dtype:
        return joined.astype("category")
    return joined


def _unique(header: list[str]) -> list[str]:
    """A second `note` becomes `note.1`, as in pandas."""
    taken, repeats, names = set(header), Counter[str](), []
    for name in header:
        own = name
        while repeats[name] and own in taken:
            own = f"{name}.{repeats[name]}"
            repeats[name] += own in taken
        repeats[name] += 1
        taken.add(own)
        names.append(own)
    return names
