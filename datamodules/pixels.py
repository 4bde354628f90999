"""What image datasets share: normalisation and augmentation, a whole block at a time."""

from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor

from ..core.errors import InputError
from .base import DataModule


class PixelData(DataModule):
    """Images stored as bytes, channels first.

    Args:
        mean: Subtracted from pixels in [0, 1]: one value, or one per channel.
        std: What they are then divided by.
        flip: Mirror half of the training images.
        shift: Move training images by up to this many pixels, filling with black.
    """

    mean: tuple[float, ...] = (0.5,)
    std: tuple[float, ...] = (0.5,)
    flip: bool = False
    shift: int = 0

    batch_options: ClassVar[tuple[str, ...]] = ("mean", "std", "flip", "shift")

    def check(self) -> None:
        super().check()
        self.require(min(self.std, default=0) > 0, "std", "positive")
        self.require(self.shift >= 0, "shift", "0 or more")

    def transform(self, x: Tensor, generator: torch.Generator | None) -> Tensor:
        if generator is not None and (self.flip or self.shift):
            x = self._augment(x, generator)
        x = x.float()
        mean, std = self.statistics(x)
        return x.sub_(255 * mean).div_(255 * std)

    def other_preprocessing(self) -> Iterator[tuple[str, DataModule]]:
        usual = [([0.0], [1.0]), ([0.5], [0.5]), ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
        for mean, std in usual[: 2 + (self.input_shape[0] == 3)]:
            if (tuple(mean), tuple(std)) != (self.mean, self.std):
                other = self._view(mean=tuple(mean), std=tuple(std))
                yield f"--data.mean '{mean}' --data.std '{std}'", other

    def statistics(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation, shaped to broadcast over `x`."""
        if not {len(self.mean), len(self.std)} <= {1, x.shape[1]}:
            raise InputError(f"Give one mean and std, or one for each of {x.shape[1]} channels.")
        return x.new_tensor(self.mean).view(-1, 1, 1), x.new_tensor(self.std).view(-1, 1, 1)

    def _augment(self, x: Tensor, generator: torch.Generator) -> Tensor:
        n, _, height, width = x.shape
        if self.shift:
            top, left = torch.randint(2 * self.shift + 1, (2, n), generator=generator).to(x.device)
            padded = torch.nn.functional.pad(x, [self.shift] * 4)
            windows = padded.unfold(2, height, 1).unfold(3, width, 1)
            x = windows[torch.arange(n, device=x.device), :, top, left]
        if self.flip:
            mirrored = (torch.rand(n, generator=generator) < 0.5).to(x.device)
            x = torch.where(mirrored.view(-1, 1, 1, 1), x.flip(3), x)
        return x
