"""Read splits, classes and ids from the folders that files sit in."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from ...core.errors import InputError, listing
from ..records import TEST, TRAIN

SPLITS = dict.fromkeys(("train", "training"), TRAIN) | dict.fromkeys(
    ("test", "testing", "val", "valid", "validation"), TEST
)


@dataclass(frozen=True)
class Entry:
    id: str
    label: str
    part: int


def class_folders(root: Path, names: Sequence[PurePosixPath]) -> list[Entry]:
    """For `[train|test/]class/.../file`, below any folders that all the files share."""
    if not names:
        raise InputError(f"{root} holds no images. Check the path.")
    paths = [tuple(unicodedata.normalize("NFC", part) for part in name.parts) for name in names]
    depth = 0
    while all(len(p) > depth + 2 and p[depth] == paths[0][depth] for p in paths):
        depth += 1
    tops = {path[depth] for path in paths}
    split = any(top.lower() in SPLITS for top in tops)
    entries = []
    for name, path in zip(names, (path[depth:] for path in paths), strict=True):
        if split and path[0].lower() not in SPLITS:
            raise InputError(f"{name} in {root} is in neither a train nor a test folder. Move it.")
        if len(path) < 2 + split:
            raise InputError(f"{name} in {root} is in no class folder. Move or remove it.")
        if not split and len(path) > 2 and path[1].lower() in SPLITS:
            raise InputError(
                f"{root} has train and test folders inside {path[0]!r}. Give the folder that "
                "holds one dataset, as train/<class>/ and test/<class>/."
            )
        part = SPLITS[path[0].lower()] if split else TRAIN
        entries.append(Entry("/".join(path), path[split], part))
    return entries


def arranged(
    entries: Sequence[Entry], classes: Sequence[str] | None = None
) -> tuple[list[int], dict[str, Any]]:
    """An order that no archive's own can change, and the arguments of `Records.of` in it."""
    order = sorted(range(len(entries)), key=lambda i: (entries[i].part, entries[i].id))
    entries = [entries[i] for i in order]
    names = list(classes or sorted({entry.label for entry in entries if entry.part == TRAIN}))
    if not names:
        raise InputError("The data has a test folder but no train folder. Give their parent.")
    if unknown := Counter(entry.label for entry in entries if entry.label not in names):
        raise InputError(
            f"The class folders {listing(unknown)} are not among the training classes "
            f"{listing(names)}. Rename or remove them."
        )
    index = {name: at for at, name in enumerate(names)}
    return order, {
        "y": [index[entry.label] for entry in entries],
        "classes": names,
        "ids": [entry.id for entry in entries],
        "parts": [entry.part for entry in entries],
    }


def id_as_typed(text: str) -> str:
    """A relative path as `class_folders` would write it."""
    return re.sub(r"^(\./)+", "", unicodedata.normalize("NFC", text.strip().replace("\\", "/")))
