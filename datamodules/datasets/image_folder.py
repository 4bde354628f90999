"""The user's own images, in one folder per class."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.errors import InputError, listing
from ..base import Question
from ..images import ImageFiles
from ..readers.layout import Entry, arranged, class_folders, id_as_typed
from ..records import TEST, Records

QUESTIONS: dict[str, tuple[tuple, str]] = {
    "upright": (
        (True, False),
        "carry an EXIF rotation, which torchvision and Pillow ignore and OpenCV applies. Say "
        "whether your training turned them: --data.upright true or false.",
    ),
    "bits": (
        (8, 12, 16),
        "have 16-bit pixels. Say how your training scaled them: --data.bits 12 for a division by "
        "4,095, 16 for 65,535, or 8 for Pillow's convert(), which clips at 255.",
    ),
    "any_suffix": (
        (),
        "lack a usual suffix, so torchvision skips them. Say whether your training read them: "
        "--data.any_suffix true or false.",
    ),
}


class ImageFolder(ImageFiles):
    """`<class>/` folders, or `train/<class>/` and `test/<class>/`. Ids are relative paths.

    Args:
        root: The folder, or an archive of it.
        test_root: Held-out images in class folders of their own. Their ids start `held-out/`.
        manifest: A table that says which person each image belongs to.
        id: The manifest's column of relative paths.
        group: The manifest's column of people.
        classes: The class folders in the order of the network's outputs. By default sorted.
    """

    root: Path
    test_root: Path | None = None
    manifest: Path | None = None
    id: str = "path"
    group: str = "group"
    classes: tuple[str, ...] = ()
    size: int = 64

    held_out_option = "--data.test_root, or a test folder beside the train folder"

    def sources(self) -> list[Path]:
        return [path for path in (self.root, self.test_root, self.manifest) if path]

    def read(self, folder: Path) -> Records:
        roots = [path for path in (self.root, self.test_root) if path]
        decoded = self.decode_all(roots, lambda name: True, folder)
        entries: list[Entry] = []
        for root in roots:
            found = class_folders(root, [name for source, name in decoded.names if source == root])
            if root == self.test_root:
                found = [replace(e, id=f"held-out/{e.id}", part=TEST) for e in found]
            entries += found
        order, columns = arranged(entries, self.classes)
        groups = self._groups(self.manifest, columns["ids"]) if self.manifest else None
        unusual = defaultdict(list)
        for row, at in enumerate(order):
            for option in decoded.quirks[at]:
                unusual[option].append(row)
        return Records.of(
            decoded.arrange(order),
            **columns,
            groups=groups,
            notes={"id": self.id, "group": self.group, "unusual": dict(unusual)},
        )

    def open_questions(self) -> list[Question]:
        return [
            Question(option, np.array(rows), *QUESTIONS[option])
            for option, rows in self.records.notes["unusual"].items()
            if getattr(self, option) is None
        ]

    def check(self) -> None:
        super().check()
        self.require(self.test_root != self.root, "test_root", "another folder than root")

    def _groups(self, manifest: Path, ids: list[str]) -> list[str]:
        from ..readers.sheets import read_sheet

        sheet = read_sheet(manifest, [self.id, self.group])
        people: dict[str, str] = {}
        for row, (path, person) in enumerate(
            zip(sheet.texts(self.id), sheet.texts(self.group), strict=True)
        ):
            if people.setdefault(id_as_typed(path), person) != person:
                raise InputError(
                    f"{sheet.where(row)} gives {path!r} a second {self.group}. Keep one."
                )
        if missing := [path for path in ids if path not in people]:
            raise InputError(f"{manifest} has no row for {listing(missing)}. List every image.")
        return [people[path] for path in ids]
