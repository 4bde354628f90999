"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), as pickled batches or as class folders."""

import io
import pickle
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ...core.errors import InputError
from ..images import ImageFiles
from ..readers.pictures import is_image
from ..readers.sources import download, members, reading, where
from ..records import TEST, TRAIN, Records

URL = "https://www.cs.toronto.edu/~kriz/"


class CIFAR10(ImageFiles):
    """Colour images of 32×32 pixels in 10 classes.

    Args:
        root: The official archive, its unpacked folder, or `train/<class>/` and `test/<class>/`
            image folders. By default it is downloaded.
    """

    root: Path | None = None
    stratify: bool = True
    mean: tuple[float, ...] = (0.4914, 0.4822, 0.4465)
    std: tuple[float, ...] = (0.2470, 0.2435, 0.2616)
    flip: bool = True
    shift: int = 4

    archive: ClassVar[str] = "cifar-10-python.tar.gz"
    checksum: ClassVar[str] = "md5:c58f30108f718f92721af3b95e74349a"
    # The training batches, the test batch, and the file of class names.
    files: ClassVar[tuple[str, ...]] = (
        *(f"data_batch_{k}" for k in range(1, 6)),
        "test_batch",
        "batches.meta",
    )
    prefix: ClassVar[str] = ""

    def check(self) -> None:
        super().check()
        self.require((self.size, self.channels) == (32, 3), "size", "32, with 3 channels")

    def sources(self) -> list[Path]:
        return [self.root or download(URL + self.archive, self.checksum, folder="cifar")]

    def read(self, folder: Path) -> Records:
        (root,) = self.sources()
        found = {}
        with reading(root):
            for name, stream in members(
                root, lambda n: n.name in self.files or is_image(n), whole=True
            ):
                if name.name in self.files:
                    found[name.name] = _unpickle(stream.read(), where(root, name))
                elif not found and len(name.parts) > 2:
                    return self.read_class_folders(folder)
        if missing := [name for name in self.files if name not in found]:
            raise InputError(f"{root} lacks {', '.join(missing)}. Fetch {URL}{self.archive}.")
        *batches, meta = (found[name] for name in self.files)
        try:
            x = np.concatenate([batch["data"] for batch in batches], dtype=np.uint8)
            y = np.concatenate([batch[f"{self.prefix}labels"] for batch in batches])
            x, classes = x.reshape(len(y), 3, 32, 32), meta[f"{self.prefix}label_names"]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{root} is not in the form of {self.archive}: {error!r}.") from error
        counts = [len(y) - len(batches[-1]["data"]), len(batches[-1]["data"])]
        ids = [
            f"{part}/{i}"
            for part, n in zip(("train", "test"), counts, strict=True)
            for i in range(n)
        ]
        return Records.of(x, y, classes, ids=ids, parts=np.repeat([TRAIN, TEST], counts))


class CIFAR100(CIFAR10):
    """Colour images of 32×32 pixels in 100 classes."""

    mean: tuple[float, ...] = (0.5071, 0.4867, 0.4408)
    std: tuple[float, ...] = (0.2675, 0.2565, 0.2761)

    archive = "cifar-100-python.tar.gz"
    checksum = "md5:eb9058c3a382ffc7106e4002c42a8d85"
    files = ("train", "test", "meta")
    prefix = "fine_"


class ArraysOnly(pickle.Unpickler):
    """Builds NumPy arrays and plain containers, and calls nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if f"{module}.{name}" not in (
            "numpy.ndarray",
            "numpy.dtype",
            "numpy._core.multiarray._reconstruct",
            "numpy._core.numeric._frombuffer",
            "_codecs.encode",
        ):
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module, name)


def _unpickle(content: bytes, name: str) -> Any:
    try:
        return ArraysOnly(io.BytesIO(content), encoding="latin1").load()
    except (pickle.UnpicklingError, ValueError, TypeError, EOFError) as error:
        raise InputError(f"{name} is not a CIFAR batch: {error}. Fetch it again.") from error
