"""What the text in a table's column means: numbers, dates or categories. It never guesses."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import InputError
from .sheets import Sheet, as_list

MISSING = {"", "-", "--", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null"}
MARKS = {"point": ".", "comma": ","}
NUMBER = (
    r"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)(?:{mark}\d*)?|{mark}\d+)(?:e[+-]?\d+)?"
)
NUMBERS = {".": NUMBER.format(group=",", mark=r"\."), ",": NUMBER.format(group=".", mark=",")}
FIGURES = r"(-?[0-9][0-9.,]*)?"
DATE = re.compile(
    r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[- ][a-z]{3,9}[- ,]+\d{2,4}"
    r"|[a-z]{3,9} \d{1,2},? \d{4})"
    r"([ t]\d{1,2}:\d\d.*)?"
)
DAYS = [
    *(
        f"{a}{s}{b}{s}{y}"
        for a, b in (("%d", "%m"), ("%m", "%d"))
        for s in "/.-"
        for y in ("%Y", "%y")
    ),
    *(
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%d %b %Y",
        "%d %B %Y",
        "%d-%b-%Y",
        "%d-%b-%y",
        "%b %d, %Y",
        "%B %d, %Y",
    ),
]
TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


@dataclass(frozen=True)
class Column:
    """One column of one file: its distinct texts, and each row's index into them.

    Attributes:
        stored: The file stores numbers here, so their text has a decimal point.
    """

    sheet: Sheet
    name: str
    texts: list[str]
    codes: np.ndarray
    stored: bool = False

    @cached_property
    def bare(self) -> list[str]:
        """Lower case, without a currency or per cent sign, and empty if missing."""
        if _matches(pa.array(self.texts, pa.large_string()), FIGURES).all():
            return self.texts
        texts = (
            unicodedata.normalize("NFKC", text.strip()).casefold().replace("−", "-")
            for text in self.texts
        )
        return ["" if text in MISSING else text.strip("$€£¥% ") or text for text in texts]

    @cached_property
    def valid(self) -> dict[str, np.ndarray]:
        """Which texts are numbers, for each decimal mark."""
        return {mark: _matches(self._bare, pattern) for mark, pattern in NUMBERS.items()}

    @cached_property
    def filled(self) -> np.ndarray:
        return pc.binary_length(self._bare).to_numpy() > 0

    @cached_property
    def _bare(self) -> pa.Array:
        return pa.array(self.bare, pa.large_string())

    @cached_property
    def kind(self) -> str:
        """What most of the filled rows hold: number, date or category; or empty."""
        rows = self.filled[self.codes].sum()
        if rows == 0:
            return "empty"
        if (self.valid["."] | self.valid[","])[self.codes].sum() >= rows / 2:
            return "number"
        dates = np.array([bool(DATE.fullmatch(text)) for text in self.bare])
        return "date" if dates[self.codes].sum() >= rows / 2 else "category"

    def refuse(self, bad: np.ndarray, problem: str) -> InputError:
        """An error about the first row whose text is marked in `bad`."""
        row = int(np.argmax(bad[self.codes]))
        text = self.texts[self.codes[row]][:40]
        return InputError(f"{self.sheet.where(row)}, column {self.name!r}: {text!r} {problem}")

    def digits(self, mark: str) -> list[str]:
        """Each distinct text as Python spells a number; empty where it is none."""
        texts = pc.if_else(self.valid[mark], self._bare, "")
        for old, new in ((".,".replace(mark, ""), ""), (" ", ""), ("'", ""), (mark, ".")):
            texts = pc.replace_substring(texts, old, new)
        return as_list(texts)

    def values(self, mark: str) -> np.ndarray:
        return np.array([float(text or "nan") for text in self.digits(mark)])

    def numbers(self, mark: str) -> np.ndarray:
        mark = "." if self.stored else mark
        values = self.values(mark)
        if (bad := self.filled & ~(np.abs(values) < 1e30)).any():
            raise self.refuse(
                bad,
                f"is not a finite number with the decimal mark {mark!r}, as the other rows are. "
                "Correct it, or list the column in --data.categorical.",
            )
        return values[self.codes]

    def days(self, form: str | None) -> np.ndarray:
        """Days since 1970, by the one format that fits every row."""
        texts = pd.Series(
            [t if ok else None for t, ok in zip(self.texts, self.filled, strict=True)]
        )

        def parse(some: pd.Series, form: str) -> np.ndarray:
            stamps = pd.to_datetime(some, format=form, errors="coerce", utc=True)
            return ((stamps - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)

        forms = ["ISO8601", *([form] if form else (day + time for day in DAYS for time in TIMES))]
        first = texts.dropna()[:1]
        readings = {f: parse(texts, f) for f in forms if np.isfinite(parse(first, f)).all()}
        gaps = {f: self.filled & np.isnan(days) for f, days in readings.items()}
        whole = [f for f in readings if not gaps[f].any()]
        if not whole:
            bad = min(gaps.values(), key=np.sum, default=self.filled)
            raise self.refuse(
                bad, "is no date, or unlike the others. Correct it, or set --data.date_format."
            )
        for other in whole[1:]:
            if (differ := self.filled & (readings[other] != readings[whole[0]])).any():
                raise self.refuse(
                    differ, f"could be {whole[0]} or {other}. Say which with --data.date_format."
                )
        return readings[whole[0]][self.codes]


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    # As in Python, the digits of any script count. Such a pattern is slow to compile.
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        pattern = pattern.replace(r"\d", r"\p{Nd}")
    whole = f"^(?:{pattern})$"
    return pc.match_substring_regex(texts, whole).to_numpy(zero_copy_only=False)


def decimal_mark(columns: Sequence[Column], separator: str) -> str:
    """The mark that a file's numbers use. `1.234` alone does not say."""
    numeric = [column for column in columns if column.kind == "number" and not column.stored]
    votes = {
        mark: sum((c.valid[mark] & ~c.valid[other])[c.codes].sum() for c in numeric)
        for mark, other in (".,", ",.")
    }
    if any(votes.values()):
        return max(votes, key=lambda mark: votes[mark])
    for column in numeric:
        # A file that separates fields with commas does not mark thousands with points.
        marks = "," if separator in (",", "") else ".,"
        unclear = np.array([any(mark in text for mark in marks) for text in column.bare])
        if (unclear := unclear & column.valid["."]).any():
            raise column.refuse(
                unclear,
                "could hold decimals or thousands. Give the decimal mark with --data.decimal.",
            )
    return "."
