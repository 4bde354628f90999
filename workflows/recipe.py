"""How a model was made: all that it takes to make another like it."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ..datamodules import DataModule
from ..networks import evaluating, find_taps
from ..networks.building import build, prefer_channels_last
from ..store.errors import InputError
from ..store.hashing import derive_seed
from ..store.settings import Spec


@dataclass(frozen=True)
class Recipe:
    """The part of a manifest that every later run inherits.

    Attributes:
        model: Options of `Classifier`.
        trainer: The Trainer options that change what is learned.
        layers: The layers to tap, if not the automatic ones.
    """

    data: Spec
    network: Spec
    model: dict[str, Any]
    seed: int
    trainer: dict[str, Any] = field(default_factory=dict)
    layers: list[str] | None = None

    def new_network(self, data: DataModule, seed: int) -> nn.Module:
        network = build(self.network, data.input_shape, data.num_classes, derive_seed(seed, "init"))
        return prefer_channels_last(network, data.input_shape)

    def network_with(self, data: DataModule, weights: dict[str, torch.Tensor]) -> nn.Module:
        network = self.new_network(data, 0)
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                f"The weights no longer fit {self.network['class_path']}. Restore the class as it "
                f"was. {' '.join(str(error).split())}"
            ) from error
        return network

    def check_network(self, network: nn.Module, data: DataModule) -> None:
        """Refuse a network that does not fit the data."""
        x, name = data.inputs(data.rows.train[:1].repeat(2)), self.network["class_path"]
        try:
            with evaluating(network), torch.no_grad():
                logits = network(x)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"{name} cannot read rows of shape {data.input_shape}: {error}. Change the "
                "network's arguments or the data options."
            ) from error
        shape = tuple(logits.shape[1:]) if isinstance(logits, torch.Tensor) else type(logits)
        if shape != (data.num_classes,):
            raise InputError(
                f"{name} must return one logit for each of the {data.num_classes} classes, but "
                f"each row gives {shape}."
            )
        with evaluating(network), torch.no_grad():
            find_taps(network, x, self.layers).read(network, x)
