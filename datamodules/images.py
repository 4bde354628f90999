"""Decode image files into one array on disk."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image

from ..core.errors import InputError, listing
from ..core.progress import Progress
from .pixels import PixelData
from .readers.layout import arranged, class_folders
from .readers.pictures import content_if_image, is_image, open_picture
from .readers.sources import members, reading, where
from .records import Records

CHUNK_BYTES = 2**26


class ImageFiles(PixelData):
    """Images that come as files.

    Args:
        size: Images are resized to this many pixels square (bilinear, aspect ratio ignored).
        resize: Instead, scale the shorter side to this and crop the centre to `size`.
        channels: 3 for RGB, or 1 for greyscale.
        upright: Turn photos as their EXIF tag says. By default they are turned.
        bits: How many bits the values of 16-bit files use; larger values become white. By
            default 8, 12 or 16, as the values show.
        any_suffix: Also read images whose names lack a usual suffix. By default they are read.
    """

    size: int = 32
    resize: int | None = None
    channels: int = 3
    upright: bool | None = None
    bits: int | None = None
    any_suffix: bool | None = None

    largest_size: ClassVar[int] = 2048

    def check(self) -> None:
        super().check()
        self.require(0 < self.size <= self.largest_size, "size", f"1 to {self.largest_size}")
        self.require(self.size <= (self.resize or self.size) <= 4096, "resize", "`size` to 4096")
        self.require(self.channels in (1, 3), "channels", "1 or 3")
        self.require(self.bits is None or 8 <= self.bits <= 16, "bits", "8 to 16")

    def read_class_folders(
        self, folder: Path, wanted: Callable[[PurePosixPath], bool] = lambda name: True
    ) -> Records:
        (root,) = self.sources()
        decoded = self.decode_all([root], wanted, folder)
        order, columns = arranged(class_folders(root, [name for _, name in decoded.names]))
        return Records.of(decoded.arrange(order), **columns)

    def decode_all(
        self, roots: Sequence[Path], wanted: Callable[[PurePosixPath], bool], folder: Path
    ) -> "Decoded":
        """Decode the wanted images of each root, holding only a few in memory at a time."""
        decoded = Decoded(folder, (self.channels, self.size, self.size))

        def decode(chunk: list[tuple[Path, PurePosixPath, bytes]]) -> None:
            parts = pool.map(lambda part: [self._decode(*one) for one in part], _parts(chunk))
            for pixels, quirks in (image for part in parts for image in part):
                file.write(pixels)
                decoded.quirks.append(quirks)

        with (
            decoded.scratch.open("wb") as file,
            ThreadPoolExecutor(torch.get_num_threads()) as pool,
        ):
            for root in roots:
                chunk, held = [], 0
                with reading(root):
                    for name, content in self._files(root, wanted):
                        chunk.append((root, name, content))
                        decoded.names.append((root, name))
                        held += max(len(content), prod(decoded.shape))
                        if held > CHUNK_BYTES:
                            decode(chunk)
                            chunk, held = [], 0
                decode(chunk)
        depths = {q["bits"]: at for at, q in enumerate(decoded.quirks) if "bits" in q}
        if self.bits is None and len(depths) > 1:
            examples = [f"{where(*decoded.names[at])} ({bits})" for bits, at in depths.items()]
            raise InputError(
                f"The 16-bit files differ in how many bits their values use: {listing(examples)}. "
                f"If some are merely dark, add --data.bits {max(depths)}. Otherwise convert them "
                "to one depth."
            )
        return decoded

    def _files(
        self, root: Path, wanted: Callable[[PurePosixPath], bool]
    ) -> Iterator[tuple[PurePosixPath, bytes]]:
        sniffs = self.any_suffix is not False
        found = members(root, lambda name: (sniffs or is_image(name)) and wanted(name), is_image)
        for name, stream in Progress(found, "Decoding", unit=" images"):
            if is_image(name):
                yield name, stream.read()
            elif content := content_if_image(stream, name, where(root, name)):
                yield name, content

    def _decode(
        self, root: Path, name: PurePosixPath, content: bytes
    ) -> tuple[bytes, dict[str, Any]]:
        mode = "RGB" if self.channels == 3 else "L"
        image, quirks = open_picture(
            content, lambda: where(root, name), mode, self.upright is not False, self.bits
        )
        quirks |= {} if is_image(name) else {"any_suffix": True}
        return b"".join(band.tobytes() for band in self._resized(image).split()), quirks

    def _resized(self, image: Image.Image) -> Image.Image:
        if self.resize is None:
            return image.resize((self.size, self.size), Image.Resampling.BILINEAR)
        from torchvision.transforms import functional

        return functional.center_crop(functional.resize(image, self.resize), self.size)


class Decoded:
    """Images in the order that their source gave them.

    Attributes:
        quirks: For each image, the options that decide how it is read, with their default there.
    """

    def __init__(self, folder: Path, shape: tuple[int, int, int]) -> None:
        self.folder, self.shape = folder, shape
        self.scratch = folder / "unsorted"
        self.names: list[tuple[Path, PurePosixPath]] = []
        self.quirks: list[dict[str, Any]] = []

    def arrange(self, order: Sequence[int]) -> np.ndarray:
        """Write the images in `order` to `x.npy`, and map it."""
        size, target = prod(self.shape), self.folder / "x.npy"
        header = {"descr": "|u1", "fortran_order": False, "shape": (len(order), *self.shape)}
        # Plain writes: a full disk under a writable map would kill the process.
        with self.scratch.open("rb", buffering=0) as source, target.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for index in order:
                source.seek(index * size)
                file.write(source.read(size))
        self.scratch.unlink()
        return np.load(target, mmap_mode="r")


def _parts(chunk: list) -> Iterator[list]:
    """Work for each thread. Tiny files stay together, because threads would only slow them."""
    large = sum(len(content) for _, _, content in chunk) > 8000 * len(chunk)
    step = 16 if large else max(len(chunk), 1)
    return (chunk[start : start + step] for start in range(0, len(chunk), step))
