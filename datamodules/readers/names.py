"""Read the ids or people of a request from a list or a table, as people save them."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from ...core.errors import InputError, listing
from ..records import Directory, is_among
from . import workbooks
from .layout import id_as_typed
from .sheets import (
    PARQUET,
    SEPARATORS,
    column_key,
    encoding_of,
    read_sheet,
    split_line,
    tidy,
    unpacked,
)
from .spellings import other_spellings
from .tickets import Named, details_of

OTHER_WAY = {"ids": "groups", "groups": "ids"}
# Any export may have a column of this name, and mean something of its own by it.
GENERIC = {"id", "ids", "group", "groups", "person", "key", "number", "no", "index", "#"}
MOST_COMPARED = 50_000
ONE_NUMBER = re.compile(r"\d{1,3}(,\d{3})+|\d+,0+")


def as_source(given: Path | str | Iterable[object]) -> Path | list[str]:
    """A file, or a list. One that was typed as `[a, b]` is not read as YAML, where 010 is 8."""
    if not isinstance(given, str | Path):
        return [str(name) for name in given]
    if (typed := re.fullmatch(r"\[(.*)\]", str(given))) and not Path(given).exists():
        return list(filter(None, (name.strip(" '\"") for name in typed[1].split(","))))
    return Path(given).expanduser().resolve()


def names_in(
    source: Path | list[str],
    way: str,
    column: str | None,
    exact: bool,
    records: Directory,
    allow_unknown: bool = False,
) -> Named:
    """The `ids` or `groups` that a file or a list names, sorted. Each must be known.

    Unless `exact`, the data may hold no other spelling of any of them.
    """
    values = getattr(records, way)
    if values is None:
        raise InputError("This data names no people. Give it --data.group, or use --forget.ids.")
    known = {*values.tolist(), *records.forgotten, *records.former}
    found, headed = (
        _read(source, way, column, records, known) if isinstance(source, Path) else (source, True)
    )
    details = found if isinstance(found, dict) else {}
    named = {_as_known(name, known): details.get(name, {}) for name in found}
    names = sorted(named)
    unmatched = [name for name in names if name not in known]
    if not names:
        raise InputError(f"The forget set is empty: {source} names no one.")
    # Records each have an id of their own, so there `007` and `7` are two.
    alike = {} if exact else other_spellings(names, known, keep_zeros=way == "ids")
    if unmatched:
        _check_unmatched(unmatched, way, known, records, exact, allow_unknown)
    if way == "ids" and not (headed or unmatched) and _could_be_people(names, records):
        raise InputError(
            f"Every id in {source} is also a person's, and would select other rows as such. For "
            f"people, use --forget.groups. For records, make "
            f"{column or _headers(way, records)[0]!r} the file's first line."
        )
    alike = {name: others for name, others in alike.items() if set(others) - {*records.forgotten}}
    if alike:
        pairs = "; ".join(f"{name!r} also as {listing(alike[name])}" for name in list(alike)[:10])
        raise InputError(
            f"The data spells {len(alike)} of the {way} to forget in other ways too, whose rows "
            f"would stay: {pairs}. Add those spellings to the request. If they are someone "
            "else's, add --forget.exact_spelling true."
        )
    return {name: named[name] for name in names}


def _check_unmatched(
    unmatched: list[str], way: str, known: set[str], records: Directory, exact: bool, allow: bool
) -> None:
    """A name that only seems unknown must not be recorded as not found."""
    alike = {} if exact else other_spellings(unmatched, known, keep_zeros=False)
    near = [other for others in alike.values() for other in others]
    spaced = any(set(name.split()) <= known for name in unmatched)
    others = getattr(records, OTHER_WAY[way])
    # Numbers may be both a person's and a record's by chance.
    worded = (name for name in unmatched if not name.isdecimal())
    crossed = [] if others is None else others[is_among(others, worded)].tolist()
    if allow and not (near or spaced or crossed):
        return
    like = near or list(dict.fromkeys(getattr(records, way)[:100].tolist()))[:2]
    remedy = " If they were never in it, add --forget.allow_unknown true."
    if len(known) < MOST_COMPARED and (closest := get_close_matches(unmatched[0], known, 1, 0.8)):
        remedy = f" The closest is {closest[0]!r}.{remedy}"
    if spaced:
        remedy = " Spaces do not separate names: put one on a line."
    elif crossed:
        remedy = f" For {listing(dict.fromkeys(crossed), 3)}, use --forget.{OTHER_WAY[way]}."
    elif near:
        remedy = " If that is someone else, add --forget.exact_spelling true." * allow
    raise InputError(
        f"{len(unmatched)} of the {way} to forget are not in the data: "
        f"{listing(unmatched, 20)}. Correct or remove them. They are matched as text, and "
        f"{'the data has' if near else 'look like'} {listing(like)}.{remedy}"
    )


def _as_known(name: str, known: Collection[str]) -> str:
    return name if name in known else id_as_typed(name)


def _headers(way: str, records: Directory) -> list[str]:
    one = way.removesuffix("s")
    usual = [records.notes.get(one), one, way, "path" if way == "ids" else "person"]
    return list(filter(None, usual))


def _could_be_people(names: list[str], records: Directory) -> bool:
    if records.groups is None:
        return False
    theirs = is_among(records.groups, names)
    if len(set(records.groups[theirs].tolist())) < len(names):
        return False
    return not np.array_equal(theirs, is_among(records.ids, names))


def _read(
    path: Path, way: str, column: str | None, records: Directory, known: Collection[str]
) -> tuple[list[str] | Named, bool]:
    """One name per line, names on one line, or a column; and whether it had a header."""
    headers = [column] if column else _headers(way, records)
    # One column may be both the id and the group.
    wrong = [h for h in _headers(OTHER_WAY[way], records)[:1] if h != _headers(way, records)[0]]

    def refuse_other_way(cells: Iterable[str]) -> None:
        if set(map(column_key, cells)) & set(map(column_key, wrong)):
            raise InputError(f"{path} has the column {wrong[0]!r}. Use --forget.{OTHER_WAY[way]}.")

    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    refuse_other_way(headers[:1])
    chosen = column is not None
    if path.suffix.lower() in PARQUET:
        return _of_table(path, headers[0], way, chosen, records), True
    rows = _rows(path, known)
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
                if any(column_key(header) in map(column_key, row) for row in rows[at + 1 :]):
                    raise InputError(f"{path} has the header {header!r} twice. Make it one table.")
                return _of_table(path, header, way, chosen, records), True
            # A bare "id" does not say whose.
            return _one_column(path, rows[at + 1 :], header), header == headers[0]
    refuse_other_way(cell for row in rows[:50] for cell in row if cell not in known)
    words = rows[0][0].split() if rows and len(rows[0]) == 1 and rows[0][0] not in known else []
    if column_key(headers[0]) in map(column_key, words):
        # Split on a guess, `Ann Lee` could name Ann.
        if not chosen:
            raise InputError(
                f"{path} starts with {rows[0][0]!r}. If spaces separate its columns, add "
                f"--forget.column {headers[0]}. Otherwise make that line just {headers[0]!r}."
            )
        return _of_table(path, headers[0], way, chosen, records), True
    return _one_column(path, rows, headers[0]), False


def _rows(path: Path, known: Collection[str]) -> list[list[str]]:
    """The filled cells of each row that has any."""
    if path.suffix.lower() in workbooks.SUFFIXES:
        sheets = workbooks.worksheets(path, refuse_hidden=True)
        if len(sheets) > 1:
            raise InputError(
                f"{path} has the sheets {listing(sheet.title for sheet in sheets)}. Save the "
                "request in a file of its own."
            )
        return [list(filter(None, map(tidy, row))) for s in sheets for _, row in s.rows]
    content = unpacked(path)
    try:
        if "\0" in (text := content.decode(encoding_of(content))):
            raise UnicodeError
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    lines = [line for line in map(tidy, text.splitlines()) if line]
    if len(lines) == 1 and lines[0] not in known and ONE_NUMBER.fullmatch(lines[0]):
        raise InputError(f"{path}: {lines[0]} could be one number or several. Put one on a line.")
    return [row for line in lines if (row := _cells(line, known))]


def _of_table(path: Path, header: str, way: str, chosen: bool, records: Directory) -> Named:
    """One column among others, which may be an export of tickets with numbers of their own."""
    sheet = read_sheet(path, [header])
    names = sheet.texts(header)
    people = next((h for h in _headers("groups", records) if column_key(h) in sheet.columns), None)
    if way == "ids" and records.groups is not None and people not in (None, header):
        owners = dict(zip(records.ids.tolist(), records.groups.tolist(), strict=True))
        for row, (name, person) in enumerate(zip(names, sheet.texts(people), strict=True)):
            # An id that is unknown is refused later, unless the person has other records.
            owner = owners.get(_as_known(name, owners))
            if owner != person and (owner or person in owners.values()):
                raise InputError(
                    f"{sheet.where(row)}: {header} {name!r} is no record of {people} {person!r}, "
                    f"so it may be a ticket's number. Use --forget.groups to forget those people."
                )
    elif (
        not chosen
        and len(sheet.columns) > 1
        and column_key(header) in GENERIC
        and all(name.isdecimal() for name in names)
    ):
        raise InputError(
            f"{path} has the columns {listing(sheet.columns)}, and the numbers under {header!r} "
            f"may be tickets'. Say which column holds the {way} with --forget.column."
        )
    return details_of(sheet, header, records.notes)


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
