"""The membership benchmarks of Shokri et al. (2017): rows of comma-separated 0s and 1s."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, ClassVar

import numpy as np

from ...core.errors import InputError
from ..base import DataModule
from ..readers.npz import Npz, class_labels
from ..readers.sources import download, members, reading, where
from ..records import Records

URL = "https://www.comp.nus.edu.sg/~reza/files/"
SEPARATORS = bytes.maketrans(b";\t", b",,")
# Spaces, quotes, line ends and the bytes of a byte-order mark.
NOISE = b' "\r\n\xef\xbb\xbf'


def parse_rows(stream: IO[bytes], name: str, labelled: bool) -> tuple[np.ndarray, np.ndarray]:
    """One byte per value, and the labels from 0. Slicing is many times faster than a CSV parser."""
    bits, labels, rows, width = bytearray(), [], 0, 0
    for number, line in _lines(stream):
        if labelled:
            label, _, line = line.partition(b",")
            labels.append(_label(label, f"{name}, row {number}"))
        row, count = line[::2], line.count(b",") + 1
        if rows and count != width:
            raise InputError(f"{name}, row {number} has {count} values, but row 1 has {width}.")
        if len(line) != 2 * count - 1 or row.translate(None, b"01"):
            raise InputError(f"{name}, row {number}: every value must be 0 or 1. Or use Table.")
        bits += row
        rows, width = rows + 1, count
    x = np.frombuffer(bits, np.uint8).reshape(rows, width)
    x -= ord("0")
    return x, np.array(labels, int)


def _lines(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(stream, 1):
        if line := line.translate(SEPARATORS, NOISE).rstrip(b","):
            yield number, line


def _label(text: bytes, place: str) -> int:
    if not text.isdigit() or not 1 <= int(text) <= 10000:
        shown = text[:20].decode(errors="replace")
        raise InputError(f"{place}: expected a label from 1 up, but found {shown!r}.")
    return int(text) - 1


class BinaryRows(DataModule):
    """A label from 1 up, then the features, on each line. Classes are named by those labels.

    Args:
        root: The archive, its unpacked folder, the file itself, or an npz of `features` and
            `labels`. By default it is downloaded.
    """

    root: Path | None = None
    stratify: bool = True

    archive: ClassVar[str]
    member: ClassVar[str]

    def sources(self) -> list[Path]:
        return [self.root or download(URL + self.archive, folder="shokri")]

    def read(self, folder: Path) -> Records:
        (root,) = self.sources()
        if root.suffix.lower() == ".npz":
            x, y = _read_npz(root)
        else:
            with reading(root):
                x, y = self.read_text(root)
        return Records.of(x, y, range(1, y.max(initial=0) + 2))

    def read_text(self, root: Path) -> tuple[np.ndarray, np.ndarray]:
        found = None
        for name, stream in members(root, lambda name: name.name in (self.member, root.name)):
            found = parse_rows(stream, where(root, name), labelled=True)
        if found is None:
            raise InputError(f"{root} has no file named {self.member}. Fetch {URL}{self.archive}.")
        return found


class Location30(BinaryRows):
    """5,010 check-in profiles of 446 features."""

    archive = "dataset_location.tgz"
    member = "bangkok"


class Purchase100(BinaryRows):
    """197,324 shopping baskets of 600 features."""

    archive = "dataset_purchase.tgz"
    member = "dataset_purchase"


class Texas100(BinaryRows):
    """67,330 hospital discharges of 6,169 features, in two files: `feats` and `labels`."""

    archive = "dataset_texas.tgz"

    def read_text(self, root: Path) -> tuple[np.ndarray, np.ndarray]:
        def wanted(name: PurePosixPath) -> bool:
            # Folders beside `100` hold other variants under the same two names.
            other = name.parent.name.isdecimal() and name.parent.name != "100"
            return name.name in ("feats", "labels") and not other

        found = {}
        for name, stream in members(root, wanted):
            file = where(root, name)
            if name.name == "feats":
                found["feats"] = parse_rows(stream, file, labelled=False)[0]
            else:
                labels = [_label(line, f"{file}, row {number}") for number, line in _lines(stream)]
                found["labels"] = np.array(labels, int)
        if missing := {"feats", "labels"} - found.keys():
            raise InputError(
                f"{root} has no file texas/100/{min(missing)}. Fetch {URL}{self.archive}."
            )
        return found["feats"], found["labels"]


def _read_npz(path: Path) -> tuple[np.ndarray, np.ndarray]:
    def bits(block: np.ndarray) -> np.ndarray:
        if ((block != 0) & (block != 1)).any():
            raise InputError(f"{path}: every feature must be 0 or 1. Read other data with Arrays.")
        return block.astype(np.uint8)

    file = Npz(path)
    labels = file.read(file.need("labels"))
    y = class_labels(labels, f"labels in {path}").astype(int)
    # Re-releases number their labels from 0 or from 1.
    from_one = labels.size == len(y) and y.min(initial=1) >= 1
    return file.read(file.need("features"), bits), y - from_one
