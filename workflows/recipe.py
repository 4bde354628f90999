"""How a model was made: all that it takes to make another like it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import torch
from torch import nn

from ..datamodules import DataModule
from ..networks import evaluating, find_taps
from ..networks.building import build, prefer_channels_last
from ..store.errors import InputError, listing
from ..store.hashing import derive_seed, weights_digest
from ..store.settings import Spec
from ..store.weights import State, fitting_part, locate_pretrained, read_pretrained
from .trainers import RECIPE_OPTIONS


@dataclass(frozen=True)
class Recipe:
    """The part of a manifest that every later run inherits.

    Attributes:
        model: Options of `Classifier`.
        trainer: The Trainer options that change what is learned.
        layers: The layers to tap, if not the automatic ones.
        head: The final linear layer, if not the last one to run.
        pretrained: The `source` and the `hash` of the weights that training starts from.
        freeze: Layers that training leaves as they are.
    """

    data: Spec
    network: Spec
    model: dict[str, Any]
    seed: int
    trainer: dict[str, Any] = field(default_factory=dict)
    layers: list[str] | None = None
    head: str | None = None
    pretrained: dict[str, str] | None = None
    freeze: list[str] | None = None

    @classmethod
    def of(
        cls,
        data: DataModule,
        network: Spec,
        model: dict[str, Any],
        trainer: dict[str, Any],
        seed: int,
        *,
        pretrained: str | None = None,
        **details: Any,
    ) -> Self:
        """`details` are `layers`, `head` and `freeze`."""
        learned = {name: value for name, value in trainer.items() if name in RECIPE_OPTIONS}
        if pretrained:
            source = locate_pretrained(pretrained)
            details["pretrained"] = {
                "source": source,
                "hash": weights_digest(read_pretrained(source)),
            }
        return cls(data.spec(), network, model, seed, learned, **details)

    def config(self) -> dict[str, Any]:
        """The recipe as options of `train` and `adopt`."""
        names = ("data", "network", "model", "layers", "head", "freeze")
        pretrained = self.pretrained and self.pretrained["source"]
        return {name: getattr(self, name) for name in names} | {"pretrained": pretrained}

    def new_network(self, data: DataModule | None, seed: int) -> nn.Module:
        """The network as training finds it."""
        network = self._bare(data, seed)
        if self.pretrained:
            own = network.state_dict()
            fitting = fitting_part(self._start, own)
            if len(fitting) < len(own) / 2:
                raise InputError(
                    f"Only {len(fitting)} of the network's {len(own)} tensors are in "
                    f"{self.pretrained['source']}. Check --pretrained."
                )
            network.load_state_dict(fitting, strict=False)
        return network

    def supplies(self, data: DataModule) -> dict[str, Any]:
        """The arguments of an `Unlearner` that follow from the recipe."""
        return {"head": self.head, "fresh": lambda: self.new_network(data, torch.initial_seed())}

    def network_with(self, data: DataModule, weights: State) -> nn.Module:
        network = self._bare(data, 0)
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
                f"network's arguments or the data options.{data.about_inputs()}"
            ) from error
        shape = tuple(logits.shape[1:]) if isinstance(logits, torch.Tensor) else type(logits)
        if shape != (data.num_classes,):
            raise InputError(
                f"{name} must return one logit for each of the {data.num_classes} classes, but "
                f"each row gives {shape}."
            )
        with evaluating(network), torch.no_grad():
            for layers in (self.layers, [self.head] if self.head else None):
                find_taps(network, x, layers).read(network, x)

    def _bare(self, data: DataModule | None, seed: int) -> nn.Module:
        sizes = (data.input_shape, data.num_classes) if data else ((), 0)
        network = build(self.network, *sizes, derive_seed(seed, "init"))
        layers = dict(network.named_modules())
        if unknown := [name for name in self.freeze or () if name not in layers]:
            raise InputError(f"--freeze: the network has no layer {listing(unknown)}.")
        for name in self.freeze or ():
            layers[name].requires_grad_(False)
        return prefer_channels_last(network, sizes[0])

    @cached_property
    def _start(self) -> State:
        assert self.pretrained is not None
        state = read_pretrained(self.pretrained["source"])
        if weights_digest(state) != self.pretrained["hash"]:
            raise InputError(f"{self.pretrained['source']} has changed since the run. Restore it.")
        return state
