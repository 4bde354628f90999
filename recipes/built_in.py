"""Vestige's own training: a network, the options of `Classifier`, and those of the Trainer."""

import inspect
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from ..core.errors import InputError, listing
from ..core.settings import Spec, import_class, instantiate
from ..datamodules import DataModule
from ..lightning_modules import Unlearner
from ..networks import evaluating, find_taps
from ..networks.building import build, prefer_channels_last
from ..networks.notes import note
from ..networks.outputs import return_logits
from ..networks.taps import find_head
from ..store.code import code_digest
from ..store.hashing import derive_seed, digest, weights_digest
from ..store.weights import (
    State,
    file_and_key,
    fitting_part,
    locate_pretrained,
    read_pretrained,
    refuse_several,
    weight_sets,
)
from .options import check_repeatable, learning_options


@dataclass(frozen=True)
class BuiltInRecipe:
    """The part of a manifest that every later run inherits.

    Attributes:
        model: Options of `Classifier`.
        trainer: The Trainer options that change what is learned.
        layers: The layers to tap, if not the automatic ones.
        head: The final linear layer, if it is not to be found by trial.
        pretrained: The `source` and the `hash` of the weights that training starts from.
        freeze: Layers that training leaves as they are.
        attest: The user's statement that the starting weights never saw this data.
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
    attest: str | None = None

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
        """`details` are `layers`, `head`, `freeze` and `attest`."""
        learned = learning_options(trainer)
        check_repeatable(learned)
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
        given = {"pretrained": pretrained} | ({"attest": self.attest} if self.attest else {})
        return {name: getattr(self, name) for name in names} | given

    def modules(self) -> list[str]:
        """The modules that the recipe names."""
        specs = [self.network, *self.trainer.get("callbacks", ()), *self.trainer.get("plugins", ())]
        return [spec["class_path"].rpartition(".")[0] for spec in specs]

    def key(self, network: nn.Module, data: DataModule, seed: int, device: torch.device) -> object:
        """What the cache knows a model by: one trained from `network` on the retained rows."""
        spec = [self.network, self.model, self.trainer, self.freeze, code_digest(self.modules())]
        return [spec, device.type, data.key_for(network), digest(data.rows.retain), seed]

    def prepared(self, data: DataModule) -> DataModule:
        """The data as a new model is to get it: through what is fitted on the retained rows."""
        fitted, first = data.fitted_on(data.rows.retain), data.first_preprocessing
        if fitted is None or first is None:
            return data
        if self.pretrained:
            # Those weights expect each input in its place.
            return data.with_preprocessing(fitted.in_place_of(first))
        return data.with_preprocessing(fitted if self._sized_by_data else fitted.as_wide_as(first))

    def new_network(self, data: DataModule | None, seed: int) -> nn.Module:
        """The network as training finds it, for `data` and its preprocessing."""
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

    def unlearner(
        self, spec: Spec, network: nn.Module, data: DataModule, seed: int
    ) -> tuple[Unlearner, DataModule]:
        """A method on `network`, and the data to fit it with."""
        exact = import_class(spec["class_path"], Unlearner).exact
        data = self.prepared(data) if exact else data.for_network(network)

        def fresh() -> nn.Module:
            return self.new_network(data, torch.initial_seed())

        return instantiate(spec, Unlearner, network, seed=seed, head=self.head, fresh=fresh), data

    def network_with(self, data: DataModule, weights: State) -> nn.Module:
        """A trained network. `data` brings the preprocessing that it was trained with."""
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
            find_taps(network, x, self.layers).read(network, x)
        find_head(network, x, self.head)
        source = Path(self.pretrained["source"] if self.pretrained else "")
        if source.is_absolute() and file_and_key(source)[1] is None:
            refuse_several(weight_sets(network, source), source)

    @cached_property
    def _sized_by_data(self) -> bool:
        accepted = inspect.signature(import_class(self.network["class_path"], nn.Module)).parameters
        given = self.network.get("init_args", {}) | self.network.get("dict_kwargs", {})
        return "input_shape" in accepted and "input_shape" not in given and not given.get("widths")

    def _bare(self, data: DataModule | None, seed: int) -> nn.Module:
        sizes = (data.input_shape, data.num_classes) if data else ((), 0)
        network = build(self.network, *sizes, derive_seed(seed, "init"))
        layers = dict(network.named_modules())
        if unknown := [name for name in self.freeze or () if name not in layers]:
            raise InputError(f"--freeze: the network has no layer {listing(unknown)}.")
        for name in self.freeze or ():
            layers[name].requires_grad_(False)
        if data:
            note(network, preprocessing=data.preprocessing and data.preprocessing.fitted)
            # `check_network` names the cause, if the network cannot read these rows.
            with suppress(RuntimeError, TypeError, ValueError, IndexError):
                return_logits(network, data.example_for(network))
        return prefer_channels_last(network, sizes[0])

    @cached_property
    def _start(self) -> State:
        assert self.pretrained is not None
        state = read_pretrained(self.pretrained["source"])
        if weights_digest(state) != self.pretrained["hash"]:
            raise InputError(f"{self.pretrained['source']} has changed since the run. Restore it.")
        return state
