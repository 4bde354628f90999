"""Read a user's torch datasets: their ids, and their items without augmentation."""

import copy
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from lightning.pytorch import seed_everything
from lightning.pytorch.utilities.seed import isolate_rng
from lightning_utilities.core.apply_func import apply_to_collection
from torch.utils.data import Subset

from ...auditing.arrays import as_numpy
from ...store.hashing import digest

AUGMENTING = re.compile(r"transform|tfm?s?$|aug|^(is_)?train(ing)?$")
TRIED_ITEMS = 8


def per_item(dataset: Any, name: str) -> np.ndarray | None:
    """An attribute with an entry for each item, also of the dataset behind a `Subset`."""
    values = getattr(dataset, name, None)
    if values is not None and hasattr(values, "__len__") and len(values) == len(dataset):
        return as_numpy(values).astype(str)
    inner = per_item(dataset.dataset, name) if isinstance(dataset, Subset) else None
    return None if inner is None else inner[np.asarray(dataset.indices)]


def layers_of(dataset: Any) -> Iterator[Any]:
    """A dataset, and those that it wraps."""
    while dataset is not None:
        yield dataset
        dataset = getattr(dataset, "dataset", getattr(dataset, "subset", None))


def content_of(item: Any) -> str:
    parts: list[object] = []
    apply_to_collection(item, (torch.Tensor, np.ndarray), lambda t: parts.append(as_numpy(t)))
    apply_to_collection(item, (int, float, str, np.generic), parts.append)
    return digest(*parts)


def is_random(dataset: Any) -> bool:
    rows = range(min(TRIED_ITEMS, len(dataset)))
    with isolate_rng(include_cuda=False):
        return any(len({content_of(dataset[k]) for _ in range(3)}) > 1 for k in rows)


def without_augmentation(dataset: Any, plain: Any) -> Any:
    """The training dataset with the transforms of the `plain` one, or else one fixed draw."""
    if not is_random(dataset):
        return dataset
    theirs = {
        name: value
        for layer in reversed(list(layers_of(plain)))
        for name, value in vars(layer).items()
        if AUGMENTING.search(name) and (callable(value) or isinstance(value, bool | None))
    }
    layers = [copy.copy(layer) for layer in layers_of(dataset)]
    for outer, inner in zip(layers, [*layers[1:], None], strict=True):
        vars(outer).update({name: value for name, value in theirs.items() if name in vars(outer)})
        if inner is not None:
            setattr(outer, "dataset" if hasattr(outer, "dataset") else "subset", inner)
    return _FixedDraws(dataset) if is_random(layers[0]) else layers[0]


class _FixedDraws:
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, at: int) -> Any:
        with isolate_rng(include_cuda=False):
            seed_everything(at, verbose=False)
            return self.dataset[at]
