"""`--references auto`: add references until the verdicts are settled or the budget is spent."""

from typing import Literal

from ..auditing.findings import ALPHA
from ..core.errors import InputError
from .references import REFERENCES, check_count

Count = int | Literal["auto"]
MOST_REFERENCES = 24
# The last look gets this much of the error rate, and the earlier ones share the rest.
LAST_SHARE = 0.7


def looks(references: Count, most: int = MOST_REFERENCES) -> list[tuple[int, float]]:
    """How many references each look has, and its error rate. The rates add up to the usual one."""
    if references != "auto":
        check_count(references)
        if most != MOST_REFERENCES:
            raise InputError("--max_references is the budget of --references auto. Add that.")
        return [(references, ALPHA)]
    if not REFERENCES <= most <= 1000:
        raise InputError(f"--max_references must lie between {REFERENCES} and 1000, not {most}.")
    counts = [REFERENCES]
    while counts[-1] < most:
        counts.append(min(2 * counts[-1], most))
    # Each early look gets twice the share of the one before, which had fewer references.
    parts = [2**k / (2 ** (len(counts) - 1) - 1) for k in range(len(counts) - 1)]
    shares = [(1 - LAST_SHARE) * part for part in parts] + [LAST_SHARE if parts else 1]
    return [(count, ALPHA * share) for count, share in zip(counts, shares, strict=True)]
