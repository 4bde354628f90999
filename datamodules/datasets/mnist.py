"""MNIST, from the four idx files."""

import gzip
import re
from math import prod
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ..pixels import PixelData
from ..readers.sources import MAX_FILE_BYTES, download, members, reading, where
from ..records import TEST, TRAIN, Records

URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
FILES = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
NAME = re.compile(r"((?:train|t10k)-(?:images|labels))[-.]idx\d-ubyte(\.gz)?")


class MNIST(PixelData):
    """Handwritten digits of 28×28 pixels (LeCun, Cortes and Burges).

    Args:
        root: A folder or archive with the four idx files, gzipped or not. By default they are
            downloaded.
    """

    root: Path | None = None
    stratify: bool = True
    mean: tuple[float, ...] = (0.1307,)
    std: tuple[float, ...] = (0.3081,)

    def sources(self) -> list[Path]:
        if self.root:
            return [self.root]
        return [download(URL + name, checksum, folder="mnist") for name, checksum in FILES.items()]

    def read(self, folder: Path) -> Records:
        arrays = {}
        for root in self.sources():
            with reading(root):
                for name, stream in members(
                    root, lambda name: bool(NAME.fullmatch(name.name)), whole=True
                ):
                    with reading(where(root, name)):
                        raw = (
                            gzip.GzipFile(fileobj=stream).read(MAX_FILE_BYTES)
                            if name.suffix == ".gz"
                            else stream.read()
                        )
                    arrays[NAME.split(name.name)[1]] = _parse_idx(raw, where(root, name))
        if missing := [name for name in FILES if NAME.split(name)[1] not in arrays]:
            raise InputError(f"{self.root} lacks {', '.join(missing)}. Fetch them from {URL}.")
        x = np.concatenate([arrays["train-images"], arrays["t10k-images"]])[:, None]
        train, test = arrays["train-labels"], arrays["t10k-labels"]
        ids = [f"train/{i}" for i in range(len(train))] + [f"test/{i}" for i in range(len(test))]
        parts = np.repeat([TRAIN, TEST], [len(train), len(test)])
        return Records.of(x, np.concatenate([train, test]), range(10), ids=ids, parts=parts)


def _parse_idx(raw: bytes, name: str) -> np.ndarray:
    if raw[:4] in (b"\0\0\x08\x01", b"\0\0\x08\x03"):
        start = 4 + 4 * raw[3]
        shape = [int.from_bytes(raw[at : at + 4]) for at in range(4, start, 4)]
        if len(raw) == start + prod(shape):
            return np.frombuffer(raw, np.uint8, offset=start).reshape(shape)
    raise InputError(f"{name} is not a whole idx file. Fetch it again.")
