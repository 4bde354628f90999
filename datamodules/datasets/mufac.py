"""MUFAC (Choi and Na, 2023): faces labelled by age group, with identities."""

import math
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from ...core.errors import InputError, listing
from ..images import ImageFiles
from ..readers.sources import download, members, reading, where
from ..records import TEST, TRAIN, UNSEEN, Records

URL = (
    "https://postechackr-my.sharepoint.com/:u:/g/personal/dongbinna_postech_ac_kr/"
    "EbMhBPnmIb5MutZvGicPKggBWKm5hLs0iwKfGW7_TwQIKg?download=1"
)
ARCHIVE = "custom_korean_family_dataset_resolution_128.zip"
# The authors test on the "val" files, and use the "test" files as non-members.
ROLES = {"train": TRAIN, "val": TEST, "test": UNSEEN}
COLUMNS = ["family_id", "person_id", "age_class", "image_path"]
AGES = "abcdefgh"
OFFICIAL_FORGET_ROWS = 1500


class MuFac(ImageFiles):
    """A person's group is `family/role`, such as `F0046/D`.

    Args:
        root: The zip or its unpacked folder. By default it is downloaded.
        distort: Add the authors' random shear, scale and colour jitter in training.
    """

    root: Path | None = None
    stratify: bool = True
    size: int = 128
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    flip: bool = True
    distort: bool = True

    batch_options: ClassVar[tuple[str, ...]] = (*ImageFiles.batch_options, "distort")

    def sources(self) -> list[Path]:
        return [self.root or download(URL, folder="mufac", name=ARCHIVE)]

    def read(self, folder: Path) -> Records:
        from ..readers.sheets import parse_sheet

        (root,) = self.sources()
        tables = {f"custom_{role}_dataset.csv": role for role in ROLES}
        with reading(root):
            sheets = {
                tables[name.name]: parse_sheet(stream.read(), where(root, name), COLUMNS)
                for name, stream in members(root, lambda name: name.name in tables, whole=True)
            }
        if missing := [name for name, role in tables.items() if role not in sheets]:
            raise InputError(f"{root} lacks {', '.join(missing)}. Fetch {ARCHIVE}.")
        ids, labels, groups, parts = [], [], [], []
        for role, part in ROLES.items():
            rows = zip(*map(sheets[role].texts, COLUMNS), strict=True)
            for row, (family, person, age, file) in enumerate(rows):
                if age.lower() not in set(AGES):
                    raise InputError(f"{sheets[role].where(row)}: age_class {age!r} is not a to h.")
                ids.append(f"{role}_images/{file}")
                labels.append(AGES.index(age.lower()))
                groups.append(f"{family}/{person}")
                parts.append(part)

        listed = set(ids)
        decoded = self.decode_all([root], lambda name: "/".join(name.parts[-2:]) in listed, folder)
        found = {"/".join(name.parts[-2:]): at for at, (_, name) in enumerate(decoded.names)}
        if missing := [name for name in ids if name not in found]:
            raise InputError(
                f"{root} lacks the listed images {listing(missing, 3)}. Fetch {ARCHIVE}."
            )
        x = decoded.arrange([found[name] for name in ids])
        notes = {"official_forget": OFFICIAL_FORGET_ROWS}
        return Records.of(x, labels, AGES, ids=ids, parts=parts, groups=groups, notes=notes)

    def transform(self, x: Tensor, generator: torch.Generator | None) -> Tensor:
        if generator is not None and self.distort:
            x = _distort(x.float(), torch.rand(5, len(x), generator=generator).to(x.device) * 2 - 1)
        return super().transform(x, generator)


def _distort(x: Tensor, draws: Tensor) -> Tensor:
    """Shear by up to 10°, and vary scale, brightness, contrast and saturation by up to 20%."""
    shear, scale = torch.tan(draws[0] * math.radians(10)), 1 + 0.2 * draws[1]
    brightness, contrast, saturation = (1 + 0.2 * draws[2:]).view(3, -1, 1, 1, 1)
    theta = torch.eye(2, 3, device=x.device).repeat(len(x), 1, 1)
    theta[:, 0, 1] = shear
    grid = F.affine_grid(theta / scale.view(-1, 1, 1), list(x.shape), align_corners=False)
    x = F.grid_sample(x, grid, align_corners=False) * brightness
    x = torch.lerp(x.mean((1, 2, 3), keepdim=True), x, contrast)
    return torch.lerp(x.mean(1, keepdim=True), x, saturation).clamp_(0, 255)
