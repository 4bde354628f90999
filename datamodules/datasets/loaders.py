"""The rows of a user's own LightningDataModule."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

from ...auditing.arrays import as_numpy
from ...core.errors import InputError, listing
from ...core.inputs import Inputs, as_batch
from ...core.progress import Progress
from ...networks.running import arguments_of
from ..base import DataModule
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


class LoaderData(DataModule):
    """Ids are positions in the training dataset, unless it has `ids`, and people its `groups`."""

    held_out_option = "a test_dataloader in the datamodule"

    @property
    def source_module(self) -> LightningDataModule:
        """Set up for `fit`."""
        raise NotImplementedError

    @property
    def arguments(self) -> dict[str, bool] | None:
        """Of the network's `forward`, if they are known."""
        raise NotImplementedError

    def chooses_by_validation(self) -> bool:
        raise NotImplementedError

    @cached_property
    def parts(self) -> list[Source]:
        """Validation rows serve as held-out ones only if nothing in training is chosen by them."""
        module = self.source_module
        loaders = {"train": (TRAIN, module.train_dataloader())}
        if is_overridden("val_dataloader", module):
            loaders["validation"] = VALIDATION, module.val_dataloader()
        if is_overridden("test_dataloader", module):
            # On a copy, since `setup` may split the rows anew.
            with isolate_rng(include_cuda=False):
                (module := copy.copy(module)).setup("test")
            loaders["test"] = TEST, module.test_dataloader()
        elif "validation" in loaders and not self.chooses_by_validation():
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
        hashes, labels, self._items = [], [], {}
        values, total = 0, sum(len(source.items) for source in self.parts)
        for row in Progress(range(total), "Reading"):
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
        key, names = self._label_at(batch), self.arguments
        if not isinstance(batch, Mapping):
            return as_batch(batch[:key]), batch[key]
        rest = {k: v for k, v in batch.items() if k != key and isinstance(v, torch.Tensor)}
        named = {k: v for k, v in rest.items() if names is None or k in names} or rest
        return as_batch(list(named.values()) if len(named) == 1 else named), batch[key]

    def _label_at(self, batch: Any) -> Any:
        if isinstance(batch, Mapping) and (keys := [k for k in LABEL_KEYS if k in batch]):
            return keys[0]
        if isinstance(batch, list | tuple) and len(batch) > 1:
            required = sum(self.arguments.values()) if self.arguments else len(batch)
            return min(max(required, 1), len(batch) - 1)
        raise InputError(
            "A batch must be the inputs of `forward` and then the labels, or a dict with one of "
            f"{listing(LABEL_KEYS)}. Otherwise write a --recipe."
        )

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
        notes = {} if per_item(self.parts[0].loader.dataset, "ids") is None else {"id": "id"}
        return {"ids": ids, "groups": groups if grouped else None, "notes": notes}


class FromLightning(LoaderData):
    """The rows of a datamodule that is already set up for `fit`.

    Args:
        validation_unseen: Nothing was chosen by the validation rows, so they may stand in for a
            missing `test_dataloader`.
        network: Its `forward` shows which parts of a batch are inputs. By default all but the last.
    """

    datamodule: LightningDataModule = field(kw_only=False, compare=False)
    validation_unseen: bool = False
    network: nn.Module | None = field(default=None, compare=False)

    @property
    def source_module(self) -> LightningDataModule:
        try:
            self.datamodule.train_dataloader()
        except (AttributeError, TypeError, ValueError) as error:
            # Doing it here might split the rows otherwise than training did.
            raise InputError(f"Call the datamodule's setup('fit') first: {error}") from error
        return self.datamodule

    @property
    def arguments(self) -> dict[str, bool] | None:
        return None if self.network is None else arguments_of(type(self.network).forward)

    def chooses_by_validation(self) -> bool:
        return not self.validation_unseen


def watches_validation(trainer: Trainer) -> bool:
    """Whether a callback stops the Trainer, or picks its checkpoint, by a metric."""
    callbacks = [*trainer.early_stopping_callbacks, *trainer.checkpoint_callbacks]
    return any(getattr(callback, "monitor", None) for callback in callbacks)
