"""Tables as people save them, read as text. Every reader of users' tables goes through here."""

import csv
import io
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ...core.errors import InputError, listing
from . import workbooks
from .spellings import NUMBER
from .workbooks import Row

SEPARATORS = ",;\t|"
PARQUET = (".parquet", ".pq")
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


def as_list(texts: pa.Array) -> list[str]:
    # Several times as fast as `to_pylist`.
    return texts.to_numpy(zero_copy_only=False).tolist()


@dataclass(frozen=True)
class Sheet:
    """A file's columns, in its order.

    Attributes:
        header: Each column's name as the file spells it. A row index has none.
        lines: The line of the file that each row starts on.
        separator: Empty for Parquet and workbooks.
        numeric: The positions of a workbook's columns of numbers, whose decimal mark is known.
        parquet: The table as it was stored.
    """

    name: str
    header: list[str]
    cells: list[pa.ChunkedArray]
    lines: np.ndarray
    separator: str = ""
    numeric: Collection[int] = ()
    parquet: pa.Table | None = None
    _spelled: dict[int, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.lines) == 0:
            raise InputError(f"{self.name} has a header but no rows.")

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def columns(self) -> dict[str, list[int]]:
        """The positions of the named columns, by their key."""
        places = defaultdict(list)
        for at, name in enumerate(self.header):
            places[column_key(name)].append(at)
        return {key: found for key, found in places.items() if key}

    def position(self, column: str) -> int:
        """A repeated name matters only once that column is used."""
        at, *others = self.columns[column_key(column)]
        if others:
            raise InputError(
                f"{self.name} has two columns named {column_key(column)!r}. Rename one."
            )
        return at

    def where(self, row: int) -> str:
        return f"{self.name}, row {self.lines[row]}"

    def spelled(self, at: int) -> tuple[list[str], np.ndarray]:
        """A column's distinct texts as they stand, and each row's index into them."""
        if at not in self._spelled:
            self._spelled[at] = self._encode(at)
        return self._spelled[at]

    def _encode(self, at: int) -> tuple[list[str], np.ndarray]:
        try:
            values = self.cells[at].cast(pa.large_string()).fill_null("")
        except pa.ArrowException as error:
            raise InputError(
                f"{self.name}: column {self.header[at]!r} is not plain values."
            ) from error
        encoded = values.combine_chunks().dictionary_encode()
        return as_list(encoded.dictionary), encoded.indices.to_numpy()

    def distinct(self, column: str) -> tuple[list[str], np.ndarray]:
        """The same by the column's name, and tidied."""
        texts, codes = self.spelled(self.position(column))
        return list(map(tidy, texts)), codes

    def texts(self, column: str) -> list[str]:
        """A column that every row must fill."""
        distinct, codes = self.distinct(column)
        texts = np.array(distinct, object)[codes].tolist()
        if "" in distinct:
            raise InputError(
                f"{self.where(texts.index(''))} has no {column}. Fill it in, or remove the row if "
                "it holds units, totals or a note."
            )
        return texts


def read_sheet(
    path: Path,
    needed: Sequence[str],
    encoding: str | None = None,
    names: Sequence[str] = (),
    raw: bool = False,
) -> Sheet:
    """Read a text table, a workbook or a Parquet file that has the `needed` columns.

    `names` stand in for a missing header. `raw` lifts the limits, and keeps a text's spaces.
    """
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if path.suffix.lower() in PARQUET:
        return _read_parquet(path, needed, raw)
    if path.suffix.lower() in workbooks.SUFFIXES:
        return _read_workbook(path, needed, names)
    return parse_sheet(unpacked(path), str(path), needed, encoding, names, raw)


def unpacked(path: Path) -> bytes:
    """A text file's bytes. Its suffix says whether they are compressed."""
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook of another kind. Save it as xlsx or CSV UTF-8.")
    if path.suffix.lower() in (".zip", ".xz", ".7z", ".tgz"):
        raise InputError(f"{path} is an archive. Unpack it, or compress the one file with gzip.")
    try:
        with pa.input_stream(path) as stream:
            return stream.read()
    except OSError as error:
        raise InputError(f"{path} is damaged or unreadable ({error}). Copy it again.") from error


