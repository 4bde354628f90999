"""The ticket numbers and dates in a request file. Its other columns may be personal data."""

import re
from typing import Any

from .sheets import Sheet, column_key, tidy

Named = dict[str, dict[str, str]]
"""Each name, with its values under the columns that are carried along."""

# A column is carried along only if its name is made of these. "Date of default" is not.
WORD = re.compile(
    "ticket|case|ref|reference|request|issue|jira|dsar|deletion|erasure|id|key|no|nr|num|number|#"
    "|date|time|timestamp|when|requested|received|asked|submitted|created|opened|filed|logged|due"
    "|deadline|of|on|at",
    re.IGNORECASE,
)
LONGEST = 40


def details_of(sheet: Sheet, header: str, notes: dict[str, Any]) -> Named:
    """Someone who asked twice keeps both tickets."""
    names = sheet.texts(header)
    found: dict[str, dict[str, dict[str, None]]] = {name: {} for name in names}
    # An export of the data itself must not bring its features and labels into the ledger.
    skipped = {column_key(header), *notes.get("header", ())}
    for key, (at, *_) in sheet.columns.items():
        words = re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", sheet.header[at]))
        if key in skipped or not words or not all(map(WORD.fullmatch, words)):
            continue
        texts, codes = sheet.spelled(at)
        for name, code in zip(names, codes.tolist(), strict=True):
            text = tidy(texts[code])
            # Tickets and dates have a digit. Anything else here is someone's remark.
            if re.search(r"\d", text) and len(text) <= LONGEST and "@" not in text:
                found[name].setdefault(sheet.header[at], {})[text] = None
    return {name: {k: ", ".join(v) for k, v in own.items()} for name, own in found.items()}
