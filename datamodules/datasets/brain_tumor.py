"""Brain Tumor MRI (Nickparvar, on Kaggle). Bhuvaji's set has the same layout and loads too."""

from pathlib import Path

from ..images import ImageFiles
from ..readers.sources import download_from_kaggle
from ..records import Records


class BrainTumor(ImageFiles):
    """Four classes of MRI slices, as `Training/<class>/` and `Testing/<class>/`.

    Args:
        root: The zip or its unpacked folder. By default version 1 is downloaded.
    """

    root: Path | None = None
    stratify: bool = True
    flip: bool = True

    def sources(self) -> list[Path]:
        handle = "masoudnickparvar/brain-tumor-mri-dataset/versions/1"
        return [self.root or download_from_kaggle(handle)]

    def read(self, folder: Path) -> Records:
        return self.read_class_folders(folder)
