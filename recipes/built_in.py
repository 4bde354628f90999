"""Vestige's own training: a network, the options of `Classifier`, and those of the Trainer."""

import inspect
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from ..core.errors import InputError, listing
from ..core.settings import Spec, import_class
from ..datamodules import DataModule
from ..lightning_modules.classifier import UNLIMITED, Classifier
from ..lightning_modules.cost import Outline
from ..networks import preprocessing_of
from ..networks.building import build, dense_gradients, prefer_channels_last
from ..networks.frozen import keep_frozen
from ..networks.notes import note
from ..networks.outputs import find_task
from ..networks.running import FAILURES, arguments_of, copy_of
from ..networks.taps import check_layers
from ..store.code import code_digest
from ..store.files import read_json, read_tensors, snapshot, write_json, write_tensors
from ..store.hashing import derive_seed, digest, weights_digest
from ..store.manifest import Saved
from ..store.run import PREPROCESSING, Run
from ..store.weights import (
    State,
    file_and_key,
    fitting_part,
    locate_pretrained,
    misfits,
    read_pretrained,
    refuse_several,
    weight_sets,
    weights_for,
)
from . import side_models
from .options import check_repeatable, learning_options
from .training import Job, Result, Training


@dataclass(frozen=True, kw_only=True)
class BuiltInTraining(Training):
    """Minimises cross-entropy.

    Attributes:
        model: Options of `Classifier`.
        trainer: The Trainer options that change what is learned.
        pretrained: The `source` and the `hash` of the weights that training starts from.
        freeze: Layers that training leaves as they are.
        frozen_statistics: Whether it leaves their BatchNorm statistics as they are, too.
    """

    network: Spec
    model: dict[str, Any]
    trainer: dict[str, Any] = field(default_factory=dict)
    pretrained: dict[str, str] | None = None
    freeze: list[str] | None = None
    frozen_statistics: bool = False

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
        """`details` are the other attributes."""
        learned = learning_options(trainer)
        check_repeatable(learned)
        if pretrained:
            source = locate_pretrained(pretrained)
            details["pretrained"] = {
                "source": source,
                "hash": weights_digest(read_pretrained(source)),
            }
        own = {"network": network, "model": model, "trainer": learned, **details}
        return cls(data=data.spec(), seed=seed, frozen_statistics=True, **own)

    def config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("network", "model", "freeze")}
        return (
            super().config() | own | {"pretrained": self.pretrained and self.pretrained["source"]}
        )

    def modules(self) -> list[str]:
        specs = [self.network, *self.trainer.get("callbacks", ()), *self.trainer.get("plugins", ())]
        return [spec["class_path"].rpartition(".")[0] for spec in specs]

    def key(self, data: DataModule, device: torch.device) -> object:
        start = data.key_for(self.new_network(data, 0))
        spec = [self.network, self.model, self.trainer, self.freeze, code_digest(self.modules())]
        return [spec, self.frozen_statistics, device.type, start, digest(data.rows.retain)]

    def groups(self, jobs: Sequence[Job], options: dict[str, Any]) -> list[list[Job]]:
        return side_models.groups(self, jobs, options)

    def train(self, jobs: Sequence[Job], options: dict[str, Any], title: str) -> Iterator[Result]:
        return side_models.train(self, jobs, options, title)

    def outline(self, data: DataModule) -> Outline:
        model, trainer = Classifier(nn.Identity(), **self.model), self.trainer
        batches = math.ceil(len(data.rows.retain) / model.batch_size)
        limit = trainer.get("overfit_batches") or trainer.get("limit_train_batches", 1.0)
        used = min(limit / batches, 1) if isinstance(limit, int) else limit
        epochs = model.stop_after or math.inf if model.epochs == UNLIMITED else model.total_epochs
        steps = trainer.get("max_steps", math.inf) * trainer.get("accumulate_grad_batches", 1)
        return Outline(min(epochs * used, steps / batches), model.batch_size, model.optimizer)

    def untrained(self, data: DataModule, seed: int) -> nn.Module:
        return self.new_network(data, seed)

    def save(self, network: nn.Module, folder: Path, stem: str | None = None) -> Saved:
        weights, fitted = snapshot(network.state_dict()), preprocessing_of(network)
        files = [f"{stem or 'weights'}.pt", *[PREPROCESSING] * bool(fitted)]
        write_tensors(folder / files[0], weights)
        if fitted:
            write_json(folder / PREPROCESSING, fitted)
        return Saved(files=files, weights=weights_digest(weights), preprocessing=digest(fitted))

    def restore(self, folder: Path, data: DataModule) -> nn.Module:
        return self.network_with(data, read_tensors(folder / "weights.pt")).eval()

    def open(self, run: Run, data: DataModule) -> nn.Module:
        return self.network_with(through_own_preprocessing(data, run), run.weights())

    def read(self, path: Path, data: DataModule, original: nn.Module) -> tuple[nn.Module, str]:
        """With the `preprocessing.json` beside the weights, or else the original's."""
        data, file = data.for_network(original), path.with_name(PREPROCESSING)
        if brought := bool(data.preprocessing) and file.exists():
            try:
                data = data.with_preprocessing(data.load_preprocessing(read_json(file)))
                data.inputs(data.rows.retain[:2])
            except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
                raise InputError(
                    f"{file} is not a preprocessing file for this data ({error!r}). Give it the "
                    "form of the original run's, or move it away from the weights."
                ) from error
        network = self.new_network(data, 0)
        state = weights_for(network, path)
        if problems := misfits(state, network.state_dict()):
            raise InputError(f"{path} does not fit the original's network. {' '.join(problems)}")
        network.load_state_dict(state)
        note(network, borrowed_preprocessing=(bool(data.preprocessing) and not brought) or None)
        return network, weights_digest(network.state_dict())

    def prepared(self, data: DataModule) -> DataModule:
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
        x, name = data.example_for(network), self.network["class_path"]
        try:
            find_task(network, x, data.num_classes)
        except InputError as error:
            raise InputError(
                f"{name} does not fit the data. {error}{data.about_classes()}"
            ) from error
        except FAILURES as error:
            several = sum((arguments_of(type(network).forward) or {}).values()) > 1
            remedy = (
                "It takes several inputs: give them as tuples in a TorchDataset, or use --recipe."
                if several and isinstance(x, torch.Tensor)
                else f"Change the network's arguments or the data options.{data.about_inputs()}"
            )
            raise InputError(
                f"{name} cannot read rows of shape {data.input_shape}: {error}. {remedy}"
            ) from error
        check_layers(network, x, self.layers, self.head)
        source = Path(self.pretrained["source"] if self.pretrained else "")
        if source.is_absolute() and file_and_key(source)[1] is None:
            refuse_several(weight_sets(network, source), source)

    @cached_property
    def _sized_by_data(self) -> bool:
        accepted = inspect.signature(import_class(self.network["class_path"], nn.Module)).parameters
        given = self.network.get("init_args", {}) | self.network.get("dict_kwargs", {})
        return "input_shape" in accepted and "input_shape" not in given and not given.get("widths")

    def _bare(self, data: DataModule | None, seed: int) -> nn.Module:
        """Most networks are built with seed 0, to get other weights. A copy is quicker."""
        if seed or data is None:
            return self._built(data, seed)
        key = (
            data.input_shape,
            data.num_classes,
            data.preprocessing and data.preprocessing.fingerprint,
        )
        if key not in self._template:
            self._template.clear()
            self._template[key] = self._built(data, seed)
        return copy_of(self._template[key])

    @cached_property
    def _template(self) -> dict[object, nn.Module]:
        return {}

    def _built(self, data: DataModule | None, seed: int) -> nn.Module:
        sizes = (data.input_shape, data.num_classes) if data else ((), 0)
        network = build(self.network, *sizes, derive_seed(seed, "init"))
        layers = dict(network.named_modules())
        if unknown := [name for name in self.freeze or () if name not in layers]:
            raise InputError(f"--freeze: the network has no layer {listing(unknown)}.")
        for name in self.freeze or ():
            layers[name].requires_grad_(False)
        keep_frozen(network, None if self.frozen_statistics else {})
        if data:
            note(network, preprocessing=data.preprocessing and data.preprocessing.fitted)
            # Lazy layers draw their weights now. If this fails, `check_network` names the cause.
            with suppress(*FAILURES), torch.random.fork_rng([]):
                torch.default_generator.manual_seed(derive_seed(seed, "lazy"))
                find_task(network, data.example_for(network), data.num_classes)
        return prefer_channels_last(dense_gradients(network), sizes[0])

    @cached_property
    def _start(self) -> State:
        assert self.pretrained is not None
        state = read_pretrained(self.pretrained["source"])
        if weights_digest(state) != self.pretrained["hash"]:
            raise InputError(f"{self.pretrained['source']} has changed since the run. Restore it.")
        return state


def through_own_preprocessing(data: DataModule, run: Run) -> DataModule:
    fitted = run.preprocessing()
    own = data.load_preprocessing(fitted) if fitted else data.first_preprocessing
    return data.with_preprocessing(own)
