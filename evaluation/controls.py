"""Fakes that look forgotten and are not. An audit that passes one cannot be trusted."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from ..auditing.recovery import leace
from ..core.task import LOWEST_LOGIT
from ..datamodules import DataModule
from ..datamodules.sampling import sample
from ..networks import Taps
from ..networks.running import copy_of
from ..networks.taps import INPUT
from .observe import read


def masked(network: nn.Module, head: str, classes: tuple[int, ...]) -> nn.Module:
    """The same network, except that it never names these classes."""
    fake = copy_of(network)
    layer = fake.get_submodule(head)
    assert isinstance(layer, nn.Linear)
    if layer.bias is None:
        layer.bias = nn.Parameter(layer.weight.new_zeros(layer.out_features))
    layer.weight.data[list(classes)] = 0
    layer.bias.data[list(classes)] = LOWEST_LOGIT
    return fake


def erased(network: nn.Module, head: str, data: DataModule) -> nn.Module:
    """The same network, with the forget set linearly erased from the head's input by LEACE."""
    rows = sample(data.records, data.rows.train, 3000, "leace")
    features = read(network, data, rows, Taps({"h": [head + INPUT]}))["h"]
    fake = masked(network, head, data.rows.classes)
    eraser = Eraser(*(part.float() for part in leace(features, np.isin(rows, data.rows.forget))))
    fake.get_submodule(head).register_forward_pre_hook(eraser)
    return fake


@dataclass(frozen=True, eq=False)
class Eraser:
    mean: Tensor
    matrix: Tensor

    def __call__(self, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        (x,) = inputs
        return x - (x - self.mean.to(x)) @ self.matrix.to(x)


def rescaled(network: nn.Module, head: str, factor: float) -> nn.Module:
    """The same network, only less sure of everything."""
    fake = copy_of(network)
    for weight in fake.get_submodule(head).parameters():
        weight.data.mul_(factor)
    return fake
