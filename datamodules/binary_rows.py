"""The membership benchmarks of Shokri et al. (2017): rows of comma-separated 0s and 1s."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, ClassVar

import numpy as np

from ..store.errors import InputError
from .base import DataModule
from .records import Records
from .sources import download, members, reading

URL = "https://www.comp.nus.edu.sg/~reza/files/"
# Spaces, quotes, line ends and the bytes of a byte-order mark.
NOISE = b' "\r\n\xef\xbb\xbf'


def lines(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(stream, 1):
        if (line := line.translate(None, NOISE)).strip(b","):
            yield number, line


def parse_label(text: bytes, where: str) -> int:
    if not text.isdigit() or not 1 <= int(text) <= 10000:
        shown = text[:20].decode(errors="replace")
        raise InputError(f"{where}: expected a label from 1 up, then commas, but found {shown!r}.")
    return int(text) - 1


def parse_bits(text: bytes, width: int | None, where: str) -> bytes:
    """One byte per value. Slicing the text is many times faster than a CSV parser."""
    bits, count = text[::2], text.count(b",") + 1
    if width is not None and count != width:
        raise InputError(f"{where} has {count} values, but earlier rows have {width}.")
    if len(text) != 2 * count - 1 or bits.translate(None, b"01"):
        raise InputError(f"{where}: every value must be 0 or 1. Read other tables with Table.")
    return bits


def as_array(bits: bytearray, rows: int) -> np.ndarray:
    x = np.frombuffer(bits, np.uint8).reshape(rows, len(bits) // max(rows, 1))
    x -= ord("0")
    return x


class BinaryRows(DataModule):
    """A label from 1 up, then the features, on each line.

    Args:
        root: The archive, its unpacked folder or the file itself. By default it is downloaded.
    """

    root: Path | None = None

    archive: ClassVar[str]
    member: ClassVar[str]

    def sources(self) -> list[Path]:
        return [self.root or download(URL + self.archive, folder="shokri")]

    def read(self, folder: Path) -> Records:
        (root,) = self.sources()
        with reading(root):
            for name, stream in members(root, lambda name: name.name in (self.member, root.name)):
                bits, labels, width = bytearray(), [], None
                for number, line in lines(stream):
                    label, _, values = line.partition(b",")
                    labels.append(parse_label(label, f"{name}, row {number}"))
                    row = parse_bits(values, width, f"{name}, row {number}")
                    bits += row
                    width = len(row)
                classes = range(1, max(labels, default=0) + 2)
                return Records.of(as_array(bits, len(labels)), labels, classes)
        raise InputError(f"{root} has no file named {self.member}. Fetch {URL}{self.archive}.")


class Location30(BinaryRows):
    """5,010 check-in profiles of 446 features, in classes named 1 to 30."""

    archive = "dataset_location.tgz"
    member = "bangkok"
