"""The two failures that commands report without a traceback."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy. Commands exit 2."""


class RunError(RuntimeError):
    """The input was fine, but the run failed. Commands exit 1."""


def listing(items: Iterable[object], most: int = 10) -> str:
    """Quote the first few items for a message."""
    quoted = [repr(str(item)) for item in items]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
