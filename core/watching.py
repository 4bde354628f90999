"""Notice which files the user's code opens."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

_watchers: list[set[str]] = []


@contextmanager
def opened_files() -> Iterator[set[str]]:
    """The paths that Python opens meanwhile. Libraries that open files from C go unseen."""
    _listen()
    found: set[str] = set()
    _watchers.append(found)
    try:
        yield found
    finally:
        _watchers.pop()


def among(opened: set[str], sources: list[Path]) -> list[Path]:
    """The sources that were opened, or that hold a file which was."""
    paths = [Path(name).resolve() for name in opened if not name.endswith((".py", ".pyc"))]
    return [source for source in sources if any(path.is_relative_to(source) for path in paths)]


@cache
def _listen() -> None:
    def hear(event: str, arguments: tuple) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            for found in _watchers:
                found.add(os.fsdecode(arguments[0]))

    sys.addaudithook(hear)
