"""A multi-layer perceptron."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from torch import Tensor, nn

from ..core.errors import InputError


def dense_layers(
    widths: Sequence[int], dropout: Sequence[float] = (), batch_norm: bool = False
) -> nn.Sequential:
    """Linear-ReLU blocks from `widths[0]` inputs, with dropout after the first few."""
    if min(widths) < 1 or len(dropout) >= len(widths) or not all(0 <= p < 1 for p in dropout):
        raise InputError(
            "Hidden widths must be positive, with at most one dropout rate in [0, 1) for each; "
            f"got {list(widths[1:])} and {list(dropout)}."
        )
    layers: list[nn.Module] = [nn.Flatten()]
    for depth, (inputs, outputs) in enumerate(pairwise(widths)):
        layers.append(nn.Linear(inputs, outputs))
        if batch_norm:
            layers.append(nn.BatchNorm1d(outputs))
        layers.append(nn.ReLU())
        if depth < len(dropout):
            layers.append(nn.Dropout(dropout[depth]))
    return nn.Sequential(*layers)


class MLP(nn.Module):
    """Fully connected layers on the flattened input.

    Args:
        hidden: Width of each hidden layer.
        dropout: Dropout rate after the first, second, ... hidden layer.
        batch_norm: Normalise before each ReLU.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        hidden: Sequence[int] = (256, 128),
        dropout: Sequence[float] = (),
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        widths = [prod(input_shape), *hidden]
        self.body = dense_layers(widths, dropout, batch_norm)
        self.head = nn.Linear(widths[-1], num_classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x))
