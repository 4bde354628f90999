"""Read the ids or people of a request from a text or CSV file, as people save them."""

from collections.abc import Collection
from pathlib import Path

from ..store.errors import InputError, listing
from .sheets import SEPARATORS, column_key, read_sheet, split_line, tidy


def read_names(path: Path, headers: list[str], known: Collection[str]) -> list[str]:
    """One name per line, names on one line, or the column under one of `headers`."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
        return read_sheet(path, headers[:1]).texts(headers[0])
    try:
        lines = [line for line in map(tidy, path.read_text("utf-8-sig").splitlines()) if line]
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    rows = [_cells(line, known) for line in lines]
    rows = [row for row in rows if row]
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
                return read_sheet(path, [header]).texts(header)
            rows = rows[at + 1 :]
            break
    if len(rows) > 1 and (wide := next((row for row in rows if len(row) > 1), None)):
        raise InputError(
            f"{path} has several columns, as in {listing(wide, 4)}, and none is named "
            f"{listing(headers[:1])}. Say which to read with --forget.column."
        )
    return [cell for row in rows for cell in row]


def _cells(line: str, known: Collection[str]) -> list[str]:
    # A name may itself hold a comma, or be quoted because it does.
    splits = [[tidy(cell) for cell in split_line(line, separator)] for separator in SEPARATORS]
    if line in known:
        return [line]
    return [cell for cell in max(splits, key=len) if cell]
