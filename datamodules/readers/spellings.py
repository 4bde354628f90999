"""Names that differ only in how they were typed or exported."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal

NUMBER = re.compile(r"[+-]?\d{1,25}([.,]\d{0,25})?(e[+-]?\d\d?)?")
ZERO = re.compile(r"0\d")
# Spaces, the invisible marks that text picks up when it is copied, quotes, and accents.
NOISE = re.compile(
    r"[\s\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff'\"`\u2018-\u201f\u0300-\u036f]"
)


def fold(text: str) -> str:
    """`Paris`, `PARIS` and `Paris.` are one category."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".").strip() or text


def category_names(counts: Mapping[str, int], exact: bool) -> list[str]:
    """The sorted categories among the counted texts, each in its commonest spelling."""
    texts = sorted((t for t in counts if t and counts[t]), key=lambda t: (counts[t], t))
    names = sorted({text if exact else fold(text): text for text in texts}.values())
    if all(re.fullmatch(r"[+-]?\d+", name) for name in names):
        names.sort(key=int)
    return names


def plain_spellings(names: Collection[str], keep_zeros: bool) -> Iterator[object]:
    """Equal for `Zoë` and `ZOE, `, for `17` and `17.0`, and unless `keep_zeros` for `017`."""
    # As one text, since there may be a million.
    joined = NOISE.sub("", unicodedata.normalize("NFKD", "\0".join(names)).casefold())
    for text in joined.split("\0")[: len(names)]:
        text = text.rstrip(".,;")
        if text[:1].isalpha() or not NUMBER.fullmatch(text) or (keep_zeros and ZERO.match(text)):
            yield text
        else:
            yield int(text) if text.isdecimal() else Decimal(text.replace(",", "."))


def other_spellings(
    names: Iterable[str], known: Iterable[str], keep_zeros: bool
) -> dict[str, list[str]]:
    """For each of `names`, the `known` ones that resemble it and are not among `names`."""
    asked, alike = dict.fromkeys(sorted(names)), defaultdict(list)
    wanted = dict(zip(plain_spellings(asked, keep_zeros), asked, strict=True))
    others = [other for other in known if other not in asked and "\0" not in other]
    for other, key in zip(others, plain_spellings(others, keep_zeros), strict=True):
        if key in wanted:
            alike[wanted[key]].append(other)
    return {name: sorted(alike[name]) for name in sorted(alike)}
