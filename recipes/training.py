"""What the workflows need of any way to make a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..core.settings import Spec, import_class, instantiate
from ..core.watching import Opened, opened_on_import
from ..datamodules import DataModule
from ..lightning_modules import Unlearner
from ..lightning_modules.cost import Outline
from ..lightning_modules.exact import ExactUnlearner
from ..store.code import code_digest, users_modules
from ..store.manifest import Saved
from ..store.run import Run


@dataclass(frozen=True, eq=False)
class Job:
    """One model to train. `data` retains just its rows, and `key` finds it in the cache."""

    data: DataModule
    seed: int
    key: object = None


@dataclass(frozen=True)
class Result:
    """`seconds` is the model's share of the training time, and `stacked` whether it was shared."""

    job: Job
    network: nn.Module
    seconds: float
    stacked: bool = False


@dataclass(frozen=True, kw_only=True)
class Training(ABC):
    """The part of a manifest that every later run inherits.

    Attributes:
        layers: The layers to tap, if not the automatic ones.
        head: The final linear layer, if it is not to be found by trial.
        attest: The user's statement that the starting weights never saw this data.
        metric: The user's measure of a model's quality.
    """

    data: Spec
    seed: int
    layers: list[str] | None = None
    head: str | None = None
    attest: str | None = None
    metric: str | None = None

    def plain(self) -> dict[str, Any]:
        return asdict(self)

    def config(self) -> dict[str, Any]:
        """The recipe as options of `train` and `adopt`."""
        stated = {name: value for name in ("attest", "metric") if (value := getattr(self, name))}
        return {"data": self.data, "layers": self.layers, "head": self.head, **stated}

    @abstractmethod
    def modules(self) -> list[str]:
        """The modules that the recipe names."""

    def prepared(self, data: DataModule) -> DataModule:
        """The data as a model that is trained on its retained rows is to get it."""
        return data

    @abstractmethod
    def key(self, data: DataModule, device: torch.device) -> object:
        """What the cache knows a model by, apart from its seed. `data` is prepared."""

    def groups(self, jobs: Sequence[Job], options: dict[str, Any]) -> list[list[Job]]:
        """Jobs that are best trained together."""
        return [[job] for job in jobs]

    @abstractmethod
    def train(self, jobs: Sequence[Job], options: dict[str, Any], title: str) -> Iterator[Result]:
        """`options` say where to train."""

    @abstractmethod
    def untrained(self, data: DataModule, seed: int) -> nn.Module | None:
        """The network as training finds it, if the recipe can show that."""

    @abstractmethod
    def save(self, network: nn.Module, folder: Path, stem: str | None = None) -> Saved:
        """Write a model in the form that the user serves."""

    @abstractmethod
    def restore(self, folder: Path, data: DataModule) -> nn.Module:
        """What `save` put in the cache, for a job with this data."""

    @abstractmethod
    def open(self, run: Run, data: DataModule) -> nn.Module:
        """A run's model, checked against its manifest."""

    @abstractmethod
    def read(self, path: Path, data: DataModule, original: nn.Module) -> tuple[nn.Module, str]:
        """A model that someone else made from `original`, and its hash."""

    def unlearner(
        self, spec: Spec, network: nn.Module, data: DataModule, seed: int
    ) -> tuple[Unlearner, DataModule]:
        """A method on `network`, and the data to fit it with."""
        exact = import_class(spec["class_path"], Unlearner).exact
        data = self.prepared(data) if exact else data.for_network(network)

        supplied: dict[str, Any] = {"seed": seed, "head": self.head, "metric": self.metric}
        if self.has_untrained:
            supplied["fresh"] = lambda: self.untrained(data, torch.initial_seed())
        method = instantiate(spec, Unlearner, network, **supplied, outline=self.outline(data))
        if isinstance(method, ExactUnlearner):
            # From the same weights as `train`, so that both give the same model on the same rows.
            method.first_weights = lambda: self.untrained(data, seed)
        return method, data

    @abstractmethod
    def outline(self, data: DataModule) -> Outline | None:
        """How long it trains on the retained rows, and in what batches, if that is known."""

    @property
    def shows_start(self) -> bool:
        """Whether `untrained` shows all that training starts from."""
        return True

    @property
    def has_untrained(self) -> bool:
        return True

    @property
    def reads_data(self) -> bool:
        return False

    def opened_before(self) -> Opened:
        """The files that the user's code opens as it is imported and set up."""
        return opened_on_import(users_modules(self.modules()))

    def code_hash(self) -> str:
        """Of the user's own files, without the libraries."""
        return code_digest(self.modules(), libraries=False)
