"""Read one image file as a viewer would show it."""

import io
import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ...core.errors import InputError
from .sources import MAX_FILE_BYTES

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# Content decides the format, whatever the suffix. Pillow hands some others to outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP|BM.{4}\0{4}|P[1-6]\s+[\d#]",
    re.DOTALL,
)
# HEIC, AVIF, DICOM, JPEG 2000 and JPEG XL.
UNSUPPORTED = re.compile(rb".{4}ftyp(hei|mif|avi)|.{128}DICM|\0{3}\x0c(jP|JXL)|\xff\x0a", re.DOTALL)
UNSUPPORTED_SUFFIXES = {".avif", ".dcm", ".heic", ".heif", ".jp2", ".jxl"}
MAX_PIXELS = 64_000_000


def is_image(name: PurePosixPath) -> bool:
    return name.suffix.lower() in SUFFIXES


def content_if_image(stream: IO[bytes], name: PurePosixPath, place: str) -> bytes | None:
    """For a file whose name does not say. An image that cannot be read must not just vanish."""
    start = stream.read(132)
    if SIGNATURE.match(start):
        return start + stream.read(MAX_FILE_BYTES)
    if UNSUPPORTED.match(start) or name.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"{place} is an image of a format that is not read. Convert it to PNG or JPEG, or "
            "leave such files out with --data.any_suffix false."
        )
    return None


def open_picture(
    content: bytes, place: Callable[[], str], mode: str, upright: bool, bits: int | None
) -> tuple[Image.Image, dict[str, Any]]:
    """The image in `mode`, and which of `upright` and `bits` matter to it, with their defaults."""
    quirks: dict[str, Any] = {}
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        # Pillow turns a TIFF by itself as it loads, for every program alike.
        image.load()
        if image.getexif().get(ExifTags.Base.Orientation) in range(2, 9):
            quirks["upright"] = True
            image = ImageOps.exif_transpose(image) if upright else image
        if image.mode.startswith("I;16"):
            values = np.asarray(image)
            if brightest := int(values.max()):
                quirks["bits"] = next(depth for depth in (8, 12, 16) if brightest < 2**depth)
            values = values >> (bits or quirks.get("bits", 8)) - 8
            image = Image.fromarray(values.clip(max=255).astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise ValueError("32-bit pixels have no fixed range")
        elif "transparency" in image.info:
            image = image.convert("RGBA")
        return image.convert(mode), quirks
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{place()} has more than the limit of {MAX_PIXELS:,} pixels. Shrink it."
        ) from error
    except (OSError, ValueError, SyntaxError) as error:
        cause = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(
            f"{place()} is not a readable image ({cause}). Replace or remove it."
        ) from error
