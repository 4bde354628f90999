"""Read the ids or people of a request from a text or CSV file, as people save them."""

from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from ..store.errors import InputError, listing
from .layout import id_as_typed
from .records import Records
from .sheets import SEPARATORS, column_key, read_sheet, split_line, tidy

OTHER_WAY = {"ids": "groups", "groups": "ids"}


def names_in(source: Path | list[str], way: str, column: str | None, records: Records) -> list[str]:
    """The `ids` or `groups` that a file or a list names. Each must be in the data."""
    values = getattr(records, way)
    if values is None:
        raise InputError("This data names no people. Give it --data.group, or use --forget.ids.")
    known, headed = set(values.tolist()), True
    if isinstance(source, Path):
        headers = [column] if column else _headers(way, records)
        # One column may be both the id and the group.
        wrong = [h for h in _headers(OTHER_WAY[way], records)[:1] if h != _headers(way, records)[0]]
        found, headed = _read(source, headers, wrong, way, known)
    else:
        found = source
    names = sorted({name if name in known else id_as_typed(name) for name in found})
    if unmatched := [name for name in names if name not in known]:
        raise InputError(
            f"{len(unmatched)} of the {way} to forget are not in the data: "
            f"{listing(unmatched, 20)}. Correct or remove them. They are matched as text, and "
            f"look like {listing(list(dict.fromkeys(values[:100].tolist()))[:2])}."
        )
    if way == "ids" and names and not headed and _could_be_people(names, records):
        raise InputError(
            f"Every id in {source} is also a person's, and would select other rows as such. For "
            f"people, use --forget.groups. For records, make {headers[0]!r} the file's first line."
        )
    return names


def _headers(way: str, records: Records) -> list[str]:
    one = way.removesuffix("s")
    usual = [records.notes.get(one), one, way, "path" if way == "ids" else "person"]
    return list(filter(None, usual))


def _could_be_people(names: list[str], records: Records) -> bool:
    if records.groups is None or not np.isin(names, records.groups).all():
        return False
    return not np.array_equal(np.isin(records.groups, names), np.isin(records.ids, names))


def _read(
    path: Path, headers: list[str], wrong: list[str], way: str, known: Collection[str]
) -> tuple[list[str], bool]:
    """One name per line, names on one line, or a column; and whether it had a header."""

    def refuse_other_way(cells: Iterable[str]) -> None:
        if set(map(column_key, cells)) & set(map(column_key, wrong)):
            raise InputError(f"{path} has the column {wrong[0]!r}. Use --forget.{OTHER_WAY[way]}.")

    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    refuse_other_way(headers[:1])
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
        return read_sheet(path, headers[:1]).texts(headers[0]), True
    try:
        lines = [line for line in map(tidy, path.read_text("utf-8-sig").splitlines()) if line]
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    rows = [row for line in lines if (row := _cells(line, known))]
    for header in (name for name in headers if name not in known):
        at = next(
            (k for k, row in enumerate(rows) if column_key(header) in map(column_key, row)), None
        )
        if at is not None:
            if skipped := [row[0] for row in rows[:at] if row[0] in known]:
                raise InputError(
                    f"{path} lists {listing(skipped)} above its header. Move them down."
                )
            if len(rows[at]) > 1:
                return read_sheet(path, [header]).texts(header), True
            # A bare "id" does not say whose.
            return _one_column(path, rows[at + 1 :], header), header == headers[0]
    refuse_other_way(cell for row in rows[:50] for cell in row if cell not in known)
    return _one_column(path, rows, headers[0]), False


def _one_column(path: Path, rows: list[list[str]], header: str) -> list[str]:
    if len(rows) > 1 and (wide := next((row for row in rows if len(row) > 1), None)):
        raise InputError(
            f"{path} has several columns, as in {listing(wide, 4)}, and none is named {header!r}. "
            "Say which to read with --forget.column."
        )
    return [cell for row in rows for cell in row]


def _cells(line: str, known: Collection[str]) -> list[str]:
    # A name may itself hold a comma, or be quoted because it does.
    if line in known:
        return [line]
    splits = [[tidy(cell) for cell in split_line(line, separator)] for separator in SEPARATORS]
    return [cell for cell in max(splits, key=len) if cell]