def encoding_of(content: bytes) -> str:
    """UTF-8, or UTF-16 with its byte-order mark. Anything else raises `UnicodeError`."""
    if content.isascii():
        return "utf-8-sig"
    from charset_normalizer import from_bytes

    # Given more to choose from, even just cp1252, it misreads short files.
    match = from_bytes(content, cp_isolation=["utf_8", "utf_16"], threshold=math.inf).best()
    if match is None:
        raise UnicodeError
    return match.encoding.replace("utf_8", "utf-8-sig")


def parse_sheet(
    content: bytes,
    name: str,
    needed: Sequence[str],
    encoding: str | None = None,
    names: Sequence[str] = (),
    raw: bool = False,
) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding or encoding_of(content), newline="")
        top = list(islice(text, TOP_LINES))
        if top and "\0" in top[0]:
            raise UnicodeError
        if not raw and any(
            len(line) >= MAX_LINE or max(map(line.count, SEPARATORS)) > MAX_COLUMNS for line in top
        ):
            raise InputError(
                f"{name} is past the limit of {MAX_COLUMNS:,} columns, or of {MAX_LINE:,} "
                "characters a line. Use Arrays."
            )
        splits = [(at, s, split_line(line, s)) for at, line in enumerate(top) for s in SEPARATORS]
        # A space may as well be part of a name, so it separates only where nothing else does.
        spaced = [(at, " ", split_line(line, " ")) for at, line in enumerate(top)]
        start, separator = _find_start(name, needed, names, splits, spaced)
        padded = not raw or separator == " " or f"{separator} " in top[start]
        regular = text.encoding == "utf-8-sig" and not names and start == 0 and separator != " "
        if regular and (sheet := _regular(content, name, top[0], separator, padded)):
            return sheet
        rows = _rows(chain(top[start:], text), separator, padded, name, start)
        return _sheet(name, rows, names, separator)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{name} is not {(encoding or 'utf-8').removesuffix('-sig')} text. Save it as CSV "
            "UTF-8, or name a Table's encoding: --data.encoding cp1252 for Western Windows."
        ) from error


def _regular(content: bytes, name: str, first: str, separator: str, padded: bool) -> Sheet | None:
    """A program's export, read ten times as fast. None if any line needs a closer look."""
    header = first.rstrip("\r\n").split(separator)
    if b'"' in content or not all(map(str.strip, header)):
        return None
    keys = list(map(str, range(len(header))))
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=keys, skip_rows=1, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    # An empty row, or the header once more, shows in its first cell.
    starts = pc.utf8_trim_whitespace(table[0])
    if pc.any(pc.is_in(starts, pa.array(["", header[0].strip()]))).as_py():
        return None
    cells = [pc.utf8_ltrim(column, " ") if padded else column for column in table.columns]
    return Sheet(name, list(map(str.strip, header)), cells, np.arange(len(table)) + 2, separator)


