"""Batches, cut from the decoded arrays by index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from .base import DataModule

# Inputs are gathered, normalised and augmented this many values at a time.
BLOCK_VALUES = {"cpu": 2**20, "cuda": 2**26}


@dataclass(slots=True)
class Batch:
    """Unpacks as `x, y`.

    Attributes:
        forget: Whether each row is in the forget set.
        rows: Each row's index in the dataset.
        phase: The name of the pass that it belongs to.
    """

    x: Tensor
    y: Tensor
    forget: Tensor
    rows: Tensor
    phase: str = ""

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.x, self.y))

    def to(self, *args: Any, **kwargs: Any) -> "Batch":
        """Batches are made on the training device, so Lightning has nothing to move."""
        return self


@dataclass(frozen=True)
class Pass:
    """One walk over some rows."""

    rows: np.ndarray
    batch_size: int
    phase: str = ""
    shuffle: bool = True
    augment: bool = True

    def order(self, generator: torch.Generator) -> Tensor:
        rows = torch.from_numpy(self.rows)
        return rows[torch.randperm(len(rows), generator=generator)] if self.shuffle else rows

    def sizes(self) -> list[int]:
        whole, rest = divmod(len(self.rows), self.batch_size)
        sizes = [self.batch_size] * whole + [rest] * (rest > 0)
        # BatchNorm cannot train on one row.
        if rest == 1 and whole:
            sizes[-2:] = [self.batch_size + 1]
        return sizes


@dataclass(frozen=True)
class Loader:
    """The batches of some passes. The seed alone decides their order and augmentation."""

    data: "DataModule"
    passes: Sequence[Pass]
    device: torch.device
    seed: int = 0

    def __len__(self) -> int:
        return sum(len(walk.sizes()) for walk in self.passes)

    def __iter__(self) -> Iterator[Batch]:
        generator = torch.Generator().manual_seed(self.seed)
        for walk in self.passes:
            rows, sizes = walk.order(generator), walk.sizes()
            values = BLOCK_VALUES.get(self.device.type, BLOCK_VALUES["cpu"])
            step = max(1, values // (prod(self.data.input_shape) * walk.batch_size))
            step = 1 if self.data.padded else step
            blocks = [sizes[start : start + step] for start in range(0, len(sizes), step)]
            for block, some in zip(blocks, rows.split([sum(b) for b in blocks]), strict=False):
                whole = self.data.batch(some, self.device, generator if walk.augment else None)
                columns = (whole.x, whole.y, whole.forget, whole.rows)
                for x, y, forget, index in zip(*(c.split(block) for c in columns), strict=True):
                    yield Batch(x, y, forget, index, walk.phase)
