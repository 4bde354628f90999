"""The user's own images, in one folder per class."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.errors import InputError, listing
from ..base import Question
from ..images import ImageFiles
from ..readers.layout import Entry, arranged, class_folders, id_as_typed
from ..records import TEST, VALIDATION, Records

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
        validation_root: The images that your own training used for early stopping, in class
            folders. Their ids start `validation/`, unless the folder is inside `root`.
        manifest: A table that says which person each image belongs to.
        id: The manifest's column of relative paths.
        group: The manifest's column of people.
        classes: The class folders in the order of the network's outputs. By default sorted.
    """

    root: Path
    test_root: Path | None = None
    validation_root: Path | None = None
    manifest: Path | None = None
    id: str = "path"
    group: str = "group"
    classes: tuple[str, ...] = ()
    size: int = 64

    held_out_option = "--data.test_root, or a test folder beside the train folder"

    def sources(self) -> list[Path]:
        paths = self.root, self.test_root, self.validation_root, self.manifest
        return [path for path in paths if path]

    def read(self, folder: Path) -> Records:
        validation = self.validation_root
        # A `val` folder inside the root is read with it, and must not count as held out too.
        is_inside = validation is not None and validation.is_relative_to(self.root)
        roots = [p for p in (self.root, self.test_root, None if is_inside else validation) if p]
        decoded = self.decode_all(roots, lambda name: True, folder)
        entries: list[Entry] = []
        for root in roots:
            names = [name for source, name in decoded.names if source == root]
            for name, entry in zip(names, class_folders(root, names), strict=True):
                if root == self.test_root:
                    entry = replace(entry, id=f"held-out/{entry.id}", part=TEST)
                elif root == validation:
                    entry = replace(entry, id=f"validation/{entry.id}", part=VALIDATION)
                elif validation and (root / name).is_relative_to(validation):
                    entry = replace(entry, part=VALIDATION)
                entries.append(entry)
        if validation and not any(entry.part == VALIDATION for entry in entries):
            raise InputError(f"{validation} holds no images. Check the path.")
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
        if self.validation_root:
            apart = self.validation_root not in (self.root, self.test_root)
            self.require(apart, "validation_root", "another folder than root and test_root")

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
