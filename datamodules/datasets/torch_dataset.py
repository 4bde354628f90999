"""Any map-style torch `Dataset`."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset
from torchvision.transforms.functional import to_tensor

from ...auditing.arrays import as_numpy
from ...core.errors import InputError
from ...core.imports import import_path
from ...core.progress import Progress
from ...core.settings import instantiate
from ...store.code import code_digest, modules_of
from ..records import Records
from .arrays import ArrayData, Columns

# How many items are read twice, to catch random transforms.
REREAD = 20


class TorchDataset(ArrayData):
    """Items are `(x, y)`, `(x, y, id)` or `(x, y, id, group)`. Each is read once, into memory.

    For a network with several inputs, `x` is a tuple of them, or a dict by argument name.

    Args:
        train: The import path of a Dataset, its class, or a function annotated to return one.
            In Python, the Dataset itself will do.
        train_args: Arguments for that class or function.
        test: The same, for held-out rows.
        test_args: Arguments for it.
        files: Every file and folder that the items come from. With these named, the items are
            cached until one of them changes; otherwise every command reads them again.
    """

    train: Any
    train_args: dict[str, Any] = field(default_factory=dict)
    test: Any = None
    test_args: dict[str, Any] = field(default_factory=dict)
    files: tuple[str, ...] = ()

    held_out_option = "--data.test"

    def check(self) -> None:
        super().check()
        self.files = tuple(str(Path(file).expanduser().resolve()) for file in self.files)
        if self.files:
            self.require(isinstance(self.train, str), "train", "an import path, to go with files")

    def spec(self) -> dict[str, Any]:
        for name in ("train", "test"):
            self.require(isinstance(getattr(self, name), str | None), name, "an import path")
        return super().spec()

    def sources(self) -> list[Path]:
        return [Path(file) for file in self.files]

    def code(self) -> str:
        named = [
            path.rpartition(".")[0] for path in (self.train, self.test) if isinstance(path, str)
        ]
        return code_digest([*named, *modules_of([self])])

    def read(self, folder: Path) -> Records:
        train = _open(self.train, self.train_args)
        test = None if self.test is None else self._columns(_open(self.test, self.test_args))
        return self.join(self._columns(train), test, getattr(train, "classes", None))

    def _columns(self, dataset: Any) -> Columns:
        name = type(dataset).__name__
        x = None
        rest: list[list[np.ndarray]] = []
        for row in Progress(range(len(dataset)), f"Reading {name}"):
            values, *others = self._item(dataset, row)
            if x is None:
                x = np.empty((len(dataset), *values.shape), values.dtype)
            if values.shape != x.shape[1:] or (rest and len(others) != len(rest[0])):
                raise InputError(f"Item {row} of {name} has shape {values.shape}, unlike item 0.")
            if row < REREAD and self._item(dataset, row)[0].tobytes() != values.tobytes():
                raise InputError(
                    f"Item {row} of {name} changes each time that it is read. Give the dataset "
                    "its evaluation transform, without random augmentation."
                )
            x[row] = values
            rest.append([as_numpy(other) for other in others])
        columns = map(np.array, zip(*rest, strict=True))
        return {"x": x, **dict(zip(("y", "ids", "groups"), columns, strict=False))}

    def _item(self, dataset: Any, row: int) -> list[Any]:
        item = dataset[row]
        if not isinstance(item, tuple | list) or not 2 <= len(item) <= 4:
            raise InputError(f"Item {row} of {type(dataset).__name__} is not a tuple (x, y).")
        x = item[0]
        if isinstance(x, Mapping) or (isinstance(x, tuple | list) and any(map(torch.is_tensor, x))):
            return [_packed(x), *item[1:]]
        return [
            self.compact(as_numpy(to_tensor(x) if isinstance(x, Image.Image) else x)),
            *item[1:],
        ]


def _packed(inputs: Any) -> np.ndarray:
    """Several inputs as one structured value."""
    named = inputs if isinstance(inputs, Mapping) else dict(enumerate(inputs))
    arrays = {str(name): as_numpy(value) for name, value in named.items()}
    return np.array([tuple(arrays.values())], [(k, a.dtype, a.shape) for k, a in arrays.items()])


def _open(source: Any, arguments: dict[str, Any]) -> Any:
    dataset = import_path(source) if isinstance(source, str) else source
    if isinstance(source, str) and not isinstance(dataset, Dataset):
        dataset = instantiate({"class_path": source, "init_args": arguments}, Dataset)
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__") or not len(dataset):
        raise InputError(f"{source} must be a map-style Dataset with at least one item.")
    return dataset
