"""Tables as people save them, read as text. Every reader of users' tables goes through here."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from ...core.errors import InputError, listing

SEPARATORS = ",;\t|"
MAX_COLUMNS = 20_000
MAX_LINE = 2**23
# The header is looked for in this many lines.
TOP_LINES = 50
CHUNK_CELLS = 500_000


def column_key(name: str) -> str:
    """`Customer ID` and `customer_id` are the same column."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


@dataclass(frozen=True)
class Sheet:
    """Columns by their key, in the file's order.

    Attributes:
        lines: The line of the file that each row starts on.
        separator: Empty for Parquet.
    """

    name: str
    columns: dict[str, pa.ChunkedArray]
    lines: np.ndarray
    separator: str

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return f"{self.name}, row {self.lines[row]}"

    def distinct(self, column: str) -> tuple[list[str], np.ndarray]:
        """A column's distinct texts, and each row's index into them."""
        try:
            values = self.columns[column_key(column)].cast(pa.large_string()).fill_null("")
        except pa.ArrowException as error:
            raise InputError(f"{self.name}: column {column!r} is not plain values.") from error
        encoded = values.combine_chunks().dictionary_encode()
        return [tidy(text) for text in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()

    def texts(self, column: str) -> list[str]:
        """A column that every row must fill."""
        distinct, codes = self.distinct(column)
        texts = [distinct[code] for code in codes.tolist()]
        if "" in distinct:
            raise InputError(
                f"{self.where(texts.index(''))} has no {column}. Fill it in, or remove the row if "
                "it holds units, totals or a note."
            )
        return texts


def read_sheet(path: Path, needed: Sequence[str], encoding: str = "utf-8-sig") -> Sheet:
    """Read a CSV, TSV or Parquet file that has the `needed` columns."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV UTF-8.")
    if path.suffix.lower() in (".parquet", ".pq"):
        return _read_parquet(path, needed)
    with path.open("rb") as stream:
        return parse_sheet(stream, str(path), needed, encoding)


def parse_sheet(
    stream: IO[bytes], name: str, needed: Sequence[str], encoding: str = "utf-8-sig"
) -> Sheet:
    try:
        text = io.TextIOWrapper(stream, encoding, newline="")
        top: list[str] = []
        while len(top) < TOP_LINES and (line := text.readline(MAX_LINE)):
            if len(line) == MAX_LINE or max(map(line.count, SEPARATORS)) > MAX_COLUMNS:
                raise InputError(
                    f"{name} is past the limit of {MAX_COLUMNS:,} columns, or of {MAX_LINE:,} "
                    "characters a line. Use Arrays."
                )
            top.append(line)
        start, separator = _find_header(top, name, needed)
        rows = _rows(chain(top[start:], text), separator, name, start)
        header, lines, chunks = next(rows)[1], [], []
        while chunk := list(islice(rows, CHUNK_CELLS // len(header) + 1)):
            lines += [number for number, _ in chunk]
            cells = [_fitted(row, header, f"{name}, row {number}") for number, row in chunk]
            chunks.append([pa.array(column, pa.string()) for column in zip(*cells, strict=True)])
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{name} is not {encoding.removesuffix('-sig')} text. Save it as CSV UTF-8."
        ) from error
    columns = [pa.chunked_array(parts) for parts in zip(*chunks, strict=True)]
    return _sheet(name, header, columns, np.array(lines), separator)


def split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _find_header(top: list[str], name: str, needed: Sequence[str]) -> tuple[int, str]:
    """The widest line that names the needed columns. That settles the separator too."""
    wanted = set(map(column_key, needed))
    candidates = [
        (len(wanted & set(map(column_key, cells))), len(cells), -start, -rank, cells)
        for start, line in enumerate(top)
        for rank, separator in enumerate(SEPARATORS)
        if (cells := [cell for cell in split_line(line, separator) if cell.strip()])
    ]
    if not candidates:
        raise InputError(f"{name} is empty.")
    *_, start, rank, cells = max(candidates)
    _require(name, cells, needed)
    return -start, SEPARATORS[-rank]


def _require(name: str, header: Sequence[str], needed: Sequence[str]) -> None:
    keys = set(map(column_key, header))
    if missing := [column for column in needed if column_key(column) not in keys]:
        if "\0" in "".join(header):
            raise UnicodeError
        raise InputError(f"{name} has no column {listing(missing)}. It has {listing(header, 30)}.")


def _rows(
    lines: Iterator[str], separator: str, name: str, skipped: int
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, row {line}: {error}. Check its quotes.") from error


def _fitted(row: list[str], header: list[str], where: str) -> list[str]:
    if len(row) == len(header):
        return row
    # A separator at the end of a line adds an empty cell, which means nothing.
    if not any(map(str.strip, row[len(header) :] + header[len(row) :])):
        return (row + [""] * len(header))[: len(header)]
    raise InputError(
        f"{where} has {len(row)} fields, but the header has {len(header)}. Quote values that hold "
        "the separator, and remove lines that are not data."
    )


def _read_parquet(path: Path, needed: Sequence[str]) -> Sheet:
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(path)
        if len(file.schema_arrow) > MAX_COLUMNS:
            raise InputError(f"{path} has more than the limit of {MAX_COLUMNS:,} columns.")
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}") from error
    header = [re.sub(r"^__index_level_\d+__$", "", column) for column in table.column_names]
    _require(str(path), header, needed)
    return _sheet(str(path), header, table.columns, np.arange(1, len(table) + 1), "")


def _sheet(
    name: str, header: list[str], columns: list[pa.ChunkedArray], lines: np.ndarray, separator: str
) -> Sheet:
    if len(lines) == 0:
        raise InputError(f"{name} has a header but no rows.")
    keys = [column_key(column) for column in header]
    if repeated := [key for key, count in Counter(keys).items() if key and count > 1]:
        raise InputError(f"{name} has two columns named {listing(repeated)}. Rename one.")
    for at, (key, column) in enumerate(zip(keys, columns, strict=True)):
        # An unnamed first column is the row index that pandas and R write.
        if at and not key and separator and any(map(str.strip, column.unique().to_pylist())):
            raise InputError(f"{name}: column {at + 1} has values but no name. Name it.")
    named = {key: column for key, column in zip(keys, columns, strict=True) if key}
    return Sheet(name, named, lines, separator)
