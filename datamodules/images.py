"""Decode image files into one array on disk."""

import io
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from pathlib import Path, PurePosixPath
from typing import IO, ClassVar

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from ..store.errors import InputError
from .layout import arranged, class_folders
from .pixels import PixelData
from .records import Records
from .sources import members, reading, where

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# Content decides the format, whatever the suffix. Pillow hands some others to outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
MAX_PIXELS = 64_000_000
CHUNK_BYTES = 2**26


def is_image(name: PurePosixPath) -> bool:
    return name.suffix.lower() in SUFFIXES


class ImageFiles(PixelData):
    """Images that come as files.

    Args:
        size: Images are resized to this many pixels square (bilinear, aspect ratio ignored).
        resize: Instead, scale the shorter side to this and crop the centre to `size`.
        channels: 3 for RGB, or 1 for greyscale.
    """

    size: int = 32
    resize: int | None = None
    channels: int = 3

    largest_size: ClassVar[int] = 2048

    def check(self) -> None:
        super().check()
        self.require(0 < self.size <= self.largest_size, "size", f"1 to {self.largest_size}")
        self.require(self.size <= (self.resize or self.size) <= 4096, "resize", "`size` to 4096")
        self.require(self.channels in (1, 3), "channels", "1 or 3")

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
            file.writelines(image for part in parts for image in part)

        def files(root: Path) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
            found = members(root, lambda name: is_image(name) and wanted(name), whole=True)
            return iter(tqdm(found, "Decoding", unit=" images", delay=2, leave=False, disable=None))

        with (
            decoded.scratch.open("wb") as file,
            ThreadPoolExecutor(torch.get_num_threads()) as pool,
        ):
            for root in roots:
                chunk, held = [], 0
                with reading(root):
                    for name, stream in files(root):
                        chunk.append((root, name, stream.read()))
                        decoded.names.append((root, name))
                        held += max(len(chunk[-1][2]), prod(decoded.shape))
                        if held > CHUNK_BYTES:
                            decode(chunk)
                            chunk, held = [], 0
                decode(chunk)
        return decoded

    def _decode(self, root: Path, name: PurePosixPath, content: bytes) -> bytes:
        try:
            image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image = self._resized(_eight_bit(image).convert("RGB" if self.channels == 3 else "L"))
        except Image.DecompressionBombError as error:
            raise InputError(
                f"{where(root, name)} has more than the limit of {MAX_PIXELS:,} pixels. Shrink it."
            ) from error
        except (OSError, ValueError, SyntaxError) as error:
            cause = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
            raise InputError(
                f"{where(root, name)} is not a readable image ({cause}). Replace or remove it."
            ) from error
        return b"".join(band.tobytes() for band in image.split())

    def _resized(self, image: Image.Image) -> Image.Image:
        if self.resize is None:
            return image.resize((self.size, self.size), Image.Resampling.BILINEAR)
        from torchvision.transforms import functional

        return functional.center_crop(functional.resize(image, self.resize), self.size)


class Decoded:
    """Images in the order that their source gave them."""

    def __init__(self, folder: Path, shape: tuple[int, int, int]) -> None:
        self.folder, self.shape = folder, shape
        self.scratch = folder / "unsorted"
        self.names: list[tuple[Path, PurePosixPath]] = []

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


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):
        # Pillow's own conversion would clip nearly every pixel to white.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no fixed range")
    return image.convert("RGBA") if "transparency" in image.info else image
