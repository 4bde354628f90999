"""The COVID-19 Radiography Database (Chowdhury et al., 2020; Rahman et al., 2020)."""

from pathlib import Path, PurePosixPath

from ..images import ImageFiles
from ..readers.sources import download_from_kaggle
from ..records import Records


class COVID19(ImageFiles):
    """Chest X-rays, as `<class>/images/` or `<class>/`. There is no official split.

    Args:
        root: The zip or its unpacked folder. By default it is downloaded.
    """

    root: Path | None = None
    stratify: bool = True
    flip: bool = True

    def sources(self) -> list[Path]:
        return [self.root or download_from_kaggle("tawsifurrahman/covid19-radiography-database")]

    def read(self, folder: Path) -> Records:
        return self.read_class_folders(folder, _is_scan)


def _is_scan(name: PurePosixPath) -> bool:
    # Lung masks have the same file names as the scans.
    return name.parent.name.lower() != "masks"
