"""The user's own table."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from ...core.errors import InputError, listing
from ...store.hashing import digest
from ..base import DataModule
from ..readers.spellings import fold
from ..records import ID_PREFIXES, TEST, TRAIN, VALIDATION, Records, repeats
from ..scaling import TablePreprocessing

if TYPE_CHECKING:
    import pandas as pd

    from ..readers.sheets import Sheet


class Table(DataModule):
    """A CSV, TSV, xlsx or Parquet file of numbers, categories and dates.

    The network gets the numeric and date columns in the file's order, then one 0/1 input for each
    category of the others, sorted. Scales and categories come from the rows that a model trains
    on, and so never from forgotten ones.

    Args:
        path: The training table.
        label: The column to predict.
        test_path: A table of held-out rows with the same columns.
        validation_path: A table of the rows that your own training used for early stopping.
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
        encoding: The text encoding. By default UTF-8, or UTF-16 with a byte-order mark.
        columns: The names of the columns, for files without a header.
        raw: Leave preprocessing to your own training code, which gets the columns as they are.
        text: A column of free text. It implies `raw`.
    """

    path: Path
    label: str
    test_path: Path | None = None
    validation_path: Path | None = None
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
    encoding: str | None = None
    columns: tuple[str, ...] = ()
    raw: bool = False
    text: str | None = None

    batch_options = ("scale", "fill")
    held_out_option = "--data.test_path"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.raw = self.raw or self.text is not None

    def check(self) -> None:
        super().check()
        if self.validation_path:
            apart = self.validation_path not in (self.path, self.test_path)
            self.require(apart, "validation_path", "another file than path and test_path")

    def frame(self, rows: np.ndarray) -> "pd.DataFrame":
        """These rows of a raw table, with all of the file's columns. `attrs` names their roles."""
        self.require(self.raw, "raw", "true to get the rows as a frame")
        frame = self.records.frame.take(rows).reset_index(drop=True)
        frame.attrs = self.records.notes["roles"] | {"classes": list(self.records.classes)}
        return frame

    @property
    def fingerprint(self) -> str:
        # The rows hold categories by number, and a model finds them by name.
        names = [sorted(set(map(fold, c["texts"]))) for c in self.records.notes["columns"]]
        return digest(super().fingerprint, names)

    def fit_preprocessing(self, rows: np.ndarray) -> TablePreprocessing | None:
        if self.raw:
            return None
        return TablePreprocessing.fit(self.records, rows, self.scale, self.fill)

    def load_preprocessing(self, fitted: dict[str, Any]) -> TablePreprocessing | None:
        if self.raw:
            return None
        exact = {column["column"]: column["exact"] for column in self.records.notes["columns"]}
        inputs = [
            entry | {"exact": exact[entry["column"]]} if "categories" in entry else entry
            for entry in fitted["inputs"]
        ]
        return TablePreprocessing(fitted | {"inputs": inputs})

    def read_as(self, classes: list[str], fitted: dict[str, Any] | None) -> Self:
        data = replace(self, classes=tuple(classes))
        inputs = tuple(entry["column"] for entry in fitted["inputs"]) if fitted else ()
        if inputs and set(inputs) != {column["column"] for column in data.records.notes["columns"]}:
            return replace(data, features=inputs)
        return data

    def other_preprocessing(self) -> Iterator[tuple[str, DataModule]]:
        if self.raw:
            return
        for scale in sorted({"standard", "minmax", "none"} - {self.scale}):
            fitted = TablePreprocessing.fit(self.records, self.rows.train, scale, self.fill)
            yield f"--data.scale {scale}", self.with_preprocessing(fitted)

    def sources(self) -> list[Path]:
        return list(self._files().values())

    def _files(self) -> dict[int, Path]:
        paths = {TRAIN: self.path, TEST: self.test_path, VALIDATION: self.validation_path}
        return {part: path for part, path in paths.items() if path}

    def read(self, folder: Path) -> Records:
        # These import pandas and pyarrow, which a cached table does not need.
        from ..readers.encoding import cell_hashes, label_codes, text_hashes
        from ..readers.sheets import column_key

        sheets, features = self._sheets()
        y, classes = label_codes(sheets, self.label, [str(name) for name in self.classes])
        records = partial(
            Records.of,
            y=y,
            classes=classes,
            ids=self._ids(sheets),
            parts=np.repeat(list(self._files()), list(map(len, sheets))),
            groups=[g for s in sheets for g in s.texts(self.group)] if self.group else None,
        )
        made = (self._read_raw if self.raw else self._read_inputs)(sheets, features, records)
        labels = cell_hashes("", text_hashes(list(map(fold, classes)))[y])
        names = {column_key(name) for name in (self.id, self.group) if name}
        header = [key for key in sheets[0].columns if key not in names]
        notes = {"id": self.id, "group": self.group, "header": header} | made.notes
        return replace(made, contents=made.contents + labels, notes=notes)

    def _sheets(self) -> tuple[list["Sheet"], list[str]]:
        """Each file, and the keys of the input columns."""
        from ..readers.sheets import column_key, read_sheet

        read = partial(read_sheet, encoding=self.encoding, names=self.columns, raw=self.raw)
        special = [name for name in (self.label, self.id, self.group) if name]
        needed = [*special, *self.features, *filter(None, [self.text])]
        first = read(self.path, [*needed, *self.categorical, *self.ignore])
        left_out = set(map(column_key, (*special, *self.ignore)))
        names = [column_key(name) for name in self.features or first.columns]
        if column_key(self.label) in names and self.features:
            raise InputError(f"The label {self.label!r} cannot be one of the features.")
        names = names if self.features else [name for name in names if name not in left_out]
        needed = needed if self.raw else [*special, *names]
        sheets = [first, *(read(path, needed) for path in self.sources()[1:])]
        for sheet in sheets:
            _refuse_totals(sheet)
        return sheets, names

    def _read_inputs(
        self, sheets: list["Sheet"], names: list[str], records: Callable[..., Records]
    ) -> Records:
        from ..readers.encoding import read_features
        from ..readers.sheets import column_key

        exact = set(map(column_key, self.categorical))
        features = read_features(sheets, names, exact, self.decimal, self.date_format)
        return replace(
            # The fingerprint in a run folder is that of these numbers.
            records(np.stack([feature.meanings for feature in features], 1)),
            x=np.stack([feature.values for feature in features], 1),
            contents=reduce(np.add, (feature.hashes() for feature in features)),
            notes={"columns": [feature.about() for feature in features]},
        )

    def _read_raw(
        self, sheets: list["Sheet"], names: list[str], records: Callable[..., Records]
    ) -> Records:
        from ..readers.frames import RawFile, label_values, read_frame
        from ..readers.sheets import column_key

        roles = {"label": self.label, "text": self.text, "id": self.id, "group": self.group}
        header = sheets[0].header
        roles = {role: name and header[sheets[0].position(name)] for role, name in roles.items()}
        exact = {column_key(name) for name in (self.id, self.group, *self.categorical) if name}
        prose = {column_key(self.text)} if self.text else set()
        files = [RawFile(sheet, exact, prose, self.decimal) for sheet in sheets]
        frame, hashes, contents = read_frame(files, {*names, *prose})
        made = records(hashes.view(np.int64)[:, None], hashes=hashes)
        frame[roles["label"]] = label_values(frame[roles["label"]], made.y, made.classes)
        return replace(made, contents=contents, frame=frame, notes={"columns": [], "roles": roles})

    def _ids(self, sheets: list["Sheet"]) -> list[str]:
        if not self.id:
            files = zip(self._files(), sheets, strict=True)
            return [f"{ID_PREFIXES[part]}{row}" for part, s in files for row in range(len(s))]
        ids = [text for sheet in sheets for text in sheet.texts(self.id)]
        if repeated := repeats(ids):
            places = [sheet.where(row) for sheet in sheets for row in range(len(sheet))]
            first, second, *_ = (p for p, i in zip(places, ids, strict=True) if i == repeated[0])
            raise InputError(
                f"Each row needs an id of its own, but {listing(repeated, 3)} repeat, first at "
                f"{first} and {second}. If the column names people, give it as --data.group."
            )
        return ids


def _refuse_totals(sheet: "Sheet") -> None:
    first = sheet.cells[next(iter(sheet.columns.values()))[0]]
    last = first[-1].as_py()
    is_total = str(last).strip().casefold().rstrip(":") in ("total", "totals", "grand total", "sum")
    if is_total and first.to_pylist().count(last) == 1:
        raise InputError(f"{sheet.where(len(sheet) - 1)} holds totals. Remove it.")
