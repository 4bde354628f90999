"""The user's own table."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ...core.errors import InputError, listing
from ...store.hashing import digest
from ..base import DataModule
from ..readers.spellings import fold
from ..records import TEST, TRAIN, Records
from ..scaling import TablePreprocessing

if TYPE_CHECKING:
    from ..readers.sheets import Sheet


class Table(DataModule):
    """A CSV, TSV or Parquet file of numbers, categories and dates.

    The network gets the numeric and date columns in the file's order, then one 0/1 input for each
    category of the others, sorted. Scales and categories come from the rows that a model trains
    on, and so never from forgotten ones.

    Args:
        path: The training table.
        label: The column to predict.
        test_path: A table of held-out rows with the same columns.
        id: A column that names each row. Ids are text, so `007` is not `7`.
        group: A column that names each row's person.
        features: The input columns, in order. By default all the others.
        ignore: Columns to leave out.
        categorical: Columns to read as categories, spelled exactly, whatever they look like.
        classes: The labels in the order of the network's outputs. By default sorted.
        scale: standard gives mean 0 and variance 1, and minmax the range 0 to 1.
        fill: What stands in for a missing number.
        decimal: The decimal mark, where the file leaves it open.
        date_format: A `strptime` format, where the file leaves it open.
        encoding: The text encoding.
    """

    path: Path
    label: str
    test_path: Path | None = None
    id: str | None = None
    group: str | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    classes: tuple[str | int, ...] = ()
    scale: Literal["standard", "minmax", "none"] = "standard"
    fill: Literal["mean", "median", "zero"] = "mean"
    decimal: Literal["auto", "point", "comma"] = "auto"
    date_format: str | None = None
    encoding: str = "utf-8-sig"

    batch_options = ("scale", "fill")
    held_out_option = "--data.test_path"

    @property
    def fingerprint(self) -> str:
        # The rows hold categories by number, and a model finds them by name.
        names = [sorted(set(map(fold, c["texts"]))) for c in self.records.notes["columns"]]
        return digest(super().fingerprint, names)

    def fit_preprocessing(self, rows: np.ndarray) -> TablePreprocessing:
        return TablePreprocessing.fit(self.records, rows, self.scale, self.fill)

    def load_preprocessing(self, fitted: dict[str, Any]) -> TablePreprocessing:
        exact = {column["column"]: column["exact"] for column in self.records.notes["columns"]}
        inputs = [
            entry | {"exact": exact[entry["column"]]} if "categories" in entry else entry
            for entry in fitted["inputs"]
        ]
        return TablePreprocessing(fitted | {"inputs": inputs})

    def other_preprocessing(self) -> Iterator[tuple[str, DataModule]]:
        for scale in sorted({"standard", "minmax", "none"} - {self.scale}):
            fitted = TablePreprocessing.fit(self.records, self.rows.train, scale, self.fill)
            yield f"--data.scale {scale}", self.with_preprocessing(fitted)

    def sources(self) -> list[Path]:
        return [path for path in (self.path, self.test_path) if path]

    def read(self, folder: Path) -> Records:
        # These import pandas and pyarrow, which a cached table does not need.
        from ..readers.encoding import label_codes, read_features
        from ..readers.sheets import column_key, read_sheet

        special = [name for name in (self.label, self.id, self.group) if name]
        named = [*special, *self.features, *self.categorical, *self.ignore]
        sheets = [read_sheet(self.path, named, self.encoding)]
        left_out = set(map(column_key, (*special, *self.ignore)))
        names = [column_key(name) for name in self.features or sheets[0].columns]
        if column_key(self.label) in names and self.features:
            raise InputError(f"The label {self.label!r} cannot be one of the features.")
        names = names if self.features else [name for name in names if name not in left_out]
        if self.test_path:
            sheets.append(read_sheet(self.test_path, [*special, *names], self.encoding))
        for sheet in sheets:
            _refuse_totals(sheet)

        y, classes = label_codes(sheets, self.label, [str(name) for name in self.classes])
        exact = set(map(column_key, self.categorical))
        features = read_features(sheets, names, exact, self.decimal, self.date_format)
        raw = Records.of(
            np.stack([feature.meanings for feature in features], 1),
            y,
            classes,
            ids=self._ids(sheets),
            parts=np.repeat([TRAIN, TEST][: len(sheets)], list(map(len, sheets))),
            groups=[g for s in sheets for g in s.texts(self.group)] if self.group else None,
        )
        notes = {"id": self.id, "group": self.group, "columns": [f.about() for f in features]}
        return replace(raw, x=np.stack([feature.values for feature in features], 1), notes=notes)

    def _ids(self, sheets: list["Sheet"]) -> list[str]:
        if not self.id:
            return [f"{'test/' * k}{row}" for k, s in enumerate(sheets) for row in range(len(s))]
        ids = [text for sheet in sheets for text in sheet.texts(self.id)]
        if repeated := [text for text, count in Counter(ids).items() if count > 1]:
            places = [sheet.where(row) for sheet in sheets for row in range(len(sheet))]
            first, second, *_ = (p for p, i in zip(places, ids, strict=True) if i == repeated[0])
            raise InputError(
                f"Each row needs an id of its own, but {listing(repeated, 3)} repeat, first at "
                f"{first} and {second}. If the column names people, give it as --data.group."
            )
        return ids


def _refuse_totals(sheet: "Sheet") -> None:
    first = next(iter(sheet.columns))
    texts, codes = sheet.distinct(first)
    alone = (codes == codes[-1]).sum() == 1
    if alone and texts[codes[-1]].casefold().rstrip(":") in (
        "total",
        "totals",
        "grand total",
        "sum",
    ):
        raise InputError(f"{sheet.where(len(sheet) - 1)} holds totals. Remove it.")
