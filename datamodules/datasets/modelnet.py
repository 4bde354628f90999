"""ModelNet10 (Wu et al., 2015), rendered to one image per mesh."""

from pathlib import Path
from typing import Literal

import numpy as np

from ...core.errors import InputError
from ...core.progress import Progress
from ..pixels import PixelData
from ..readers.layout import SPLITS, Entry, arranged
from ..readers.meshes import depth_image, parse_off, scatter
from ..readers.sources import download, members, reading, where
from ..records import Records

URL = "https://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip"
CHECKSUM = "md5:18f4c73879802c35aa6178f8e773a99e"


class ModelNet10(PixelData):
    """Furniture meshes, as `<class>/train/*.off` and `<class>/test/*.off`.

    Args:
        root: The zip or its unpacked folder. By default it is downloaded.
        render: depth draws the faces, seen from above. vertices is Mirage's scatter of points.
        size: Side of the image, in pixels.
    """

    root: Path | None = None
    stratify: bool = True
    render: Literal["depth", "vertices"] = "depth"
    size: int = 32

    def check(self) -> None:
        super().check()
        self.require(0 < self.size <= 256, "size", "1 to 256")

    def sources(self) -> list[Path]:
        return [self.root or download(URL, CHECKSUM, folder="modelnet")]

    def read(self, folder: Path) -> Records:
        (root,) = self.sources()
        entries, images = [], []
        with reading(root):
            meshes = members(root, lambda name: name.suffix.lower() == ".off", whole=True)
            for name, stream in Progress(meshes, "Rendering"):
                if len(name.parts) < 3 or name.parent.name.lower() not in SPLITS:
                    raise InputError(
                        f"{where(root, name)} is not in <class>/train or <class>/test."
                    )
                label, split, _ = name.parts[-3:]
                entries.append(Entry("/".join(name.parts[-3:]), label, SPLITS[split.lower()]))
                images.append(self._render(stream.read(), where(root, name)))
        if not entries:
            raise InputError(f"{root} holds no .off files. Fetch {URL}.")
        order, columns = arranged(entries)
        return Records.of(np.array(images, np.float32)[order, None] * 255, **columns)

    def _render(self, content: bytes, name: str) -> np.ndarray:
        try:
            vertices, triangles = parse_off(content)
        except ValueError as error:
            raise InputError(f"{name} is not a whole OFF mesh: {error}. Replace it.") from error
        if self.render == "vertices":
            return scatter(vertices, self.size)
        return depth_image(vertices, triangles, self.size)