def split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _filled(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def _lacking(header: Iterable[str], needed: Sequence[str]) -> list[str]:
    keys = set(map(column_key, header))
    return [column for column in needed if column_key(column) not in keys]


def _find_start(
    name: str,
    needed: Sequence[str],
    names: Sequence[str],
    *tiers: Sequence[tuple[int, str, list[str]]],
) -> tuple[int, str]:
    """Where the table starts, and its separator. Each tier holds ways to split the top lines.

    The header is the widest line that names the needed columns.
    """
    tiers = tuple(filter(None, ([way for way in tier if _filled(way[2])] for tier in tiers)))
    if not tiers:
        raise InputError(f"{name} is empty.")
    if names:
        _require("--data.columns", names, needed)
        # Nothing is skipped: without a header, a title looks like a ragged row.
        first = [way for way in chain(*tiers) if way[0] == tiers[0][0][0]]
        start, separator, _ = min(first, key=lambda way: abs(len(way[2]) - len(names)))
        return start, separator
    best = [
        min(tier, key=lambda way: (len(_lacking(way[2], needed)), -len(_filled(way[2]))))
        for tier in tiers
    ]
    for start, separator, cells in best:
        if not _lacking(cells, needed):
            return start, separator
    cells = _filled(next((way for way in best if len(way[2]) > 1), best[0])[2])
    problem = f"{name} has no column {listing(_lacking(cells, needed))}"
    remedy = "one, or name a Table's columns with --data.columns '[a, b, ...]'."
    if any(NUMBER.fullmatch(cell.strip()) for cell in cells):
        raise InputError(f"{problem}, and seems to have no header. Add {remedy}")
    raise InputError(f"{problem}. It has {listing(cells, 30)}. If that is no header, add {remedy}")


def _require(name: str, header: Sequence[str], needed: Sequence[str]) -> None:
    if missing := _lacking(header, needed):
        raise InputError(f"{name} has no column {listing(missing)}. It has {listing(header, 30)}.")


def _rows(
    lines: Iterator[str], separator: str, padded: bool, name: str, skipped: int
) -> Iterator[Row]:
    """Unlike pandas and pyarrow, `csv` tells short rows, open quotes and each row's line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                # A space at the end of a line must not make up for a cell that is missing.
                yield line, row[:-1] if separator == " " and not row[-1] else row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, row {line}: {error}. Check its quotes.") from error


def _sheet(name: str, rows: Iterator[Row], names: Sequence[str], separator: str) -> Sheet:
    first = next(rows)
    header = first[1]
    if names and list(map(column_key, header)) != list(map(column_key, names)):
        header, rows = list(names), chain([first], rows)

    def fitted(number: int, row: list[str]) -> list[str]:
        if row == header:
            raise InputError(f"{name}, row {number} repeats the header. Remove it.")
        if len(row) == len(header):
            return row
        # A separator at the end of a line adds an empty cell, which means nothing.
        if not _filled(row[len(header) :] + header[len(row) :]):
            return (row + [""] * len(header))[: len(header)]
        raise InputError(
            f"{name}, row {number} has {len(row)} fields, but "
            f"{'--data.columns' if names else 'the header'} has {len(header)}. "
            + ("Between spaces, write NA for a missing value. " if separator == " " else "")
            + "Quote values that hold the separator, and remove lines that are not data."
        )

    lines, chunks = [], []
    while chunk := list(islice(rows, CHUNK_CELLS // len(header) + 1)):
        lines += [number for number, _ in chunk]
        columns = zip(*(fitted(*row) for row in chunk), strict=True)
        chunks.append([pa.array(column, pa.string()) for column in columns])
    cells = [pa.chunked_array(parts) for parts in zip(*chunks, strict=True)]
    sheet = Sheet(name, [cell.strip() for cell in header], cells, np.array(lines), separator)
    # An unnamed first column is the row index that pandas and R write.
    for at in range(1, len(header)):
        if not sheet.header[at] and _filled(sheet.spelled(at)[0]):
            raise InputError(f"{name}: column {at + 1} has values but no name. Name it.")
    if header is not first[1] and _stands_out(sheet):
        raise InputError(
            f"{sheet.where(0)} looks like a header. Remove it, or leave out --data.columns."
        )
    return sheet


def _stands_out(sheet: Sheet) -> bool:
    """Whether the first row holds no number, and nothing that any of many others has."""
    return len(sheet) > 10 and all(
        (codes == codes[0]).sum() == 1 and not NUMBER.fullmatch(texts[codes[0]].strip())
        for texts, codes in map(sheet.spelled, range(len(sheet.header)))
    )


def _read_workbook(path: Path, needed: Sequence[str], names: Sequence[str]) -> Sheet:
    sheets = workbooks.worksheets(path)
    if not sheets:
        raise InputError(f"{path} is empty.")
    headed = [s for s in sheets if any(not _lacking(row, needed) for _, row in s.rows[:TOP_LINES])]
    sheet, *others = headed or sheets
    if others:
        raise InputError(
            f"{path} has the sheets {listing(s.title for s in sheets)}, and {len(headed)} of them "
            f"have the columns {listing(needed)}. Save the table in a file of its own."
        )
    top = [(at, "", row) for at, (_, row) in enumerate(sheet.rows[:TOP_LINES])]
    start, _ = _find_start(str(path), needed, names, top)
    return replace(_sheet(str(path), iter(sheet.rows[start:]), names, ""), numeric=sheet.numeric)


def _read_parquet(path: Path, needed: Sequence[str], raw: bool) -> Sheet:
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(path)
        if len(file.schema_arrow) > MAX_COLUMNS and not raw:
            raise InputError(f"{path} has more than the limit of {MAX_COLUMNS:,} columns.")
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}") from error
    header = [re.sub(r"^__index_level_\d+__$", "", name).strip() for name in table.column_names]
    _require(str(path), header, needed)
    lines = np.arange(1, len(table) + 1)
    return Sheet(str(path), header, table.columns, lines, parquet=table)
