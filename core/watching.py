"""Notice which files the user's code opens."""

import os
import re
import stat
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

Opened = dict[str, list[int]]
"""Each file's size and date when it was first opened. Empty if there was nothing older to read."""

WRITING = os.O_WRONLY | os.O_RDWR
CODE = (".py", ".pyc")
SYSTEM = ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share", sys.prefix, sys.base_prefix)

# Such files hold settings as a rule. Any other may hold rows, or what was learned from them.
SETTINGS = (".cfg", ".conf", ".env", ".ini", ".json", ".log", ".toml", ".txt", ".yaml", ".yml")

# As `tempfile` names its files and folders.
TEMPORARY = re.compile(r"\btmp\w{8}\b")


@dataclass
class _Watcher:
    opened: Opened
    scratch: set[str] | None = None
    since: int = field(default_factory=time.time_ns)

    def hear(self, name: str, flags: int) -> None:
        if first := name not in self.opened:
            self.opened[name] = _stamp(name, flags, self.since)
        if self.scratch is None:
            return
        # A library may have written it from C.
        new = first and not self.opened[name] and Path(name).is_file()
        if (new or flags & WRITING) and _is_users(name) and not TEMPORARY.search(name):
            self.scratch.add(name)


_watchers: list[_Watcher] = []
_on_import: dict[str, Opened] = {}


@contextmanager
def opened_files(scratch: set[str] | None = None) -> Iterator[Opened]:
    """The paths that Python opens meanwhile. Libraries that open files from C go unseen.

    `scratch` collects the user's files that are seen to be written, apart from temporary ones.
    """
    listen()
    _watchers.append(watcher := _Watcher({}, scratch))
    try:
        yield watcher.opened
    finally:
        _watchers.pop()


def opened_on_import(modules: Iterable[str]) -> Opened:
    """What these modules opened while they were imported, if that was after `listen`."""
    return {name: stamp for m in modules for name, stamp in _on_import.get(m, {}).items()}


def data_files(opened: Mapping[str, list[int]]) -> Opened:
    found = users_files(opened)
    return {name: stamp for name, stamp in found.items() if Path(name).suffix not in SETTINGS}


def among(opened: Iterable[str], sources: Iterable[Path]) -> list[Path]:
    """The sources that were opened, or that hold a file which was."""
    paths = [Path(name).resolve() for name in opened]
    return [source for source in sources if any(path.is_relative_to(source) for path in paths)]


def users_files(opened: Mapping[str, list[int]]) -> Opened:
    """Those that were read, other than the system's and the libraries' own."""
    return {name: stamp for name, stamp in opened.items() if stamp and _is_users(name)}


def _is_users(name: str) -> bool:
    hidden = name.startswith(f"{Path.home()}{os.sep}.") or "site-packages" in name
    return not (hidden or name.startswith(tuple(f + os.sep for f in SYSTEM if f != "/usr")))


def _stamp(name: str, flags: int, since: int) -> list[int]:
    with suppress(OSError, ValueError):
        found = Path(name).stat()
        reads = not flags & (os.O_WRONLY | os.O_TRUNC)
        if reads and stat.S_ISREG(found.st_mode) and found.st_size and found.st_mtime_ns < since:
            return [found.st_size, found.st_mtime_ns]
    return []


@cache
def listen() -> None:
    def hear(event: str, arguments: tuple) -> None:
        if event != "open" or isinstance(arguments[0], int):
            return
        if (name := os.fsdecode(arguments[0])).endswith(CODE):
            return
        watchers, frame = list(_watchers), sys._getframe().f_back
        while frame:
            if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
                own = _on_import.setdefault(frame.f_globals.get("__name__", ""), {})
                watchers.append(_Watcher(own))
            frame = frame.f_back
        for watcher in watchers:
            watcher.hear(os.path.abspath(name), arguments[2])  # noqa: PTH100

    sys.addaudithook(hear)
