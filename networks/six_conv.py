"""The network of the Mirage paper's code. The paper calls it ResNet-18, but it has no skips."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from .cnn import image_shape
from .mlp import dense_layers


class SixConv(nn.Module):
    """Stages of two 3×3 conv-BN-ReLU layers with max-pooling between, then global pooling.

    Args:
        channels: Width of each stage.
        hidden: Dense layers before the head.
        dropout: Dropout rate after the first, second, ... of those.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        channels: Sequence[int] = (64, 128, 256),
        hidden: Sequence[int] = (),
        dropout: Sequence[float] = (),
    ) -> None:
        super().__init__()
        depth, height, width = image_shape(input_shape, "SixConv")
        # A party's slice of an image can be too narrow to halve.
        narrow = min(height, width) < 2 ** (len(channels) - 1)
        self.stages = nn.Sequential()
        for stage, (inputs, outputs) in enumerate(pairwise([depth, *channels])):
            pool = [nn.MaxPool2d(2, ceil_mode=narrow)] if stage else []
            self.stages.append(
                nn.Sequential(*pool, *_conv(inputs, outputs), *_conv(outputs, outputs))
            )
        widths = [channels[-1], *hidden]
        self.body = dense_layers(widths, dropout)
        self.head = nn.Linear(widths[-1], num_classes)
        self.tapped_layers = {
            "early": ["stages.0"],
            "middle": [f"stages.{len(channels) // 2}"],
            "penultimate": ["head:input"],
        }

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(self.stages(x).mean((2, 3))))


def _conv(inputs: int, outputs: int) -> list[nn.Module]:
    # BatchNorm would cancel a bias.
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return [conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
