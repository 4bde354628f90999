"""A small convolutional network."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from ..core.errors import InputError
from .mlp import dense_layers


def image_shape(input_shape: Sequence[int], network: str) -> tuple[int, int, int]:
    if len(input_shape) != 3:
        raise InputError(
            f"{network} needs images, but the rows have shape {tuple(input_shape)}. "
            "Use --network MLP."
        )
    return input_shape[0], input_shape[1], input_shape[2]


class SmallCNN(nn.Module):
    """Blocks of padded 3×3 convolution and 2×2 max-pooling, then dense layers.

    Args:
        channels: Output channels of each block.
        hidden: Width of each dense layer.
        batch_norm: Normalise after each convolution.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        channels: Sequence[int] = (16, 32),
        hidden: Sequence[int] = (128,),
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        depth, height, width = image_shape(input_shape, "SmallCNN")
        shrink = 2 ** len(channels)
        if not channels or min(channels) < 1 or min(height, width) < shrink:
            raise InputError(f"SmallCNN: channels {list(channels)} do not fit {height}×{width}.")
        self.blocks = nn.Sequential()
        for inputs, outputs in pairwise([depth, *channels]):
            norm = [nn.BatchNorm2d(outputs)] if batch_norm else []
            # Pooling commutes with ReLU, and leaves it a quarter of the work.
            conv = nn.Conv2d(inputs, outputs, 3, padding=1)
            self.blocks.append(nn.Sequential(conv, *norm, nn.MaxPool2d(2), nn.ReLU()))
        widths = [channels[-1] * (height // shrink) * (width // shrink), *hidden]
        self.body = dense_layers(widths)
        self.head = nn.Linear(widths[-1], num_classes)
        self.tapped_layers = {
            "early": ["blocks.0"],
            "middle": [f"blocks.{len(channels) - 1}"],
            "penultimate": ["head:input"],
        }

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(self.blocks(x)))
