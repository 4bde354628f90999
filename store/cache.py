"""Decoded data, reference models and their outputs, keyed by content."""

import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock
from platformdirs import user_cache_path

from .files import PARTIAL, read_json, write_json
from .hashing import digest

INDEX = "entry.json"
KINDS = ("data", "models", "outputs", "forests", "relearning", "tuning")
# Larger files are checked by size and date: reading them would cost more than loading does.
CHECKSUM_BYTES = 256 * 2**20


def root() -> Path:
    folder = os.environ.get("VESTIGE_CACHE")
    return Path(folder).expanduser().absolute() if folder else user_cache_path("vestige")


def locate(kind: str, key: object) -> Path:
    return root() / kind / digest(key)[:32]


def lock(kind: str, key: object) -> BaseFileLock:
    """Keeps other processes from building the same entry. Its holder may take it again."""
    # Entries hold the user's training data.
    root().mkdir(parents=True, exist_ok=True, mode=0o700)
    (root() / kind).mkdir(exist_ok=True, mode=0o700)
    return FileLock(locate(kind, key).with_suffix(".lock"), is_singleton=True)


def fetch(
    kind: str, key: object, build: Callable[[Path], str], sources: Sequence[Path] = ()
) -> Path:
    """Return the folder of an entry, building it first if it is missing or damaged.

    `build` fills the folder that it is given, and returns the fingerprint of the data that the
    entry derives from.
    """
    entry = locate(kind, key)
    with lock(kind, key):
        if is_whole(entry):
            return entry
        partial = entry.with_suffix(PARTIAL)
        for leftover in (entry, partial):
            shutil.rmtree(leftover, ignore_errors=True)
        partial.mkdir()
        try:
            data = build(partial)
            inside = filter(Path.is_file, partial.rglob("*"))
            files = {str(file.relative_to(partial)): _signature(file) for file in inside}
            write_json(
                partial / INDEX, {"data": data, "sources": list(map(str, sources)), "files": files}
            )
            partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return entry


def fetch_arrays(
    kind: str, key: object, data: str, compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """`fetch` for a set of named arrays."""

    def build(folder: Path) -> str:
        np.savez(folder / "arrays.npz", **compute())  # type: ignore[arg-type]
        return data

    with np.load(fetch(kind, [data, key], build) / "arrays.npz") as arrays:
        return dict(arrays)


@dataclass(frozen=True)
class Entry:
    """`data` is empty if the entry is unfinished or damaged."""

    path: Path
    data: str = ""
    sources: Sequence[str] = ()


def entries() -> list[Entry]:
    """Only folders that `fetch` named: the cache may sit among the user's own files."""
    found = []
    for path in sorted(root().glob("*/*")):
        if path.parent.name in KINDS and re.fullmatch(rf"[0-9a-f]{{32}}(\{PARTIAL})?", path.name):
            try:
                index = read_json(path / INDEX)
                found.append(Entry(path, index["data"], index["sources"]))
            except (OSError, ValueError, KeyError):
                found.append(Entry(path))
    return found


def entries_of(data: Iterable[str], sources: Iterable[Path | str]) -> list[Entry]:
    """Whatever may hold rows with these fingerprints: other decodings, and leftovers, too."""
    everything, files = entries(), set(map(str, sources))
    related = {"", *data} | {entry.data for entry in everything if files & set(entry.sources)}
    return [entry for entry in everything if entry.data in related]


def remove(entry: Path) -> None:
    with FileLock(entry.with_suffix(".lock")):
        if entry.exists():
            shutil.rmtree(entry)


def is_whole(entry: Path) -> bool:
    try:
        files = read_json(entry / INDEX)["files"]
        return all(_signature(entry / name) == expected for name, expected in files.items())
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _signature(file: Path) -> list[int]:
    stat = file.stat()
    if stat.st_size > CHECKSUM_BYTES:
        return [stat.st_size, stat.st_mtime_ns]
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return [stat.st_size, checksum]
