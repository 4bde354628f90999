"""Names that differ only in how they were typed or exported."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal

NUMBER = re.compile(r"[+-]?\d{1,25}([.,]\d{0,25})?(e[+-]?\d\d?)?")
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


def plain_spelling(name: str, keep_zeros: bool) -> object:
    """Equal for `Zoë` and `ZOE, `, for `17` and `17.0`, and unless `keep_zeros` for `017`."""
    text = NOISE.sub("", unicodedata.normalize("NFKD", name).casefold()).rstrip(".,;")
    if not NUMBER.fullmatch(text) or (keep_zeros and re.match(r"0\d", text)):
        return text
    return Decimal(text.replace(",", "."))


def other_spellings(
    names: Iterable[str], known: Iterable[str], keep_zeros: bool
) -> dict[str, list[str]]:
    """For each of `names`, the `known` ones that resemble it and are not among `names`."""
    asked, alike = set(names), defaultdict(list)
    wanted = {plain_spelling(name, keep_zeros): name for name in sorted(asked)}
    for other in known:
        if other not in asked and (key := plain_spelling(other, keep_zeros)) in wanted:
            alike[wanted[key]].append(other)
    return {name: sorted(alike[name]) for name in sorted(alike)}
