"""The cells of an Excel workbook, as text."""

import re
import warnings
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from .sources import reading

SUFFIXES = (".xlsx", ".xlsm")
Row = tuple[int, list[str]]
"""A row's number in its file, and its cells."""


@dataclass
class Worksheet:
    """`numeric` has the positions of the columns that store fractions as numbers, not as text."""

    title: str
    rows: list[Row] = field(default_factory=list)
    numeric: set[int] = field(default_factory=set)


def worksheets(path: Path, refuse_hidden: bool = False) -> list[Worksheet]:
    """The sheets that hold anything, without their blank rows."""
    from openpyxl import load_workbook

    try:
        with reading(path), warnings.catch_warnings(), path.open("rb") as file:
            # About styles and extensions, which would matter only for saving.
            warnings.filterwarnings("ignore", module="openpyxl")
            values = load_workbook(file, read_only=not refuse_hidden, data_only=True)
            formulas = load_workbook(file, read_only=not refuse_hidden)
            pairs = zip(values.worksheets, formulas.worksheets, strict=True)
            sheets = [_read(path, *pair, refuse_hidden) for pair in pairs]
    except (KeyError, SyntaxError) as error:
        raise InputError(f"{path} is no Excel workbook. Save it as xlsx or CSV UTF-8.") from error
    return [sheet for sheet in sheets if sheet.rows]


def _read(path: Path, values: Any, formulas: Any, refuse_hidden: bool) -> Worksheet:
    if not refuse_hidden:
        # Some programs state too small a size, and the rest would go unread.
        values.reset_dimensions()
        formulas.reset_dimensions()
    sheet = Worksheet(values.title)
    for number, (cells, sources) in enumerate(zip(values.rows, formulas.rows, strict=True), 1):
        for at, (cell, source) in enumerate(zip(cells, sources, strict=True)):
            if isinstance(cell.value, float):
                sheet.numeric.add(at)
            elif source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"{path}, row {number} has a formula that was never calculated. Open the "
                    "workbook in a spreadsheet program, and save it."
                )
        texts = [_text(cell) for cell in cells]
        if any(map(str.strip, texts)):
            if refuse_hidden and values.row_dimensions[number].hidden:
                raise InputError(
                    f"{path}, row {number} is hidden or filtered out, so it may not be meant. "
                    "Show it, or delete it."
                )
            sheet.rows.append((number, texts))
    width = max((len(texts) for _, texts in sheet.rows), default=0)
    for _, texts in sheet.rows:
        texts += [""] * (width - len(texts))
    return sheet


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if type(value) in (int, float):
        # Excel keeps 15 digits. What is left of a longer id must not pass for someone else's.
        if abs(value) >= 1e15:
            return f"{value:.15e}"
        if value == int(value):
            # An id that shows as 007 is stored as 7.
            padded = re.fullmatch("0+", cell.number_format)
            return str(int(value)).zfill(len(cell.number_format) if padded else 0)
    return "" if value is None else str(value)
