"""The inputs of a network that takes several, handled like one batch of rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Inputs:
    """`parts` is a tuple or a dict of tensors, each with a row for each record."""

    parts: Any

    def tensors(self) -> list[Tensor]:
        found: list[Tensor] = []
        apply_to_collection(self.parts, Tensor, found.append)
        return found

    def map(self, function: Callable[[Tensor], Tensor]) -> "Inputs":
        return Inputs(apply_to_collection(self.parts, Tensor, function))

    def __len__(self) -> int:
        return len(self.tensors()[0])

    def __getitem__(self, rows: Any) -> "Inputs":
        return self.map(lambda tensor: tensor[rows])

    @property
    def shape(self) -> tuple[int, int]:
        """The rows, and the values in each."""
        return len(self), sum(tensor[0].numel() for tensor in self.tensors())

    @property
    def device(self) -> torch.device:
        return self.tensors()[0].device

    def is_floating_point(self) -> bool:
        """They cannot be perturbed as one."""
        return False

    def to(self, device: torch.device | str) -> "Inputs":
        return self.map(lambda tensor: tensor.to(device))

    def split(self, sizes: Sequence[int]) -> list["Inputs"]:
        return [self[rows] for rows in torch.arange(len(self)).split(list(sizes))]

    def tensor_split(self, count: int) -> list["Inputs"]:
        return [self[rows] for rows in torch.arange(len(self)).tensor_split(count)]


def as_batch(inputs: Any) -> Any:
    """A tensor as it is, and anything else as `Inputs`."""
    if isinstance(inputs, Tensor | Inputs):
        return inputs
    if isinstance(inputs, list | tuple) and len(inputs) == 1:
        return as_batch(inputs[0])
    return Inputs(dict(inputs) if isinstance(inputs, Mapping) else tuple(inputs))


def same_inputs(one: Any, other: Any) -> bool:
    ours, theirs = (x.tensors() if isinstance(x, Inputs) else [x] for x in (one, other))
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and torch.allclose(a, b.to(a), rtol=0, atol=0, equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
    )
