"""The rows of a LightningCLI project's own datamodule."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.utils.data import DataLoader, IterableDataset
from tqdm import tqdm

from ...auditing.arrays import as_numpy
from ...core.errors import InputError, listing
from ...core.inputs import Inputs, as_batch
from ...networks.running import arguments_of
from ..base import DataModule
from ..readers.lightning_config import Project
from ..readers.npz import class_labels
from ..readers.torch_items import content_of, layers_of, per_item, without_augmentation
from ..records import TEST, TRAIN, VALIDATION, Records

LABEL_KEYS = ("label", "labels", "y", "target", "targets")
# Items are kept in memory up to this many values, and past that are read whenever needed.
KEPT_VALUES = 2**28


@dataclass(frozen=True)
class Source:
    """One of the datamodule's loaders. Its rows start at `start`, and `items` has them plain."""

    name: str
    part: int
    loader: DataLoader
    items: Any
    start: int


class LightningData(DataModule):
    """Ids are positions in the training dataset, unless it has `ids`, and people its `groups`.

    Args:
        config: The `config.yaml` that LightningCLI saved.
        script: The file that calls LightningCLI. By default the one under the current folder.
    """

    config: Path
    script: str | None = None

    held_out_option = "a test_dataloader in the datamodule"

    @cached_property
    def project(self) -> Project:
        return Project(self.config, self.script)

    @cached_property
    def parts(self) -> list[Source]:
        """Validation rows serve as held-out ones only if nothing in training is chosen by them."""
        module = self.project.datamodule
        loaders = {"train": (TRAIN, module.train_dataloader())}
        if is_overridden("val_dataloader", module):
            loaders["validation"] = VALIDATION, module.val_dataloader()
        if is_overridden("test_dataloader", module):
            module.setup("test")
            loaders["test"] = TEST, module.test_dataloader()
        elif "validation" in loaders and not self._chooses_by_validation():
            loaders["validation"] = TEST, loaders["validation"][1]
        for name, (_, loader) in loaders.items():
            if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
                raise InputError(
                    f"The datamodule's {name} loader must be one DataLoader over a map-style "
                    "Dataset, so that rows can be left out of it. Otherwise write a --recipe."
                )
        plain, found, start = list(loaders.values())[-1][1].dataset, [], 0
        for name, (part, loader) in loaders.items():
            found.append(
                Source(name, part, loader, without_augmentation(loader.dataset, plain), start)
            )
            start += len(loader.dataset)
        return found

    def read(self, folder: Path) -> Records:
        if all(source.part != TEST for source in self.parts):
            raise InputError(
                "The datamodule has no rows that training never used: validation rows that stop "
                "it or pick its checkpoint do not count. Add a test_dataloader."
            )
        self._check_split()
        hashes, labels, self._items = [], [], {}
        values, total = 0, sum(len(source.items) for source in self.parts)
        for row in tqdm(range(total), "Reading", delay=2, leave=False, disable=None):
            x, y = self.split_batch(self._collate([item := self._item(row)]))
            hashes.append(int(content_of(x.parts if isinstance(x, Inputs) else x)[:15], 16))
            labels.append(as_numpy(y))
            if (values := values + int(np.prod(x.shape))) < KEPT_VALUES:
                self._items[row] = item
        y = class_labels(np.concatenate(labels), "The datamodule's labels")
        named = (getattr(layer, "classes", ()) for layer in layers_of(self.parts[0].loader.dataset))
        classes = next((names for names in named if len(names) > y.max()), range(y.max() + 1))
        parts = np.concatenate([np.full(len(source.items), source.part) for source in self.parts])
        return Records.of(np.array(hashes)[:, None], y, classes, parts=parts, **self._names())

    def inputs(
        self,
        rows: np.ndarray,
        device: torch.device | str = "cpu",
        generator: torch.Generator | None = None,
    ) -> Any:
        _ = self.records
        return self.split_batch(self._collate([self._item(row) for row in rows.tolist()]))[0].to(
            device
        )

    def split_batch(self, batch: Any) -> tuple[Any, Any]:
        """A batch's inputs, as the module's `forward` takes them, and its labels."""
        key, names = self._label_at(batch), self._arguments
        if not isinstance(batch, Mapping):
            return as_batch(batch[:key]), batch[key]
        rest = {k: v for k, v in batch.items() if k != key and isinstance(v, torch.Tensor)}
        named = {k: v for k, v in rest.items() if names is None or k in names} or rest
        return as_batch(list(named.values()) if len(named) == 1 else named), batch[key]

    def _label_at(self, batch: Any) -> Any:
        if isinstance(batch, Mapping) and (keys := [k for k in LABEL_KEYS if k in batch]):
            return keys[0]
        if isinstance(batch, list | tuple) and len(batch) > 1:
            required = sum(self._arguments.values()) if self._arguments else len(batch)
            return min(max(required, 1), len(batch) - 1)
        raise InputError(
            "A batch must be the inputs of `forward` and then the labels, or a dict with one of "
            f"{listing(LABEL_KEYS)}. Otherwise write a --recipe."
        )

    @cached_property
    def _arguments(self) -> dict[str, bool] | None:
        return arguments_of(type(self.project.network_of(self.project.build(None).model)).forward)

    def _item(self, row: int) -> Any:
        if row in self._items:
            return self._items[row]
        source = next(s for s in reversed(self.parts) if s.start <= row)
        return source.items[row - source.start]

    def _collate(self, items: list[Any]) -> Any:
        # The training loader's own may mix rows or augment them.
        return self.parts[-1].loader.collate_fn(items)

    def _names(self) -> dict[str, Any]:
        ids: list[str] = []
        groups: list[str] = []
        for source in self.parts:
            own, people = (per_item(source.loader.dataset, name) for name in ("ids", "groups"))
            names = list(map(str, range(len(source.items)) if own is None else own))
            if source.start and (own is None or set(names) & set(ids)):
                names = [f"{source.name}/{name}" for name in names]
            ids, groups = ids + names, [*groups, *(names if people is None else people)]
        grouped = per_item(self.parts[0].loader.dataset, "groups") is not None
        return {"ids": ids, "groups": groups if grouped else None}

    def _check_split(self) -> None:
        if not isinstance(self.project.config.get("seed_everything"), bool | None):
            return
        first, plain = self.parts[0], self.parts[-1].loader.dataset
        again = without_augmentation(
            self.project.prepared_data(1).train_dataloader().dataset, plain
        )
        rows = range(min(len(again), 32))
        if any(content_of(first.items[k]) != content_of(again[k]) for k in rows):
            raise InputError(
                "The datamodule splits its rows at random, and the config has no seed, so which "
                "rows the model trained on is lost. Fix the split, and train again."
            )

    def _chooses_by_validation(self) -> bool:
        cli = self.project.build(None)
        stoppers = [*cli.trainer.early_stopping_callbacks, *cli.trainer.checkpoint_callbacks]
        plateau = (
            "ReduceLROnPlateau" in f"{self.project.config}{inspect.getsource(type(cli.model))}"
        )
        return plateau or any(getattr(callback, "monitor", None) for callback in stoppers)
