"""The ticket numbers and dates in a request file. Its other columns may be personal data."""

import re
from typing import Any

from .sheets import Sheet, column_key, tidy

Named = dict[str, dict[str, str]]
"""Each name, with its values under the columns that are carried along."""

HEADER = re.compile(
    r"ticket|(^|[_ .-])(id$|case|ref|reference|request|requested|received|asked|due|deadline|date)"
    r"($|[_ .-])|^#$"
)
PERSONAL = re.compile(r"birth|born|dob|mail|name|phone|address|reason|text|comment|note|_by$")
DATE = r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T].*)?|\d{1,2}[ -][a-z]{3,9}[ -]\d{2,4}"
VALUE = re.compile(rf"{DATE}|[a-z]{{3,9}} \d{{1,2}},? \d{{4}}|[a-z]+-\d[\d-]*", re.IGNORECASE)
LONGEST = 60


def details_of(sheet: Sheet, header: str, notes: dict[str, Any]) -> Named:
    """Someone who asked twice keeps both tickets."""
    names = sheet.texts(header)
    found: dict[str, dict[str, dict[str, None]]] = {name: {} for name in names}
    # An export of the data itself must not bring its features and labels into the ledger.
    skipped = {column_key(header), *notes.get("header", ())}
    for key, (at, *_) in sheet.columns.items():
        if key in skipped or PERSONAL.search(key) or sheet.cells[at].type.num_fields:
            continue
        texts, codes = sheet.spelled(at)
        texts = list(map(tidy, texts))
        if max(map(len, texts)) > LONGEST or any("@" in text for text in texts):
            continue
        if HEADER.search(key) or all(VALUE.fullmatch(text) for text in texts if text):
            for name, code in zip(names, codes.tolist(), strict=True):
                if texts[code]:
                    found[name].setdefault(sheet.header[at], {})[texts[code]] = None
    return {name: {k: ", ".join(v) for k, v in own.items()} for name, own in found.items()}
