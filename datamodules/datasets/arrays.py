"""The user's own arrays, from npz files or from memory."""

from collections.abc import Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...auditing.arrays import as_numpy
from ...core.errors import InputError, listing
from ..base import DataModule
from ..readers.npz import Npz, class_labels
from ..records import ID_PREFIXES, TEST, TRAIN, VALIDATION, Records

MAX_CLASSES = 100_000
PARTS = {"train": TRAIN, "test": TEST, "validation": VALIDATION}
Columns = dict[str, Any]
"""`x` and `y`, and perhaps `ids` and `groups`."""


class ArrayData(DataModule):
    """Inputs go to the network as they are, in float32.

    Args:
        tokens: The inputs are indices for an embedding layer, and stay integers.
    """

    tokens: bool = False

    def transform(self, x: Tensor, generator: torch.Generator | None) -> Tensor:
        return x.long() if self.tokens else x.float()

    def compact(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind not in "biuf":
            raise InputError(
                f"The inputs must be numbers, not {values.dtype}. Read text with Table."
            )
        if values.dtype.itemsize == 1:
            return values
        return values.astype(np.int32 if self.tokens else np.float32, copy=False)

    def join(
        self,
        train: Columns,
        test: Columns | None,
        classes: Any = None,
        order: Sequence[object] = (),
        validation: Columns | None = None,
        empty_classes: bool = True,
    ) -> Records:
        """Records from training, held-out and validation columns.

        Whole-number labels index `classes`. `order` then rearranges the classes by name.
        Without either, `empty_classes` says whether a number that no row has is a class too.
        """
        given = zip(PARTS, (train, test, validation), strict=True)
        parts = {name: part for name, part in given if part}
        # One-hot rows say themselves which output each class has.
        is_one_hot = as_numpy(train["y"]).shape[1:] not in ((), (1,))
        notes = {"id": "id"} if train.get("ids") is not None else {}
        for name, part in parts.items():
            x, part["y"] = part["x"], class_labels(as_numpy(part["y"]), f"The {name} labels")
            if x.ndim < 2 or x.shape[1:] != train["x"].shape[1:] or len(x) != len(part["y"]):
                raise InputError(
                    f"The {name} inputs have shape {x.shape}, for {len(part['y'])} labels and "
                    f"training rows of shape {train['x'].shape[1:]}. Give one row per label."
                )
            if x.dtype.kind == "f":
                sums = x.sum(tuple(range(1, x.ndim)), np.float64)
                if len(bad := np.flatnonzero(~np.isfinite(sums))):
                    raise InputError(
                        f"Row {bad[0]} of the {name} inputs is not finite. Fill it in."
                    )
            if part.get("ids") is None:
                part["ids"] = [f"{ID_PREFIXES[PARTS[name]]}{row}" for row in range(len(x))]
        if len({part.get("groups") is None for part in parts.values()}) > 1:
            raise InputError(f"Give groups for all of the rows ({', '.join(parts)}), or for none.")

        def column(key: str) -> np.ndarray:
            arrays = [as_numpy(part[key]) for part in parts.values()]
            if key in ("ids", "groups"):
                arrays = [array.astype(str) for array in arrays]
            return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

        y, names = _indexed(column("y"), classes)
        if order:
            y, names = _indexed(np.array([str(name) for name in names])[y], order)
        elif classes is None and not (empty_classes or is_one_hot):
            found, y = np.unique(y, return_inverse=True)
            names = [names[label] for label in found]
        split = np.repeat(
            [PARTS[name] for name in parts], [len(part["y"]) for part in parts.values()]
        )
        groups = None if train.get("groups") is None else column("groups")
        ids = column("ids")
        return Records.of(column("x"), y, names, ids=ids, parts=split, groups=groups, notes=notes)


class Arrays(ArrayData):
    """An npz file of `x` and `y`, with optional `ids`, `groups` and `classes`.

    `features` and `labels` serve too. Held-out rows go in `test_path`, or in the same file as
    `x_test` and `y_test` beside `x` or `x_train`. Validation rows go in `validation_path`, or in
    `x_val` and `y_val`.

    Args:
        path: The npz file.
        test_path: An npz file of held-out rows.
        validation_path: An npz file of the rows that your own training used for early stopping.
        classes: The labels in the order of the network's outputs. By default those that occur,
            sorted.
        empty_classes: Make a class of every number from 0 to the largest label, even without rows.
        read_val: Read `x_val` and `y_val`, if the file has them.
    """

    path: Path
    test_path: Path | None = None
    validation_path: Path | None = None
    classes: tuple[str | int, ...] = ()
    empty_classes: bool = False
    read_val: bool = True

    held_out_option = "--data.test_path"

    def check(self) -> None:
        super().check()
        if self.validation_path:
            apart = self.validation_path not in (self.path, self.test_path)
            self.require(apart, "validation_path", "another file than path and test_path")

    def sources(self) -> list[Path]:
        return [path for path in (self.path, self.test_path, self.validation_path) if path]

    def read(self, folder: Path) -> Records:
        file = Npz(self.path)
        test = self._columns(file, "_test") if file.find("x_test") else None
        if self.test_path:
            test = self._columns(Npz(self.test_path), "", "_test")
        validation = self._columns(file, "_val") if self.read_val and file.find("x_val") else None
        if self.validation_path:
            validation = self._columns(Npz(self.validation_path), "", "_val")
        classes = file.read("classes").astype(str) if file.find("classes") else None
        train = self._columns(file, "", "_train")
        return self.join(train, test, classes, self.classes, validation, self.empty_classes)

    def _columns(self, file: Npz, *suffixes: str) -> Columns:
        def names(*stems: str) -> list[str]:
            return [stem + suffix for suffix in suffixes for stem in stems]

        optional = {name: file.find(*names(name)) for name in ("ids", "groups")}
        return {
            "x": file.read(file.need(*names("x", "features")), self.compact),
            "y": file.read(file.need(*names("y", "labels"))),
            **{name: file.read(key) for name, key in optional.items() if key},
        }


class InMemory(ArrayData):
    """Arrays or tensors in your own script. Nothing is written to disk."""

    x: Any = field(kw_only=False, compare=False)
    y: Any = field(kw_only=False, compare=False)
    ids: Any = field(default=None, compare=False)
    groups: Any = field(default=None, compare=False)
    x_test: Any = field(default=None, compare=False)
    y_test: Any = field(default=None, compare=False)
    ids_test: Any = field(default=None, compare=False)
    groups_test: Any = field(default=None, compare=False)
    classes: Any = field(default=None, compare=False)

    def spec(self) -> dict[str, Any]:
        raise InputError("A run folder cannot point at InMemory data. Save it and use Arrays.")

    def read(self, folder: Path) -> Records:
        def columns(suffix: str) -> Columns:
            values = {name: getattr(self, name + suffix) for name in ("x", "y", "ids", "groups")}
            return values | {"x": self.compact(as_numpy(values["x"]))}

        return self.join(
            columns(""), None if self.x_test is None else columns("_test"), self.classes
        )


def _indexed(labels: np.ndarray, classes: Any) -> tuple[np.ndarray, Any]:
    if (
        labels.dtype.kind in "iu"
        and 0 <= labels.min(initial=0) <= labels.max(initial=0) < MAX_CLASSES
    ):
        return labels, range(labels.max(initial=0) + 1) if classes is None else classes
    found, inverse = np.unique(labels, return_inverse=True)
    names = [str(name) for name in (found if classes is None else classes)]
    if unknown := [label for label in map(str, found) if label not in names]:
        raise InputError(
            f"The labels {listing(unknown)} are not among the classes {listing(names)}."
        )
    return np.array([names.index(str(label)) for label in found], int)[inverse], names
